"""Time a golden in lockstep, and `check`, against a float32 forward pass of SmolLM2-135M.

The target is the same model in bfloat16. Lockstep is timed from the target's recording to the verdict. Each figure is
the least of several runs, on all cores.
"""

import argparse
import importlib
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOKENS = (32, 128, 512)
_WRONG_SCALE = 1.03


def least(runs: int, job: Callable[[], object]) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def count_named(target: Any, blamed: Callable[[], list[str]]) -> int:
    """In how many of its attention layers a wrong scale is the one finding."""
    named = 0
    for number, layer in enumerate(target.model.layers):
        right = layer.self_attn.scaling
        layer.self_attn.scaling = _WRONG_SCALE * right
        named += blamed() == [f"model.layers.{number}.self_attn"]
        layer.self_attn.scaling = right
    return named


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench lockstep", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, choices=range(1, 11), metavar="N", help="3 by default")
    parser.add_argument("--faults", action="store_true", help="also make each attention's scale 3%% too large in turn")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.list_needs:
        print("module packages")
        return 0
    torch, transformers, opdiff = map(importlib.import_module, ("torch", "transformers", "opdiff"))
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    load = transformers.AutoModelForCausalLM.from_pretrained
    target, golden = load(_MODEL, dtype=torch.bfloat16), load(_MODEL, dtype=torch.float32)
    text = Path(__file__).parents[1].joinpath("LICENSE").read_text(encoding="utf-8")
    ids = transformers.AutoTokenizer.from_pretrained(_MODEL)(" ".join(text.split()), return_tensors="pt").input_ids
    with tempfile.TemporaryDirectory() as scratch:

        def blamed(tokens: int, operators: bool) -> list[str]:
            with opdiff.record(target, scratch, operators=operators, overwrite=True):
                target(ids[:, :tokens])
            result = opdiff.compare(scratch, golden)
            return [] if result else [finding["module"] for finding in result.findings] or [result.verdict]

        print(f"{'tokens':>6}{'forward':>10}{'with calls':>20}{'modules alone':>20}{'check':>20}")
        for tokens in _TOKENS:
            forward, times = least(options.runs + 2, partial(golden, ids[:, :tokens])), []
            for operators in True, False:
                if blamed(tokens, operators):
                    raise SystemExit(f"the healthy model does not pass on {tokens} tokens")
                times.append(least(options.runs, partial(opdiff.compare, scratch, golden)))
            times.append(least(options.runs, partial(opdiff.check, target, ids[:, :tokens])))
            print(f"{tokens:>6}{forward:>8.2f} s", *(f"{t:>6.2f} s, {t / forward:>4.1f} x" for t in times), sep="   ")
        for operators in (True, False) if options.faults else ():
            named = count_named(target, partial(blamed, 64, operators))
            print(f"{'With calls' if operators else 'Modules alone'}: {named} of {len(target.model.layers)} are named")
    return 0


if __name__ == "__main__":
    sys.exit(main())
