"""The block within which a run is recorded."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import ClassVar

import torch

from opdiff._checks import flag
from opdiff._recorder import folder
from opdiff._recorder.options import Options, any_pattern, numbers
from opdiff._recorder.step import Step
from opdiff._recorder.store import Store
from opdiff._recorder.tracer import Tracer


class Recording:
    """What `record` returns. `path` is its folder."""

    __module__ = "opdiff"
    _current: ClassVar[Recording | None] = None

    def __init__(self, model: torch.nn.Module, path: Path, options: Options) -> None:
        self.path = path
        self._model, self._options = model, options
        self._tracer: Tracer | None = None
        self._store = Store()
        self._undo = ExitStack()
        self._rank = self._rank_count = self._step = self._record_count = 0
        self._writes = True

    def __enter__(self) -> Recording:
        if Recording._current is not None:
            raise ValueError(f"a recording into {Recording._current.path} is in progress; end its block first")
        if self._tracer is not None:
            raise ValueError("a recording has one block; call opdiff.record again, or step() within the block")
        self._rank, self._rank_count = folder.rank_and_count()
        folder.claim(self.path, self._rank, self._rank_count, self._options.overwrite)
        self._writes = self._options.ranks is None or self._rank in self._options.ranks
        self._tracer = Tracer(self._model, self._options.operators)
        with ExitStack() as undo:
            if self._writes:
                self._tracer.install(undo)
            self._undo = undo.pop_all()
        Recording._current = self
        self._begin_step(self._tracer)
        return self

    def step(self) -> None:
        """Ends a step. The first is number 0."""
        if Recording._current is not self or self._tracer is None:
            raise ValueError("step() belongs inside the block: with opdiff.record(model, folder) as recording")
        self._end_step(self._tracer, None)
        self._step += 1
        self._begin_step(self._tracer)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        Recording._current = None
        with self._undo:
            if self._tracer is not None:
                self._end_step(self._tracer, None if kind is None else f"{kind.__name__}: {error}"[:300])
        if kind is None and self._writes and not self._record_count:
            warnings.warn(
                f"{self.path}: nothing was recorded; call the model inside the block, and check steps and include",
                RuntimeWarning,
                stacklevel=2,
            )

    def _begin_step(self, tracer: Tracer) -> None:
        if self._writes and (self._options.steps is None or self._step in self._options.steps):
            tracer.step = Step(self.path, self._step, self._rank, self._rank_count, self._options, self._store)

    def _end_step(self, tracer: Tracer, error: str | None) -> None:
        step, tracer.step = tracer.step, None
        if step is not None:
            step.close(error)
            self._record_count += step.record_count
            self._writes = not step.failed

    @classmethod
    def _leave_to_parent(cls) -> None:
        """A forked process, such as a data loader's worker, must not write to its parent's files."""
        recording, cls._current = cls._current, None
        if recording is not None and recording._tracer is not None:
            if recording._tracer.step is not None:
                recording._tracer.step.active = False
            recording._tracer.step, recording._writes = None, False


os.register_at_fork(after_in_child=Recording._leave_to_parent)


def require_module(name: str, model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module, not {type(model).__name__}; put several in a ModuleList")


def record(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    operators: bool = True,
    tensors: bool = True,
    backward: bool = True,
    parameters: bool = True,
    call_sites: bool = True,
    steps: int | Iterable[int] | None = None,
    ranks: int | Iterable[int] | None = None,
    include: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] | None = None,
    overwrite: bool = False,
) -> Recording:
    """Records what runs in a `with` block into the folder `path`.

    operators: every operator and collective, or only the modules of `model`.
    tensors: every element, or only statistics.
    backward: the gradients of a backward pass within the block.
    parameters: parameters, their gradients, and buffers.
    call_sites: the Python stack of each call.
    steps, ranks: which to record; all by default. `Recording.step` ends a step.
    include, ignore: patterns of names, such as "layers.*.mlp". One that matches a module covers all within it.
    overwrite: replace an earlier recording in the folder, where otherwise FileExistsError is raised.
    """
    require_module("model", model)
    if any(isinstance(module, torch.nn.DataParallel) and len(module.device_ids) > 1 for module in model.modules()):
        raise ValueError("DataParallel runs copies of the model that cannot be seen; record model.module on one device")
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path must be a folder's name, as a str or a Path, not {type(path).__name__}")
    if not os.fspath(path) or (os.path.exists(path) and not os.path.isdir(path)):
        raise ValueError(f"path must name a folder, which need not exist yet; not {os.fspath(path)!r}")
    options = Options(
        operators=flag("operators", operators),
        tensors=flag("tensors", tensors),
        backward=flag("backward", backward),
        parameters=flag("parameters", parameters),
        call_sites=flag("call_sites", call_sites),
        steps=numbers("steps", steps),
        ranks=numbers("ranks", ranks),
        include=any_pattern("include", include),
        ignore=any_pattern("ignore", ignore),
        overwrite=flag("overwrite", overwrite),
    )
    return Recording(model, Path(path).absolute(), options)
