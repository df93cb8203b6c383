"""Reads any kind of tensor, on any device, without leaving a trace on it."""

from __future__ import annotations

import ctypes
import math
from functools import lru_cache
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff import _core
from opdiff._recorder import elements, quantized

_MOST_DENSE_ELEMENTS = 1 << 26
_WIDENED_ELEMENTS = 1 << 24
_NOISE_ELEMENTS = 65521  # A prime, so that the noise does not repeat along an axis.
_SHALLOW_MASK = -9.9e3
_ADDRESS_SPACE = ctypes.c_ubyte * (1 << 46)

# A storage, and the bytes of it from a tensor's first element to the end of its last.
Span = tuple[int, int]
Place = tuple[StorageWeakRef, Span]

# It hides the reading of a tensor's attributes from every mode. Arithmetic needs `Unobserved`, which costs more.
AttributesUnobserved: Any = torch._C.DisableTorchFunction
_KernelsUnobserved: Any = torch._C._DisableTorchDispatch


class Unobserved:
    """Hides our own arithmetic from every mode and tensor subclass, ours included."""

    def __enter__(self) -> None:
        self._functions, self._kernels = AttributesUnobserved(), _KernelsUnobserved()
        self._functions.__enter__()
        self._kernels.__enter__()

    def __exit__(self, *error: object) -> None:
        self._kernels.__exit__(None, None, None)
        self._functions.__exit__(None, None, None)


def is_parameter(value: object) -> bool:
    """Parameter's own check runs in Python, so it is asked only of subclasses."""
    return type(value) is not torch.Tensor and isinstance(value, torch.Tensor) and isinstance(value, torch.nn.Parameter)


def place_of(tensor: torch.Tensor) -> Place:
    return StorageWeakRef(tensor.untyped_storage()), _core.span_of(tensor)


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank holds of a DTensor, or the result of a functional collective."""
    part: Any = getattr(tensor, "_local_tensor", tensor)
    if type(part).__name__ == "AsyncCollectiveTensor":
        part.trigger_wait()
        part = part.elem
    return part


def readable(tensor: torch.Tensor) -> torch.Tensor | None:
    """The same numbers as a plain strided tensor, or None if they are out of reach."""
    if quantized.is_wrapped(tensor):
        tensor = tensor.dequantize()
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        if not tensor.is_nested:
            return None
        tensor = tensor.values()
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.nested.to_padded_tensor(tensor, 0)
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        return tensor.to_dense() if tensor.is_mkldnn or tensor.numel() <= _MOST_DENSE_ELEMENTS else None
    # FSDP frees a storage and keeps its tensors.
    if tensor.numel() and tensor.untyped_storage().nbytes() < (_core.span_of(tensor)[1] if tensor.is_cpu else 1):
        return None
    return tensor.resolve_conj().resolve_neg()


def is_far_expanded(tensor: torch.Tensor) -> bool:
    """Whether a copy would take megabytes that the tensor itself does not."""
    return bool(tensor.numel() > 1 << 20 and 0 in tensor.stride())


def memory_of(tensor: torch.Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, which must outlive them. numpy() would forbid resizing it ever after."""
    size = tensor.numel() * tensor.element_size()
    return memoryview(_ADDRESS_SPACE.from_address(tensor.data_ptr())).cast("B")[:size] if size else memoryview(b"")


def is_measurable(dtype: torch.dtype) -> bool:
    return str(dtype).removeprefix("torch.") in _core.dtypes


def describe_memory(tensor: torch.Tensor, readable: bool = True) -> _core._Memory:
    """The core reads a strided CPU tensor in place. Without `readable`, it learns only the type and shape."""
    strides = list(tensor.stride()) if readable else []
    return tensor.data_ptr() if readable else 0, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), strides


def tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, (tuple, list, dict)):
        return [t for item in (value.values() if isinstance(value, dict) else value) for t in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


@lru_cache(maxsize=8)
def _noise(seed: int, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    draws = torch.rand(2 * _NOISE_ELEMENTS, generator=torch.Generator().manual_seed(seed), device="cpu")
    return (2 * draws - 1).to(device, dtype)


def disturb(tensor: torch.Tensor, dtype: torch.dtype, seed: int, place: int) -> torch.Tensor:
    """Moves each element of a dense tensor by up to one rounding of `dtype`, in place. Each `place` gets other noise.

    Masks, and tensors of whole numbers, are exact in any type.
    """
    if not (tensor.is_floating_point() and dtype.is_floating_point):
        return tensor
    flat = tensor.as_strided([tensor.numel()], [1])
    if all(part.equal(part.round()) for part in (flat[:256], flat)):
        return tensor
    # Wide types sum in their own precision, so they lose more than one rounding.
    size = torch.finfo(dtype).eps / 2 * (8 if dtype.itemsize > 2 else 1)
    noise = _noise(seed, tensor.device, tensor.dtype)[place * 7919 % _NOISE_ELEMENTS :]
    has_masks = flat.min() <= _SHALLOW_MASK
    for part in flat.split(_NOISE_ELEMENTS):
        part.addcmul_(part.where(part > _SHALLOW_MASK, 0) if has_masks else part, noise[: len(part)], value=size)
    return tensor


def is_remote(tensor: torch.Tensor) -> bool:
    """Whether reading it means waiting for a device."""
    return not tensor.is_cpu


def in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    """The order of elements is of no account for statistics, and that of memory needs no copy."""
    if tensor.is_contiguous():
        return tensor
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def _summarize(part: torch.Tensor) -> list[Any]:
    """The largest and least element and the sum; of floats, also the norm."""
    least, most = torch.aminmax(part)
    if not part.is_floating_point():
        return [most, least, part.sum()]
    # Squares of small gradients vanish in float32, but other devices may have nothing wider. torch_npu can make is_cuda
    # true of its own tensors.
    wide = torch.float64 if part.is_cpu or part.device.type == "cuda" else None
    return [most, least, part.sum(), torch.linalg.vector_norm(part, dtype=wide).to(part.dtype)]


class Statistics:
    """Computed on the tensor's device, and left there until they are wanted. The core measures host memory."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._count = tensor.numel()
        self._is_bool = tensor.dtype == torch.bool
        self._exact = not (tensor.is_floating_point() or tensor.is_complex())
        if tensor.is_complex():
            tensor = tensor.abs()
        tensor = in_memory_order(tensor)
        wide = torch.int64 if self._exact else torch.float64 if tensor.dtype == torch.float64 else torch.float32
        parts = [tensor] if self._count <= _WIDENED_ELEMENTS else tensor.reshape(-1).split(_WIDENED_ELEMENTS)
        self.numbers = torch.stack([number for part in parts for number in _summarize(part.to(wide))])
        backend: Any = getattr(torch, tensor.device.type, None) if is_remote(tensor) else None
        has_streams = hasattr(backend, "current_stream")
        self.stream: Any = backend.current_stream(tensor.device) if has_streams else None

    def named(self, numbers: list[float] | None = None) -> dict[str, float]:
        """Waits for the device, unless it is given `self.numbers` as a list."""
        numbers = numbers or self.numbers.tolist()
        if self._exact:
            kind = bool if self._is_bool else int
            mean = sum(numbers[2::3]) / self._count
            return {"Max": kind(max(numbers[0::3])), "Min": kind(min(numbers[1::3])), "Mean": mean}
        norm = math.sqrt(sum(part * part for part in numbers[3::4]))
        most, least = (norm, norm) if math.isnan(norm) else (max(numbers[0::4]), min(numbers[1::4]))
        return {"Max": most, "Min": least, "Mean": sum(numbers[2::4]) / self._count, "Norm": norm}


def elements_of(tensor: torch.Tensor) -> elements.Elements:
    """Brings a readable tensor to the CPU, in one transfer."""
    host = tensor.contiguous().cpu()
    if not (address := host.data_ptr()) and host.numel():
        raise ValueError("the tensor has no memory")
    return elements.Elements(str(host.dtype), list(host.shape), address, host)


def _contiguous(tensor: torch.Tensor) -> torch.Tensor:
    with _KernelsUnobserved():
        return tensor.detach().contiguous()


def plain_tensors() -> _core.PlainTensors:
    dtypes = {getattr(torch, name.removeprefix("torch."), None): name for name in elements.DTYPES}
    return _core.PlainTensors(torch.Tensor, torch.nn.Parameter, torch.strided, dtypes, _contiguous)


def fetch(batch: list[tuple[Statistics, dict[str, Any]]]) -> None:
    """Puts each one's statistics into its description, with one wait for each device and dtype."""
    groups: dict[tuple[torch.device, torch.dtype], list[tuple[Statistics, dict[str, Any]]]] = {}
    for item in batch:
        groups.setdefault((item[0].numbers.device, item[0].numbers.dtype), []).append(item)
    # Waiting for the whole device would also wait for a receive that is still open, and so perhaps for ever.
    for stream in {statistics.stream for statistics, _ in batch if hasattr(statistics.stream, "synchronize")}:
        stream.synchronize()
    for group in groups.values():
        numbers = iter(torch.cat([statistics.numbers for statistics, _ in group]).tolist())
        for statistics, description in group:
            description.update(statistics.named([next(numbers) for _ in range(len(statistics.numbers))]))
