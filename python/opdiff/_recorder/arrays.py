"""Reads the arrays of other libraries, such as NumPy and JAX, as tensors."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from opdiff._recorder.elements import is_composite, plain_copy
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
    # The names agree also for the types of ml_dtypes, which from_numpy does not know.
    copy = plain_copy(array, lambda name: name not in _PACKED and isinstance(getattr(torch, name, None), torch.dtype))
    dtype = getattr(torch, copy.dtype.name)
    if not copy.size:
        return torch.empty(copy.shape, dtype=dtype)
    return torch.from_numpy(copy.reshape(-1).view(np.uint8)).view(dtype).reshape(copy.shape)
