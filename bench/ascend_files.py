"""Write Ascend operator dumps, their graphs as atc's JSON, and golden .npy files. Needs NumPy alone."""

import json
import re
import struct
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Json = dict[str, Any]

T0 = 1700000000000000
JUNK = 7  # Fills a layout's padding, so that a reader which keeps the padding gets other numbers.
FORMAT = {
    "NCHW": 0,
    "NHWC": 1,
    "ND": 2,
    "NC1HWC0": 3,
    "FRACTAL_Z": 4,
    "HWCN": 16,
    "NDHWC": 27,
    "FRACTAL_NZ": 29,
    "NCDHW": 30,
    "NDC1HWC0": 32,
    "FRACTAL_Z_3D": 33,
    "FRACTAL_NZ_C0_16": 50,
    "FRACTAL_NZ_C0_32": 51,
}
USUAL_ORIGIN = {"NC1HWC0": "NCHW", "FRACTAL_Z": "NCHW", "FRACTAL_NZ": "ND", "NDC1HWC0": "NCDHW"}


class DType(NamedTuple):
    number: int
    nano_number: int
    graph_name: str
    storage: str


DTYPE = {
    "f32": DType(1, 0, "DT_FLOAT", "<f4"),
    "f16": DType(2, 1, "DT_FLOAT16", "<f2"),
    "i8": DType(3, 2, "DT_INT8", "i1"),
    "u8": DType(4, 4, "DT_UINT8", "u1"),
    "i16": DType(5, 6, "DT_INT16", "<i2"),
    "i32": DType(7, 3, "DT_INT32", "<i4"),
    "i64": DType(8, 9, "DT_INT64", "<i8"),
    "bool": DType(11, 12, "DT_BOOL", "?"),
    "f64": DType(12, 11, "DT_DOUBLE", "<f8"),
    "bf16": DType(27, 27, "DT_BF16", "<u2"),
    "i4": DType(28, 29, "DT_INT4", "u1"),
    "hif8": DType(33, 34, "DT_HIFLOAT8", "u1"),
    "e5m2": DType(34, 35, "DT_FLOAT8_E5M2", "u1"),
    "e4m3": DType(35, 36, "DT_FLOAT8_E4M3FN", "u1"),
}


def padded(a: Array, axis: int, block: int) -> Array:
    widths = [(0, 0)] * a.ndim
    widths[axis] = (0, -a.shape[axis] % block)
    return np.pad(a, widths, constant_values=JUNK)


def lay_out(a: Array, origin: str, fmt: str, c0: int = 16) -> Array:
    """The array `a`, whose axes are those of `origin`, as the device stores it in the layout `fmt`."""
    if fmt in (origin, "ND") or (a.ndim != 4 and fmt in ("NCHW", "NHWC")):
        return a
    if fmt == "FRACTAL_Z" and a.ndim == 2:  # A matrix is [K, N].
        return lay_out(a[None, None], "HWCN", fmt, c0)
    if fmt.startswith("FRACTAL_NZ"):
        a = padded(padded(a, -2, 16), -1, c0)
        return np.moveaxis(a.reshape((*a.shape[:-2], a.shape[-2] // 16, 16, a.shape[-1] // c0, c0)), -2, -4)
    if fmt == "NDC1HWC0":
        a = padded(a.transpose([origin.index(x) for x in "NCDHW"]) if origin != "ND" else a, 1, c0)
        n, c, d, h, w = a.shape
        return a.reshape(n, c // c0, c0, d, h, w).transpose(0, 3, 1, 4, 5, 2)
    a = a.reshape(a.shape + (1,) * (4 - a.ndim))
    a = a.transpose([("NCHW" if origin == "ND" else origin).index(x) for x in "NCHW"])
    if fmt in ("NCHW", "NHWC", "HWCN"):
        return a.transpose(["NCHW".index(x) for x in fmt])
    a = padded(a, 1, c0)
    if fmt == "NC1HWC0":
        n, c, h, w = a.shape
        return a.reshape(n, c // c0, c0, h, w).transpose(0, 1, 3, 4, 2)
    assert fmt == "FRACTAL_Z", fmt
    a = padded(a, 0, 16)
    n, c, h, w = a.shape
    return a.reshape(n // 16, 16, c // c0, c0, h, w).transpose(2, 4, 5, 0, 1, 3).reshape(-1, n // 16, 16, c0)


class Tensor:
    """One tensor of a dump. Give 8-bit floats as their codes. `stored` skips the layout step."""

    def __init__(
        self,
        values: ArrayLike,
        dtype: str = "f16",
        fmt: str = "ND",
        origin: str | None = None,
        c0: int = 16,
        stored: Array | None = None,
        original: bool = True,
        group: int = 0,
    ) -> None:
        self.values, self.dtype, self.fmt, self.group = np.asarray(values), dtype, fmt, group
        self.origin = origin or USUAL_ORIGIN.get(fmt, fmt)
        self.stored = lay_out(self.values, self.origin, fmt, c0) if stored is None else stored
        self.shape = list(self.stored.shape)
        self.original = list(self.values.shape) if original else []
        self.address = 0

    def payload(self) -> bytes:
        if self.dtype == "bf16":
            return np.asarray(self.stored.astype("<f4").view("<u4") >> 16, "<u2").tobytes()
        with np.errstate(over="ignore"):
            return self.stored.astype(DTYPE[self.dtype].storage).tobytes()


def varint(value: int) -> bytes:
    out = b""
    while value > 127:
        out, value = out + bytes([value & 127 | 128]), value >> 7
    return out + bytes([value])


def field(number: int, value: int | str | bytes) -> bytes:
    """A field of a protobuf message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def dims(shape: Sequence[int]) -> bytes:
    return field(1, b"".join(varint(int(d)) for d in shape)) if len(shape) else b""


def describe(t: Tensor, size: int, size_field: int) -> bytes:
    """Inputs and outputs have the same fields, but from the size on under other numbers."""
    return b"".join(
        [
            field(1, DTYPE[t.dtype].number) + field(2, FORMAT[t.fmt]) + field(3, dims(t.shape)),
            field(size_field, size) + (field(size_field + 1, dims(t.original)) if t.original else b""),
            field(size_field + 2, t.group) + field(size_field + 3, t.address),
        ]
    )


def write_dump(
    path: Path,
    op_name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    time: int = T0,
    attr: Json | None = None,
    buffers: Sequence[bytes] = (),
    spaces: Sequence[bytes] = (),
    slack: int = 0,
) -> None:
    """`slack` bytes follow each tensor and count in its size, as with aligned device memory."""
    ins, outs = ([t.payload() + b"\x55" * slack for t in tensors] for tensors in (inputs, outputs))
    head = field(1, "2.0") + field(2, time)
    head += b"".join(field(3, describe(t, len(data), 6)) for t, data in zip(outputs, outs, strict=True))
    head += b"".join(field(4, describe(t, len(data), 5)) for t, data in zip(inputs, ins, strict=True))
    head += b"".join(field(5, field(3, len(data))) for data in buffers) + field(6, op_name)
    if attr:
        head += field(7, field(1, "slice_info") + field(2, json.dumps(attr)))
    head += b"".join(field(8, field(3, len(data))) for data in spaces)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines([struct.pack("<Q", len(head)), head, *ins, *outs, *buffers, *spaces])


def safe(name: str) -> str:
    """An operator's name as file names have it."""
    return re.sub(r"[./]", "_", name)


# An operator's output: its tensor, the original operator that it stands for (if the graph says), and which output.
Output = tuple[Tensor, str | None, int]


def attrs(pairs: Mapping[str, Json | None]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in pairs.items() if value is not None]


def listed(kind: str, items: Sequence[Any]) -> Json:
    return {"list": {**({kind: list(items)} if items else {}), "val_type": LIST_TYPES[kind]}}


LIST_TYPES = {"s": "VT_LIST_STRING", "i": "VT_LIST_INT"}


def output_desc(t: Tensor, origin: str | None, index: int) -> Json:
    known = {"origin_format": {"s": t.origin}, "origin_shape": listed("i", t.values.shape)}
    if origin:
        known["_datadump_origin_name"] = {"s": origin}
        known["_datadump_origin_output_index"] = {"i": index}
        known["_datadump_origin_format"] = {"s": t.origin}
    return {"dtype": DTYPE[t.dtype].graph_name, "layout": t.fmt, "shape": {"dim": t.shape}, "attr": attrs(known)}


def graph_op(
    number: int,
    name: str,
    kind: str,
    inputs: Sequence[str],
    descs: Sequence[Output],
    originals: Sequence[str] | None = None,
    multi: bool = False,
    l1: str | None = None,
) -> Json:
    known = {
        "_datadump_original_op_names": None if originals is None else listed("s", originals),
        "_datadump_is_multiop": {"b": True} if multi else None,
        "_L1_fusion_sub_graph_no": {"s": l1} if l1 else None,
    }
    return {
        "name": name,
        "type": kind,
        **({"id": number} if number else {}),
        "input": list(inputs) or [""],
        "attr": attrs(known),
        "output_desc": [output_desc(*desc) for desc in descs],
    }


def write_graph(path: Path, ops: Sequence[Json], name: str = "net") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"name": name, "graph": [{"name": name, "op": ops}]}, separators=(",", ":")) + "\n")


def cut(t: Tensor, axis: int, parts: int) -> tuple[list[Tensor], list[list[Json]]]:
    """The slices of a tensor along a stored axis, and the range of each along every axis."""
    stored = np.array_split(t.stored, parts, axis)
    edges = np.cumsum([0] + [piece.shape[axis] for piece in stored]).tolist()
    ranges = [[{"lower": 0, "higher": size} for size in t.shape] for _ in stored]
    pieces = [Tensor(t.values, t.dtype, t.fmt, t.origin, stored=piece) for piece in stored]
    for k, piece in enumerate(pieces):
        piece.address = t.address
        ranges[k][axis] = {"lower": edges[k], "higher": edges[k + 1]}
    return pieces, ranges


class Net:
    """Builds a graph together with its device dumps and the golden .npy files.

    Nothing is computed: unless it is given, each golden tensor is random, and the device's is that plus noise. Two
    Nets with one seed have the same golden values.
    """

    def __init__(
        self, root: Path, seed: int, side: str = "target", noise_seed: int = 0, golden: str | None = "golden"
    ) -> None:
        self.root, self.dir, self.golden_dir = root, root / side, root / golden if golden else None
        self.seed, self.noise = seed, np.random.RandomState(seed * 7 + noise_seed + 1)
        self.ops: list[Json] = []
        self.made: dict[str, Tensor] = {}
        self.task, self.address = 0, 0x124000000000 + noise_seed * 0x1000000

    def truth(self, key: str, shape: Sequence[int]) -> Array:
        return np.asarray(np.random.RandomState([self.seed, *key.encode()]).standard_normal(shape), np.float32)

    def place(self, t: Tensor) -> Tensor:
        t.address, self.address = self.address, self.address + (t.stored.size * 8 + 511) // 512 * 512
        return t

    def save_golden(self, name: str, index: int, values: Array, time: int = T0) -> None:
        if self.golden_dir:
            self.golden_dir.mkdir(parents=True, exist_ok=True)
            np.save(self.golden_dir / f"{safe(name)}.{index}.{time}.npy", values)

    def out(
        self,
        golden: str,
        shape: Sequence[int],
        fmt: str = "ND",
        origin: str | None = None,
        dtype: str = "f16",
        index: int = 0,
        error: float = 0.004,
        named: bool = False,
        save: bool = True,
        truth: Array | None = None,
        device: Array | None = None,
        **more: Any,
    ) -> Output:
        """An output that stands for output `index` of the original operator `golden`."""
        whole = dtype[0] in "iu"
        if truth is None:
            truth = self.truth(f"{golden}:{index}", shape)
            if whole:
                truth = np.asarray(np.abs(truth * 30) if dtype[0] == "u" else truth * 30).astype(DTYPE[dtype].storage)
        if device is None:
            noisy = truth + error * np.asarray(self.noise.standard_normal(shape), np.float32)
            device = np.rint(noisy) if whole else noisy
        if save:
            self.save_golden(golden, index, truth)
        return self.place(Tensor(device, dtype, fmt, origin, **more)), golden if named else None, index

    def file_name(self, kind: str, name: str, suffix: str = "") -> str:
        self.task += 1
        return f"{kind}.{safe(name)}.{self.task}.2.{T0 + self.task * 1000}{suffix}"

    def op(
        self,
        name: str,
        kind: str,
        inputs: Sequence[str],
        outs: Sequence[Output],
        originals: Sequence[str] | None = None,
        dump: bool = True,
        slack: int = 0,
        **more: Any,
    ) -> None:
        inputs = [i if ":" in i or not i else i + ":0" for i in inputs]
        self.ops.append(graph_op(len(self.ops), name, kind, inputs, outs, originals, **more))
        self.made.update({f"{name}:{i}": out[0] for i, out in enumerate(outs)})
        if dump and kind not in ("Data", "Const", "NetOutput"):
            path = self.dir / self.file_name(kind, name)
            tensors = [self.made[i] for i in inputs if i in self.made]
            write_dump(path, name, tensors, [out[0] for out in outs], T0 + self.task * 1000, slack=slack)

    def simple(
        self,
        name: str,
        kind: str,
        inputs: Sequence[str],
        shape: Sequence[int],
        fmt: str = "ND",
        origin: str | None = None,
        **more: Any,
    ) -> None:
        """An operator that was not fused, with one output."""
        self.op(name, kind, inputs, [self.out(name, shape, fmt, origin, **more)])

    def inserted(self, name: str, kind: str, source: str, fmt: str | None = None, dtype: str | None = None) -> None:
        """A Cast or TransData that the compiler added."""
        t = self.made[source + ":0"]
        changed = self.place(Tensor(t.values, dtype or t.dtype, fmt or t.fmt, t.origin))
        self.op(name, kind, [source], [(changed, None, 0)], [])

    def sliced(
        self,
        name: str,
        kind: str,
        inputs: Sequence[str],
        out: Output,
        axis: int,
        parts: int,
        manual: bool,
        drop: Container[int] = (),
    ) -> None:
        """An FFTS+ operator, dumped as one file for each slice along `axis`."""
        sources = [i + ":0" for i in inputs]
        ins, (outs, ranges) = [cut(self.made[i], axis, parts) for i in sources], cut(out[0], axis, parts)
        attr = {
            "threadMode": 0 if manual else 1,
            "slice_instance_num": parts,
            "outputCutList": [[parts if a == axis else 1 for a in range(len(out[0].shape))]],
            "input_tensor_slice": [[r[k] for _, r in ins] for k in range(parts)],
            "output_tensor_slice": [[r] for r in ranges],
        }
        names = [f"{name}_lxslice{k}" if manual else name for k in range(parts)]
        for k in reversed(range(parts)):  # Slices finish in any order.
            file = self.file_name(kind, names[k], f".4.{len(self.ops)}.{0 if manual else k}.0")
            if k not in drop:
                write_dump(self.dir / file, names[k], [pieces[k] for pieces, _ in ins], [outs[k]], attr=attr)
        for part in names if manual else [name]:
            self.ops.append(graph_op(len(self.ops), part, kind, sources, [(out[0], name, 0)], [name]))
        self.made[name + ":0"] = out[0]

    def finish(self, file: str = "graph.json", name: str = "net") -> None:
        write_graph(self.root / file, self.ops, name)
