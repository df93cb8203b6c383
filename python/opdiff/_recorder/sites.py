"""Numbers the call stacks of a step."""

from __future__ import annotations

import linecache
import os
import re
import sys
from functools import cache
from types import CodeType, FrameType
from typing import Any

_MOST_FRAMES = 32
_MACHINERY = re.compile(
    "^"
    + re.escape(os.path.dirname(os.path.dirname(__file__)) + os.sep)
    + r"|/torch/(nn/modules/module|overrides|_dynamo/eval_frame)\.py$|/jax/_src/"
)

# The id of each frame's code, as hashing a code object is slow, and its line. The innermost comes first.
Stack = tuple[tuple[int, int], ...]


@cache
def _code_named(file: str, function: str) -> CodeType:
    return compile("", file, "exec").replace(co_name=function)


class CallSites:
    def __init__(self) -> None:
        self._shown: dict[int, bool] = {}
        self._codes: dict[int, CodeType] = {}
        self._numbers: dict[Stack, int] = {}
        self._unwritten: dict[int, Stack] = {}

    def here(self) -> int:
        stack: list[tuple[int, int]] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(stack) < _MOST_FRAMES:
            code = id(frame.f_code)
            if code not in self._shown:
                self._codes[code] = frame.f_code
                self._shown[code] = not _MACHINERY.search(frame.f_code.co_filename)
            if self._shown[code]:
                stack.append((code, frame.f_lineno or 0))
            frame = frame.f_back
        return self._number(tuple(stack))

    def within(self, site: int | None, frames: list[tuple[str, int, str]]) -> int:
        """For code that a compiler has traced from `site`. Each frame is a file, line and function, innermost first."""
        codes = [(_code_named(file, function), line) for file, line, function in frames if not _MACHINERY.search(file)]
        self._codes.update((id(code), code) for code, _ in codes)
        around = () if site is None else list(self._numbers)[site]
        return self._number((*((id(code), line) for code, line in codes), *around)[:_MOST_FRAMES])

    def adopt(self, other: CallSites, site: int) -> int:
        """Numbers a stack that `other` has taken, as when a function was traced long before it runs."""
        self._codes.update(other._codes)
        return self._number(other._unwritten[site])

    def _number(self, stack: Stack) -> int:
        if stack not in self._numbers:
            self._unwritten[len(self._numbers)] = stack
            self._numbers[stack] = len(self._numbers)
        return self._numbers[stack]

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
