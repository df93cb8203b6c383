"""Keeps the elements of tensors, each distinct content once."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opdiff._recorder.elements import DTYPES, Elements
from opdiff._recorder.files import Comparer, TensorFile

_MOST_KNOWN = 1 << 16
_MOST_ALIKE = 4


@dataclass
class _Stored:
    path: Path
    offset: int
    step: int
    members: dict[str, Any]  # Of its description.
    weight_in_step: int = -1


def _sample(data: memoryview) -> int:
    pieces, piece_bytes = 32, 256
    if len(data) <= pieces * piece_bytes:
        return zlib.crc32(data)
    stride = (len(data) - piece_bytes) // (pieces - 1)
    return zlib.crc32(b"".join([data[at : at + piece_bytes] for at in range(0, pieces * stride, stride)]))


class Store:
    """A tensor counts as stored only if every byte equals the file's.

    Version counters miss writes through .data, by fused optimizers and by foreign kernels, and a checksum costs more
    than comparing.
    """

    def __init__(self) -> None:
        # Files of two recordings never share a name, so that a step cannot borrow another recording's weights.
        self._token = os.urandom(4).hex()
        self._file: TensorFile | None = None
        self._file_count = 0
        self._files_in_step = 0
        self._folder = Path()
        self._step = 0
        self._known: dict[tuple[str, int, int], list[_Stored]] = {}
        self._comparer = Comparer()

    def begin_step(self, folder: Path, step: int) -> None:
        """Of the last step, only the weights are remembered."""
        kept = {key: [s for s in alike if s.weight_in_step == self._step] for key, alike in self._known.items()}
        self._known = {key: alike for key, alike in kept.items() if alike}
        self._folder, self._step, self._files_in_step = folder, step, 0

    def close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def keep(self, elements: Elements, name: str, is_weight: bool) -> dict[str, Any]:
        """Returns its statistics and its place. `name` becomes its key if it is new."""
        data = elements.data
        key = elements.dtype, len(data), _sample(data)
        alike = self._known.pop(key, [])
        self._known[key] = alike
        stored = next((known for known in alike if self._holds(known, data)), None)
        if stored is None:
            stored = self._append(elements, name)
            alike[:] = [stored, *alike[: _MOST_ALIKE - 1]]
            if len(self._known) > _MOST_KNOWN:
                del self._known[next(iter(self._known))]
        if is_weight:
            stored.weight_in_step = self._step
        return stored.members if stored.step == self._step else {**stored.members, "step": stored.step}

    def _holds(self, stored: _Stored, data: memoryview) -> bool:
        try:
            return self._comparer.holds(stored.path, stored.offset, data)
        except OSError:  # An earlier step was moved away.
            return False

    def _append(self, elements: Elements, name: str) -> _Stored:
        dtype, shape, data, statistics = elements
        members: dict[str, Any] = statistics() if data else {}
        shape = [*shape, 2] if "complex" in dtype else shape
        while not (self._file and (place := self._file.append(name, DTYPES[dtype], shape, data))):
            self.close_file()
            path = self._folder / f"tensors-{self._token}-{self._file_count}.safetensors"
            self._file = TensorFile(path, header_bytes=4096 << min(2 * self._files_in_step, 6))
            self._file_count += 1
            self._files_in_step += 1
        members.update(file=self._file.path.name, key=place[0])
        return _Stored(self._file.path, place[1], self._step, members)
