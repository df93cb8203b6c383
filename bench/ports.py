"""Time the comparison of two implementations against that of two runs with equal names.

The golden is a Llama of transformers in float32. The targets are the same model in bfloat16, and the port of it in
examples/engine.py without its bug. Each figure is the least of several runs of the command, on all cores.
"""

import argparse
import copy
import importlib
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from bench.lockstep import least

_ROOT = Path(__file__).parents[1]
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SMALL = {"vocab_size": 1000, "hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 4}


def seconds(golden: Any, ids: Any, runs: int) -> list[float]:
    """With equal names, and as a port."""
    torch, opdiff, engine = map(importlib.import_module, ("torch", "opdiff", "examples.engine"))
    narrow = copy.deepcopy(golden).bfloat16()
    narrow.model.rotary_emb = golden.model.rotary_emb
    port = engine.Engine(narrow, has_bug=False)
    with tempfile.TemporaryDirectory() as scratch:
        for name, model in ("golden", golden), ("same", narrow):
            with opdiff.record(model, Path(scratch, name)):
                model(ids[None], use_cache=False)
        with opdiff.record(port, Path(scratch, "port")):
            port(ids, positions=torch.arange(len(ids)))
        run = partial(subprocess.run, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        return [
            least(runs, partial(run, [_ROOT / "build/release/opdiff", name, "golden"])) for name in ("same", "port")
        ]


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench ports", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, choices=range(1, 11), metavar="N", help="5 by default")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.list_needs:
        print("build module packages")
        return 0
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    trained = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)
    text = " ".join((_ROOT / "LICENSE").read_text(encoding="utf-8").split())
    ids = transformers.AutoTokenizer.from_pretrained(_MODEL)(text, return_tensors="pt").input_ids[0]
    cases = [(f"SmolLM2-135M, {tokens} tokens", trained, ids[:tokens]) for tokens in (24, 240)]
    for layers, tokens in (30, 64), (300, 64), (3, 256), (3, 2560):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**_SMALL, num_hidden_layers=layers)).eval()
        cases.append((f"{layers} small layers, {tokens} tokens", model, torch.randint(1000, (tokens,))))
    print(f"{'':32}{'equal names':>12}{'port':>10}")
    for name, model, tokens in cases:
        same, port = seconds(model, tokens, options.runs)
        print(f"{name:32}{same:>10.3f} s{port:>8.3f} s{port / same:>6.1f} x", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
