"""Tells whether the threads that call a model take turns.

Calls are numbered as they come, and two recordings pair by those numbers. So where chance decides which thread comes
first, a step cannot be compared. A check returns why the step is refused, or None.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Container
from types import FrameType

import torch

_REMEDY = "call it from one thread while recording"
AT_ONCE = f"several threads ran the model at once, so the order of its calls is down to chance; {_REMEDY}"
UNFINISHED = "another thread was inside the model as a step began or ended; join that thread first"
BYPASSED = "another thread called forward() itself, which cannot be seen there; call model(...) instead"
REPLICATED = "DataParallel runs copies of the model that cannot be seen; record model.module on one device"


def require_one_device(model: torch.nn.Module) -> None:
    if any(isinstance(module, torch.nn.DataParallel) and len(module.device_ids) > 1 for module in model.modules()):
        raise ValueError(REPLICATED)


def _in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _is_autograds() -> bool:
    """Such a thread works for the one that called backward(), which waits for it."""
    return _in_backward_pass() and type(threading.current_thread()).__name__ == "_DummyThread"


def _runs_forward(frame: FrameType | None, modules: Container[int]) -> bool:
    while frame is not None:
        if frame.f_code.co_name in ("forward", "_call_impl") and id(frame.f_locals.get("self")) in modules:
            return True
        frame = frame.f_back
    return False


def others_run_forward(modules: Container[int]) -> bool:
    """`modules` are given by id."""
    own = threading.get_ident()
    return any(_runs_forward(frame, modules) for thread, frame in sys._current_frames().items() if thread != own)


def bypassed_call(modules: Container[int]) -> bool:
    """Whether this thread, which has entered no module as far as we saw, is in the code of one."""
    return not _in_backward_pass() and _runs_forward(sys._getframe(1), modules)


class Turns:
    """The threads of one step. The owner is the thread that entered the block, and any other is a worker.

    The owner may hand the model or a part of it to a worker, and wait. Two workers that are alive together race.
    """

    def __init__(self, owner: int) -> None:
        self._owner = owner
        self._open: list[tuple[int, str]] = []  # The thread and stem of each module that is running, outermost first.
        self._rivals: set[threading.Thread] = set()

    def enter(self, stem: str) -> str | None:
        thread = threading.get_ident()
        if thread != self._owner and _is_autograds():
            return None
        refusal = self._join(thread) if self._is_handed_over(thread, stem) else self.compute()
        self._open.append((thread, stem))
        return refusal

    def leave(self) -> str | None:
        thread = threading.get_ident()
        if thread != self._owner and _is_autograds():
            return None
        return None if self._open.pop()[0] == thread else AT_ONCE

    def compute(self) -> str | None:
        thread = threading.get_ident()
        if thread == (self._open[-1][0] if self._open else self._owner) or _is_autograds():
            return None
        return AT_ONCE if self._open else self._join(thread)

    def end(self) -> str | None:
        return UNFINISHED if any(thread != threading.get_ident() for thread, _ in self._open) else None

    def _is_handed_over(self, thread: int, stem: str) -> bool:
        if thread == self._owner or not self._open or self._open[-1][0] != self._owner:
            return False
        path = self._open[0][1].rpartition(".")[0]
        return stem.startswith(path + ".") and (self._owner, stem) not in self._open

    def _join(self, thread: int) -> str | None:
        if threading.current_thread() in self._rivals:
            return AT_ONCE
        self._rivals.update(other for other in threading.enumerate() if other.ident != thread)
        return None
