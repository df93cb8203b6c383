# mypy: allow-subclassing-any
"""Runs a model's calls in a wide type, on stand-ins for its weights, and keeps them from writing to the real ones."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opdiff._recorder import names, spelling
from opdiff._recorder.tensors import tensors_in

Call = Callable[[Any, FrameType, tuple[Any, ...], dict[str, Any]], Any]

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_CASTS = frozenset(("float", "half", "bfloat16"))
# Of a tensor's attributes, only these lead to its elements.
_ALIASES = frozenset(("data", "T", "mT", "H", "mH", "real", "imag"))
# These write to an argument without saying so, or hand its memory to another library.
_MAY_WRITE = frozenset(("batch_norm", "instance_norm", "numpy", "__array__", "__dlpack__"))
_QUESTIONS = frozenset(("size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "__len__", "__hash__"))


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided and not tensor.is_nested else 0


def replace_tensors(value: Any, replace: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Copies only the containers in which something is replaced."""
    if isinstance(value, torch.Tensor):
        return replace(value)
    if isinstance(value, (tuple, list)):
        items = [replace_tensors(item, replace) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    is_dataclass = hasattr(type(value), "__dataclass_fields__")
    if not isinstance(value, dict) and not is_dataclass:
        return value
    members = (
        value if isinstance(value, dict) else {name: getattr(value, name, None) for name in value.__dataclass_fields__}
    )
    changed = {key: new for key, old in members.items() if (new := replace_tensors(old, replace)) is not old}
    if not changed:
        return value
    made = copy.copy(value)
    for key, new in changed.items():
        made.__setitem__(key, new) if isinstance(made, dict) else object.__setattr__(made, key, new)
    return made


class Widening(TorchFunctionMode):
    """`stand_in` gives what is used in place of a tensor of the model, and `call` runs each call after that."""

    def __init__(
        self,
        wide: torch.dtype | None,
        weights: list[torch.Tensor],
        stand_in: Callable[[torch.Tensor], torch.Tensor],
        call: Call,
        undo: ExitStack,
    ) -> None:
        super().__init__()
        self.wide = wide
        self.after_cast: Callable[[torch.Tensor, torch.Tensor, bool], torch.Tensor] | None = None
        self._narrow = {dtype for dtype in _FLOATS if wide is not None and dtype.itemsize < wide.itemsize}
        self._weights = set(map(id, weights))
        self._unsaved = {storage_of(weight): weight for weight in weights}
        self._stand_in, self._call, self._undo = stand_in, call, undo
        self.written: set[int] = set()  # The storages that may have been written to.

    def dtype_for(self, dtype: torch.dtype) -> torch.dtype:
        return self.wide if self.wide is not None and dtype in self._narrow else dtype

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.wide) if tensor.dtype in self._narrow else tensor

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._stand_in(value) if id(value) in self._weights else self.widen(value)
        if type(value) in (list, tuple):
            return type(value)(map(self._argument, value))
        return self.dtype_for(value) if isinstance(value, torch.dtype) else value

    def _save_before_write(self, written: Any) -> None:
        """A stand-in shares the memory of a weight that is wide already."""
        for tensor in tensors_in(written):
            self.written.add(storage_of(tensor))
            weight = self._unsaved.pop(storage_of(tensor), None)
            if weight is not None:
                whole = torch.empty(0, dtype=torch.uint8, device=weight.device).set_(weight.untyped_storage())
                self._undo.callback(whole.copy_, whole.clone())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__" and (attribute := func.__self__.__name__) not in _ALIASES:
            return self.dtype_for(func(*args)) if attribute == "dtype" else func(*args)
        # The bits of a tensor depend on its type.
        if name in _QUESTIONS or (name == "view" and isinstance(args[-1], torch.dtype)):
            return func(*args, **(kwargs or {}))
        caller = sys._getframe(1)
        kwargs = spelling.with_lost_keywords(func, caller, args, kwargs or {})
        writes = names.writes_in_place(name.partition(".")[0], kwargs) or kwargs.get("max_norm") is not None
        kept = args[:1] if writes and args and id(args[0]) not in self._weights else ()
        args = (*kept, *map(self._argument, args[len(kept) :]))
        kwargs = {key: self._argument(value) for key, value in kwargs.items()}
        if writes or name in _MAY_WRITE:
            written = args[:3] if name.endswith("_norm") or "embedding" in name else args[:1]
            self._save_before_write((written, kwargs.get("out"), kwargs.get("tensor")))
        if name in _CASTS and self.wide is not None:
            result = args[0].to(self.wide)
        else:
            result = self._call(func, caller, args, kwargs)
        if not isinstance(result, torch.Tensor):
            return result
        is_cast = (
            name in _CASTS
            or name == "type_as"
            or (
                name in ("to", "type")
                and any(isinstance(a, (torch.dtype, torch.Tensor)) for a in (*args[1:], *kwargs.values()))
            )
        )
        if is_cast and self.after_cast is not None:
            result = self.after_cast(args[0], result, name == "float")
        return result if writes else self.widen(result)
