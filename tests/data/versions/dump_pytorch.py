"""Dumps one training step of a tiny PyTorch model with whichever msprobe is installed.

    python dump_pytorch.py FOLDER

Writes FOLDER/{statistics,md5,tensor}/{golden,target}. The target's leaky_relu multiplies its first row by -4.
"""

import inspect
import itertools
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

# msprobe wraps this function, which recent versions of PyTorch lack. The model never calls it.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda function: function

from msprobe.pytorch import PrecisionDebugger


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc = torch.nn.Linear(4, 6, bias=False)  # The absent bias is a null among the positional arguments.

    def forward(self, x: Any) -> Any:
        x = torch.nn.functional.leaky_relu(self.fc(x), 0.25)
        x = torch.clamp(x, min=-1.0, max=None)
        return torch.sum(x, dim=[1])


def plant_fault() -> None:
    """The kernel lies below msprobe's hooks, so the dump shows a healthy call with a wrong result."""
    healthy = torch._C._nn.leaky_relu

    def faulty(*args: Any) -> Any:
        result = healthy(*args)
        result.detach().numpy()[0] *= -4
        return result

    torch._C._nn.leaky_relu = faulty


def dump(folder: Path, mode: str, side: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, x, gradient = Model(), torch.randn(3, 4, requires_grad=True), torch.randn(3)
    if side == "target":
        plant_fault()
    task = "tensor" if mode == "tensor" else "statistics"
    options = {"summary_mode": "md5"} if mode == "md5" else {}
    (folder / mode).mkdir(parents=True, exist_ok=True)
    settings = {"task": task, "dump_path": str(folder / mode / side), "level": "mix", task: options}
    settings["risk_level"] = "ALL"  # Without it 26 leaves out clamp.
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "config.json")
        config.write_text(json.dumps(settings))
        # 1.1 takes the model in the constructor, and later versions in start().
        early = "model" not in inspect.signature(PrecisionDebugger.start).parameters
        debugger = PrecisionDebugger(config_path=str(config), **({"model": model} if early else {}))
    debugger.start(**({} if early else {"model": model}))
    model(x).backward(gradient)
    debugger.stop()
    debugger.step()


def main() -> None:
    for mode, side in itertools.product(("statistics", "md5", "tensor"), ("golden", "target")):
        # msprobe allows one debugger in a process.
        process = multiprocessing.get_context("fork").Process(target=dump, args=(Path(sys.argv[1]), mode, side))
        process.start()
        process.join()
        if process.exitcode != 0:
            sys.exit(f"dumping the {side} in {mode} mode failed")


if __name__ == "__main__":
    main()
