"""Find a fault's place by comparing its dump with that of the twin, which lacks only the fault."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from bench.accuracy.cases import step_files
from bench.accuracy.dumps.contents import Contents


class LabelError(Exception):
    pass


@dataclass(frozen=True)
class Label:
    culprits: list[str]
    step: int
    tensor: str  # The first that differs.


def find_label(target: Path, twin: Path, in_kernel: bool) -> Label:
    """`in_kernel` says that the fault lies in a computation, not in the data or weights that it was given."""
    for step, files in enumerate(zip(step_files(target), step_files(twin), strict=True)):
        ours, theirs = map(Contents, files)
        if list(ours.records) != list(theirs.records):
            raise LabelError(f"{target.name}: the fault shows in the list of calls")
        for op, record in ours.records.items():
            if not (tensor := next(_differing(record.outputs, ours, theirs), None)):
                continue
            # Wrong inputs after right outputs come from code that was not dumped, so only its module can be named.
            undumped = in_kernel and any(_differing(record.inputs, ours, theirs))
            culprits = [record.parent] if undumped else [op, _companion(op, record.parent)]
            if not (dumped := [name for name in culprits if name in ours.records]):
                raise LabelError(f"{target.name}: the fault lies before {op}, in no record")
            return Label(dumped, step, tensor)
    raise LabelError(f"{target.name}: the fault changes nothing")


def relative_error(actual: Path, expected: Path, label: Label) -> float | None:
    """At the label's tensor. None where the figure is not finite."""
    ours, theirs = (Contents(step_files(root)[label.step]).load(label.tensor).double() for root in (actual, expected))
    error = (ours - theirs).norm() / theirs.norm()
    return float(f"{error:.3g}") if error.isfinite() else None


def flips_a_route(target: Path, golden: Path) -> bool:
    for files in zip(step_files(target), step_files(golden), strict=True):
        ours, theirs = map(Contents, files)
        for op, record in ours.records.items():
            if ".topk." not in op or not op.endswith(".forward"):
                continue
            # The order among the chosen is no part of a route.
            if not torch.equal(*(side.load(record.outputs[1]).sort().values for side in (ours, theirs))):
                return True
    return False


def _companion(op: str, parent: str) -> str:
    """The other record that is a right answer: a call's innermost module, or a gradient's backward record."""
    if ".parameters_grad" in op:
        return op.replace(".parameters_grad", ".backward")
    return "" if op.startswith("Module.") else parent


def _differing(names: list[str], ours: Contents, theirs: Contents) -> Iterator[str]:
    for name in names:
        # Bytes are compared so that NaN equals NaN.
        if not torch.equal(*(side.load(name).flatten().contiguous().view(torch.uint8) for side in (ours, theirs))):
            yield name
