"""Ascend files whose headers are written number by number: odd dtypes, false sizes, overflow records and ATB's."""

import struct
from pathlib import Path

from bench.ascend_files import T0, dims, field


def output(data, dtype, shape, layout=2, original=(), size=None):
    """Its description, and its payload."""
    described = field(1, dtype) + field(2, layout) + field(3, dims(shape))
    return described + field(6, len(data) if size is None else size) + field(7, dims(original)), data


def write(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_outputs(*outputs, path=f"Op.op.1.2.{T0}"):
    head = field(1, "2.0") + b"".join(field(3, described) for described, _ in outputs)
    return write(path, struct.pack("<Q", len(head)) + head + b"".join(data for _, data in outputs))


def write_nano(dtype, shape, data):
    """One output, in ND."""
    axes = struct.pack(f"<2I{len(shape)}Q", 0, 8 * len(shape), *shape)
    outputs = struct.pack("<7I3QI", 1, dtype, 2, 0, 0, 0, 0, 0, 0, len(data), len(axes)) + axes
    head = struct.pack("<4I", 0x5A5A5A5A, 1, 5, len(outputs)) + outputs
    return write(f"Op.op.1.2.{T0}", struct.pack("<Q", len(head)) + head + data)


def write_record(folder, time, record):
    return write_outputs(output(record.ljust(2048, b"\0"), 0, []), path=f"{folder}/Opdebug.Node_OpDebug.9.25.{time}")


def older_record(task, stream, status):
    core = struct.pack("<6Q", 1, stream, task, 0, 0x1000, 0x2000)
    return (bytes(256) + core).ljust(1024, b"\0") + struct.pack("<3Q", 0x12, 3, status)


def newer_record(unit, task, stream, context, rest, version=0):
    return struct.pack(f"<6I{5 + len(rest)}Q", 0x5A5A5A5A, version, 1, unit, 0, 88, 1, stream, task, 0, context, *rest)


def write_atb(path, dtype, shape, data=b"", link=None):
    lines = ["$Version=1.0", "$Object.Count=1", f"$Object.Length={len(data)}", "format=2", f"dtype={dtype}"]
    lines += ["dims=" + ",".join(map(str, shape)), f"data={link}" if link else f"$Object.data=0,{len(data)}", "$End=1"]
    return write(path, "\n".join(lines).encode() + b"\n" + data)
