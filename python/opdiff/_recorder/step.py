"""Turns the calls of one step into records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from opdiff._recorder import arrays, quantized, tensors
from opdiff._recorder.edges import Edges, Place, place_of
from opdiff._recorder.elements import DTYPES
from opdiff._recorder.options import Cover
from opdiff._recorder.rerun import Found
from opdiff._recorder.threads import Turns
from opdiff._recorder.values import Slots, Unrecorded, describe_scalar, of_array
from opdiff._recorder.writer import Shared, StepWriter

# Records that wait for one transfer of their statistics from a device.
_BATCH_RECORDS = 64


class Captured(NamedTuple):
    """A value as it was at one moment."""

    description: dict[str, Any] | None
    place: Place | None = None


Captures = dict[str, Captured]


@dataclass
class Call:
    """One call of a module or function."""

    stem: str
    number: int
    parent: Call | None
    site: int | None = None
    forward: Cover = field(default_factory=Cover)
    backward: Cover = field(default_factory=Cover)
    # The parameters that its own calls were given, by id.
    weights: dict[int, tuple[torch.Tensor, Captured]] = field(default_factory=dict)
    generators: str = ""  # Their state before a model's call, if it has drawn numbers.
    kernels: Counter[object] = field(default_factory=Counter)  # How often a module has launched each so far.
    module: str | None = None  # The path of the module that a compiled kernel came from.

    def name(self, phase: str) -> str:
        if self.stem.startswith("Module."):
            return f"{self.stem}.{phase}.{self.number}"
        return f"{self.stem}.{self.number}.{phase}"


class Step(StepWriter):
    """A step of a PyTorch model. It is thread-safe, as a device's backward pass has a thread of its own."""

    def __init__(self, number: int, shared: Shared) -> None:
        self.unfinished: dict[object, Callable[[], None]] = {}  # Each writes what it has so far, and leaves.
        self.hooked_modules: set[str] = set()
        self._turns = Turns(shared.owner)
        self._hooks: list[Any] = []
        self._sweep_hooks_at = 1024
        self._calls: Counter[str] = Counter()
        self._edges = Edges()
        self._waiting_statistics: list[tuple[tensors.Statistics, dict[str, Any]]] = []
        self._checks: dict[str, Any] = {"calls": 0, "checked": 0, "unchecked": Counter()}
        self._trials: dict[tuple[str, bool], Found] = {}
        super().__init__(number, shared, torch=str(torch.__version__))

    @property
    def is_empty(self) -> bool:
        return super().is_empty and not self.unfinished

    def refuse(self, reason: str | None) -> None:
        """Given a reason, it records no more, and its records are dropped when it is closed."""
        if reason is not None:
            with self.lock:
                if self.active:
                    self.active, self.refusal = False, reason

    def enter(self, stem: str) -> bool:
        """This thread calls a module. False if the step has ended meanwhile, and then `leave` must not follow."""
        with self.lock:
            if not self.active:
                return False
            self.refuse(self._turns.enter(stem))
            return True

    def leave(self) -> None:
        with self.lock:
            self.refuse(self._turns.leave())

    def compute(self) -> None:
        """This thread runs an operator, or a backward pass."""
        with self.lock:
            self.refuse(self._turns.compute())

    def begin(self, stem: str, parent: Call | None) -> Call:
        with self.lock:
            call = Call(stem, self._calls[stem], parent)
            self._calls[stem] += 1
            call.forward = self.options.cover(call.name("forward"), parent.forward if parent else Cover())
            if self.options.backward:
                call.backward = self.options.cover(call.name("backward"), parent.backward if parent else Cover())
            if self.options.call_sites and (call.forward.wanted or call.backward.wanted):
                call.site = self._sites.here()
            return call

    def site_within(self, site: int | None, frames: list[tuple[str, int, str]]) -> int:
        with self.lock:
            return self._sites.within(site, frames)

    def capture(self, prefix: str, slots: Slots, *, weights: bool = False) -> Captures:
        """Reads the values now. Each one's name is `prefix`, a dot and its slot."""
        captures: Captures = {}
        with self:
            for slot, value in slots if self.active else ():
                if isinstance(value, torch.Tensor):
                    captures[slot] = self._capture_tensor(f"{prefix}.{slot}", value, weights)
                elif isinstance(value, Unrecorded):
                    captures[slot] = Captured({"type": value.kind, "unrecorded": True})
                elif (description := describe_scalar(value)) or value is None:
                    captures[slot] = Captured(description)
                elif arrays.is_array(value):
                    captures.update(self.capture(prefix, of_array(slot, value), weights=weights))
        return captures

    def own_hook(self, handle: Any) -> None:
        """It is removed when the step ends. Most are gone long before, with their graph."""
        with self.lock:
            if not self.active:
                handle.remove()
                return
            self._hooks.append(handle)
            if len(self._hooks) >= self._sweep_hooks_at:
                self._hooks = [hook for hook in self._hooks if hook.hooks_dict_ref() is not None]
                self._sweep_hooks_at = 2 * len(self._hooks) + 1024

    def overwrites(self, captures: Captures) -> None:
        with self.lock:
            given_out = any(slot.partition(".")[0] == "out" and captures[slot].place for slot in captures)
            for slot, captured in captures.items():
                if captured.place and slot.partition(".")[0] == ("out" if given_out else "0"):
                    self._edges.forget(captured.place)

    def copied(self, source: object, copy: object) -> None:
        if copy is source or type(copy) is not torch.Tensor or type(source) is not torch.Tensor:
            return
        # Sparse and nested tensors, and those inside a transform such as vmap, have no storage to go by.
        with self.lock, tensors.Unobserved(), suppress(RuntimeError):
            self._edges.add_copy(place_of(source), place_of(copy))

    def with_producers(self, inputs: Captures) -> Captures:
        """Must follow the capture at once, before the call can write to its inputs."""
        with self.lock:
            for description, place in inputs.values():
                if description and place and (producer := self._edges.producer(place)):
                    description["from"] = producer
        return inputs

    def note_kernel(
        self, kernel: str, call: Call | None, backward: bool, share: float | None, found: Found | None
    ) -> None:
        """`share` is how much of the call was checked, or None if it has no reference. Each record keeps its worst."""
        with self.lock:
            self._checks["calls"] += 1
            self._checks["checked"] += share or 0
            if share is None:
                self._checks["unchecked"][kernel] += 1
            record = call.name("forward") if call else ""
            if found is not None and found[1] > self._trials.get((record, backward), (None, 0))[1]:
                self._trials[record, backward] = (
                    {"record": record, "backward": backward, "kernel": kernel, **found[0]},
                    found[1],
                )

    def write(
        self, call: Call, phase: str, inputs: Captures, outputs: Captures, weights: Captures | None = None
    ) -> None:
        with self:
            if not self.active:
                return
            record: dict[str, Any] = {}
            if call.parent:
                record["parent"] = call.parent.name(phase)
            if call.module is not None:
                record["module"] = call.module
            if call.site is not None:
                record.update(self._sites.members(call.site))
            if call.generators and phase == "forward":
                record["generators"] = call.generators
            for description, place in outputs.values():
                if description and place:
                    description["id"] = self._edges.add_output(place)
            for role, captures in ("input", inputs), ("parameters", weights), ("output", outputs):
                if captures:
                    record[role] = {slot: captured.description for slot, captured in captures.items()}
            self._add(call.name(phase), record)

    def close(self, error: str | None) -> None:
        with self.lock:
            try:
                super().close(error)
            finally:
                for hook in self._hooks:
                    hook.remove()
                self._hooks.clear()

    def _finish_calls(self) -> None:
        self.refuse(self._turns.end())
        for finish in list(self.unfinished.values()):
            finish()

    def _report_checks(self) -> dict[str, Any] | None:
        trials = [trial for trial, _ in self._trials.values()]
        return {**self._checks, "trials": trials} if self.options.check else None

    def _may_wait(self) -> bool:
        return bool(self._waiting_statistics) and len(self._waiting_records) < _BATCH_RECORDS

    def _flush(self) -> None:
        if self._waiting_statistics:
            with tensors.Unobserved():
                tensors.fetch(self._waiting_statistics)
            self._waiting_statistics.clear()
        super()._flush()

    def _capture_tensor(self, name: str, tensor: torch.Tensor, is_weight: bool) -> Captured:
        is_weight = is_weight or isinstance(tensor, torch.nn.Parameter)
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            tensor = tensors.local_part(tensor)
        with tensors.Unobserved():
            if tensor.is_meta:
                return Captured({"type": "meta", "value": list(tensor.shape)})
            description = {"type": "torch.Tensor", "dtype": str(tensor.dtype), "shape": [1]}
            # A tensor that we cannot read must not end the run. It is listed without numbers, so it never passes.
            with suppress(RuntimeError, TypeError, ValueError):
                description["requires_grad"] = tensor.requires_grad
                if not tensor.is_nested:
                    description["shape"] = list(map(int, tensor.shape))
                if (plain := tensors.readable(tensor)) is not None:
                    description.update(dtype=str(plain.dtype), shape=list(plain.shape))
                    if (codes := quantized.format_of(tensor)) is not None:
                        description["quantized"] = codes
                    self._measure(name, plain, is_weight, description)
                    return Captured(description, place_of(plain) if plain.numel() else None)
            return Captured(description)

    def _measure(self, name: str, tensor: torch.Tensor, is_weight: bool, description: dict[str, Any]) -> None:
        if self.options.tensors:
            if str(tensor.dtype) in DTYPES:
                description.update(self._keep(tensors.elements_of(tensor), name, is_weight))
        elif tensor.numel():
            statistics = tensors.Statistics(tensor)
            if tensors.is_remote(tensor):
                self._waiting_statistics.append((statistics, description))
            else:
                description.update(statistics.named())
