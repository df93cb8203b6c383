"""The block within which a run is recorded."""

from __future__ import annotations

import itertools
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, ClassVar

from opdiff._checks import flag
from opdiff._recorder import folder, staging
from opdiff._recorder.options import Options, any_pattern, numbers
from opdiff._recorder.writer import Shared, StepWriter, Tap, Watcher

if TYPE_CHECKING:
    import torch


class Recording:
    """What `record` returns. `path` is its folder."""

    __module__ = "opdiff"
    _current: ClassVar[Recording | None] = None

    def __init__(self, model: torch.nn.Module | None, path: Path, options: Options) -> None:
        self.path = path
        self._model, self._options = model, options
        self._tracer: Watcher | None = None
        self._undo = ExitStack()
        self._step = self._record_count = 0
        self._chosen: Iterator[int] = iter(())  # The steps that are still to be opened.
        self._coming: StepWriter | None = None  # The next of those, which is opened before the one before it is closed.
        self._writes = False

    def __enter__(self) -> Recording:
        if Recording._current is not None:
            raise ValueError(f"a recording into {Recording._current.path} is in progress; end its block first")
        if self._tracer is not None:
            raise ValueError("a recording has one block; call opdiff.record again, or step() within the block")
        staging.wait()  # Taps of earlier calls may still be on their way.
        options = self._options
        rank, rank_count = folder.rank_and_count()
        self._shared = Shared(self.path, rank, rank_count, options)
        with ExitStack() as undo:
            self._lock = folder.claim(self.path, rank, rank_count, options.overwrite)
            undo.callback(self._lock.release)
            self._tracer = _watcher_of(self._model, options)
            self._writes = options.ranks is None or rank in options.ranks
            if self._writes:
                self._tracer.install(undo)
                self._chosen = itertools.count() if options.steps is None else iter(options.steps)
            self._open_coming(self._tracer)
            self._switch_step(self._tracer)
            self._undo = undo.pop_all()
        Recording._current = self
        return self

    def step(self) -> None:
        """Ends a step. The first is number 0."""
        tracer = self._tracer
        if Recording._current is not self or tracer is None:
            raise ValueError("step() belongs inside the block: with opdiff.record(model, folder) as recording")
        staging.wait()
        with self._shared.lock:
            ending = tracer.step
            if ending is not None and ending.active:
                self._open_coming(tracer)
                # If the next step cannot leave its trace, this one stays cut short in its place.
                ending.active = self._coming is None or not self._coming.failed
            self._step += 1
            self._switch_step(tracer)
            if ending is not None:
                self._close(ending, None)
                if ending.failed or ending.refusal:
                    self._close_all(tracer, None)
                self._raise_refusal(ending)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            staging.wait()
        except BaseException as late:  # A computation that was still running has failed, and its taps are missing.
            self._end(kind or type(late), error or late)
            if kind is None:
                raise
        else:
            self._end(kind, error)

    def _end(self, kind: type[BaseException] | None, error: BaseException | None) -> None:
        Recording._current = None
        if (tracer := self._tracer) is None:
            return
        ending = tracer.step
        with self._undo, self._shared.lock:
            # A lone process that fails before its first record leaves the folder free for another try.
            leaves_trace = self._record_count or (ending and not ending.is_empty) or self._shared.rank_count > 1
            self._close_all(tracer, f"{kind.__name__}: {error}"[:300] if kind is not None and leaves_trace else None)
        if kind is None and ending is not None:
            self._raise_refusal(ending)
        if kind is None and self._writes and not self._record_count:
            needed = "opdiff.tap" if self._model is None else "the model"
            warnings.warn(
                f"{self.path}: nothing was recorded; call {needed} inside the block, and check steps and include",
                RuntimeWarning,
                stacklevel=3,
            )
        elif kind is None and self._writes and self._shared.ignores_checkpoint:
            warnings.warn(
                f"{self._options.checkpoint}: holds none of the weights that were recorded, so {self.path} has its own "
                "copies; give the checkpoint that the model was loaded from, and load it in its type or a wider one",
                RuntimeWarning,
                stacklevel=3,
            )

    def _save(self, tap: Tap) -> None:
        if self._tracer is not None and (step := self._tracer.step) is not None:
            step.save(tap, self._tracer.enclosure())

    def _open_coming(self, tracer: Watcher) -> None:
        number = next(self._chosen, None)
        self._coming = None if number is None else tracer.open_step(number, self._shared)

    def _switch_step(self, tracer: Watcher) -> None:
        step = None
        if self._coming is not None and self._coming.number == self._step:
            step, self._coming = self._coming, None
        tracer.switch_to(step)

    def _close(self, step: StepWriter, error: str | None) -> None:
        step.close(error)
        self._record_count += step.record_count
        self._writes = self._writes and not (step.failed or step.refusal)

    def _close_all(self, tracer: Watcher, error: str | None) -> None:
        step, tracer.step, self._coming = tracer.step or self._coming, None, None
        if step is not None:
            self._close(step, error)

    def _raise_refusal(self, step: StepWriter) -> None:
        if step.refusal is not None:
            raise ValueError(f"{self.path}: step {step.number} was not recorded: {step.refusal}")

    @classmethod
    def _leave_to_parent(cls) -> None:
        """A forked process, such as a data loader's worker, must not write to its parent's files."""
        recording, cls._current = cls._current, None
        if recording is not None and recording._tracer is not None:
            if recording._tracer.step is not None:
                recording._tracer.step.active = False
            recording._tracer.step, recording._coming, recording._writes = None, None, False
            recording._lock.leave_to_parent()


os.register_at_fork(after_in_child=Recording._leave_to_parent)


def _watcher_of(model: torch.nn.Module | None, options: Options) -> Watcher:
    if model is None:
        return Watcher()
    from opdiff._recorder.tracer import Tracer

    return Tracer(model, options.operators, options.check)


def require_module(name: str, model: object) -> None:
    if not isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ())):
        raise TypeError(f"{name} must be a torch.nn.Module, not {type(model).__name__}; put several in a ModuleList")


def record(
    model: torch.nn.Module | None,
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
    check: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Recording:
    """Records what runs in a `with` block into the folder `path`.

    model: a PyTorch model; or None to record only what `opdiff.tap` is given, which needs no PyTorch.
    operators: every operator and collective, or only the modules of `model`.
    tensors: every element, or only statistics.
    backward: the gradients of a backward pass within the block.
    parameters: parameters, their gradients, and buffers.
    call_sites: the Python stack of each call.
    steps, ranks: which to record; all by default. `Recording.step` ends a step.
    include, ignore: patterns of names, such as "layers.*.mlp". One that matches a module covers all within it.
    overwrite: replace an earlier recording in the folder, where otherwise FileExistsError is raised. That is raised
    all the same if the folder holds a link to a step or rank, or if another job is recording into it.
    check: also run each kernel again on the CPU in a wider type, and store its own error, as `opdiff.check` does.
    checkpoint: a safetensors file, or a folder of them. Weights that it holds are not copied into the recording, which
    then needs it at the same place relative to `path`, and unchanged.
    """
    if model is not None:
        require_module("model", model)
        from opdiff._recorder import threads

        threads.require_one_device(model)
    elif flag("check", check):
        raise ValueError("check: runs the kernels of a PyTorch model again; give the model, or leave check out")
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path must be a folder's name, as a str or a Path, not {type(path).__name__}")
    if not os.fspath(path) or (os.path.exists(path) and not os.path.isdir(path)):
        raise ValueError(f"path must name a folder, which need not exist yet; not {os.fspath(path)!r}")
    if checkpoint is not None and not isinstance(checkpoint, (str, os.PathLike)):
        raise TypeError(f"checkpoint must name a file or folder, as a str or a Path, not {type(checkpoint).__name__}")
    if checkpoint is not None and (model is None or not (tensors and parameters)):
        raise ValueError("checkpoint: holds the elements of a model's parameters, which are not recorded; leave it out")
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
        check=flag("check", check),
        checkpoint=None if checkpoint is None else os.path.abspath(checkpoint),
    )
    return Recording(model, Path(path).absolute(), options)
