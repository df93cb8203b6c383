"""Knows the buffers that came from `empty`, whose unwritten parts hold anything."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff._recorder.storages import StorageNotes
from opdiff._recorder.tensors import Unobserved

# These replace some elements of their first argument, and read none.
_PARTIAL_WRITE_NAMES = """
    setitem index_put index_copy index_fill put scatter masked_scatter masked_fill fill_diagonal slice_scatter
    select_scatter diagonal_scatter
"""
_PARTIAL_WRITES = frozenset(_PARTIAL_WRITE_NAMES.split())
_COPY_NAMES = "to type type_as cpu cuda npu xpu float double half bfloat16 long int clone pin_memory"
_COPIES = frozenset(_COPY_NAMES.split())
_WHOLE_WRITES = frozenset(("zero_", "fill_", "copy_", "normal_", "uniform_"))


def _storage_of(value: object) -> StorageWeakRef | None:
    if not isinstance(value, torch.Tensor):
        return None
    try:
        with Unobserved():
            return StorageWeakRef(value.untyped_storage())
    except RuntimeError:  # A sparse or a wrapped tensor has none.
        return None


def _covers_storage(tensor: torch.Tensor) -> bool:
    with Unobserved():
        return bool(tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes())


def _writes_in_part(name: str, kwargs: dict[str, Any]) -> bool:
    return name.strip("_") in _PARTIAL_WRITES and not kwargs.get("accumulate") and not kwargs.get("reduce")


class Unwritten:
    """Such a buffer is left out only where pieces are put into it. The pieces are recorded, and so is every reader."""

    def __init__(self) -> None:
        self._storages: StorageNotes[None] = StorageNotes()
        self._lock = threading.Lock()

    def is_filled_by(self, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        return _writes_in_part(name, kwargs) and self._holds_first(args)

    def note(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """Must see every call, recorded or not."""
        passes_on = (name in _COPIES or _writes_in_part(name, kwargs)) and self._holds_first(args)
        if passes_on or name.startswith(("empty", "new_empty")):
            self._add(result)
        elif name in _WHOLE_WRITES and self._holds_first(args) and _covers_storage(args[0]):
            with self._lock:
                self._storages.notes.pop(_storage_of(args[0]), None)

    def _holds_first(self, args: Any) -> bool:
        return bool(self._storages.notes and args) and _storage_of(args[0]) in self._storages.notes

    def _add(self, tensor: Any) -> None:
        if (storage := _storage_of(tensor)) is None:
            return
        with self._lock, Unobserved():
            self._storages.add(storage, tensor.untyped_storage().nbytes(), None)
