"""Knows the buffers that came from `empty`, whose unwritten parts hold anything."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff import _core
from opdiff._recorder.tensors import AttributesUnobserved

# These replace some elements of their first argument, and read none.
_PARTIAL_WRITE_NAMES = """
    setitem index_put index_copy index_fill put scatter masked_scatter masked_fill fill_diagonal slice_scatter
    select_scatter diagonal_scatter
"""
_PARTIAL_WRITES = frozenset(_PARTIAL_WRITE_NAMES.split())
_COPY_NAMES = "to type type_as cpu cuda npu xpu float double half bfloat16 long int clone pin_memory"
_COPIES = frozenset(_COPY_NAMES.split())
_MAKERS = ("empty", "new_empty")
_WHOLE_WRITES = frozenset(("zero_", "fill_", "copy_", "normal_", "uniform_"))


def _storage_of(value: object) -> torch.UntypedStorage | None:
    if not isinstance(value, torch.Tensor):
        return None
    try:
        with AttributesUnobserved():
            return value.untyped_storage()
    except RuntimeError:  # A sparse or a wrapped tensor has none.
        return None


def _covers_storage(tensor: torch.Tensor) -> bool:
    with AttributesUnobserved():
        return bool(tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes())


def _writes_in_part(name: str, kwargs: dict[str, Any]) -> bool:
    return name.strip("_") in _PARTIAL_WRITES and not kwargs.get("accumulate") and not kwargs.get("reduce")


def concerns(name: str) -> bool:
    """Whether a function of this name can make, copy or fill such a buffer."""
    return name.startswith(_MAKERS) or name in _COPIES or name in _WHOLE_WRITES or _writes_in_part(name, {})


class Unwritten:
    """Such a buffer is left out only where pieces are put into it. The pieces are recorded, and so is every reader."""

    def __init__(self) -> None:
        self._storages = _core.Storages(StorageWeakRef)
        self._has_any = False
        self._lock = threading.Lock()

    def is_filled_by(self, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        return self._has_any and _writes_in_part(name, kwargs) and self._holds_first(args)

    def note(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Must see every call that it `concerns`, recorded or not."""
        if name.startswith(_MAKERS):
            self._set(result, True)
        elif not self._has_any:
            return
        elif (name in _COPIES or _writes_in_part(name, kwargs)) and self._holds_first(args):
            self._set(result, True)
        elif name in _WHOLE_WRITES and self._holds_first(args) and _covers_storage(args[0]):
            self._set(args[0], False)

    def _holds_first(self, args: Any) -> bool:
        if not args or (storage := _storage_of(args[0])) is None:
            return False
        with self._lock:
            return self._storages.is_unwritten(storage)

    def _set(self, tensor: Any, is_unwritten: bool) -> None:
        if (storage := _storage_of(tensor)) is not None:
            with self._lock:
                self._storages.set_unwritten(storage, is_unwritten)
                self._has_any = True
