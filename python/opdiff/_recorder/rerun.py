"""Runs one kernel again on the CPU in a wider type, from the same inputs, and has the core measure the two results."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch.utils._pytree import tree_map

from opdiff import _core
from opdiff._recorder import references
from opdiff._recorder.tensors import describe_memory, disturb, is_measurable, readable, tensors_in

# The members of a trial in a recording, and how many times its limit it is off.
Found = tuple[dict[str, Any], float]

# Of a larger product, only some rows or samples are checked. The values are the arguments that share that first axis.
_MOST_MULTIPLICATIONS = 1 << 33
_BY_ROWS = {"mm": (0,), "addmm": (1, 0), "bmm": (0, 1), "baddbmm": (1, 2, 0), "convolution": (0,)}


# The kernels of recurrent layers hand these from the forward pass to the backward one.
_OPAQUE = ("workspace", "reserve", "reserveSpace")


def results_of(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> list[Any]:
    """What it returns, with None for a gradient that nobody asked for, and the arguments that it has written to."""
    schema, given = func._schema, references.by_name(func, args, kwargs)
    returned = [] if not schema.returns else list(result) if isinstance(result, (tuple, list)) else [result]
    returned = [tensor for item in returned for tensor in (item if isinstance(item, (tuple, list)) else [item])]
    aliases = {name for item in schema.returns if item.alias_info for name in item.alias_info.before_set}
    written = [a for a in schema.arguments if a.alias_info and a.alias_info.is_write]
    return returned + tensors_in([given.get(a.name) for a in written if not aliases & set(a.alias_info.before_set)])


def _sample_rows(func: Any, args: Any) -> torch.Tensor | None:
    """The first and last rows are always among them, since tiles end there."""
    places = _BY_ROWS.get(func.overloadpacket.__name__) if func.namespace == "aten" else None
    if places is None or func._schema.is_mutable or not args[places[0]].numel():
        return None
    left, right = args[places[0]], args[places[0] + 1]
    multiplications = left.numel() * (right.numel() // left.shape[1] if left.dim() > 3 else right.shape[-1])
    count = max(2, len(left) * _MOST_MULTIPLICATIONS // max(multiplications, 1))
    return torch.linspace(0, len(left) - 1, count, device="cpu").round().long() if count < len(left) else None


def _picked(func: Any, args: Any, kwargs: dict[str, Any], indices: torch.Tensor) -> torch.Tensor | None:
    """The scores that a choice's indices pick. Those must agree, where the indices of equal scores need not."""
    name = func.overloadpacket.__name__
    axis: Any
    if "max_pool" in name and "backward" not in name:
        axes = 3 if "3d" in name else 2
        scores, indices, axis = args[0].flatten(-axes), indices.flatten(-axes), -1
    elif name in ("topk", "sort", "max", "min", "argmax", "argmin", "cummax", "cummin", "kthvalue", "median"):
        scores, axis = args[0], references.by_name(func, args, kwargs).get("dim")
        if not scores.is_floating_point():
            return None
        if axis is None or not scores.dim():
            scores, indices, axis = scores.reshape(-1), indices.reshape(-1), 0
        indices = indices if indices.dim() == scores.dim() else indices.unsqueeze(axis)
    else:
        return None
    inside = (indices >= 0) & (indices < scores.shape[axis])
    # An index that comes twice in a top-k is wrong, however equal the scores are.
    if name in ("topk", "sort"):
        inside = inside & (indices.sort(axis).values.diff(dim=axis) != 0).all(axis, keepdim=True)
    return torch.where(inside, scores.gather(axis, indices * inside).double(), math.nan)


def _copy(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    return torch.device("cpu") if isinstance(value, torch.device) else value


class Rerun:
    """The inputs of one call, copied before the kernel can write to them. `share` is how much of it they cover."""

    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if any(argument.name in _OPAQUE for argument in func._schema.arguments) and not references.registered(func):
            raise RuntimeError("it takes a buffer whose layout depends on the type")
        self._func = func
        floats = [t.dtype for t in tensors_in((args, kwargs)) if t.is_floating_point() and t.dtype.itemsize > 1]
        self._roundoff = max((torch.finfo(dtype).eps / 2 for dtype in floats), default=0)
        self._wide = torch.float32 if floats and max(dtype.itemsize for dtype in floats) == 2 else torch.float64
        self._rows = _sample_rows(func, args)
        self.share = 1.0
        if self._rows is not None:
            places = _BY_ROWS[func.overloadpacket.__name__]
            whole = args[places[0]]
            self.share = len(self._rows) / len(whole)
            cuts = [at in places and a.dim() == whole.dim() and len(a) == len(whole) for at, a in enumerate(args)]
            args = [a[self._rows.to(a.device)] if cut else a for a, cut in zip(args, cuts)]
        self._args, self._kwargs = tree_map(_copy, (list(args), kwargs))

    def _run(self, probe: int) -> list[Any]:
        places = itertools.count()

        def widen(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                wide = value.to(self._wide if value.is_floating_point() else value.dtype, copy=True)
                return disturb(wide, value.dtype, probe, next(places)) if probe and value.dtype.itemsize > 1 else wide
            return self._wide if isinstance(value, torch.dtype) and value.is_floating_point else value

        args, kwargs = tree_map(widen, (self._args, self._kwargs))
        return results_of(self._func, args, kwargs, references.run(self._func, args, kwargs))

    def _as_compared(self, own: torch.Tensor, reference: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if own.dtype == torch.int64 and (picked := _picked(self._func, self._args, self._kwargs, own)) is not None:
            right = _picked(self._func, self._args, self._kwargs, reference)
            return picked, picked if right is None else right
        if own.is_floating_point():  # An overflow is the type's doing, and not the kernel's.
            narrow = reference.to(own.dtype).to(reference.dtype)
            if not math.isfinite(narrow.sum()):  # The sum costs a fifth as much as asking each element.
                reference = torch.where(narrow.isfinite(), reference, narrow)
        return own, reference

    def check(self, results: list[Any]) -> Found | None:
        """Gives the worst result's trial, unless all are within one rounding. It raises if there is no reference."""
        worst = None
        try:
            runs = [self._run(0)]
        except RuntimeError:
            if self._wide is torch.float32:
                raise
            self._wide = torch.float32  # Some of the CPU's kernels, such as grouped products, have no wider type.
            runs = [self._run(0)]
        terms = max((t.numel() for t in tensors_in((self._args, self._kwargs))), default=1)
        for place, result in enumerate(results):
            plain = readable(result) if isinstance(result, torch.Tensor) else None
            is_opaque = place > 0 and "rnn" in self._func.__name__ and plain is not None and plain.dtype == torch.uint8
            if plain is None or is_opaque or not plain.numel() or not is_measurable(plain.dtype):
                continue
            own = (plain if self._rows is None else plain[self._rows.to(plain.device)]).cpu()
            reference = runs[0][place] if place < len(runs[0]) else None
            if not isinstance(reference, torch.Tensor) or own.shape != reference.shape:
                # PyTorch's kernels keep other things for the backward pass on each device.
                if self._func.namespace == "aten" and (place or reference is None):
                    continue
                found = list(reference.shape) if isinstance(reference, torch.Tensor) else type(reference).__name__
                raise ValueError(
                    f"result {place} is a tensor of shape {list(own.shape)}, but the reference gives {found}"
                )
            pair = self._as_compared(own, reference)
            is_choice = pair[0].dtype != own.dtype
            trial = _core.KernelResult(
                describe_memory(pair[0]), describe_memory(pair[1]), 0 if is_choice else self._roundoff
            )
            probes = 0
            while not is_choice and trial.wants_probe(probes):
                probes += 1
                if probes == len(runs):
                    runs.append(self._run(probes))
                if runs[probes][place].shape == own.shape:
                    moved = self._as_compared(own, runs[probes][place])[1]
                    trial.add_probe(describe_memory(moved))
            stored = trial.stored(terms / own.numel())
            worst = stored if stored and (worst is None or stored[1] > worst[1]) else worst
        return worst
