"""Numbers the call stacks of a step."""

from __future__ import annotations

import linecache
import os
import sys
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch

_MOST_FRAMES = 32
_MACHINERY = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    torch.nn.modules.module.__file__,
    torch.overrides.__file__,
)


@cache
def _code_named(file: str, function: str) -> CodeType:
    return compile("", file, "exec").replace(co_name=function)


class CallSites:
    def __init__(self) -> None:
        self._shown: dict[int, bool] = {}
        self._codes: dict[int, CodeType] = {}  # By id, as hashing a code object is slow.
        self._numbers: dict[tuple[tuple[int, int], ...], int] = {}
        self._unwritten: dict[int, tuple[tuple[int, int], ...]] = {}

    def here(self) -> int:
        stack: list[tuple[int, int]] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(stack) < _MOST_FRAMES:
            code = id(frame.f_code)
            if code not in self._shown:
                self._codes[code] = frame.f_code
                self._shown[code] = not frame.f_code.co_filename.startswith(_MACHINERY)
            if self._shown[code]:
                stack.append((code, frame.f_lineno or 0))
            frame = frame.f_back
        return self._number(tuple(stack))

    def within(self, site: int | None, frames: list[tuple[str, int, str]]) -> int:
        """For code that a compiler has traced from `site`. Each frame is a file, line and function, innermost first."""
        codes = [
            (_code_named(file, function), line) for file, line, function in frames if not file.startswith(_MACHINERY)
        ]
        self._codes.update((id(code), code) for code, _ in codes)
        around = () if site is None else list(self._numbers)[site]
        return self._number((*((id(code), line) for code, line in codes), *around)[:_MOST_FRAMES])

    def _number(self, key: tuple[tuple[int, int], ...]) -> int:
        if key not in self._numbers:
            self._unwritten[len(self._numbers)] = key
            self._numbers[key] = len(self._numbers)
        return self._numbers[key]

    def members(self, site: int) -> dict[str, Any]:
        """For a record. The first that names a site also holds its frames."""
        if site not in self._unwritten:
            return {"site": site}
        frames = [(self._codes[code], line) for code, line in self._unwritten.pop(site)]
        return {
            "site": site,
            "frames": [
                [code.co_filename, line, code.co_name, linecache.getline(code.co_filename, line).strip()]
                for code, line in frames
            ],
        }
