# mypy: allow-subclassing-any, allow-untyped-calls
"""Measures a tensor of the golden against the target's, and puts the target's in its place, forward and backward."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from opdiff._core import Match
from opdiff._lockstep.rounding import Rounding
from opdiff._lockstep.target import Slot, Target
from opdiff._recorder import tensors
from opdiff._recorder.tensors import Unobserved

OnGradient = Callable[[torch.Tensor], "torch.Tensor | None"]

REPLACED = (Match.CLOSE, Match.FAR)


class _StandIn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, value: list[torch.Tensor], on_gradient: OnGradient | None) -> Any:
        # The value comes in a list, since a result that is an argument could not be written to.
        ctx.on_gradient = on_gradient
        ctx.set_materialize_grads(False)
        return value.pop()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        if gradient is not None and ctx.on_gradient is not None:
            with Unobserved():
                gradient = ctx.on_gradient(gradient)
        return gradient, None, None


def stand_in(tensor: torch.Tensor, value: torch.Tensor, on_gradient: OnGradient | None = None) -> torch.Tensor:
    """Has the elements of `value`, and hands its gradient on to `tensor`, or what `on_gradient` makes of that."""
    return _StandIn.apply(tensor, [value], on_gradient) if tensor.requires_grad else value


class _Known(NamedTuple):
    tensor: weakref.ref[torch.Tensor]
    version: int
    slot: Slot


class Boundaries:
    """All its methods must be called with our own arithmetic unobserved."""

    def __init__(self, target: Target, rounding: Rounding | None, adds_costs: bool) -> None:
        self._target, self._core, self._rounding = target, target.core, rounding
        self._adds_costs = adds_costs
        self._known: dict[int, _Known] = {}
        # A gradient of the model's results was not recorded. NaN stands for it, up to the first boundary on each path.
        self.has_unknown = False

    def meet(self, slot: Slot, tensor: torch.Tensor, earlier: Slot | None = None, lasting: bool = False) -> Match:
        plain = tensors.readable(tensor)
        if plain is None or not tensors.is_measurable(plain.dtype):
            return Match.OTHER_FORM
        host = plain.cpu() if self._core.wants(slot.id) else None
        if host is not None and self._rounding is not None and slot.dtype == torch.float16 and host.is_floating_point():
            # The floor allows for one rounding of each element, which is too little for those that underflow.
            host = host.half().to(host.dtype).where(host.abs() < torch.finfo(torch.float16).tiny, host)
        lasting = lasting and host is not None and host.data_ptr() == tensor.data_ptr()
        memory = tensors.describe_memory(plain, False) if host is None else tensors.describe_memory(host)
        return self._core.meet(slot.id, memory, lasting, earlier and earlier.id)

    def load(self, slot: Slot, like: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The target's tensor, laid out as the golden's."""
        return torch.empty_like(like, dtype=dtype, requires_grad=False).copy_(self._target.read(slot).view(like.shape))

    def _disturbed(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self._rounding is None or slot.dtype is None else self._rounding.disturb(tensor, slot.dtype)

    def adopt(self, slot: Slot, like: torch.Tensor) -> torch.Tensor:
        """The target's tensor in place of one that the golden need not compute."""
        return self._remember(slot, self._disturbed(slot, self.load(slot, like)))

    def _remember(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_inference():
            self._known[id(tensor)] = _Known(weakref.ref(tensor), tensor._version, slot)
        return tensor

    def cross(
        self, slot: Slot, tensor: torch.Tensor, on_gradient: OnGradient | None = None
    ) -> tuple[Match, torch.Tensor]:
        """Returns what takes the tensor's place. Its gradient is treated alike, unless `on_gradient` takes it."""
        # One module's result is mostly the next one's input, and need not be read twice.
        known = self._known.get(id(tensor))
        is_same = known and known.tensor() is tensor and known.slot.content == slot.content
        earlier = known.slot if known and is_same and known.version == tensor._version else None
        match = self.meet(slot, tensor, earlier)
        if match is Match.OTHER_FORM or tensor.layout != torch.strided or tensor.is_nested:
            return match, tensor
        if on_gradient is None and slot.gradient is not None and slot.gradient.dtype is not None:
            on_gradient = partial(self._cross_back, slot.gradient)
        if match in REPLACED:
            value = self._disturbed(slot, self.load(slot, tensor))
            if self._adds_costs and on_gradient is None and tensor.requires_grad:
                on_gradient = partial(self._add_cost, value - tensor.detach())
            tensor = stand_in(tensor, value, on_gradient)
        elif on_gradient is not None and tensor.requires_grad:
            copy = tensor.detach().clone()
            tensor = stand_in(
                tensor,
                copy if self._rounding is None or slot.dtype is None else self._rounding.mark(copy, slot.dtype),
                on_gradient,
            )
        return match, self._remember(slot, tensor)

    def _add_cost(self, loss: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """Between the layers each element is rounded by itself."""
        self._core.add_other_cost(float((gradient * loss).nan_to_num(0, 0, 0).norm()))
        return gradient

    def is_unknown(self, gradient: torch.Tensor) -> bool:
        return self.has_unknown and bool(gradient.isnan().any())

    def _cross_back(self, slot: Slot, gradient: torch.Tensor) -> torch.Tensor:
        if self.is_unknown(gradient) or self.meet(slot, gradient) in REPLACED:
            return self._disturbed(slot, self.load(slot, gradient))
        return gradient
