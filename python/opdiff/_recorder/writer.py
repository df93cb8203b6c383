"""Writes the files of one step, whichever library computes it."""

from __future__ import annotations

import json
import os
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from json.encoder import encode_basestring_ascii as quote
from pathlib import Path
from typing import Any, NamedTuple

from opdiff import _core
from opdiff._recorder.elements import Elements
from opdiff._recorder.folder import INDEX_NAME, make_step_folder, remove_step_folder
from opdiff._recorder.options import UNMATCHED, Cover, Options
from opdiff._recorder.sites import CallSites, Stack, stack_reader

FORMAT_VERSION = 1

Captures = dict[str, _core.Captured]
# A name; members as JSON, each with a comma after it; and the inputs, parameters and outputs.
Record = tuple[str, str, Captures, Captures, Captures]

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Shared:
    """What the steps of one recording have in common. Raises Error if the checkpoint cannot be read."""

    def __init__(self, root: Path, rank: int, rank_count: int, options: Options) -> None:
        self.root, self.rank, self.rank_count, self.options = root, rank, rank_count, options
        self.owner = threading.get_ident()
        self.lock = threading.RLock()
        self.stacks = stack_reader()
        checkpoint = None if options.checkpoint is None else os.fsencode(options.checkpoint)
        # Files of two recordings never share a name, so that a step cannot borrow another recording's weights.
        self.store = _core.TensorStore(os.urandom(4).hex(), checkpoint) if options.tensors else None

    @property
    def ignores_checkpoint(self) -> bool:
        return self.options.checkpoint is not None and not (self.store and self.store.refers_to_checkpoint)

    def header(self, number: int, folder: str) -> dict[str, Any]:
        """The first members of the index of a step, which lies in `folder`."""
        header = {"format": "opdiff recording", "version": FORMAT_VERSION, "step": number, "rank": self.rank}
        header.update(world_size=self.rank_count, tensors=self.options.tensors)
        if (path := self.options.checkpoint) is not None:
            # Links on the checkpoint's own way are kept, as each clone of a repository may point them elsewhere.
            held = os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path))
            shared = os.path.commonpath([held, os.path.abspath(folder)])
            held = os.path.join(os.path.realpath(shared), os.path.relpath(held, shared))
            header["checkpoint"] = os.path.relpath(held, os.path.realpath(folder))
        return header


class Tap(NamedTuple):
    name: str
    kind: str  # The array's class.
    read: Callable[[], Elements | None]  # It gives None if they are out of reach.
    stack: Stack | None = None  # Where it was traced, if it does not run there.


class Enclosure(NamedTuple):
    """The module in which a tap runs."""

    record: str | None = None
    cover: Cover = UNMATCHED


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
        self._root = shared.root
        self._taps: dict[str, int] = {}
        self._sites = CallSites(shared.stacks)
        self._is_open = False
        with self:
            self._folder = make_step_folder(shared.root, number, shared.rank)
            index = os.fsencode(f"{self._folder}/{INDEX_NAME}")
            self._files = _core.StepFiles(index, number, shared.store, quote, _to_json)
            self._is_open = True
            self._files.start(_to_json({**shared.header(number, self._folder), **versions}))

    @property
    def is_empty(self) -> bool:
        return not (self.record_count or (self._is_open and self._files.stores_tensors))

    def save(self, tap: Tap, around: Enclosure) -> None:
        """A tap's record is its one value, with the members of a record beside the value's own."""
        with self:
            stem = tap.name.encode(errors="backslashreplace").decode()  # A lone surrogate is not valid in JSON.
            number = self._taps[stem] = self._taps.get(stem, -1) + 1
            name = f"{stem}.{number}.debug"
            if not (self.active and self.options.cover(name, around.cover).wanted):
                return
            record: dict[str, Any] = {"parent": around.record} if around.record else {}
            if (elements := tap.read()) is None:
                record.update(type=tap.kind, unrecorded=True)
            else:
                record.update(type="torch.Tensor", dtype=elements.dtype, shape=elements.shape)
                record.update(self._keep(elements, name, is_weight=False))
            members = _to_json(record)[1:-1] + ","
            if self.options.call_sites:
                members += self._sites.members(self._sites.number(tap.stack) if tap.stack else self._sites.here())
            self._add((name, members, {}, {}, {}))

    def close(self, error: str | None) -> None:
        """A step in which nothing ran leaves no folder, unless it has an error to tell."""
        with self.lock:
            try:
                self._finish_calls()
                with self:
                    if self.refusal is not None:
                        self._files.drop_records()
                        self._files.finish(_to_json({"error": self.refusal}))
                    elif self.active and (error or not self.is_empty):
                        self._flush()
                        self._files.close_tensors()
                        self._files.finish(_to_json({**self._report_checks(), "error": error}))
                    elif self.active:
                        Path(self._folder, INDEX_NAME).unlink(missing_ok=True)
                        self._files.close_index()  # NFS keeps a file that is still open.
                        remove_step_folder(Path(self._folder))
            finally:
                self.active = False
                for close in (self._files.close_tensors, self._files.close_index) if self._is_open else ():
                    with suppress(OSError):
                        close()

    def __enter__(self) -> None:
        """Within `with step`, the lock is held, and a failed write ends the step."""
        self.lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or not isinstance(error, OSError):
            self.lock.release()
            return False
        self.active, self.failed = False, True
        self.lock.release()
        warnings.warn(
            f"{self._root}: cannot be written ({error}), so the recording ends in step {self.number} while the "
            "run goes on; make room, or record less with tensors=False, include or steps",
            RuntimeWarning,
            stacklevel=1,
        )
        return True

    def _keep(self, elements: Elements, name: str, is_weight: bool) -> dict[str, Any]:
        """Returns its statistics, and its place if elements are recorded."""
        dtype, shape, address, _, sums_in_float64 = elements
        members: dict[str, Any] = json.loads(self._files.keep(dtype, shape, address, sums_in_float64, name, is_weight))
        return members

    def _add(self, record: Record) -> None:
        self._files.append(*record)
        self.record_count += 1

    def _flush(self) -> None:
        """Writes the records that wait."""

    def _finish_calls(self) -> None:
        """Writes what has begun and has no record yet."""

    def _report_checks(self) -> dict[str, Any]:
        return {}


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
