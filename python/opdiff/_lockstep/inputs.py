"""Makes the arguments of a call of the golden from the slots of the target's record."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from opdiff import _core
from opdiff._lockstep.target import INPUT, Entry, Slot, Target
from opdiff._recorder import values

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Members(dict[str, Any]):
    """Stands for a dict, a dataclass or a ModelOutput, which a record does not tell apart."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]


def _nested(members: _Members) -> Any:
    made = _Members({key: _nested(value) if isinstance(value, _Members) else value for key, value in members.items()})
    if not all(key.isdecimal() for key in made):
        return made
    return [made.get(str(place)) for place in range(max(map(int, made), default=-1) + 1)]


def _scalar(slot: Slot, device: torch.device) -> Any:
    if slot.kind == "torch.device":
        return device
    if slot.kind == "torch.dtype":
        return getattr(torch, str(slot.scalar).rpartition(".")[2], None)
    if slot.kind in ("torch.Size", "slice"):
        with suppress(ValueError, SyntaxError, TypeError):
            numbers = ast.literal_eval(slot.scalar)
            return slice(*numbers) if slot.kind == "slice" else torch.Size(numbers)
    return slot.scalar


def parameters_of(module: torch.nn.Module) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(module.forward).parameters)
    except (TypeError, ValueError):  # A scripted or native function.
        return {}


def positional_names(module: torch.nn.Module) -> list[str]:
    return [name for name, taken in parameters_of(module).items() if taken.kind is taken.POSITIONAL_OR_KEYWORD]


def arguments_of(
    target: Target, entry: Entry, module: torch.nn.Module, device: torch.device, load: Callable[[Slot], torch.Tensor]
) -> Arguments:
    root = _Members()
    loaded: dict[object, torch.Tensor] = {}
    for slot in target.slots(entry.first, INPUT).values():
        *above, name = slot.name.split(".")
        members = root
        for key in above:
            members = members.setdefault(key, _Members())
        if slot.dtype is None:
            members[name] = _scalar(slot, device)
        else:  # One tensor that is given twice has one gradient.
            same = slot.content, slot.gradient and slot.gradient.id
            members[name] = loaded[same] = loaded[same] if same in loaded and slot.gradient else load(slot)
    args = _nested(_Members({key: value for key, value in root.items() if key.isdecimal()}))
    kwargs = {key: _nested(value) if isinstance(value, _Members) else value for key, value in root.items()}
    kwargs = {key: value for key, value in kwargs.items() if not key.isdecimal()}
    if entry.op is None:
        _fit_to_model(target, entry, parameters_of(module), kwargs)
    return tuple(args), kwargs


def _fit_to_model(target: Target, entry: Entry, takes: dict[str, inspect.Parameter], kwargs: dict[str, Any]) -> None:
    """These are the arguments of the model's first module, to which the model may have added some of its own."""
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    for name in [name for name, value in kwargs.items() if value is None or not (takes_any or name in takes)]:
        del kwargs[name]
    hidden = target.slots(entry.last, INPUT).get("0")
    if "logits_to_keep" in takes and hidden is not None and len(hidden.shape) == 3:
        kwargs["logits_to_keep"] = hidden.shape[1]


def require_unchanged(target: Target, op: int, args: Any, kwargs: dict[str, Any]) -> None:
    """The inputs of the model's first module stand for the model's only if the model hands them on as they are."""
    slots = target.slots(op, INPUT)
    for name, tensor in values.of_arguments(args, kwargs):
        slot = slots.get(name)
        if isinstance(tensor, torch.Tensor) and slot is not None and slot.dtype is not None:
            own = target.read(slot)
            if own.shape != tensor.shape or not tensor.isclose(own.to(tensor), 0, 0, True).all():
                raise _core.Error(
                    f"{target.core.origin}: lacks the model's own inputs, and the golden changes them before it calls "
                    f"{target.modules[op][0]}; dump the model as the child of another module, or use opdiff.record"
                )
