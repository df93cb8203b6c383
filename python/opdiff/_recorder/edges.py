"""Remembers which output lies in which memory, without keeping that memory alive."""

from __future__ import annotations

import torch
from torch.multiprocessing.reductions import StorageWeakRef

# A storage, and the part of it that a tensor covers. A reshaped or transposed view has the place of its base.
Place = tuple[StorageWeakRef, tuple[int, int, torch.dtype]]


def place_of(tensor: torch.Tensor) -> Place:
    return StorageWeakRef(tensor.untyped_storage()), (int(tensor.storage_offset()), tensor.numel(), tensor.dtype)


class Edges:
    def __init__(self) -> None:
        # While a weak reference is held, no other storage gets its address.
        self._outputs: dict[StorageWeakRef, dict[tuple[int, int, torch.dtype], int]] = {}
        self._count = 0
        self._sweep_at = 1024

    def producer(self, place: Place) -> int | None:
        return self._outputs.get(place[0], {}).get(place[1])

    def add_output(self, place: Place) -> int:
        """Returns its number."""
        if len(self._outputs) >= self._sweep_at:
            self._outputs = {storage: parts for storage, parts in self._outputs.items() if not storage.expired()}
            self._sweep_at = 2 * len(self._outputs) + 1024
        self._count += 1
        self._outputs.setdefault(place[0], {})[place[1]] = self._count
        return self._count

    def forget(self, place: Place) -> None:
        """An operator writes there, so other views of that storage are no longer what their producers made."""
        self._outputs.pop(place[0], None)
