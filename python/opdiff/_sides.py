"""Turns the two arguments of a comparison into paths, or named values as a tensor file would hold them."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from opdiff import _core
from opdiff._tensors import hold, is_number, is_tensor
from opdiff._text import PATH_TYPES, encode, encode_path, wrong_type

Side = tuple[bytes, list[tuple[bytes, _core.Value]], bool, bool, list[bytes]]

_ACCEPTED = "a path, a NumPy array or the like, a torch tensor, a number, or dicts, lists and tuples of those tensors"
_DEEPEST = 100
# Two runs are meant to differ in these.
_PLACES = {"torch.device", "torch.dtype"}


class GoldenModel:
    """Runs a model in lockstep. The core calls it for each step and rank of the target."""

    name: str

    def __call__(self, core: _core.Lockstep) -> None:
        raise NotImplementedError


def named_side(path: bytes) -> Side:
    return path, [], False, False, []


def make_sides(target: object, golden: object, name: str = "target") -> tuple[Side, Side]:
    sides = _Side(name, target), _Side("golden", golden)
    if sides[0].leaves.keys() != sides[1].leaves.keys():
        # A named tuple pairs with a plain one.
        by_place = _Side(name, target, fields=False), _Side("golden", golden, fields=False)
        if by_place[0].leaves.keys() == by_place[1].leaves.keys():
            sides = by_place
    return sides[0].against(sides[1]), sides[1].against(sides[0])


class _Side:
    def __init__(self, argument: str, given: object, fields: bool = True) -> None:
        self.argument = argument
        self.path = encode_path(argument, given) if isinstance(given, PATH_TYPES) else None
        self.leaves: dict[str, object] = {}
        self._numbers: set[str] = set()
        self._is_state_dict = isinstance(given, Mapping) and hasattr(given, "_metadata")
        # A class declares its fields in any order: a ModelOutput has its logits before its hidden states.
        self._is_ordered = not dataclasses.is_dataclass(given) and not hasattr(given, "_fields")
        self._fields = fields
        if self.path is None:
            if not is_tensor(given) and self._children(given) is None:
                hint = "; for a model, give its state_dict(), or use compare_models" * hasattr(given, "state_dict")
                raise wrong_type(argument, given, _ACCEPTED + hint)
            self._add((), given, ())

    def _children(self, value: object) -> Iterable[tuple[object, object]] | None:
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(value, (list, tuple)):
            return zip(value._fields, value) if self._fields and hasattr(value, "_fields") else enumerate(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
        # The keys and values in a decoder's output.
        if any(base.__module__ == "transformers.cache_utils" for base in type(value).__mro__):
            return vars(value).items()
        return None

    def _add(self, keys: tuple[str, ...], value: object, above: tuple[int, ...]) -> None:
        is_list = isinstance(value, (list, tuple)) and not (self._fields and hasattr(value, "_fields"))
        if is_list:
            value = _as_array(cast("list[Any]", value))
        children = None if is_tensor(value) else self._children(value)
        if children is not None:
            if id(value) in above or len(above) == _DEEPEST:
                raise ValueError(f"{self._name('.'.join(keys[:8]))}: holds itself, or nests over {_DEEPEST} deep")
            before = len(self.leaves)
            for key, child in children:
                self._add((*keys, str(key)), child, (*above, id(value)))
            if len(self.leaves) > before or not keys:
                return
            value = []
        name = ".".join(keys) or "tensor"
        if name in self.leaves:
            raise ValueError(f"{self.argument}: has two values that are both named {name!r}; give them other keys")
        self.leaves[name] = value
        if is_list or is_number(value):
            self._numbers.add(name)

    def _name(self, name: str) -> str:
        return self.argument if name in ("", "tensor") else f"{self.argument}: {name}"

    def against(self, other: _Side) -> Side:
        if self.path is not None:
            return named_side(self.path)
        values: list[tuple[bytes, _core.Value]] = []
        warnings: list[str] = []
        for name, leaf in self.leaves.items():
            value = self._tensor_value(name) if is_tensor(leaf) else self._other_value(name, other, warnings)
            if value is not None:
                values.append((encode(name), value))
        if not values:
            raise ValueError(f"{self.argument}: holds no tensor; give {_ACCEPTED}")
        return encode(self.argument), values, self._is_state_dict, self._is_ordered, list(map(encode, warnings))

    def _tensor_value(self, name: str) -> _core.Value:
        value = hold(self._name(name), self.leaves[name])
        return _core.numbers(value) if name in self._numbers else value

    def _other_value(self, name: str, other: _Side, warnings: list[str]) -> _core.Value | None:
        """What the core must know of a leaf that is no tensor. Nothing if it is settled here."""
        leaf = self.leaves[name]
        if other.path is not None:
            if _is_place(leaf) or (isinstance(leaf, list) and not leaf):
                return None
            if isinstance(leaf, bytes):
                return _core.numbers(hold(name, np.frombuffer(leaf, np.uint8)))
            if leaf is None or isinstance(leaf, str):
                return _core.other(b"None") if leaf is None else _core.string(encode(leaf))
        if name in other.leaves:
            partner = other.leaves[name]
            equal = False if is_tensor(partner) else _equal(leaf, partner)
            if equal:
                return None
            if _is_place(leaf) and _is_place(partner):
                if self.argument == "target":
                    warnings.append(f"{name}: is {leaf}, against {partner} in the golden")
                return None
            if equal is False:
                look_alike = not is_tensor(partner) and _shown(leaf) == _shown(partner)
                return _core.other(encode(_shown(leaf) + f" (the {self.argument}'s own)" * look_alike))
        reason = f"is of type {type(leaf).__name__}, which cannot be compared; give its tensors, or --ignore it"
        return _core.unreadable(encode(f"{self._name(name)}: {reason}"))


def _as_array(items: list[Any] | tuple[Any, ...]) -> object:
    """Regular lists of numbers are one array, as they are to NumPy."""
    level: list[Any] = list(items)
    seen = {id(items)}
    for _ in range(32):
        if level and all(is_number(item) for item in level):
            array = np.asarray(items)
            # NumPy would round large integers that are mixed with floats or negative ones.
            exact = array.dtype.kind in "biu" or all(abs(item) <= 2**53 for item in level if isinstance(item, int))
            return array if exact and array.dtype != object else items
        if not level or not all(type(item) in (list, tuple) and len(item) == len(level[0]) for item in level):
            break
        if not seen.isdisjoint(map(id, level)):
            break
        seen.update(map(id, level))
        level = [child for item in level for child in item]
    return items


def _equal(a: object, b: object) -> bool | None:
    """None if it cannot be told."""
    if a is b:
        return True
    if type(a) is type(b) and type(a).__eq__ is object.__eq__ and not isinstance(a, enum.Enum):
        return None
    try:
        equal = a == b
    except Exception:
        return None
    return bool(equal) if isinstance(equal, (bool, np.bool_)) else None


def _is_place(value: object) -> bool:
    return f"{type(value).__module__}.{type(value).__name__}" in _PLACES or isinstance(value, np.dtype)


def _shown(value: object) -> str:
    text = reprlib.repr(value)
    # The core would take a bare torch.float32 or cpu for a setting that is meant to differ.
    return text if value is None or isinstance(value, (str, bytes, int, list)) else f"<{text}>"
