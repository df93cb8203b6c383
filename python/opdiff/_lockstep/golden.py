"""A model as the golden of a comparison."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from opdiff import _core
from opdiff._core import PassKind
from opdiff._lockstep.inputs import Arguments
from opdiff._lockstep.passes import Pass
from opdiff._lockstep.target import Entry, Target
from opdiff._recorder import names
from opdiff._recorder.recording import record
from opdiff._sides import GoldenModel


def why_unfit(model: torch.nn.Module) -> str | None:
    """A golden must have plain weights at hand, since each is widened when its module runs."""
    for name, weight in (*model.named_parameters(), *model.named_buffers()):
        if torch.nn.parameter.is_lazy(weight) or weight.is_meta:
            return f"its weight {name} has no elements yet"
        if type(weight).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or weight.is_quantized:
            return f"its weight {name} is sharded or quantized"
    for name, module in model.named_modules():
        kinds = {kind.__name__ for kind in type(module).__mro__}
        if kinds & {"FSDPModule", "FullyShardedDataParallel"} or hasattr(module, "_packed_params"):
            return f"{name or 'it'} is sharded or quantized"
    return None


class Golden(GoldenModel):
    """A model that is in memory.

    `arguments` gives the model's inputs, if they are at hand and need not come from the target.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        arguments: Callable[[], Arguments | None] = lambda: None,
    ) -> None:
        self.whole, self.arguments = model, arguments
        # Only if all its weights are frozen does the target say which of them get a gradient.
        self.trains_own = any(weight.requires_grad for weight in model.parameters())
        self.name = f"the golden {names.class_name(model)}"
        self.modules = names.by_path(model)
        self.paths = {id(module): path for path, module in self.modules.items()}
        self.parameters: list[torch.Tensor] = list(model.parameters())
        self.device = next((t.device for t in (*self.parameters, *model.buffers())), torch.device("cpu"))
        self.has_state = False  # It returns a cache.
        self.failed = False  # The model broke down in lockstep.
        self.renamed: dict[str, str] = {}  # The target's path for a module that it names otherwise.
        # By the id of a batch norm, that of the layer whose result it takes. In `folded`, the target lacks that norm.
        self.norms: dict[int, int] = {}
        self.folded: dict[int, int] = {}
        self.writers: set[int] = set()  # The ids of the modules that change their own weights when they run.
        self.plain_results: dict[int, tuple[torch.Size, torch.dtype, torch.device]] = {}
        self._states: dict[tuple[int | None, bool], dict[str, Any]] = {}

    def outline(self) -> torch.nn.Module:
        """The model, or one with the same modules and no elements in its weights."""
        return self.whole

    def to_record(self) -> torch.nn.Module:
        return self.whole

    def states(self, target: Target, kind: PassKind) -> dict[str, Any]:
        """The caches that the rank's last step has left, in a free run or in lockstep."""
        return self._states.get((target.core.rank, kind is PassKind.FREE), {})

    def module_for(self, target: Target, entry: Entry) -> torch.nn.Module | None:
        path = "" if entry.op is None else target.modules[entry.op][0]
        return self.modules.get(next((own for own, other in self.renamed.items() if other == path), path))

    def __call__(self, core: _core.Lockstep) -> None:
        target = Target(core)
        self.plain_results.clear()
        states: dict[bool, dict[str, Any]] = {}
        wide = None
        while (plan := core.next_pass()) is not None:
            if plan.kind is PassKind.FREE:
                wide, states[True] = self._start(target, plan)
                self.has_state = bool(states[True])
                self._find_folds(target)
                continue
            try:
                current = Pass(self, target, plan, wide)
                current.run()
                states.setdefault(False, current.states)
            except _core.Error:
                raise
            except Exception as error:  # A wrong target's tensors may be anything, such as an index out of range.
                self.failed = self.failed or False not in states
                core.abort(f"{type(error).__name__}: {error}")
        self._states.update({(core.rank, is_free): state for is_free, state in states.items()})

    def _start(self, target: Target, plan: _core.Pass) -> tuple[torch.dtype | None, dict[str, Any]]:
        try:
            return self._find_width(target, plan)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            if self.arguments() is not None:  # The user's own call has failed.
                raise
            reason = str(error).strip().partition("\n")[0][:300]
            raise _core.Error(
                f"{self.name}: cannot run on the inputs in {target.core.origin} ({reason}); give the model that was "
                "dumped, and dump from its first call on if it keeps a cache"
            ) from error

    def _find_width(self, target: Target, plan: _core.Pass) -> tuple[torch.dtype | None, dict[str, Any]]:
        """Runs freely in the widest type that works. Not all code runs in float64, which also draws other numbers."""
        doubles = target.precision.itemsize > 2 and self.device.type in ("cpu", "cuda")
        doubles = doubles and not any(entry.generators for entry in target.entries)
        for wide in [torch.float64] * doubles + [torch.float32]:
            with suppress(RuntimeError, TypeError, AssertionError):
                return wide, self._run_freely(target, plan, wide)
        return None, self._run_freely(target, plan, None)

    def _run_freely(self, target: Target, plan: _core.Pass, wide: torch.dtype | None) -> dict[str, Any]:
        """If the two sides name their modules otherwise, this run is recorded, so that the core can pair those."""
        current = Pass(self, target, plan, wide)
        paths = {path for path, _ in target.modules.values()}
        if self.renamed or not (paths - self.modules.keys() and self.modules.keys() - paths):
            current.run()
            return current.states
        with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*nothing was recorded")
                with record(self.whole, scratch, operators=False, tensors=False):
                    current.run()
            found = target.core.target_paths(os.fsencode(scratch)) if os.listdir(scratch) else {}
        self.renamed = {own: other for own, other in found.items() if own not in paths and other not in self.modules}
        return current.states

    def _find_folds(self, target: Target) -> None:
        classes = dict(target.modules.values())
        for norm, layer in self.norms.items():
            kinds = [
                classes.get(self.renamed.get(self.paths[module], self.paths[module]), "") for module in (norm, layer)
            ]
            if (
                "norm" not in kinds[0].lower()
                and kinds[1]
                and kinds[0] != names.class_name(self.modules[self.paths[norm]])
            ):
                self.folded[norm] = layer
