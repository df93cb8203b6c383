"""Gives a module's call wide stand-ins for its weights, which last only as long as that call."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from opdiff._core import Match, Pass, PassKind
from opdiff._lockstep.boundaries import Boundaries, stand_in
from opdiff._lockstep.rounding import Rounding
from opdiff._lockstep.target import OUTPUT, PARAMETER, Slot, Target
from opdiff._lockstep.widening import storage_of
from opdiff._recorder import names, tensors

Make = Callable[[], torch.Tensor]


class Weights:
    """All its methods must be called with our own arithmetic unobserved."""

    def __init__(
        self,
        target: Target,
        plan: Pass,
        boundaries: Boundaries,
        rounding: Rounding | None,
        dtype_for: Callable[[torch.dtype], torch.dtype],
        trains_own: bool,
    ) -> None:
        """With `trains_own`, the golden says which weights get a gradient. Otherwise the target does."""
        self._target, self._plan, self._boundaries, self._rounding = target, plan, boundaries, rounding
        self._dtype_for, self._trains_own = dtype_for, trains_own
        self._parameters: dict[tuple[int, str], torch.Tensor] = {}
        self._buffers: dict[int, torch.Tensor] = {}  # The user's, by the id of the copy that this pass works on.
        self._met: dict[tuple[int, int], Slot] = {}
        self._scopes: list[tuple[dict[int, torch.Tensor], ExitStack]] = []
        self._makers: dict[int, Make] = {}  # By the storage of a stand-in that is a copy.
        # By weight: a tensor that collects its gradient, and its record and name in each module that has it.
        self._collectors: dict[int, tuple[torch.Tensor, dict[int, tuple[int, str]]]] = {}

    def take_over(self, modules: list[torch.nn.Module]) -> None:
        """Buffers are a model's state, so they are copied for the whole pass. The caller puts the tables back."""
        copies: dict[int, torch.Tensor] = {}
        for module in modules:
            self._parameters.update(((id(module), name), p) for name, p in module._parameters.items() if p is not None)
            for table in module._buffers, vars(module):
                for name, tensor in list(table.items()):
                    if isinstance(tensor, torch.Tensor) and not isinstance(tensor, torch.nn.Parameter):
                        if id(tensor) not in copies:
                            copies[id(tensor)] = tensor.detach().to(self._dtype_for(tensor.dtype), copy=True)
                        table[name] = copies[id(tensor)]
                        self._buffers[id(table[name])] = tensor

    def enter(self, module: torch.nn.Module, op: int | None, undo: ExitStack, writes: bool = False) -> None:
        """Until `undo` closes, the module has the stand-ins. `op` is its record, if its weights are to be met.

        If it `writes` to its weights, the record may show them as they were after that, so only its results count.
        """
        self._scopes.append(({}, undo))
        undo.callback(self._scopes.pop)
        slots = self._target.slots(op, PARAMETER) if op is not None else {}
        own = module.named_parameters() if names.is_compiled(module) else module._parameters.items()
        for name in dict.fromkeys([*(name for name, weight in own if weight is not None), *slots]):
            *above, key = name.split(".")
            owner: Any = module
            for child in above:
                owner = getattr(owner, child, None)
            if not isinstance(owner, torch.nn.Module):
                continue
            weight = self._parameters.get((id(owner), key))
            table = owner._buffers if weight is None else owner._parameters
            if key in table and table[key] is not None:
                undo.callback(table.__setitem__, key, table[key])
                if weight is None:
                    table[key] = self._for_buffer(table[key], slots.get(name))
                else:
                    table[key] = self._for_parameter(weight, slots.get(name), (id(module), op, name), writes)

    def stand_in(self, weight: torch.Tensor) -> torch.Tensor:
        """For a weight that some code uses outside the call of its own module."""
        known = next((scope[id(weight)] for scope, _ in reversed(self._scopes) if id(weight) in scope), None)
        return self._for_parameter(weight, None, None) if known is None else known

    def _takes_target(self, match: Match, weight: torch.Tensor) -> bool:
        # A rounded vector may change much, as RoPE's frequencies do. That shows if the golden keeps its own.
        keeps_own = weight.dim() < 2 and self._plan.kind is PassKind.MODULES and not self._plan.probe
        return self._plan.kind is not PassKind.COSTS and (
            match is Match.FAR or (match is Match.CLOSE and not keeps_own)
        )

    def _for_buffer(self, buffer: torch.Tensor, slot: Slot | None) -> torch.Tensor:
        original = self._buffers.get(id(buffer), buffer)
        if slot is None or not self._takes_target(
            self._boundaries.meet(slot, buffer if buffer._version else original), buffer
        ):
            return buffer
        return self._boundaries.load(slot, buffer)

    def _for_parameter(self, weight: torch.Tensor, slot: Slot | None, user: Any, writes: bool = False) -> torch.Tensor:
        dtype = self._dtype_for(weight.dtype)
        make: Make = partial(weight.detach().to, dtype)
        is_met = writes
        if slot is not None and not writes:
            match = self._boundaries.meet(slot, weight, self._met.get((id(weight), slot.content)), lasting=True)
            self._met.setdefault((id(weight), slot.content), slot)
            is_met = match is not Match.OTHER_FORM
            if self._takes_target(match, weight):
                make = partial(self._boundaries.load, slot, weight, dtype)
        may_train = weight.requires_grad or not self._trains_own
        if not is_met and may_train and self._plan.kind is PassKind.MODULES and self._target.core.is_trained:
            raise RuntimeError(
                f"the target has no record of a weight of shape {list(weight.shape)}, and may have trained it"
            )
        if self._rounding is not None and weight.is_floating_point():
            make = partial(self._rounded, make, slot.dtype if slot and slot.dtype and is_met else None)
        value = make()
        scope, undo = self._scopes[-1]
        if self._plan.backward and storage_of(value) != storage_of(weight):
            self._makers[storage_of(value)] = make
            undo.callback(self._makers.pop, storage_of(value), None)
        by_target = slot is not None and slot.requires_grad is not None and not self._trains_own
        trains = slot.requires_grad if slot is not None and by_target else weight.requires_grad
        if self._plan.backward and self._plan.kind is not PassKind.COSTS and trains and value.is_floating_point():
            collector, users = self._collector(weight, value)
            if slot is not None and is_met:
                users.setdefault(user[0], user[1:])
            value = stand_in(collector, value)
        scope[id(weight)] = value
        return value

    def _rounded(self, make: Make, dtype: torch.dtype | None) -> torch.Tensor:
        """A weight that the target has not recorded was rounded to the run's type, for all we know."""
        assert self._rounding is not None
        value = make()
        if dtype is None and not self._target.core.mixed:
            value = value.to(self._target.precision).to(value.dtype)
        return self._rounding.mark(value, dtype or self._target.precision)

    def _collector(self, weight: torch.Tensor, value: torch.Tensor) -> tuple[torch.Tensor, dict[int, tuple[int, str]]]:
        if id(weight) not in self._collectors:
            users: dict[int, tuple[int, str]] = {}
            with torch.enable_grad():
                nothing = value.new_zeros(())
                collector = stand_in(
                    nothing.clone().requires_grad_(), nothing.expand(value.shape), partial(self._meet_gradient, users)
                )
            self._collectors[id(weight)] = collector, users
        return self._collectors[id(weight)]

    def _meet_gradient(self, users: dict[int, tuple[int, str]], gradient: torch.Tensor) -> None:
        core = self._target.core
        if users and self._boundaries.is_unknown(gradient):
            core.note_unknown_gradient(next(iter(users.values()))[0])
            return
        for op, name in users.values():
            record = core.weight_gradients_of(op)
            slot = None if record is None else self._target.slots(record, OUTPUT).get(name)
            if slot is not None and slot.dtype is not None:
                self._boundaries.meet(slot, gradient)
            elif gradient.any():
                core.meet_lone(op, True, name, tensors.describe_memory(gradient, False))

    def end_backward(self) -> None:
        self._collectors.clear()

    def saving(self) -> Any:
        """The graph would keep every wide copy until the backward pass, so it keeps the way to make it again."""

        def pack(tensor: torch.Tensor) -> Any:
            with tensors.Unobserved():
                make = self._makers.get(storage_of(tensor))
                return (
                    tensor.detach() if make is None else (make, tensor.shape, tensor.stride(), tensor.storage_offset())
                )

        def unpack(saved: Any) -> Any:
            with tensors.Unobserved():
                return saved if isinstance(saved, torch.Tensor) else saved[0]().as_strided(*saved[1:])

        return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
