"""Remembers which output lies in which memory, without keeping that memory alive."""

from __future__ import annotations

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff._recorder.storages import StorageNotes

# A storage, and the part of it that a tensor covers. A reshaped or transposed view has the place of its base.
Place = tuple[StorageWeakRef, tuple[int, int, torch.dtype]]


def place_of(tensor: torch.Tensor) -> Place:
    return StorageWeakRef(tensor.untyped_storage()), (int(tensor.storage_offset()), tensor.numel(), tensor.dtype)


class Edges:
    def __init__(self) -> None:
        self._outputs: StorageNotes[dict[tuple[int, int, torch.dtype], int]] = StorageNotes()
        self._count = 0

    def producer(self, place: Place) -> int | None:
        return self._outputs.notes.get(place[0], {}).get(place[1])

    def add_output(self, place: Place) -> int:
        """Returns its number."""
        storage, (_, count, dtype) = place
        self._count += 1
        self._outputs.add(storage, count * dtype.itemsize, {})[place[1]] = self._count
        return self._count

    def forget(self, place: Place) -> None:
        """An operator writes there, so other views of that storage are no longer what their producers made."""
        self._outputs.notes.pop(place[0], None)
