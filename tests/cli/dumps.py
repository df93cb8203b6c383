"""Writes framework dumps as msprobe's PrecisionDebugger lays them out.

    x = noise(4, 8)
    write_dump("golden", [call("Torch.relu", [x], [relu(x)]), module("fc.Linear", [x], [y], parameters={"weight": w})])

A value is an array, a Tensor (see `bfloat16` and `tensor`), None, a Python scalar or slice, a Record, or a list or dict
of values.
"""

import json
import zlib
from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tensor_files import DTYPES, is_tensor, save, tensor


class Record(dict):
    """A value that goes into the JSON as it is."""


@dataclass
class Op:
    """An entry of the dump. A forward or backward one has fields; any other is just its `outputs`."""

    name: str
    inputs: Sequence = ()
    outputs: object = ()
    kwargs: dict = field(default_factory=dict)
    parameters: dict = field(default_factory=dict)
    parent: str | None = None
    stack: Sequence[str] = ()


def call(api, inputs, outputs, *, number=0, phase="forward", **fields):
    """`api` is such as "Torch.add"."""
    return Op(f"{api}.{number}.{phase}", inputs, outputs, **fields)


def module(path, inputs, outputs, *, number=0, phase="forward", family="Module", **fields):
    """`path` ends with the class, as in "layers.0.fc.Linear"."""
    return Op(f"{family}.{path}.{phase}.{number}", inputs, outputs, **fields)


def frame(file, line, code, function="forward"):
    return f"File {file}, line {line}, in {function}, \n {code}"


def floats(*values):
    return np.array(values, np.float32)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def three_ops(fault=1.0):
    """relu, mul and tanh in a chain. The output of mul is `fault` times what it should be."""
    x = noise(4, 8)
    y = np.maximum(x, 0)
    z = y * np.float32(0.25 * fault)
    return [call("Torch.relu", [x], [y]), call("Torch.mul", [y, 0.25], [z]), call("Torch.tanh", [z], [np.tanh(z)])]


def _statistics(saved):
    found = dict.fromkeys(["Max", "Min", "Mean", "Norm"])
    values = np.abs(saved.values) if saved.dtype == "complex64" else saved.values
    if values.size == 0:
        return found
    found |= {"Max": values.max().item(), "Min": values.min().item()}
    if saved.dtype in ("bfloat16", "float16", "float32"):
        with np.errstate(all="ignore"):
            wide = values.astype(np.float64)
            found |= {"Mean": np.float32(wide.mean()).item(), "Norm": np.float32(np.linalg.norm(wide)).item()}
    return found


class _Recorder:
    def __init__(self, folder, task, framework):
        self.folder, self.task, self.torch = folder, task, framework == "pytorch"

    def entry(self, op):
        if op.name.endswith(".debug") or "parameters_grad" in op.name:
            return self._value(op.outputs, op.name)
        if "backward" in op.name.split(".")[-2:]:
            fields = {"input": list(op.inputs), "output": list(op.outputs)}
        else:
            fields = {"input_args": list(op.inputs), "input_kwargs": op.kwargs, "output": list(op.outputs)}
        if op.parameters:
            fields["parameters"] = op.parameters
        return {key: self._value(value, f"{op.name}.{key.split('_')[0]}") for key, value in fields.items()}

    def _value(self, value, name):
        if value is None or isinstance(value, Record):
            return value
        if is_tensor(value):
            return self._tensor(tensor(value), name)
        if isinstance(value, list | tuple):
            numbered = "parameters_grad" not in name
            return [self._value(item, f"{name}.{i}" if numbered else name) for i, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: self._value(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, slice):
            return {"type": "slice", "value": [value.start, value.stop, value.step]}
        return {"type": type(value).__name__, "value": value}

    def _tensor(self, saved, name):
        record = {
            "type": "torch.Tensor" if self.torch else "mindspore.Tensor",
            "dtype": f"torch.{saved.dtype}" if self.torch else DTYPES[saved.dtype][2],
            "shape": saved.values.shape,
            **_statistics(saved),
        }
        if self.torch and saved.requires_grad is not None:
            record["requires_grad"] = saved.requires_grad
        if self.task == "md5":
            record["md5"] = f"{zlib.crc32(saved.stored()):08x}"
        if self.task == "tensor":
            record["data_name"] = name + (".pt" if self.torch else ".npy")
            save(self.folder / "dump_tensor_data" / record["data_name"], saved)
        return record


def _level(ops):
    if all(op.name.endswith(".debug") for op in ops) and ops:
        return "debug"
    modules = {op.name.startswith(("Module.", "Cell.")) for op in ops}
    return "mix" if len(modules) == 2 else "L0" if True in modules else "L1"


def write_json(path, value):
    Path(path).write_text(json.dumps(value, indent=1, ensure_ascii=False), encoding="utf-8")


def write_dump(root, ops, task="tensor", *, step=0, rank=0, framework="pytorch", grouped_stacks=True):
    """Returns the rank's folder. `task` is "tensor", "statistics" or "md5"; `rank` is a number or a folder's name."""
    folder = Path(root, f"step{step}", rank if isinstance(rank, str) else f"rank{rank}")
    (folder / "dump_tensor_data" if task == "tensor" else folder).mkdir(parents=True)
    recorder = _Recorder(folder, task, framework)
    level = _level(ops)
    dump = {
        "task": "statistics" if task == "md5" else task,
        "level": level,
        "framework": framework,
        "dump_data_dir": "/elsewhere/dump_tensor_data" if task == "tensor" else None,
        "data": {op.name: recorder.entry(op) for op in ops},
    }
    write_json(folder / ("debug.json" if level == "debug" else "dump.json"), dump)
    if level != "debug":
        stacks = {op.name: op.stack for op in ops if op.stack}
        grouped = {str(i): [[name], frames] for i, (name, frames) in enumerate(stacks.items())}
        write_json(folder / "stack.json", grouped if grouped_stacks else stacks)
        write_json(folder / "construct.json", {op.name: op.parent for op in ops} if level != "L1" else {})
    return folder


def write_pair(target_ops, golden_ops, task="tensor", **options):
    """Writes the dumps "target" and "golden", and returns their ranks' folders."""
    return write_dump("target", target_ops, task, **options), write_dump("golden", golden_ops, task, **options)


@contextmanager
def edited(path):
    """Yields the content of a JSON file, and writes it back."""
    content = json.loads(Path(path).read_text(encoding="utf-8"))
    yield content
    write_json(path, content)
