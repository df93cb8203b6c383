"""Turns the calls of one step into records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from json.encoder import encode_basestring_ascii as quote
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff import _core
from opdiff._core import Captured as Captured
from opdiff._recorder import arrays, quantized, tensors
from opdiff._recorder.elements import DTYPES
from opdiff._recorder.options import UNMATCHED
from opdiff._recorder.rerun import Found
from opdiff._recorder.tensors import AttributesUnobserved
from opdiff._recorder.threads import Turns
from opdiff._recorder.values import Slots, Unrecorded, describe_scalar, of_array
from opdiff._recorder.writer import Captures as Captures
from opdiff._recorder.writer import Record, Shared, StepWriter

# Records that wait for one transfer of their statistics from a device.
_BATCH_RECORDS = 64
_TORCH_VERSION = str(torch.__version__)
_capture_plain = tensors.plain_tensors().capture
# Equal values of these types are described alike, but for the two zeros of a float.
_RECURRING = frozenset((type(None), bool, int, float, torch.dtype, torch.device))


class Call:
    """One call of a module or function."""

    forward = backward = UNMATCHED
    generators = ""  # Their state before a model's call, if it has drawn numbers.
    module: str | None = None  # The path of the module that a compiled kernel came from.

    def __init__(self, stem: str, number: int, parent: Call | None, site: int | None = None) -> None:
        self.stem, self.number, self.parent, self.site = stem, number, parent, site
        is_module = stem.startswith("Module.")
        self._start, self._end = (f"{stem}.", f".{number}") if is_module else (f"{stem}.{number}.", "")
        self.forward_name = f"{self._start}forward{self._end}"
        # The parameters that its own calls were given, by id.
        self.weights: dict[int, tuple[torch.Tensor, Captured]] = {}
        self.kernels: dict[object, int] = {}  # How often a module has launched each so far.

    def name(self, phase: str) -> str:
        return f"{self._start}{phase}{self._end}"


@lru_cache(maxsize=1024, typed=True)
def _capture_recurring(value: object) -> Captured:
    return Captured(describe_scalar(value))


class Step(StepWriter):
    """A step of a PyTorch model. It is thread-safe, as a device's backward pass has a thread of its own."""

    def __init__(self, number: int, shared: Shared) -> None:
        self.unfinished: dict[object, Callable[[], None]] = {}  # Each writes what it has so far, and leaves.
        self.hooked_modules: set[str] = set()
        self._turns = Turns(shared.owner)
        self._hooks: list[Any] = []
        self._sweep_hooks_at = 1024
        self._calls: dict[str, int] = {}
        self._edges = _core.Edges(StorageWeakRef)
        self._waiting_statistics: list[tuple[tensors.Statistics, dict[str, Any]]] = []
        self._waiting_records: list[Record] = []
        self._checks: dict[str, Any] = {"calls": 0, "checked": 0, "unchecked": Counter()}
        self._trials: dict[tuple[str, bool], Found] = {}
        super().__init__(number, shared, torch=_TORCH_VERSION)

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
            options = self.options
            number = self._calls[stem] = self._calls.get(stem, -1) + 1
            call = Call(stem, number, parent)
            call.forward = options.cover(call.forward_name, parent.forward if parent else UNMATCHED)
            if options.backward:
                call.backward = options.cover(call.name("backward"), parent.backward if parent else UNMATCHED)
            if options.call_sites and (call.forward.wanted or call.backward.wanted):
                call.site = self._sites.here()
            return call

    def site_within(self, site: int | None, frames: list[tuple[str, int, str]]) -> int:
        with self.lock:
            return self._sites.within(site, frames)

    def capture(self, prefix: str, slots: Slots, *, weights: bool = False) -> Captures:
        """Reads the values now. Each one's name is `prefix`, a dot and its slot."""
        captures: Captures = {}
        with self, AttributesUnobserved():
            for slot, value in slots if self.active else ():
                if type(value) in _RECURRING and (value or type(value) is not float):
                    captures[slot] = _capture_recurring(value)
                elif plain := _capture_plain(self._files, self._edges, f"{prefix}.{slot}", value, weights):
                    captures[slot] = plain
                elif isinstance(value, torch.Tensor):
                    captures[slot] = self._capture_tensor(f"{prefix}.{slot}", value, weights)
                elif isinstance(value, Unrecorded):
                    captures[slot] = Captured({"type": value.kind, "unrecorded": True})
                elif description := describe_scalar(value):
                    captures[slot] = Captured(description)
                elif arrays.is_array(value):
                    captures.update(self.capture(prefix, of_array(slot, value), weights=weights))
        return captures

    def capture_inputs(self, record: str, slots: Slots) -> Captures:
        with self.lock:
            inputs = self.capture(record + ".input", slots)
            self._edges.find_producers(inputs)
        return inputs

    def describe(self, name: str, tensor: torch.Tensor) -> dict[str, Any] | None:
        """Reads a tensor that is a part of another value."""
        with self:
            if self.active:
                return self._capture_tensor(name, tensor, is_weight=False).description
        return None

    def locate(self, tensor: torch.Tensor) -> Captured:
        """Notes where it lies, and reads nothing."""
        with self.lock, AttributesUnobserved():
            return self._edges.locate(tensor, None)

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
            given_out = any(slot.partition(".")[0] == "out" and captures[slot].has_place for slot in captures)
            for slot, captured in captures.items():
                if slot.partition(".")[0] == ("out" if given_out else "0"):
                    self._edges.forget(captured)

    def copied(self, source: object, copy: object) -> None:
        if copy is source or type(copy) is not torch.Tensor or type(source) is not torch.Tensor:
            return
        # Sparse and nested tensors, and those inside a transform such as vmap, have no storage to go by.
        with self.lock, AttributesUnobserved(), suppress(RuntimeError):
            self._edges.add_copy(source, copy)

    def with_producers(self, inputs: Captures) -> Captures:
        """Must follow the capture at once, before the call can write to its inputs."""
        with self.lock:
            self._edges.find_producers(inputs)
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
            record = call.forward_name if call else ""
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
            is_forward = phase == "forward"
            members = ""
            if parent := call.parent:
                members = f'"parent":{quote(parent.forward_name if is_forward else parent.name(phase))},'
            if call.module is not None:
                members += f'"module":{quote(call.module)},'
            if call.site is not None:
                members += self._sites.members(call.site)
            if call.generators and is_forward:
                members += f'"generators":{quote(call.generators)},'
            self._edges.add_outputs(outputs)
            self._add((call.forward_name if is_forward else call.name(phase), members, inputs, weights or {}, outputs))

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

    def _report_checks(self) -> dict[str, Any]:
        trials = [trial for trial, _ in self._trials.values()]
        return {"checks": {**self._checks, "trials": trials}} if self.options.check else {}

    def _add(self, record: Record) -> None:
        self.record_count += 1
        if not self._waiting_statistics:
            self._files.append(*record)
            return
        self._waiting_records.append(record)
        if len(self._waiting_records) >= _BATCH_RECORDS:
            self._flush()

    def _flush(self) -> None:
        if self._waiting_statistics:
            with tensors.Unobserved():
                tensors.fetch(self._waiting_statistics)
            self._waiting_statistics.clear()
        records, self._waiting_records = self._waiting_records, []
        for record in records:
            self._files.append(*record)

    def _capture_tensor(self, name: str, tensor: torch.Tensor, is_weight: bool) -> Captured:
        is_weight = is_weight or tensors.is_parameter(tensor)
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
                    return self._edges.locate(plain, description) if plain.numel() else Captured(description)
            return Captured(description)

    def _measure(self, name: str, tensor: torch.Tensor, is_weight: bool, description: dict[str, Any]) -> None:
        can_keep = str(tensor.dtype) in DTYPES
        if self.options.tensors:
            if can_keep:
                description.update(self._keep(tensors.elements_of(tensor), name, is_weight))
        elif tensor.numel() and (tensors.is_remote(tensor) or tensors.is_far_expanded(tensor)):
            self._waiting_statistics.append((tensors.Statistics(tensor), description))
        elif can_keep:
            description.update(self._keep(tensors.elements_of(tensors.in_memory_order(tensor)), name, is_weight))
