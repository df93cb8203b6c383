"""What is stored of an array of any library, and how that is read from NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# A recording spells every library's types as PyTorch does. These are their names in a safetensors file.
DTYPES = {
    "torch." + name: code
    for name, code in {
        "bool": "BOOL",
        **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
        **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
        **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
        **{f"complex{2 * bits}": f"F{bits}" for bits in (16, 32, 64)},
        "bfloat16": "BF16",
        "float8_e4m3fn": "F8_E4M3",
        "float8_e4m3fnuz": "F8_E4M3FNUZ",
        "float8_e5m2": "F8_E5M2",
        "float8_e5m2fnuz": "F8_E5M2FNUZ",
        "float8_e8m0fnu": "F8_E8M0",
    }.items()
}
_WIDENED_ELEMENTS = 1 << 16


class Elements(NamedTuple):
    dtype: str
    shape: list[int]
    data: memoryview  # In C order. It is valid as long as `statistics` is held.
    statistics: Callable[[], dict[str, float]]  # Only for an array that is not empty.


def of_integers(numbers: list[Any], count: int, is_bool: bool) -> dict[str, float]:
    """Names the statistics of `count` elements, given the largest, the least and the sum of each part in turn."""
    kind = bool if is_bool else int
    return {"Max": kind(max(numbers[0::3])), "Min": kind(min(numbers[1::3])), "Mean": sum(numbers[2::3]) / count}


def of_floats(numbers: list[float], count: int) -> dict[str, float]:
    """Likewise, where each part also has its norm."""
    norm = math.sqrt(sum(part * part for part in numbers[3::4]))
    most, least = (norm, norm) if math.isnan(norm) else (max(numbers[0::4]), min(numbers[1::4]))
    return {"Max": most, "Min": least, "Mean": sum(numbers[2::4]) / count, "Norm": norm}


def is_composite(array: np.ndarray[Any, Any]) -> bool:
    """Whether it holds objects, texts or records, or has a mask."""
    return array.dtype.kind in "OSTU" or bool(array.dtype.names) or hasattr(array, "mask")


def plain_copy(array: np.ndarray[Any, Any], has_type: Callable[[str], bool]) -> np.ndarray[Any, Any]:
    """In C order and this machine's byte order. It is widened to float64 unless `has_type` knows its type's name."""
    if array.dtype.kind in "mM":
        array = array.astype(np.int64)
    if not has_type(array.dtype.name):
        array = array.astype(np.float64, casting="safe")
    return np.array(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")


def _statistics(flat: np.ndarray[Any, Any]) -> dict[str, float]:
    exact = flat.dtype.kind in "biu"
    numbers = []
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _WIDENED_ELEMENTS):
            part = flat[start : start + _WIDENED_ELEMENTS]
            part = (abs(part) if part.dtype.kind == "c" else part).astype(np.int64 if exact else np.float64)
            numbers += [part.max().item(), part.min().item(), part.sum().item()]
            if not exact:
                numbers.append(math.sqrt(np.square(part).sum()))
    return of_integers(numbers, flat.size, flat.dtype.kind == "b") if exact else of_floats(numbers, flat.size)


def of_numpy(array: np.ndarray[Any, Any]) -> Elements:
    """Raises TypeError unless it holds plain numbers."""
    if is_composite(array):
        raise TypeError(f"holds no plain numbers, but {array.dtype}")
    flat = plain_copy(array, lambda name: f"torch.{name}" in DTYPES).reshape(-1)
    return Elements(f"torch.{flat.dtype.name}", list(array.shape), flat.view(np.uint8).data, lambda: _statistics(flat))
