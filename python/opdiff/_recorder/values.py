"""Takes arguments and results apart into slots, and describes what is not a tensor."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import torch

Slots = list[tuple[str, Any]]

_MOST_DEPTH = 12
_MOST_SCALARS = 256
_MOST_CHARACTERS = 1000


def _members(value: object, caches: bool) -> Iterable[tuple[object, Any]] | None:
    if isinstance(value, (tuple, list)) and not isinstance(value, torch.Size):
        if len(value) > _MOST_SCALARS and isinstance(value[0], (Real, str)):
            return ()
        return zip(value._fields, value) if hasattr(value, "_fields") else enumerate(value)
    if isinstance(value, Mapping):
        # Any other key may print its address.
        return [(key, item) for key, item in value.items() if isinstance(key, (str, int))]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    # Some versions of transformers make their cache a module.
    is_code = isinstance(value, (ModuleType, Enum, type)) or (callable(value) and "Cache" not in type(value).__name__)
    if caches and hasattr(value, "__dict__") and not is_code:
        return [item for item in vars(value).items() if not isinstance(item[1], (Real, str))]
    return None


def flatten(
    members: Iterable[tuple[object, Any]], caches: bool = False, around: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """`caches` looks into any object, such as a key-value cache, which every layer of a model is handed."""
    for key, value in members:
        inner = None if value is None or isinstance(value, torch.Tensor) else _members(value, caches)
        if inner is None:
            yield str(key), value
        elif len(around) < _MOST_DEPTH and id(value) not in around:
            for slot, leaf in flatten(inner, caches, (*around, id(value))):
                yield f"{key}.{slot}", leaf


def of_arguments(args: Iterable[Any], kwargs: Mapping[str, Any]) -> Slots:
    return list(flatten([*enumerate(args), *kwargs.items()]))


def of_result(result: object, caches: bool = False) -> Slots:
    members = _members(result, caches) if isinstance(result, tuple) else None
    return list(flatten([(0, result)] if members is None else members, caches))


def describe_scalar(value: object) -> dict[str, Any] | None:
    """None for an object that we cannot show."""
    if isinstance(value, bool):
        return {"type": "bool", "value": value}
    if isinstance(value, Integral):
        return {"type": "int", "value": int(value)}
    if isinstance(value, Real):
        return {"type": "float", "value": float(value)}
    if isinstance(value, str):
        return {"type": "str", "value": value[:_MOST_CHARACTERS]}
    if isinstance(value, torch.Size):
        return {"type": "torch.Size", "value": list(map(int, value))}
    if isinstance(value, slice):
        ends = value.start, value.stop, value.step
        return {"type": "slice", "value": [int(end) if isinstance(end, Integral) else None for end in ends]}
    if value is Ellipsis:
        return {"type": "ellipsis", "value": "..."}
    if isinstance(value, (torch.dtype, torch.device)):
        return {"type": f"torch.{type(value).__name__}", "value": str(value)}
    if isinstance(value, torch.memory_format):
        return {"type": "torch.memory_format", "value": str(value).removeprefix("torch.")}
    if isinstance(value, complex):
        return {"type": "complex", "value": str(value)}
    return None
