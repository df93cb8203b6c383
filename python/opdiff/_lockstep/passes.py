"""One pass of the golden over all the calls of the model that the target has recorded."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from opdiff import _core
from opdiff._core import Match, PassKind
from opdiff._lockstep import caches, choices, costs, inputs
from opdiff._lockstep.boundaries import Boundaries
from opdiff._lockstep.records import Records, Replaced
from opdiff._lockstep.rounding import Rounding, stepwise_attention
from opdiff._lockstep.target import INPUT, OUTPUT, Entry, Slot, Target
from opdiff._lockstep.weights import Weights
from opdiff._lockstep.widening import Widening, replace_tensors, storage_of
from opdiff._recorder import generators, names, spelling, tensors, values, weights
from opdiff._recorder.tensors import Unobserved

if TYPE_CHECKING:
    from opdiff._lockstep.golden import Golden

# These keep no state and draw no numbers, so a later pass can take their results from the target.
_SKIPPED = (torch.nn.Linear, torch.nn.Embedding)


def _storages(module: torch.nn.Module) -> set[int]:
    return {storage_of(weight) for weight in module._parameters.values() if weight is not None}


@dataclass
class _Frame:
    """A module that is running."""

    op: int | None  # The record of the innermost module that has one.
    tipped: bool = False  # It has made a close call that the target has not recorded.
    followed: set[int] = field(default_factory=set)  # The target's choices that it has taken.


class Pass:
    def __init__(self, golden: Golden, target: Target, plan: _core.Pass, wide: torch.dtype | None) -> None:
        self._golden, self._target, self._core, self._plan, self._wide = golden, target, target.core, plan, wide
        self._is_first = plan.kind is PassKind.MODULES and not plan.probe
        self._rounding = Rounding(target.precision, self._core.mixed, plan.probe) if plan.probe else None
        self._boundaries = Boundaries(target, self._rounding, plan.kind is PassKind.COSTS)
        self._records = Records(target, self._boundaries, plan, wide)
        self._frames: list[_Frame] = []
        self._entry = target.entries[0]
        self._seeds: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._makers: dict[int, int] = {}  # By storage, the record of the module whose code last wrote to it.
        # What has taken the place of a module's result, which a hook may have kept for the model to return.
        self._successors = WeakIdKeyDictionary()
        self._last_result = 0, 0  # The ids of a module and of the tensor that it has just returned.
        self.states: dict[str, Any] = caches.copy_states(golden.states(target, plan.kind))

    def run(self) -> None:
        golden, plan = self._golden, self._plan
        with ExitStack() as undo:
            undo.enter_context(weights.restoring(golden.whole, None))
            undo.enter_context(torch.inference_mode(False))
            undo.enter_context(torch.set_grad_enabled(plan.backward))
            call = self._call_and_note if self._is_first and golden.has_state else self._call_function
            self._widening = Widening(self._wide, golden.parameters, self._stand_in, call, undo)
            self._weights = Weights(
                self._target, plan, self._boundaries, self._rounding, self._widening.dtype_for, golden.trains_own
            )
            self._weights.take_over(list(golden.whole.modules()))
            for module in golden.whole.modules():
                members = vars(module)
                if id(module) in golden.paths:
                    members.update(
                        _call_impl=partial(self._call_module, module, module._call_impl), _compiled_call_impl=None
                    )
                elif (inner := names.wrapped(module)) is not None:
                    members["_call_impl"] = inner
                if members.get("gradient_checkpointing") is True:
                    members["gradient_checkpointing"] = False
            if plan.backward:
                undo.enter_context(self._weights.saving())
            if self._rounding is not None:
                self._widening.after_cast = self._rounding.after_cast
                undo.enter_context(self._rounding)
            if plan.probe > 1 and plan.kind is PassKind.MODULES and not self._core.has_fused_attention:
                undo.enter_context(stepwise_attention())
            for number, entry in enumerate(self._target.entries[: 1 if plan.kind is PassKind.COSTS else None]):
                self._core.begin(number)
                self._run_entry(number, entry)

    def _run_entry(self, number: int, entry: Entry) -> None:
        self._entry, module = entry, self._golden.module_for(self._target, entry)
        if module is None:
            return
        with Unobserved():
            args, kwargs = self._golden.arguments() or inputs.arguments_of(
                self._target, entry, module, self._golden.device, self._input
            )
            args, kwargs = replace_tensors((args, kwargs), self._widening.widen)
            caches.add_state(self._target, entry, module, kwargs, self.states)
            generators.restore(entry.generators, self._golden.device)
        with self._widening:
            result = module(*args, **kwargs)
        with Unobserved():
            members = result.items() if isinstance(result, dict) else ()
            self.states = {name: state for name, state in members if name in caches.STATES and state is not None}
            results = [
                (name, t) for name, t in values.of_result(result) if isinstance(t, torch.Tensor) and t.requires_grad
            ]
            if self._plan.backward and self._plan.kind is not PassKind.COSTS:
                self._seed(number, entry, results)
        if self._plan.kind is PassKind.COSTS:
            costs.run_backward([tensor for _, tensor in results], self._plan.draws)
        elif self._seeds and entry.gradients_follow:
            seeds, self._seeds = self._seeds, []
            torch.autograd.backward([output for output, _ in seeds], [gradient for _, gradient in seeds])
            self._weights.end_backward()

    def _input(self, slot: Slot) -> torch.Tensor:
        tensor = self._widening.widen(self._target.read(slot).to(self._golden.device))
        # The clone is no leaf, so the model may change it in place.
        return tensor.requires_grad_().clone() if self._plan.backward and slot.requires_grad else tensor

    def _seed(self, number: int, entry: Entry, results: values.Slots) -> None:
        slots = self._target.slots(entry.op, OUTPUT) if entry.op is not None else {}
        given = [(tensor, slot.gradient) for name, tensor in results if (slot := slots.get(name)) and slot.gradient]
        known = [(t, gradient) for t, gradient in given if gradient.dtype and math.prod(gradient.shape) == t.numel()]
        shared = [(tensor, gradient) for tensor, gradient in given if gradient.dtype is None]
        unknown = []
        for tensor, gradient in shared:
            if entry.op is not None and (outer := self._outer_share(entry.op, gradient, tensor)) is not None:
                self._seeds.append((tensor, outer))
            elif entry.op is not None:
                self._core.note_unknown_gradient(entry.op)
                unknown.append(tensor)
        if not known and not shared and self._core.has_gradients(number):
            unknown = [tensor for _, tensor in results]
        self._boundaries.has_unknown = self._boundaries.has_unknown or bool(unknown)
        self._seeds += [(tensor, self._boundaries.load(gradient, tensor)) for tensor, gradient in known]
        self._seeds += [(tensor, torch.full_like(tensor, torch.nan)) for tensor in unknown]

    def _outer_share(self, op: int, gradient: Slot, result: torch.Tensor) -> torch.Tensor | None:
        """What a result that the model also uses itself has got from outside, if the recording tells."""
        total, inner = self._target.parts_of(gradient, op)
        if total is None or total.dtype is None or math.prod(total.shape) != result.numel():
            return None
        outer = self._boundaries.load(total, result)
        return outer if inner is None else outer - self._boundaries.load(inner, result)

    def _stand_in(self, weight: torch.Tensor) -> torch.Tensor:
        with Unobserved():
            return self._weights.stand_in(weight)

    def _call_module(self, module: torch.nn.Module, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        golden, path = self._golden, self._golden.paths[id(module)]
        op = self._core.enter(path, golden.renamed.get(path, path), names.class_name(module))
        around = self._frames[-1] if self._frames else None
        self._frames.append(_Frame(op if op is not None or around is None else around.op))
        try:
            if self._plan.kind is PassKind.FREE:
                return self._run_freely(module, run, op, args, kwargs)
            return self._run_in_step(module, run, op, around, args, kwargs)
        finally:
            self._frames.pop()
            self._core.leave()

    def _run_freely(self, module: torch.nn.Module, run: Any, op: int | None, args: Any, kwargs: Any) -> Any:
        with ExitStack() as undo:
            with Unobserved():
                if args and id(args[0]) == self._last_result[1] and hasattr(module, "running_var"):
                    self._golden.norms[id(module)] = self._last_result[0]
                if self._entry.op is None and op == self._entry.first:
                    inputs.require_unchanged(self._target, op, args, kwargs)
                self._weights.enter(module, None, undo)
                given = _storages(module)
                self._widening.written -= given
            result = run(*args, **kwargs)
            with Unobserved():
                if given != _storages(module) or given & self._widening.written:
                    self._golden.writers.add(id(module))
        self._last_result = id(module), id(result)
        if op == self._entry.last:
            with Unobserved():
                self._records.cross(op, OUTPUT, values.of_result(result, values.Reach.ALL), strictly=True)
        return result

    def _run_in_step(
        self, module: torch.nn.Module, run: Any, op: int | None, around: _Frame | None, args: Any, kwargs: Any
    ) -> Any:
        # A batch norm that the target has folded into the layer before it makes one region with that layer.
        is_folded, has_fold = id(module) in self._golden.folded, id(module) in self._golden.folded.values()
        made = Replaced()
        with ExitStack() as undo:
            with Unobserved():
                if op is not None and (result := self._skip(module, op, args, kwargs)) is not None:
                    return result
                if op is not None and not is_folded:
                    made = self._records.cross(op, INPUT, self._records.arguments(module, op, args, kwargs))
                if (
                    self._is_first
                    and around is not None
                    and around.tipped
                    and made.first in (Match.FAR, Match.OTHER_FORM)
                ):
                    self._core.abandon()
                    self._frames[-1].op, op, made = around.op, None, Replaced()
                args, kwargs = made.within((args, kwargs))
                self._weights.enter(module, None if has_fold else op, undo, id(module) in self._golden.writers)
            result = run(*args, **kwargs)
        with Unobserved():
            made.write_back()
            return result if op is None or has_fold else self._cross_results(module, op, result)

    def _skip(self, module: torch.nn.Module, op: int, args: Any, kwargs: Any) -> torch.Tensor | None:
        like = self._golden.plain_results.get(op)
        if like is None or self._is_first or self._plan.backward or self._core.in_doubt(op):
            return None
        slots = self._target.slots(op, INPUT)
        self._records.cross(
            op,
            INPUT,
            [
                (name, value)
                for name, value in self._records.arguments(module, op, args, kwargs)
                if name in slots and self._core.wants(slots[name].id)
            ],
        )
        return self._boundaries.adopt(
            self._target.slots(op, OUTPUT)["0"], torch.empty(like[0], dtype=like[1], device=like[2])
        )

    def _cross_results(self, module: torch.nn.Module, op: int, result: Any) -> Any:
        if self._plan.kind is PassKind.COSTS and any(weight.dim() > 1 for weight in module.parameters(recurse=False)):
            return costs.cross_layer(self._target, self._boundaries, module, op, result)
        is_entry = op == self._entry.op
        if self._plan.backward and self._successors:
            result = replace_tensors(result, self._successor)
        found = values.of_result(result, values.Reach.ALL if is_entry else values.Reach.CONTAINERS)
        for name, tensor in found if is_entry else ():
            slot = self._target.slots(op, OUTPUT).get(name)
            if slot and isinstance(tensor, torch.Tensor) and storage_of(tensor) in self._makers:
                self._core.note_maker(slot.id, self._makers[storage_of(tensor)])
        made = self._records.cross(op, OUTPUT, found, is_entry)
        for old, new, _ in made.by_id.values() if self._plan.backward and module._forward_hooks else ():
            self._successors[old] = new
        has_hooks = "forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks
        if self._is_first and type(module) in _SKIPPED and not has_hooks and made.first not in (None, Match.OTHER_FORM):
            self._golden.plain_results[op] = result.shape, result.dtype, result.device
        return made.within(result)

    def _successor(self, tensor: torch.Tensor) -> torch.Tensor:
        successor: torch.Tensor = self._successors.get(tensor, tensor)
        return successor

    def _call_and_note(self, function: Any, caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A cache crosses no boundary until the model returns it, so the code that wrote it answers for it."""
        result = self._call_function(function, caller, args, kwargs)
        if isinstance(result, torch.Tensor) and self._frames and (op := self._frames[-1].op) is not None:
            with Unobserved():
                if result._base is None or names.writes_in_place(function.__name__, kwargs):
                    self._makers[storage_of(result)] = op
        return result

    def _call_function(self, function: Any, caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        frame = self._frames[-1] if self._frames else None
        known = names.of_function(function) if self._plan.kind is not PassKind.FREE else None
        if known is None or frame is None or frame.op is None:
            return function(*args, **kwargs)
        name, op = known[1], None
        follows = self._core.follows_calls()
        found = values.of_arguments(*spelling.as_written(function, caller, args, kwargs)) if follows else []
        if name == "__getitem__" and not any(isinstance(index, torch.Tensor) for _, index in found[1:]):
            return function(*args, **kwargs)
        in_place = names.writes_in_place(name, kwargs)
        if follows and not self._is_first and (op := self._core.call(name)) is not None:
            with Unobserved():
                made = self._records.cross(op, INPUT, found)
                made.put_in_place(args[:1] if in_place else ())
                args, kwargs = made.within((args, kwargs))
        result = function(*args, **kwargs)
        with Unobserved():
            if name in choices.NAMES and (choice := choices.Choice.of(name, args, kwargs, result)) is not None:
                result = self._settle(choice, frame, frame.op, result)
            if op is not None:
                made = self._records.cross(op, OUTPUT, values.of_result(result))
                made.put_in_place(tensors.tensors_in(result) if in_place else ())
                return made.within(result)
            if (
                follows
                and self._is_first
                and (in_place or tensors.tensors_in(result))
                and (op := self._core.call(name)) is not None
            ):
                self._records.cross(
                    op, INPUT, [(slot, value) for slot, value in found if not isinstance(value, torch.Tensor)]
                )
        return result

    def _settle(self, choice: choices.Choice, frame: _Frame, op: int, result: Any) -> Any:
        roundoff = torch.finfo(self._target.precision).eps / 2
        # Of equally good ones, the first counts, so those that were taken before come last.
        slots = sorted(self._target.choices(op), key=lambda slot: slot.id in frame.followed)
        if (followed := choice.follow(map(self._target.read, slots), roundoff)) is not None:
            frame.followed.add(slots[followed[0]].id)
            return followed[1]
        if (other := choice.runner_up(roundoff)) is None:
            return result
        frame.tipped = True
        self._core.note_tipped()
        return other if self._plan.probe % 2 else result
