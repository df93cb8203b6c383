"""Reads the arrays of other libraries, such as NumPy and JAX, as tensors."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from opdiff._recorder.tensors import Unobserved

_NUMPY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
# PyTorch has these names, but cannot compute with them.
_PACKED = frozenset(f"{kind}{bits}" for kind in ("int", "uint") for bits in (1, 2, 4))


def is_array(value: object) -> bool:
    kind: Any = type(value)
    return _is_array_type(kind)


@lru_cache(maxsize=1024)
def _is_array_type(kind: type) -> bool:
    """A NumPy scalar counts as a number, though it has these protocols too."""
    return not issubclass(kind, np.generic) and any(hasattr(kind, name) for name in ("__dlpack__", *_NUMPY_PROTOCOLS))


def is_composite(array: np.ndarray[Any, Any]) -> bool:
    """Whether it holds objects, texts or records, or has a mask."""
    return array.dtype.kind in "OSTU" or bool(array.dtype.names) or hasattr(array, "mask")


def read(array: Any) -> torch.Tensor | np.ndarray[Any, Any] | None:
    """Its elements as a tensor; as a NumPy array if that is composite; or None if they are out of reach."""
    readers = [_through_numpy] if any(hasattr(array, name) for name in _NUMPY_PROTOCOLS) else []
    # An array on a device may refuse NumPy, and one that lies on several devices refuses DLPack.
    for reader in [*readers, torch.from_dlpack]:
        with suppress(Exception), Unobserved():  # This runs another library's code, which must not end the run.
            return reader(array)
    return None


def _through_numpy(given: Any) -> torch.Tensor | np.ndarray[Any, Any]:
    array = np.asarray(given)
    if is_composite(array):
        return array
    if array.dtype.kind in "mM":
        array = array.astype(np.int64)
    # The names agree also for the types of ml_dtypes, which from_numpy does not know.
    if array.dtype.name in _PACKED or not isinstance(getattr(torch, array.dtype.name, None), torch.dtype):
        array = array.astype(np.float64, casting="safe")
    dtype = getattr(torch, array.dtype.name)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    copy = np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(copy.reshape(-1).view(np.uint8)).view(dtype).reshape(array.shape)
