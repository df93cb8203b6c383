"""Takes arguments and results apart into slots, and describes what is not a tensor."""

from __future__ import annotations

import dataclasses
import inspect
import os
import weakref
import zlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta
from enum import Enum
from numbers import Integral, Number, Real
from types import BuiltinFunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from opdiff._recorder import arrays
from opdiff._recorder.elements import is_composite
from opdiff._sides import _as_array

Slots = list[tuple[str, Any]]
Members = Iterable[tuple[object, Any]]

_MOST_DEPTH = 12
_MOST_SCALARS = 256
_MOST_CHARACTERS = 1000
_LEAVES = (torch.Tensor, type(None), int, float, str)
_SHOWN_AS_TEXT = (Enum, Number, range, os.PathLike, date, timedelta, np.dtype, torch.layout)
_WITHOUT_RESULTS = (type, ModuleType, weakref.ref, torch.Generator)


class Reach(Enum):
    """How far a value is taken apart."""

    CONTAINERS = 0
    OBJECTS = 1  # Also any object, for its tensors: a key-value cache, say, which every layer of a model is handed.
    ALL = 2  # Every leaf is recorded, or is named as unrecorded. Nothing later vouches for what a model returns.


class Unrecorded(NamedTuple):
    """Stands for a value that could hold results, and cannot be read."""

    kind: str


def _is_long(items: Any) -> bool:
    count = 1
    for _ in range(_MOST_DEPTH):
        if not isinstance(items, (tuple, list)) or not items:
            break
        count, items = count * len(items), items[0]
    return count > _MOST_SCALARS and isinstance(items, (Number, np.generic, str))


def _joined(items: Any) -> Any:
    """A long list of numbers is one array, and one of texts is one text. A short one is judged item by item."""
    if not _is_long(items):
        return items
    return repr(list(items)) if all(isinstance(item, str) for item in items) else _as_array(items)


def _of_container(value: Any) -> Members | None:
    if isinstance(value, (tuple, list, deque)) and not isinstance(value, torch.Size):
        return zip(value._fields, value) if hasattr(value, "_fields") else enumerate(value)
    if isinstance(value, Mapping):
        # Any other key may print its address.
        return [
            (key if key is None or isinstance(key, (str, Real)) else f"#{place}", item)
            for place, (key, item) in enumerate(value.items())
        ]
    if isinstance(value, np.ndarray) and is_composite(value):
        if isinstance(value, np.ma.MaskedArray):
            return [("data", value.filled()), ("mask", np.ma.getmaskarray(value))]
        return [(name, value[name]) for name in value.dtype.names or ()] or [("items", value.tolist())]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return None


def _tensors_of_object(value: Any) -> Members | None:
    # Some versions of transformers make their cache a module.
    is_code = isinstance(value, (ModuleType, Enum, type)) or (callable(value) and "Cache" not in type(value).__name__)
    if is_code or not hasattr(value, "__dict__"):
        return None
    return [item for item in vars(value).items() if not isinstance(item[1], (Real, str))]


def _all_of_object(value: Any) -> Members | None:
    """None if it may hold more than Python can see."""
    if isinstance(value, _WITHOUT_RESULTS) or type(value) is object:
        return ()
    if inspect.isroutine(value):
        is_bound = not isinstance(getattr(value, "__self__", None), (type(None), ModuleType, type))
        return None if is_bound or getattr(value, "__closure__", None) or getattr(value, "__defaults__", None) else ()
    if isinstance(value, torch.nn.Module) and "Cache" not in type(value).__name__:
        return [*value.named_parameters(), *value.named_buffers()]
    if isinstance(value, (set, frozenset)):
        return enumerate(sorted(value, key=repr)) if all(map(describe_scalar, value)) else None
    kinds = [kind for kind in type(value).__mro__[:-1] if kind is not SimpleNamespace]
    is_native = any(isinstance(vars(kind).get("__new__"), BuiltinFunctionType) for kind in kinds)
    if is_native or not (hasattr(value, "__dict__") or hasattr(value, "__slots__")):
        return None
    slots = [name for kind in kinds for name, slot in vars(kind).items() if inspect.ismemberdescriptor(slot)]
    return [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)]


def _as_leaf(value: Any) -> Any:
    """What stands for a result that is neither an array nor a container, or None if it must be looked into."""
    if describe_scalar(value):
        return value
    if isinstance(value, (bytes, bytearray, memoryview, array)):
        return np.array(memoryview(value))
    if isinstance(value, np.generic):
        return np.asarray(value)
    return str(value) if isinstance(value, _SHOWN_AS_TEXT) else None


def _flatten_value(key: str, value: Any, reach: Reach, around: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (tuple, list)):
        value = _joined(value)
    members = _of_container(value)
    if members is None and reach is not Reach.CONTAINERS and not arrays.is_array(value):
        # The caches and configurations of transformers also hold settings, which two healthy runs need not share.
        if any(kind.__module__.startswith("transformers.") for kind in type(value).__mro__):
            reach = Reach.OBJECTS
        if reach is Reach.OBJECTS:
            members = _tensors_of_object(value)
        elif (leaf := _as_leaf(value)) is not None:
            value = leaf
        elif (members := _all_of_object(value)) is None:
            value = Unrecorded(type(value).__name__)
    if members is None:
        yield key, value
    elif len(around) >= _MOST_DEPTH:
        if reach is Reach.ALL:
            yield key, Unrecorded(f"{type(value).__name__} that is nested over {_MOST_DEPTH} deep")
    elif id(value) not in around:
        for slot, leaf in _flatten_members(value, members, reach, (*around, id(value))):
            yield f"{key}.{slot}", leaf


def _flatten_members(value: object, members: Members, reach: Reach, around: tuple[int, ...]) -> Slots:
    slots = flatten(members, reach, around)
    # A number without a partner is no gap, so the length must tell that one list has more.
    is_list = isinstance(value, (tuple, list, deque, set, frozenset)) and not hasattr(value, "_fields")
    if reach is Reach.ALL and is_list and all(describe_scalar(leaf) for _, leaf in slots):
        slots.append(("length", len(value)))  # type: ignore[arg-type]
    return slots


def flatten(members: Members, reach: Reach = Reach.CONTAINERS, around: tuple[int, ...] = ()) -> Slots:
    slots: Slots = []
    for key, value in members:
        if isinstance(value, _LEAVES):
            slots.append((str(key), value))
        else:
            slots += _flatten_value(str(key), value, reach, around)
    return slots


def of_array(slot: str, array: object) -> Slots:
    elements = arrays.read(array)
    return [(slot, Unrecorded(type(array).__name__))] if elements is None else flatten([(slot, elements)], Reach.ALL)


def of_arguments(args: Iterable[Any], kwargs: Mapping[str, Any]) -> Slots:
    return flatten((*enumerate(args), *kwargs.items()))


def of_result(result: object, reach: Reach = Reach.CONTAINERS) -> Slots:
    if isinstance(result, torch.Tensor):
        return [("0", result)]
    members = _of_container(result) if isinstance(result, tuple) and not _is_long(result) else None
    slots = flatten([(0, result)], reach) if members is None else _flatten_members(result, members, reach, ())
    if len(slots) < 2 or len(dict(slots)) == len(slots):
        return slots
    # Two keys may print alike, as 1 and "1" do.
    return [(f"{slot}#{place}", value) for place, (slot, value) in enumerate(slots)]


def describe_scalar(value: object) -> dict[str, Any] | None:
    """None for an object that we cannot show."""
    if isinstance(value, bool):
        return {"type": "bool", "value": value}
    if isinstance(value, Integral):
        return {"type": "int", "value": int(value)}
    if isinstance(value, Real):
        return {"type": "float", "value": float(value)}
    if isinstance(value, str):
        rest = value[_MOST_CHARACTERS:].encode(errors="surrogatepass")
        return {"type": "str", "value": value[:_MOST_CHARACTERS] + (f"... {zlib.crc32(rest):08x}" if rest else "")}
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
    if isinstance(value, np.generic) and not isinstance(item := value.item(), np.generic):
        return describe_scalar(item)
    return None
