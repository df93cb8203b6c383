"""Numbers the call stacks of a step."""

from __future__ import annotations

import json
import linecache
import os
import re
import sys
from types import FrameType

from opdiff import _core

_MOST_FRAMES = 32
_MACHINERY = re.compile(
    "^"
    + re.escape(os.path.dirname(os.path.dirname(__file__)) + os.sep)
    + r"|/torch/(nn/modules/module|overrides|_dynamo/eval_frame)\.py$|/jax/_src/"
)

# Each frame as the index has it. The innermost comes first.
Stack = tuple[str, ...]


def _frame_text(file: str, line: int, function: str) -> str:
    return json.dumps([file, line, function, linecache.getline(file, line).strip()], separators=(",", ":"))


def _describe(frame: FrameType) -> str:
    return _frame_text(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def stack_reader() -> _core.Stacks:
    """It holds all the code that it has met, so it should not outlive a recording."""
    return _core.Stacks(lambda code: not _MACHINERY.search(code.co_filename), _describe, _MOST_FRAMES)


class CallSites:
    def __init__(self, reader: _core.Stacks) -> None:
        self._reader = reader
        self._numbers: dict[Stack, int] = {}
        self._unwritten: dict[int, Stack] = {}

    def here(self) -> int:
        return self.number(self._reader.read(sys._getframe(1)))

    def within(self, site: int | None, frames: list[tuple[str, int, str]]) -> int:
        """For code that a compiler has traced from `site`. Each frame is a file, line and function, innermost first."""
        traced = [_frame_text(*frame) for frame in frames if not _MACHINERY.search(frame[0])]
        around = () if site is None else list(self._numbers)[site]
        return self.number((*traced, *around)[:_MOST_FRAMES])

    def number(self, stack: Stack) -> int:
        if (site := self._numbers.get(stack)) is None:
            site = self._numbers[stack] = len(self._numbers)
            self._unwritten[site] = stack
        return site

    def members(self, site: int) -> str:
        """For a record, each with a comma after it. The first record that names a site also holds its frames."""
        if site not in self._unwritten:
            return f'"site":{site},'
        return f'"site":{site},"frames":[{",".join(self._unwritten.pop(site))}],'
