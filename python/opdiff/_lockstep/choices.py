"""Lets the golden make the target's choice, where the scores tie within rounding.

With the scores [0.30, 0.31, 0.9], a top 2 may be {2, 1} or {2, 0}. If the target has recorded a tensor of indices that
is one of those, the golden takes it too, and what follows is computed for the same experts on both sides.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

NAMES = frozenset(("topk", "sort", "argsort", "max", "min", "argmax", "argmin"))
# Scores tie if they lie within so many roundings of their row's spread. A common offset earns no more.
_ROUNDINGS = 8


class Choice:
    """The result of one call that picks among float scores along an axis."""

    def __init__(self, name: str, scores: torch.Tensor, axis: int, result: Any, kwargs: dict[str, Any]) -> None:
        self._scores, self._axis, self._result = scores, axis, result
        self._given: torch.Tensor = result if isinstance(result, torch.Tensor) else result[1]
        self._own = self._given if self._given.dim() == scores.dim() else self._given.unsqueeze(axis)
        self._in_order = kwargs.get("sorted", True)
        self._largest = kwargs.get("largest", True) and "min" not in name

    @classmethod
    def of(cls, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Choice | None:
        scores = args[0] if args else kwargs.get("input")
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not (isinstance(scores, torch.Tensor) and scores.is_floating_point() and scores.numel() and scores.dim()):
            return None
        place = 2 if name == "topk" else 1
        axis = args[place] if len(args) > place else kwargs.get("dim", None if "m" in name else -1)
        if name == "topk":
            kwargs = dict(zip(("largest", "sorted"), args[3:]), **kwargs)
        return cls(name, scores, axis, result, kwargs) if type(axis) is int and (is_pair or "arg" in name) else None

    def _tolerance(self, roundoff: float) -> torch.Tensor:
        scores = self._scores.detach() if self._largest else -self._scores.detach()
        # Experts that are ruled out get 0 or minus infinity, and the median keeps any other outlier from counting.
        scores = torch.where((scores != 0) & (scores.abs() < 1e4), scores, torch.nan)
        best = scores.nan_to_num(-torch.inf).amax(self._axis, keepdim=True)
        spread = 2 * (best - scores.nanmedian(self._axis, keepdim=True).values)
        tolerance: torch.Tensor = _ROUNDINGS * roundoff * spread.nan_to_num(0, 0, 0)
        return tolerance

    def _ties(self, indices: torch.Tensor, roundoff: float) -> torch.Tensor:
        """For each row, whether these indices are as good as the golden's own."""
        scores, axis = self._scores.detach(), self._axis
        inside = (indices >= 0) & (indices < scores.shape[axis])
        own, other = scores.gather(axis, self._own), scores.gather(axis, indices * inside)
        if not self._in_order:
            own, other = own.sort(axis).values, other.sort(axis).values
        near = ((own == other) | ((own - other).abs() <= self._tolerance(roundoff))) & inside
        return near.all(axis, keepdim=True) & (indices.sort(axis).values.diff(dim=axis) != 0).all(axis, keepdim=True)

    def follow(self, recorded: Iterable[torch.Tensor], roundoff: float) -> tuple[int, Any] | None:
        """Gives the place of the tensor that holds this choice in the target, and the call's new result."""
        best = None
        for place, tensor in enumerate(recorded):
            # Several single choices may have been joined.
            is_joined = tensor.dim() > 1 and tensor.numel() == self._own.numel() * tensor.shape[-1]
            for part in tensor.unbind(-1) if is_joined else [tensor] * (tensor.numel() == self._own.numel()):
                indices = part.reshape(self._own.shape).to(self._own)
                ties = self._ties(indices, roundoff)
                share = float(ties.float().mean())
                if share >= 0.5 and (best is None or share > best[0]):
                    best = share, place, torch.where(ties, indices, self._own)
        return best and (best[1], self._with(best[2]))

    def runner_up(self, roundoff: float) -> Any:
        """The call's result if every close call went the other way, or None if there is none."""
        count, axis = self._own.shape[self._axis], self._axis
        if count >= self._scores.shape[axis]:
            return None
        best = self._scores.detach().topk(count + 1, axis, largest=self._largest).indices
        other = torch.cat([best.narrow(axis, 0, count - 1), best.narrow(axis, count, 1)], axis)
        self._in_order = False
        ties = self._ties(other, roundoff)
        return self._with(torch.where(ties, other, self._own)) if ties.any() else None

    def _with(self, indices: torch.Tensor) -> Any:
        if isinstance(self._result, torch.Tensor):
            return indices.reshape(self._given.shape)
        chosen = self._scores.gather(self._axis, indices)
        return type(self._result)([tensor.reshape(self._given.shape) for tensor in (chosen, indices)])
