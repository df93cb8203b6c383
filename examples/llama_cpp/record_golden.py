"""Records transformers in float32 on a prompt, and prints the prompt's token ids for record_llama."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import opdiff

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("folder", help="for the recording")
    parser.add_argument("prompt")
    options = parser.parse_args()
    tokens = AutoTokenizer.from_pretrained(options.model)(options.prompt).input_ids
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    ids = torch.tensor([tokens])
    with torch.no_grad(), opdiff.record(model, options.folder):
        model(ids)
    print(*tokens)
