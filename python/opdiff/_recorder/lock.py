"""Tells a folder that a live process is writing from one that a dead process left."""

from __future__ import annotations

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"\.recording-rank\d+-of-(\d+)\.lock")


class RankLock:
    """Each rank locks a file of its own in the folder, which names the size of its job.

    A process belongs to another job if it has the same rank, or another number of ranks. The system frees the lock of a
    process that dies, and the next recording removes its file.
    """

    def __init__(self, root: Path, rank: int, rank_count: int) -> None:
        self._path = root / f".recording-rank{rank}-of-{rank_count}.lock"
        self._descriptor: int | None = None
        while self._descriptor is None:
            self._descriptor = _take(self._path, os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX)
        try:
            for path in root.iterdir():
                if (name := _NAME.fullmatch(path.name)) and int(name[1]) != rank_count:
                    with suppress(FileNotFoundError):  # The other ranks remove it too.
                        _remove(path, _take(path, os.O_RDONLY, fcntl.LOCK_SH))
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        with suppress(OSError):  # The folder may have been moved.
            _remove(self._path, descriptor)

    def leave_to_parent(self) -> None:
        """A forked process shares the lock, and would keep it after its parent has died."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _take(path: Path, flags: int, kind: int) -> int | None:
    """Returns the locked descriptor, or None if the file's owner has just removed it."""
    if path.is_symlink():  # A copy by links of a killed run's folder has one.
        path.unlink(missing_ok=True)
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o666)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise FileExistsError(
            f"{path.parent}: another process is recording into it; wait until that has ended, or choose another folder"
        ) from None
    except OSError:  # Some file systems have no locks.
        pass
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), path.lstat()):
            return descriptor
    os.close(descriptor)
    return None


def _remove(path: Path, descriptor: int | None) -> None:
    if descriptor is not None:
        try:
            path.unlink()
        finally:
            os.close(descriptor)
