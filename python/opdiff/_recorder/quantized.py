"""Reads the weights of quantized layers as the numbers that they stand for."""

from __future__ import annotations

import re
from typing import Any

import torch

_FORMAT = re.compile(r"(float8)|(?:int|nf|fp|float)([48])", re.IGNORECASE)
_OF_INPUTS = ("act_quant_kwargs", "activation_quantization", "act_quant_scale", "input_quant_func")


def is_wrapped(tensor: torch.Tensor) -> bool:
    """Whether it is a subclass that holds codes and scales, as those of torchao do."""
    kind = type(tensor)
    return (
        kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        and kind.dequantize is not torch.Tensor.dequantize
    )


def format_of(tensor: torch.Tensor) -> str | None:
    """Gives "int8", "int4" or "fp8", and then "+inputs" if a layer with this weight quantizes its inputs too.

    Other codes of four bits count as int4, whose steps are about as large.
    """
    if not (tensor.is_quantized or is_wrapped(tensor)):
        return None
    kinds = [getattr(tensor, name, "") for name in ("target_dtype", "elem_dtype")]
    found = _FORMAT.search(str([*kinds, type(tensor).__name__, tensor.dtype if tensor.is_quantized else ""]))
    with_inputs = tensor.is_quantized or any(getattr(tensor, name, None) is not None for name in _OF_INPUTS)
    return None if found is None else ("fp8" if found[1] else f"int{found[2]}") + "+inputs" * with_inputs


def packed_weights(module: Any) -> list[tuple[str, Any]]:
    """PyTorch's own quantized layers keep their weights packed, and hand them out through methods."""
    if not callable(getattr(module, "weight", None)):
        return []
    getters = ((name, getattr(module, name, None)) for name in ("weight", "bias"))
    return [(name, weight) for name, get in getters if callable(get) and (weight := get()) is not None]
