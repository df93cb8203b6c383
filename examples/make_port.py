"""Write examples/port again: a tiny Llama of transformers in float32, and engine.py's port of it in bfloat16.

The golden makes one pass over ten tokens. The port takes eight at once, and then two single ones through its cache.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from engine import Engine

import opdiff

EXAMPLES = Path(__file__).resolve().parent
SIZES = {"vocab_size": 48, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}


def forget_paths(folder: Path) -> None:
    """Leaves no path of the machine that made the recording."""
    for index in folder.rglob("recording.json"):
        text = index.read_text()
        for real, neutral in (sys.prefix, "/home/user/venv"), (sys.base_prefix, "/usr"), (EXAMPLES, "/home/user/port"):
            text = text.replace(json.dumps(f"{real}/")[1:-1], neutral + "/")
        index.write_text(text)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2)
    reference, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(48, (10,))
    with opdiff.record(reference, EXAMPLES / "port/golden", overwrite=True):
        reference(ids[None], use_cache=False)
    engine = Engine(reference, has_bug=True).bfloat16()
    with opdiff.record(engine, EXAMPLES / "port/target", overwrite=True):
        for positions in torch.arange(10).split([8, 1, 1]):
            engine(ids[positions], positions=positions)
    forget_paths(EXAMPLES / "port")


if __name__ == "__main__":
    main()
