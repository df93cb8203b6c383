"""What all of opdiff's Python helpers share. They run on the user's Python, which may be as old as 3.9.

A message is a count, then that many texts, each after its length. Counts and lengths are 8 bytes, little-endian.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

CHANNEL = 3
SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE)


class Refusal(Exception):
    """Bad input. Its text is the whole message for the user: the file, what was found, and the remedy.

    Raised from an OSError that means a full disk or too many open files, it ends the whole command.
    """


def serve(*functions: Callable[..., Iterable[str] | None]) -> None:
    """Answer requests, each the name of one of these functions and its arguments, until the program hangs up."""
    by_name = {function.__name__: function for function in functions}
    _answer(lambda request: ["done", *(by_name[request[0]](*request[1:]) or ())])


def start(script: str) -> None:
    os.set_inheritable(CHANNEL, False)
    try:
        exec(compile(script, "helper.py", "exec"), {"__name__": "__main__"})
    except Exception as error:
        failure = error

        def fail(_: Sequence[str]) -> NoReturn:
            raise failure

        _answer(fail)


def _failure(error: Exception) -> list[str]:
    cause = error.__cause__
    if isinstance(error, Refusal):
        short = isinstance(cause, OSError) and cause.errno in SHORTAGES
        return ["short" if short else "refused", str(error)]
    if isinstance(error, ImportError):
        return ["missing", f"cannot import {error.name}" if error.name else str(error)]
    return ["failed", f"{type(error).__name__}: {error}"]


def _answer(respond: Callable[[Sequence[str]], Sequence[str]]) -> None:
    with open(CHANNEL, "rb", closefd=False) as incoming, open(CHANNEL, "wb", closefd=False) as outgoing:

        def count() -> int:
            return int.from_bytes(incoming.read(8), "little")

        while request := [os.fsdecode(incoming.read(count())) for _ in range(count())]:
            try:
                reply = respond(request)
            except Exception as error:
                reply = _failure(error)
            outgoing.write(len(reply).to_bytes(8, "little"))
            for text in reply:
                encoded = text.encode("utf-8", "surrogateescape")
                outgoing.write(len(encoded).to_bytes(8, "little") + encoded)
            outgoing.flush()
