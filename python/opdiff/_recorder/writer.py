"""Writes the files of one step, whichever library computes it."""

from __future__ import annotations

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opdiff._recorder.elements import Elements
from opdiff._recorder.files import IndexFile
from opdiff._recorder.folder import make_step_folder, remove_step_folder
from opdiff._recorder.options import Cover, Options
from opdiff._recorder.sites import CallSites
from opdiff._recorder.store import Store


@dataclass
class Shared:
    """What the steps of one recording have in common."""

    root: Path
    rank: int
    rank_count: int
    options: Options
    owner: int = field(default_factory=threading.get_ident)
    store: Store = field(default_factory=Store)
    lock: threading.RLock = field(default_factory=threading.RLock)


class Tap(NamedTuple):
    name: str
    kind: str  # The array's class.
    read: Callable[[], Elements | None]  # It gives None if they are out of reach.
    site: tuple[CallSites, int] | None = None  # Where it was traced, if it does not run there.


class Enclosure(NamedTuple):
    """The module in which a tap runs."""

    record: str | None = None
    cover: Cover = Cover()


class StepWriter:
    """It is thread-safe. A failed write ends the step, but not the run.

    Its index is on disk from the start, so that a run that is killed before the step's first record leaves a trace.
    """

    def __init__(self, number: int, shared: Shared, **versions: str) -> None:
        self.number = number
        self.options = shared.options
        self.active = True
        self.failed = False
        self.record_count = 0
        self.refusal: str | None = None
        self.lock = shared.lock
        self._root, self._store = shared.root, shared.store
        self._stores_tensors = False
        self._taps: Counter[str] = Counter()
        self._sites = CallSites()
        self._waiting_records: list[tuple[str, dict[str, Any]]] = []
        self._files = ExitStack()
        with self:
            self._index = IndexFile(make_step_folder(shared.root, number, shared.rank))
            self._files.callback(self._index.close)
            header = {"step": number, "rank": shared.rank, "world_size": shared.rank_count}
            self._index.start({**header, "tensors": self.options.tensors, **versions})

    @property
    def is_empty(self) -> bool:
        return not (self.record_count or self._stores_tensors)

    def save(self, tap: Tap, around: Enclosure) -> None:
        """A tap's record is its one value, with the members of a record beside the value's own."""
        with self:
            stem = tap.name.encode(errors="backslashreplace").decode()  # A lone surrogate is not valid in JSON.
            name = f"{stem}.{self._taps[stem]}.debug"
            self._taps[stem] += 1
            if not (self.active and self.options.cover(name, around.cover).wanted):
                return
            record: dict[str, Any] = {"parent": around.record} if around.record else {}
            if (elements := tap.read()) is None:
                record.update(type=tap.kind, unrecorded=True)
            else:
                record.update(type="torch.Tensor", dtype=elements.dtype, shape=elements.shape)
                if self.options.tensors:
                    record.update(self._keep(elements, name, is_weight=False))
                elif elements.data:
                    record.update(elements.statistics())
            if self.options.call_sites:
                record.update(self._sites.members(self._sites.adopt(*tap.site) if tap.site else self._sites.here()))
            self._add(name, record)

    def close(self, error: str | None) -> None:
        """A step in which nothing ran leaves no folder, unless it has an error to tell."""
        with self.lock:
            try:
                self._finish_calls()
                with self:
                    if self.refusal is not None:
                        self._index.drop_records()
                        self._index.finish(self.refusal)
                    elif self.active and (error or not self.is_empty):
                        self._flush()
                        self._store.close_file()
                        self._index.finish(error, self._report_checks())
                    elif self.active:
                        self._index.remove()
                        self._files.close()  # NFS keeps a file that is still open.
                        remove_step_folder(self._index.folder)
            finally:
                self.active = False
                with suppress(OSError):
                    self._files.close()

    def __enter__(self) -> None:
        """Within `with step`, the lock is held, and a failed write ends the step."""
        self.lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, OSError):
            self.active, self.failed = False, True
        self.lock.release()
        if not isinstance(error, OSError):
            return False
        warnings.warn(
            f"{self._root}: cannot be written ({error}), so the recording ends in step {self.number} while the "
            "run goes on; make room, or record less with tensors=False, include or steps",
            RuntimeWarning,
            stacklevel=1,
        )
        return True

    def _keep(self, elements: Elements, name: str, is_weight: bool) -> dict[str, Any]:
        if not self._stores_tensors:  # The store forgets the weights that a step did not use.
            self._store.begin_step(self._index.folder, self.number)
            self._files.callback(self._store.close_file)
            self._stores_tensors = True
        return self._store.keep(elements, name, is_weight)

    def _add(self, name: str, record: dict[str, Any]) -> None:
        self._waiting_records.append((name, record))
        self.record_count += 1
        if not self._may_wait():
            self._flush()

    def _flush(self) -> None:
        records, self._waiting_records = self._waiting_records, []
        for name, record in records:
            self._index.append(name, record)

    def _may_wait(self) -> bool:
        """Whether the records in hand are better written later."""
        return False

    def _finish_calls(self) -> None:
        """Writes what has begun and has no record yet."""

    def _report_checks(self) -> dict[str, Any] | None:
        return None


class Watcher:
    """Holds the step in progress. This one sees nothing by itself, and so serves a recording of taps alone."""

    step: StepWriter | None = None

    def install(self, undo: ExitStack) -> None:
        """Starts to watch, until `undo` is closed."""

    def open_step(self, number: int, shared: Shared) -> StepWriter:
        return StepWriter(number, shared)

    def switch_to(self, step: Any) -> None:
        """`step` is None, or came from `open_step`."""
        self.step = step

    def enclosure(self) -> Enclosure:
        return Enclosure()
