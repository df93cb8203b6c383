"""What is stored of an array of any library, and how that is read from NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# The types that a recording can hold. It spells those of every library as PyTorch does.
DTYPES = frozenset(
    "torch." + name
    for name in (
        "bool",
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
        *(f"float{bits}" for bits in (16, 32, 64)),
        *(f"complex{bits}" for bits in (32, 64, 128)),
        "bfloat16",
        *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
    )
)


class Elements(NamedTuple):
    """They lie in host memory, in C order."""

    dtype: str
    shape: list[int]
    address: int
    owner: object  # The address is valid as long as this is held.
    sums_in_float64: bool = False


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


def of_numpy(array: np.ndarray[Any, Any]) -> Elements:
    """Raises TypeError unless it holds plain numbers."""
    if is_composite(array):
        raise TypeError(f"holds no plain numbers, but {array.dtype}")
    copy = plain_copy(array, lambda name: f"torch.{name}" in DTYPES)
    return Elements(f"torch.{copy.dtype.name}", list(array.shape), copy.ctypes.data, copy, sums_in_float64=True)
