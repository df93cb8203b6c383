# mypy: allow-subclassing-any
"""Makes a golden that runs in a wide type round as it would in the target's, to show how far rounding moves it.

A tensor that comes from the target is marked with the type in which it was recorded. A kernel's result gets the type
that its marked operands promote to, and is rounded to that. What has no mark, such as RoPE's angles, stays exact.
"""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from functools import reduce
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from opdiff._recorder.tensors import Unobserved, disturb, tensors_in

# Autocast narrows the operands of these.
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")


def stepwise_attention() -> Any:
    """Within this, fused attention runs as the products and the softmax that it stands for."""
    attention: Any = getattr(torch.nn, "attention", None)
    return attention.sdpa_kernel(attention.SDPBackend.MATH) if hasattr(attention, "sdpa_kernel") else nullcontext()


class Rounding(TorchDispatchMode):
    def __init__(self, narrow: torch.dtype, mixed: bool, seed: int) -> None:
        super().__init__()
        self._narrow, self._mixed = narrow, mixed
        self._seed, self._places = seed, itertools.count()
        self._marks: dict[StorageWeakRef, torch.dtype] = {}

    def mark(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if tensor.is_floating_point() and tensor.layout == torch.strided and dtype.is_floating_point:
            self._marks[StorageWeakRef(tensor.untyped_storage())] = dtype if dtype.itemsize > 1 else self._narrow
        return tensor

    def disturb(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """A kernel may scale an operand and round it again before it starts. Only later probes allow for that."""
        if self._seed > 1:
            # If the golden is narrower than the target, its own rounding is what counts.
            coarsest = min(dtype if dtype.itemsize > 1 else self._narrow, tensor.dtype, key=lambda kind: kind.itemsize)
            disturb(tensor, coarsest, self._seed, next(self._places))
        return self.mark(tensor, dtype)

    def after_cast(self, source: torch.Tensor, result: torch.Tensor, widens: bool) -> torch.Tensor:
        """In a wide run, a cast to another tensor's type looks like one to float32. So only float() widens."""
        with Unobserved():
            mark = self._mark_of(source)
            if not result.is_floating_point() or mark is None or mark == (torch.float32 if widens else self._narrow):
                return result
            copy = result.clone()
            if not widens:
                copy.data.copy_(copy.to(self._narrow))
            return self.mark(copy, torch.float32 if widens else self._narrow)

    def _mark_of(self, tensor: torch.Tensor) -> torch.dtype | None:
        is_plain = tensor.is_floating_point() and tensor.layout == torch.strided
        return self._marks.get(StorageWeakRef(tensor.untyped_storage())) if is_plain else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with Unobserved():
            marked = [(t.dim() > 0, mark) for t in tensors_in((args, kwargs)) if (mark := self._mark_of(t)) is not None]
        if not marked or func.is_view:
            return func(*args, **kwargs)
        dtype = reduce(torch.promote_types, [mark for has_axes, mark in marked if has_axes] or [marked[0][1]])
        name = func.overloadpacket.__name__
        with Unobserved():
            if self._mixed and (name in _PRODUCTS or "attention" in name):
                dtype = self._narrow
                args = [self._rounded(a.clone(), dtype) if isinstance(a, torch.Tensor) else a for a in args]
        result = func(*args, **kwargs)
        with Unobserved():
            if name == "_log_softmax" and self._seed > 1 and result.numel():
                # A kernel may round the sum before it takes the logarithm, which shows where one class is near certain.
                best = result.amax(args[1], keepdim=True)
                result.data.sub_(best + (-best).exp().to(dtype).to(best.dtype).log())
            # A norm or an attention keeps the statistics for its backward pass wide.
            has_statistics = ("norm" in name or "attention" in name) and "backward" not in name
            for tensor in tensors_in(result)[: 1 if has_statistics else None]:
                self._rounded(tensor, dtype)
        return result

    def _rounded(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if (
            tensor.is_floating_point()
            and tensor.layout == torch.strided
            and tensor.dtype != dtype
            and 0 not in tensor.stride()
        ):
            narrow = tensor.to(dtype)
            # A mask's depth, or an overflow, is not rounding.
            is_finite = tensor.numel() == 0 or bool(narrow.sum(dtype=torch.float32).isfinite())
            tensor.data.copy_(narrow if is_finite else torch.where(narrow.isfinite(), narrow, tensor))
        return self.mark(tensor, dtype)
