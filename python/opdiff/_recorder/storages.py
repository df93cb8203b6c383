"""Keeps notes on storages without keeping their memory in use.

A weak reference frees a storage's elements, but holds the small block that describes it. That block often lies next
to the elements, where it stops malloc from joining their room to other free room. An aligned tensor of the same size
then no longer fits there, so each dead reference can cost as much memory as its tensor did.
"""

from __future__ import annotations

from typing import Generic, TypeVar

from torch.multiprocessing.reductions import StorageWeakRef

Note = TypeVar("Note")

# A sweep visits every note, so each that survives puts the next sweep off by this much.
_BYTES_PER_NOTE = 1 << 14
_LEAST_BYTES = 1 << 19


class StorageNotes(Generic[Note]):
    """While a storage has a note, no other storage gets its address."""

    def __init__(self) -> None:
        self.notes: dict[StorageWeakRef, Note] = {}
        self._bytes_until_sweep = _LEAST_BYTES

    def add(self, storage: StorageWeakRef, size_bytes: int, note: Note) -> Note:
        """Returns the storage's note, which is `note` unless it had one."""
        self._bytes_until_sweep -= max(size_bytes, _BYTES_PER_NOTE // 4)
        if self._bytes_until_sweep < 0:
            for dead in [known for known in self.notes if known.expired()]:
                del self.notes[dead]
            self._bytes_until_sweep = _LEAST_BYTES + _BYTES_PER_NOTE * len(self.notes)
        return self.notes.setdefault(storage, note)
