"""Writes the tensor files of PyTorch and safetensors with NumPy alone."""

import io
import json
import pickle
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# For each dtype: PyTorch's storage class, safetensors' name and MindSpore's name.
DTYPES = {
    "bool": ("BoolStorage", "BOOL", "Bool"),
    "uint8": ("ByteStorage", "U8", "UInt8"),
    "int8": ("CharStorage", "I8", "Int8"),
    "int32": ("IntStorage", "I32", "Int32"),
    "int64": ("LongStorage", "I64", "Int64"),
    "bfloat16": ("BFloat16Storage", "BF16", "BFloat16"),
    "float16": ("HalfStorage", "F16", "Float16"),
    "float32": ("FloatStorage", "F32", "Float32"),
    "float64": ("DoubleStorage", "F64", "Float64"),
    "complex64": ("ComplexFloatStorage", "C64", "Complex64"),
}


@dataclass
class Tensor:
    """An array with what NumPy cannot say. A bfloat16 one keeps its values as float32, a float8 one as bytes."""

    values: np.ndarray
    dtype: str
    requires_grad: bool | None = False

    def stored(self):
        if self.dtype == "bfloat16":
            return (self.values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
        return self.values.tobytes()


@dataclass
class Sparse:
    """Saved in PyTorch's coordinate layout."""

    values: np.ndarray


def tensor(values, requires_grad=False):
    """Accepts a Tensor or an array."""
    if isinstance(values, Tensor):
        return values
    return Tensor(np.asarray(values), np.asarray(values).dtype.name, requires_grad)


def bfloat16(values):
    """Rounds to nearest even. The result's `values` can feed the next operator."""
    floats = np.asarray(values, np.float32)
    bits = floats.view(np.uint32).astype(np.uint64)
    rounded = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).astype(np.uint32).view(np.float32)
    return Tensor(np.where(np.isnan(floats), floats, rounded), "bfloat16")


def is_tensor(value):
    return isinstance(value, Tensor | np.ndarray | np.generic)


class _TorchPickler:
    """Python's own pickler would insist on importing the functions that it names."""

    def __init__(self, protocol):
        self.protocol = protocol
        self.storages = []

    def dumps(self, value):
        body = self._value(value) + pickle.STOP
        frame = pickle.FRAME + struct.pack("<Q", len(body)) if self.protocol >= 4 else b""
        return pickle.PROTO + bytes([self.protocol]) + frame + body

    def _value(self, value):
        if isinstance(value, bytes):  # Already pickled.
            return value
        if is_tensor(value):
            return self._tensor(tensor(value))
        if isinstance(value, Sparse):
            layout = self._call("torch.serialization", "_get_layout", "torch.sparse_coo")
            parts = np.array(value.values.nonzero()), value.values[value.values != 0]
            size = self._call("torch", "Size", value.values.shape)
            return self._call("torch._utils", "_rebuild_sparse_tensor", layout, (*parts, size, True))
        if isinstance(value, dict):
            members = b"".join(self._value(key) + self._value(item) for key, item in value.items())
            return pickle.EMPTY_DICT + pickle.MARK + members + pickle.SETITEMS
        if isinstance(value, tuple):
            return pickle.MARK + b"".join(map(self._value, value)) + pickle.TUPLE
        return pickle.dumps(value, 2)[2:-1]

    def _global(self, module, name):
        if self.protocol >= 4:
            return self._value(module) + self._value(name) + pickle.STACK_GLOBAL
        return pickle.GLOBAL + f"{module}\n{name}\n".encode()

    def _call(self, module, name, *arguments):
        return self._global(module, name) + self._value(arguments) + pickle.REDUCE

    def _tensor(self, saved):
        shape = saved.values.shape
        typed = saved.dtype in DTYPES  # The newer dtypes have no storage class.
        kind = self._global("torch", DTYPES[saved.dtype][0] if typed else "UntypedStorage")
        storage = self._value(("storage", kind, str(len(self.storages)), "cpu", saved.values.size)) + pickle.BINPERSID
        self.storages.append(saved.stored())
        strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        hooks = self._call("collections", "OrderedDict")
        arguments = storage, 0, shape, strides, False, hooks
        if typed:
            return self._call("torch._utils", "_rebuild_tensor_v2", *arguments)
        return self._call("torch._utils", "_rebuild_tensor_v3", *arguments, self._global("torch", saved.dtype))


def pt_bytes(value, protocol=2):
    """As torch.save: a tensor, or dicts and tuples of them."""
    pickler = _TorchPickler(protocol)
    members = {"data.pkl": pickler.dumps(value), "byteorder": b"little"}
    members |= {f"data/{key}": storage for key, storage in enumerate(pickler.storages)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in (members | {"version": b"3\n"}).items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return buffer.getvalue()


def safetensors_bytes(named):
    header, data = {}, b""
    for key, value in named.items():
        saved = tensor(value)
        start, data = len(data), data + saved.stored()
        header[key] = {"dtype": DTYPES[saved.dtype][1], "shape": saved.values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def save(path, value):
    """Writes the format that the suffix names, and returns the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, tensor(value).values)
    elif path.suffix == ".npz":
        np.savez(path, **value)
    else:
        path.write_bytes(safetensors_bytes(value) if path.suffix == ".safetensors" else pt_bytes(value))
    return path
