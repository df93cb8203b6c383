"""Find a fault's place by comparing its dump with that of the twin, which lacks only the fault."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bench.accuracy.cases import step_files

_INPUT_KEYS = ("input_args", "input_kwargs", "input")


class LabelError(Exception):
    pass


@dataclass(frozen=True)
class Label:
    culprits: list[str]
    step: int
    tensor: Path  # The first that differs, relative to the dump's root.


def find_label(target: Path, twin: Path, in_kernel: bool) -> Label:
    """`in_kernel` says that the fault lies in a computation, not in the data or weights that it was given."""
    for step, dump_file in enumerate(step_files(target)):
        rank = dump_file.parent.relative_to(target)
        records = json.loads(dump_file.read_text())["data"]
        if list(records) != list(json.loads((twin / rank / "dump.json").read_text())["data"]):
            raise LabelError(f"{target.name}: the fault shows in the list of calls")
        parents = json.loads((target / rank / "construct.json").read_text())

        def differing(part: Any, rank: Path = rank) -> Iterator[Path]:
            tensors = (rank / "dump_tensor_data" / name for name in _tensor_files(part))
            return (tensor for tensor in tensors if not _same(target / tensor, twin / tensor))

        for op, record in records.items():
            outputs = record if ".parameters_grad" in op else record.get("output")
            if not (tensor := next(differing(outputs), None)):
                continue
            # Wrong inputs after right outputs come from code that was not dumped, so only its module can be named.
            undumped = in_kernel and any(differing([record.get(key) for key in _INPUT_KEYS]))
            culprits = [_module_around(op, parents)] if undumped else [op, _companion(op, parents)]
            if not (dumped := [name for name in culprits if name in records]):
                raise LabelError(f"{target.name}: the fault lies before {op}, in no record")
            return Label(dumped, step, tensor)
    raise LabelError(f"{target.name}: the fault changes nothing")


def relative_error(actual: Path, expected: Path) -> float | None:
    """None where the figure is not finite."""
    ours, theirs = _load(actual).double(), _load(expected).double()
    error = (ours - theirs).norm() / theirs.norm()
    return float(f"{error:.3g}") if error.isfinite() else None


def flips_a_route(target: Path, golden: Path) -> bool:
    for indices in target.rglob("*.topk.*.forward.output.1.pt"):
        # The order among the chosen is no part of a route.
        ours, theirs = (_load(path).sort().values for path in (indices, golden / indices.relative_to(target)))
        if not torch.equal(ours, theirs):
            return True
    return False


def _companion(op: str, parents: dict[str, Any]) -> str:
    """The other record that is a right answer: a call's innermost module, or a gradient's backward record."""
    if ".parameters_grad" in op:
        return op.replace(".parameters_grad", ".backward")
    return "" if op.startswith("Module.") else _module_around(op, parents)


def _module_around(op: str, parents: dict[str, Any]) -> str:
    return str(parents.get(op) or "")


def _tensor_files(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and "data_name" in part:
        yield part["data_name"]
    elif isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from _tensor_files(child)


def _load(path: Path) -> torch.Tensor:
    return torch.load(path, weights_only=True, mmap=True).detach()


def _same(first: Path, second: Path) -> bool:
    # Bytes are compared so that NaN equals NaN.
    return bool(torch.equal(*(_load(path).flatten().contiguous().view(torch.uint8) for path in (first, second))))
