# mypy: allow-subclassing-any
"""Sees the kernels that a run launches, forward and backward, and chooses those that are checked."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opdiff._recorder import references
from opdiff._recorder.rerun import Rerun, results_of
from opdiff._recorder.step import Call, Step
from opdiff._recorder.tensors import Unobserved

# These compute nothing, or nothing that one process can compute again.
_UNCOMPUTED = (
    "empty",
    "new_empty",
    "resize",
    "set_",
    "detach",
    "_local_scalar",
    "lift",
    "_unsafe_view",
    "record_stream",
)
_OTHER_LIBRARIES = (
    "c10d",
    "c10d_functional",
    "_c10d_functional",
    "_c10d_functional_autograd",
    "profiler",
    "prim",
    "fsdp",
)
# A place in the model is checked in so many of its first calls, and then at each power of two.
_FIRST_CALLS = 4


@cache
def _computes(func: Any) -> bool:
    if not isinstance(func, torch._ops.OpOverload):
        return False
    name = func.overloadpacket.__name__
    draws = torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name
    is_own = not name.startswith(_UNCOMPUTED) if func.namespace == "aten" else func.namespace not in _OTHER_LIBRARIES
    return is_own and not (func.is_view or draws or torch.Tag.inplace_view in func.tags)


class Kernels(TorchDispatchMode):
    """`place` gives the step in progress, and the record of the call or module that is running."""

    def __init__(self, place: Callable[[], tuple[Step | None, Call | None]]) -> None:
        super().__init__()
        self._place = place
        self._by_node: dict[int, Call | None] = {}  # By the number of an autograd node, the call that made it.
        self._turns: Counter[tuple[object, ...]] = Counter()

    def end_step(self) -> None:
        self._by_node.clear()

    def _is_due(self, func: Any, call: Call | None, backward: bool) -> bool:
        """A place in the model is a module, and the number of the kernel in one of its calls."""
        module = call if call is None or call.stem.startswith("Module.") else call.parent
        if module is None:
            return True
        module.kernels[func, backward] = module.kernels.get((func, backward), 0) + 1
        place = module.stem, func, backward, module.kernels[func, backward]
        self._turns[place] += 1
        return self._turns[place] <= _FIRST_CALLS or not self._turns[place] & (self._turns[place] - 1)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A tensor subclass turns the call into plain kernels, which come here in turn.
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented
        core: Any = torch._C
        step, call = self._place()
        node = core._current_autograd_node()
        backward = node is not None and not torch.is_grad_enabled()
        if backward:
            call = self._by_node.get(node._sequence_nr())
        else:
            self._by_node.setdefault(core._autograd._get_sequence_nr() - 1, call)
        is_wanted = step is not None and (call is None or (call.backward if backward else call.forward).wanted)
        # The recorder's own mode must not see these calls.
        with core.DisableTorchFunction():
            if step is None or not is_wanted or not _computes(func) or references.draws(func, args, kwargs):
                return func(*args, **kwargs)
            rerun = None
            is_due = self._is_due(func, call, backward)
            with Unobserved(), suppress(RuntimeError):  # Sparse and meta tensors have no plain copy.
                rerun = Rerun(func, args, kwargs) if is_due else None
            result = func(*args, **kwargs)
        found, share = None, 0.0
        # A reference may be anybody's code, and must not end the run.
        try:
            with Unobserved(), torch.no_grad(), torch.autocast("cpu", enabled=False):
                if rerun is not None:
                    found, share = rerun.check(results_of(func, args, kwargs, result)), rerun.share
        except Exception as error:
            if references.registered(func):
                warnings.warn(f"the reference of {func.overloadpacket} failed: {error!r}", RuntimeWarning, stacklevel=1)
        step.note_kernel(str(func.overloadpacket), call, backward, share if share or not is_due else None, found)
        return result
