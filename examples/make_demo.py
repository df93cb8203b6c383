"""Write examples/demo again: one forward pass of model.py on each side, dumped by msprobe's PrecisionDebugger.

The golden runs in float32. The target runs in bfloat16, and its GELU kernel leaves the last rows of the second
block's activation zero, as a tiling bug would. Needs the packages of scripts/requirements/bench.txt.
"""

import json
import multiprocessing
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from model import VOCABULARY, Model
from torch.utils._python_dispatch import TorchDispatchMode

EXAMPLES = Path(__file__).resolve().parent
TOKENS = 32
ROWS_LEFT_ZERO = 4


class FaultyGelu(TorchDispatchMode):
    """The dispatcher lies below msprobe's hooks, so the dump shows a healthy call with a wrong result."""

    calls = 0

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten.gelu.default:
            self.calls += 1
            if self.calls == 2:
                result[:, -ROWS_LEFT_ZERO:] = 0
        return result


def dump(side: str, scratch: Path) -> None:
    # msprobe wraps this function, which recent versions of PyTorch lack. The model never calls it.
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    from msprobe.pytorch import PrecisionDebugger

    torch.manual_seed(0)
    model = Model().to(torch.bfloat16 if side == "target" else torch.float32)
    tokens = torch.randint(VOCABULARY, (1, TOKENS))
    debugger = PrecisionDebugger(task="tensor", level="mix", dump_path=str(scratch / side))
    with torch.no_grad(), FaultyGelu() if side == "target" else nullcontext():
        debugger.start(model=model)
        model(tokens)
        debugger.stop()
    debugger.step()


def publish(side: str, scratch: Path) -> None:
    """Moves a dump to examples/demo, with a rank's name for its folder and no path of the machine that made it."""
    (dumped,) = (scratch / side / "step0").iterdir()
    rank = EXAMPLES / "demo" / side / "step0" / "rank0"
    shutil.rmtree(rank, ignore_errors=True)
    shutil.copytree(dumped, rank, copy_function=shutil.copyfile)
    neutral_paths = {
        str(dumped): f"/home/user/demo/{side}/step0/rank0",
        sys.prefix: "/home/user/venv",
        sys.base_prefix: "/usr",
        str(EXAMPLES): "/home/user/demo",
    }
    for path in rank.glob("*.json"):
        text = path.read_text()
        for real, neutral in neutral_paths.items():
            text = text.replace(json.dumps(real + "/")[1:-1], neutral + "/")
        path.write_text(text)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for side in ("golden", "target"):
            # msprobe allows one debugger in a process.
            process = multiprocessing.get_context("fork").Process(target=dump, args=(side, Path(scratch)))
            process.start()
            process.join()
            if process.exitcode != 0:
                sys.exit(f"dumping the {side} failed")
            publish(side, Path(scratch))


if __name__ == "__main__":
    main()
