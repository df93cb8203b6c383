"""Remembers which output lies in which memory, or was copied there, without keeping that memory alive."""

from __future__ import annotations

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff._recorder.storages import StorageNotes

# A storage, and the bytes of it from a tensor's first element to the end of its last.
Span = tuple[int, int]
Place = tuple[StorageWeakRef, Span]

# A storage with more outputs than this is a cache or a flat buffer, and is not searched for the one around a view.
_MOST_SEARCHED = 64


def place_of(tensor: torch.Tensor) -> Place:
    size = tensor.element_size()
    count = tensor.numel()
    if not tensor.is_contiguous():
        count = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    start = int(tensor.storage_offset()) * size
    return StorageWeakRef(tensor.untyped_storage()), (start, start + count * size)


class Edges:
    def __init__(self) -> None:
        self._outputs: StorageNotes[dict[Span, int]] = StorageNotes()
        self._count = 0

    def producer(self, place: Place) -> int | None:
        """The output that lies there, or else the latest that it is a part of."""
        storage, (start, end) = place
        outputs = self._outputs.notes.get(storage, {})
        if (start, end) in outputs or len(outputs) > _MOST_SEARCHED:
            return outputs.get((start, end))
        return max((number for span, number in outputs.items() if span[0] <= start and end <= span[1]), default=None)

    def add_output(self, place: Place) -> int:
        """Returns its number."""
        self._count += 1
        self._note(place, self._count)
        return self._count

    def add_copy(self, source: Place, copy: Place) -> None:
        """A cast or a copy is not recorded, so it stands for the output that it was made from."""
        if source[0] != copy[0] and (number := self.producer(source)):
            self._note(copy, number)

    def forget(self, place: Place) -> None:
        """An operator writes there, so other views of that storage are no longer what their producers made."""
        self._outputs.notes.pop(place[0], None)

    def _note(self, place: Place, number: int) -> None:
        storage, span = place
        self._outputs.add(storage, span[1] - span[0], {})[span] = number
