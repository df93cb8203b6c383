"""Hands one array or tensor to the core: by its address if it can be read in place, else a window at a time."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any

import numpy as np

from opdiff import _core


def is_torch(value: object) -> bool:
    # Whoever has a tensor has imported PyTorch.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_number(value: object) -> bool:
    if isinstance(value, int):
        return -(2**63) <= value < 2**64
    if isinstance(value, np.generic):
        return not isinstance(value, (np.character, np.void, np.datetime64, np.timedelta64))
    return isinstance(value, (float, complex))


def is_tensor(value: object) -> bool:
    if isinstance(value, np.generic):
        return is_number(value)
    return is_number(value) or hasattr(type(value), "__array__") or hasattr(type(value), "__dlpack__")


def hold(name: str, tensor: Any) -> _core.Value:
    try:
        return _hold_torch(tensor) if is_torch(tensor) else _hold_array(tensor)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from None


def _stretch(tensor: Any, first: int, count: int) -> Any:
    """Those elements in C order. It copies no more than the rows that they touch, or thrice their own size."""
    if tensor.ndim < 2:
        return tensor.reshape(-1)[first : first + count]
    row = math.prod(tensor.shape[1:])
    top, bottom = first // row, (first + count - 1) // row
    if top == bottom:
        return _stretch(tensor[top], first - top * row, count)
    if row <= count:
        return tensor[top : bottom + 1].reshape(-1)[first - top * row :][:count]
    head = bottom * row - first
    parts = [_stretch(tensor[top], row - head, head), _stretch(tensor[bottom], 0, count - head)]
    return sys.modules["torch"].cat(parts) if is_torch(tensor) else np.concatenate(parts)


def as_numpy(given: Any) -> Any:
    """CuPy and its like refuse to leave their device unasked, and DLPack alone does not know bfloat16 in NumPy."""
    if hasattr(given, "__cuda_array_interface__") and hasattr(given, "get"):
        return given.get()
    if hasattr(given, "__dlpack__") and not hasattr(given, "__array__"):
        try:
            return np.from_dlpack(given)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"cannot be read through DLPack ({error}); give it on the CPU, as float32") from None
    return np.asarray(given)


def _hold_array(given: Any) -> _core.Value:
    if isinstance(given, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("is a masked array; give a plain one, such as its filled(0)")
    array = as_numpy(given).view()  # Its own shape and strides, which no other thread can change.
    name, size = _dtype_name(array.dtype), array.itemsize
    if size == 0 or all(stride >= 0 and stride % size == 0 for stride in array.strides):
        strides = [stride // max(size, 1) for stride in array.strides]
        return _core.view(array, array.ctypes.data, name, array.shape, strides, array.dtype.byteorder == ">")

    def fetch(first: int, count: int) -> tuple[object, int]:
        window = np.ascontiguousarray(_stretch(array, first, count), array.dtype.newbyteorder("="))
        return window, window.ctypes.data

    return _core.fetched(fetch, name, array.shape)


@functools.lru_cache(maxsize=64)
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works it out anew each time, in Python.


def _hold_torch(given: Any) -> _core.Value:
    torch = sys.modules["torch"]
    if given.is_meta or torch.nn.parameter.is_lazy(given):
        raise ValueError("is a meta or uninitialized tensor, which has no elements; give one that has")
    if given.is_nested:
        raise TypeError("is a nested tensor; give a list of plain ones, such as its unbind()")
    if type(given).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"is a {type(given).__name__}, which wraps other tensors; give a plain one, such as its full_tensor() or "
            "dequantize()"
        )
    tensor = given.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.is_mkldnn:
        tensor = tensor.to_dense()
    elif tensor.layout != torch.strided:
        tensor = tensor.cpu().to_sparse_coo().coalesce()
        return _core.sparse(tuple(tensor.shape), _hold_torch(tensor.indices()), _hold_torch(tensor.values()))
    name, shape = str(tensor.dtype).rpartition(".")[2], tuple(tensor.shape)
    if tensor.device.type == "cpu":
        _require_storage(tensor)
        if not tensor.is_conj() and not tensor.is_neg():
            return _core.view(tensor, tensor.data_ptr(), name, shape, tensor.stride(), False)

    def fetch(first: int, count: int) -> tuple[object, int]:
        window = _stretch(tensor, first, count).cpu().resolve_conj().resolve_neg().contiguous()
        _require_storage(window)
        return window, window.data_ptr()

    return _core.fetched(fetch, name, shape)


def _require_storage(tensor: Any) -> None:
    """FSDP frees the storage of a parameter and leaves its shape; inside vmap or grad, a tensor has none."""
    if tensor.numel() == 0:
        return
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    try:
        present = tensor.data_ptr() != 0 and (last + 1) * tensor.element_size() <= tensor.untyped_storage().nbytes()
    except RuntimeError:
        present = False
    if not present:
        raise ValueError("has no storage for its elements, or that was freed; give a tensor that holds its data")
