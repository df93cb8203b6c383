"""Takes all the arguments or results of one call of the golden across the boundary, slot by slot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from opdiff._core import Match, Pass, PassKind
from opdiff._lockstep import inputs
from opdiff._lockstep.boundaries import Boundaries
from opdiff._lockstep.target import INPUT, Slot, Target
from opdiff._lockstep.widening import replace_tensors
from opdiff._recorder import arrays, tensors, values


class Replaced:
    """The golden's tensors that have got a stand-in."""

    def __init__(self) -> None:
        self.first: Match | None = None  # How the first tensor has matched.
        # Each tensor, with its stand-in and the version of that.
        self.by_id: dict[int, tuple[torch.Tensor, torch.Tensor, int]] = {}

    def add(self, old: torch.Tensor, new: torch.Tensor) -> None:
        self.by_id[id(old)] = old, new, -1 if new.is_inference() else new._version

    def within(self, value: Any) -> Any:
        return (
            replace_tensors(value, lambda t: self.by_id[id(t)][1] if id(t) in self.by_id else t)
            if self.by_id
            else value
        )

    def put_in_place(self, written: Iterable[object]) -> None:
        """A tensor that a call writes to must stay the same tensor, so it gets its stand-in's elements."""
        for tensor in written:
            if id(tensor) in self.by_id:
                old, new, _ = self.by_id.pop(id(tensor))
                old.data.copy_(new.detach())

    def write_back(self) -> None:
        """The caller's tensor must show what a module has written to its stand-in."""
        for old, new, version in self.by_id.values():
            if version >= 0 and new._version != version and not (old.is_leaf and old.requires_grad):
                old.copy_(new)


def _with_tensors(found: values.Slots) -> Iterator[tuple[str, Any]]:
    """A model may return another library's array, which the recorder has kept as tensors."""
    for name, value in found:
        if isinstance(value, torch.Tensor) or values.describe_scalar(value) or not arrays.is_array(value):
            yield name, value
        else:
            yield from _with_tensors(values.of_array(name, value))


class Records:
    def __init__(self, target: Target, boundaries: Boundaries, plan: Pass, wide: torch.dtype | None) -> None:
        self._target, self._boundaries = target, boundaries
        self._is_first = plan.kind is PassKind.MODULES and not plan.probe
        self._crosses_back = plan.backward and plan.kind is not PassKind.COSTS
        limits = torch.finfo(wide or torch.float32)
        self._limits = limits.max, limits.eps, limits.tiny

    def arguments(self, module: torch.nn.Module, op: int, args: Any, kwargs: Any) -> values.Slots:
        """Under the target's names, where one side gives an argument by keyword and the other by its place."""
        slots, found = self._target.slots(op, INPUT), values.of_arguments(args, kwargs)
        if all(name in slots for name, value in found if isinstance(value, torch.Tensor)):
            return found
        other = {str(place): name for place, name in enumerate(inputs.positional_names(module))}
        other.update({name: place for place, name in other.items()})

        def respell(name: str) -> str:
            head, dot, rest = name.partition(".")
            return name if name in slots else other.get(head, head) + dot + rest

        return [(respell(name), value) for name, value in found]

    def cross(self, op: int, role: int, found: values.Slots, strictly: bool = False) -> Replaced:
        """The results of a model are taken `strictly`: a tensor that the target lacks there counts."""
        slots, made = self._target.slots(op, role), Replaced()
        found = list(_with_tensors(found)) if strictly else found
        gradients = {
            (id(value), slot.gradient.id) for name, value in found if (slot := slots.get(name)) and slot.gradient
        }
        for name, value in found:
            slot, is_tensor = slots.get(name), isinstance(value, torch.Tensor)
            if slot is None or (is_tensor != (slot.dtype is not None) and not strictly):
                if strictly and is_tensor:
                    self._target.core.meet_lone(op, False, name, tensors.describe_memory(value, False))
            elif not is_tensor:
                self._meet_scalar(slot, value)
            else:
                # A gradient can be compared only if both sides sum it over the same arguments.
                alike = [
                    1
                    for tensor, gradient in gradients
                    if tensor == id(value) or gradient == (slot.gradient and slot.gradient.id)
                ]
                is_again = id(value) in made.by_id
                if is_again or len(alike) > 1 or not self._crosses_back:
                    slot = slot._replace(gradient=None)
                match, new = self._boundaries.cross(slot, value)
                made.first = match if made.first is None else made.first
                if new is not value and not is_again:
                    made.add(value, new)
        return made

    def _meet_scalar(self, slot: Slot, value: object) -> None:
        if not self._is_first:
            return
        described = values.describe_scalar(value) or {}
        kind, plain = described.get("type"), described.get("value", 0)
        # A number that stands for the limits of a type is meant to differ.
        counts = (
            kind in ("bool", "str")
            or (kind == "int" and abs(plain) < 2**63)
            or (kind == "float" and abs(plain) not in self._limits)
        )
        if counts or value is None:
            self._target.core.meet_scalar(slot.id, plain if counts else None)
        elif kind in ("complex", "torch.Size") and str(plain).replace(" ", "") != str(slot.scalar).replace(" ", ""):
            self._target.core.meet_scalar(slot.id, str(plain))
        else:
            self._target.core.pass_over(slot.id)
