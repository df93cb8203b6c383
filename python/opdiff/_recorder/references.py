"""What stands for a kernel on the CPU: the user's function, the kernel itself, or its definition in other kernels."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

_registered: dict[object, Callable[..., Any]] = {}


def register_reference(operator: object, reference: Callable[..., Any]) -> None:
    """Names the function that `check` holds an operator to, such as one that has no kernel for the CPU.

    `operator` is one of torch.ops, or a function that torch.library.custom_op has made. `reference` gets the same
    arguments, with tensors on the CPU in a wider type, and returns what the operator should.
    """
    operator = getattr(operator, "_opoverload", operator)
    if not isinstance(operator, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        raise TypeError(f"operator must be one of torch.ops, such as torch.ops.npu.npu_rms_norm, not {operator!r}")
    if not callable(reference):
        raise TypeError(f"reference must be a function, not {type(reference).__name__}")
    _registered[operator] = reference


def by_name(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    arguments = func._schema.arguments
    defaults = {argument.name: argument.default_value for argument in arguments if argument.has_default_value()}
    return {**defaults, **{argument.name: value for argument, value in zip(arguments, args)}, **kwargs}


def draws(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it is an attention with dropout, whose numbers cannot be drawn again."""
    return "attention" in func.__name__ and bool(by_name(func, args, kwargs).get("dropout_p"))


def _attention(given: dict[str, Any]) -> list[torch.Tensor]:
    """Stands for the fused attention kernels of any device, forward and backward."""
    query, key, value = given["query"], given["key"], given["value"]
    groups = query.shape[1] // key.shape[1]
    keys, values = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    scale = query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
    scores = query @ keys.mT * scale
    if (bias := given.get("attn_bias", given.get("attn_mask"))) is not None:
        scores = scores + bias
    if given.get("is_causal"):
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    weights = scores.softmax(-1).masked_fill(scores.amax(-1, keepdim=True) == -torch.inf, 0)
    gradient = given.get("grad_out", given.get("grad_out_"))
    if gradient is None:
        return [weights @ values]
    # The kernel works from its own rounded output, so the reference does too.
    of_scores = weights * (gradient @ values.mT - (gradient * given["out"]).sum(-1, keepdim=True)) * scale
    of_keys, of_values = (t.unflatten(1, (-1, groups)).sum(2) for t in (of_scores.mT @ query, weights.mT @ gradient))
    return [of_scores @ keys, of_keys, of_values]


def registered(func: Any) -> Callable[..., Any] | None:
    return _registered.get(func, _registered.get(func.overloadpacket))


def run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if (reference := registered(func)) is not None:
        return reference(*args, **kwargs)
    name = func.overloadpacket.__name__
    if func.namespace == "aten" and name.startswith("_scaled_dot_product") and "math" not in name:
        return _attention(by_name(func, args, kwargs))
    if name in ("_softmax", "_log_softmax"):  # The CPU cannot be asked to widen on the way.
        args = [*args[:2], False]
    try:
        return func(*args, **kwargs)
    except NotImplementedError:
        return import_module("torch._decomp").decomposition_table[func](*args, **kwargs)
