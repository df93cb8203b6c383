"""The records of the target's run, as the core hands them over."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from opdiff import _core

INPUT, PARAMETER, OUTPUT = range(3)


class Slot(NamedTuple):
    """One value of a record."""

    id: int
    role: int
    name: str
    kind: str  # Its type, as it was recorded.
    dtype: torch.dtype | None  # It is None unless this is a tensor.
    shape: list[int]
    requires_grad: bool | None
    scalar: Any
    content: int  # Slots with equal numbers hold the same tensor.
    gradient: Slot | None


class Entry(NamedTuple):
    """One call of the model. `op` is None if the dump has no record of it, but only of the modules in it."""

    op: int | None
    first: int
    last: int
    gradients_follow: bool
    generators: str | None


def _slot(members: tuple[Any, ...]) -> Slot:
    number, role, name, kind, dtype, shape, requires_grad, scalar, content, gradient = members
    known = getattr(torch, dtype, None) if dtype else None
    return Slot(number, role, name, kind, known, shape, requires_grad, scalar, content, gradient and _slot(gradient))


class Target:
    def __init__(self, core: _core.Lockstep) -> None:
        self.core = core
        self.entries = [Entry(*members) for members in core.entries()]
        self.modules = core.modules()  # The path and class of each, by operator.
        self.precision: torch.dtype = getattr(torch, core.precision)
        self._slots: dict[int, tuple[dict[str, Slot], ...]] = {}

    def slots(self, op: int, role: int) -> dict[str, Slot]:
        if op not in self._slots:
            self._slots[op] = {}, {}, {}
            for slot in map(_slot, self.core.values_of(op)):
                self._slots[op][slot.role][slot.name] = slot
        return self._slots[op][role]

    def parts_of(self, gradient: Slot, op: int) -> tuple[Slot | None, Slot | None]:
        """The total and the inner share that stand beside a gradient which is only a text. `op` is its module."""
        # The core names no backward record, but that follows the forward one.
        while gradient.id not in (slot.id for slot in self.slots(op, INPUT).values()):
            op += 1
        slots = self.slots(op, INPUT)
        return slots.get(gradient.name + ".total"), slots.get(gradient.name + ".inner")

    def choices(self, module: int) -> list[Slot]:
        """The tensors of integers that the module's own code has made."""
        return [slot for slot in map(_slot, self.core.integers_of(module)) if slot.dtype is not None]

    def read(self, slot: Slot) -> torch.Tensor:
        """On the CPU, in the type in which it was recorded."""
        tensor = torch.empty(slot.shape, dtype=slot.dtype, device="cpu")
        if tensor.numel():
            self.core.read(slot.id, tensor.data_ptr(), tensor.numel() * tensor.element_size())
        return tensor
