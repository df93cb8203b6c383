"""Dumps one forward pass of the same model, weights and input in MindSpore or in PyTorch.

    python dump_twins.py FOLDER mindspore|faulty|pytorch

`faulty` is MindSpore with a tanh kernel that leaves its last row zero.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

RANDOM = np.random.default_rng(0)
SHAPES = {"up.weight": (8, 4), "up.bias": (8,), "down.weight": (4, 8), "down.bias": (4,)}
WEIGHTS = {name: RANDOM.standard_normal(shape, np.float32) / 2 for name, shape in SHAPES.items()}
INPUT = RANDOM.standard_normal((3, 4), np.float32)


def dump(debugger_class: Any, folder: str, model: Any, x: Any) -> None:
    # For MindSpore, a task that is given as an argument gives way to the default configuration.
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "config.json")
        config.write_text(json.dumps({"task": "tensor", "dump_path": folder, "level": "mix", "tensor": {}}))
        debugger = debugger_class(config_path=str(config))
    debugger.start(model=model)
    model(x)
    debugger.stop()
    debugger.step()


def dump_mindspore(folder: str, faulty: bool) -> None:
    import mindspore
    from mindspore import mint, nn, ops

    # msprobe takes its Norm statistic from mint.norm, which has no CPU kernel. The model never calls it.
    mint.norm = lambda x: mindspore.Tensor(np.linalg.norm(x.asnumpy()))
    from msprobe.mindspore import PrecisionDebugger

    class Model(nn.Cell):
        def __init__(self) -> None:
            super().__init__()
            self.up, self.act, self.down = nn.Dense(4, 8), nn.ReLU(), nn.Dense(8, 4)

        def construct(self, x: Any) -> Any:
            y = self.down(ops.tanh(self.act(self.up(x))))
            return ops.softmax(ops.add(x, y), axis=-1)

    healthy = ops.tanh

    def faulty_tanh(x: Any) -> Any:
        values = healthy(x).asnumpy().copy()
        values[-1] = 0
        return mindspore.Tensor(values)

    if faulty:
        ops.tanh = faulty_tanh  # Before the debugger wraps it, so that the dump shows one call.
    mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    mindspore.set_device("CPU")
    model = Model()
    for name, parameter in model.parameters_and_names():
        parameter.set_data(mindspore.Tensor(WEIGHTS[name]))
    dump(PrecisionDebugger, folder, model, mindspore.Tensor(INPUT))


def dump_pytorch(folder: str) -> None:
    import torch
    from torch import nn

    # msprobe wraps this function, which recent versions of PyTorch lack. The model never calls it.
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    from msprobe.pytorch import PrecisionDebugger

    class Model(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.up, self.act, self.down = nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4)

        def forward(self, x: Any) -> Any:
            y = self.down(torch.tanh(self.act(self.up(x))))
            return nn.functional.softmax(torch.add(x, y), dim=-1)

    torch.set_num_threads(1)
    model = Model()
    model.load_state_dict({name: torch.from_numpy(values) for name, values in WEIGHTS.items()})
    dump(PrecisionDebugger, folder, model, torch.from_numpy(INPUT))


if __name__ == "__main__":
    folder, side = sys.argv[1:]
    if side == "pytorch":
        dump_pytorch(f"{folder}/{side}")
    else:
        dump_mindspore(f"{folder}/{side}", faulty=side == "faulty")
