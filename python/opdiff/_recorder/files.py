"""The two kinds of file in a recording. Both are written unbuffered, so that a crash loses nothing that was whole."""

from __future__ import annotations

import json
import os
import struct
from pathlib import Path
from typing import Any

from opdiff._recorder.folder import INDEX_NAME, INDEX_START

FORMAT_VERSION = 1

_BLOCK_BYTES = 1 << 18

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _create(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)


def _write(descriptor: int, data: bytes | memoryview, offset: int) -> int:
    """Returns the offset after the data."""
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count
    return offset


class Comparer:
    """Compares bytes with a file's, through one block that stays in the cache."""

    def __init__(self) -> None:
        self._block = bytearray(_BLOCK_BYTES)

    def holds(self, path: Path, offset: int, data: memoryview) -> bool:
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            for start in range(0, len(data), _BLOCK_BYTES):
                part = data[start : start + _BLOCK_BYTES]
                block = self._block if len(part) == _BLOCK_BYTES else bytearray(len(part))
                if file.readinto(block) != len(part) or block != part:
                    return False
        return True


class IndexFile:
    """A JSON object that grows by a line for each record, and is closed only when the step has ended."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._descriptor = _create(folder / INDEX_NAME)
        self._size = self._header_size = 0

    def start(self, header: dict[str, Any]) -> None:
        text = f'{INDEX_START.decode()}"version":{FORMAT_VERSION},{_to_json(header)[1:-1]},"records":{{\n'
        self._size = self._header_size = _write(self._descriptor, text.encode(), 0)

    def append(self, name: str, record: dict[str, Any]) -> None:
        self._append(f"{_to_json(name)}:{_to_json(record)}", ",\n")

    def drop_records(self) -> None:
        os.ftruncate(self._descriptor, self._header_size)
        self._size = self._header_size

    def finish(self, error: str | None, checks: dict[str, Any] | None = None) -> None:
        members = f'"checks":{_to_json(checks)},' if checks else ""
        self._append(f'}},{members}"error":{_to_json(error)}}}', "\n")

    def remove(self) -> None:
        (self.folder / INDEX_NAME).unlink(missing_ok=True)

    def close(self) -> None:
        os.close(self._descriptor)

    def _append(self, text: str, separator: str) -> None:
        line = separator + text if self._size > self._header_size else text
        self._size = _write(self._descriptor, line.encode(), self._size)


class TensorFile:
    """A safetensors file that is valid after each tensor. Its header grows into the spaces that pad it."""

    _MOST_BYTES = 1 << 30

    def __init__(self, path: Path, header_bytes: int) -> None:
        self.path = path
        self._descriptor = _create(path)
        self._data_start = self._size = header_bytes
        self._header_end = 9  # Of its closing brace.
        self._keys: set[str] = set()

    def append(self, name: str, dtype: str, shape: list[int], data: memoryview) -> tuple[str, int] | None:
        """Returns the tensor's key and its offset in the file, or None if the file is full."""
        key = f"{name}#{len(self._keys)}" if name in self._keys else name
        offset = self._size
        begin = offset - self._data_start
        entry = {"dtype": dtype, "shape": shape, "data_offsets": [begin, begin + len(data)]}
        text = f"{',' if self._keys else ''}{_to_json(key)}:{_to_json(entry)}}}".encode()
        if not self._keys:
            self._data_start = offset = max(offset, (self._header_end + len(text) + 7) // 8 * 8)
            _write(self._descriptor, struct.pack("<Q", offset - 8) + b"{}".ljust(offset - 8), 0)
            self._size = offset
        elif self._header_end + len(text) > self._data_start or offset > self._MOST_BYTES:
            return None
        end = _write(self._descriptor, data, offset)
        self._header_end = _write(self._descriptor, text, self._header_end) - 1
        self._size = end
        self._keys.add(key)
        return key, offset

    def close(self) -> None:
        """Drops what a failed write left."""
        try:
            if not self._keys:
                self.path.unlink()
            os.ftruncate(self._descriptor, self._size if self._keys else 0)
        finally:
            os.close(self._descriptor)
