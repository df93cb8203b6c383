"""Dumps of real tensors: one input file and one output file for each operator."""

import itertools
import math
from collections.abc import Sequence
from random import Random

import torch
from numpy.lib.format import write_array_header_1_0

from bench.dump_writer import FAULT_AT, FAULT_GAIN, DumpWriter, Record, tensor_record

_NAMES = (
    "Functional.linear.{}.forward",
    "Functional.gelu.{}.forward",
    "Tensor.__mul__.{}.forward",
    "Module.model.layers.{}.mlp.MLP.forward.0",
    "Torch.softmax.{}.forward",
)
_SLOTS = (("input_args", "input"), ("output", "output"))
# Later operators have hard links to the files of these, so that ten times the files still fit in the page cache.
_DISTINCT_OPERATORS = 10_000


def write_small(sides: Sequence[DumpWriter], tensors: float, random: Random) -> str:
    """Writes that many files of 4 to 100 KiB a side, and returns the name of the faulty operator."""
    seed = random.getrandbits(32)
    return _write(sides, [random.randint(4, 100) << 10 for _ in range(math.ceil(tensors / 2))], 256, seed)


def write_large(sides: Sequence[DumpWriter], total_gib: float, random: Random) -> str:
    """Writes files of 16 to 256 MiB, and returns the name of the faulty operator."""
    sizes_bytes: list[int] = []
    left_mib = int(total_gib * 1024)
    ladder_mib = itertools.cycle((16, 32, 64, 128, 256))
    while left_mib >= 32 or not sizes_bytes:
        size_mib = max(16, min(next(ladder_mib), left_mib // 2))
        sizes_bytes.append(size_mib << 20)
        left_mib -= 2 * size_mib
    return _write(sides, sizes_bytes, 4096, random.getrandbits(32))


def write_single(sides: Sequence[DumpWriter], size_gb: float, random: Random) -> str:
    """Writes one float32 output that repeats a block, and returns the name of its operator, which is faulty."""
    name, rows, width = _NAMES[0].format(0), 256, 4096
    golden = torch.randn((rows, width), generator=torch.Generator().manual_seed(random.getrandbits(32)))
    blocks = math.ceil(size_gb * 1e9 / golden.nbytes)
    shape = (blocks * rows, width)
    for side, block in zip(sides, (FAULT_GAIN * golden, golden), strict=True):
        file_name = f"{name}.output.0.npy"
        with (side.tensor_folder / file_name).open("wb") as file:
            write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            file.writelines(itertools.repeat(block.numpy().tobytes(), blocks))
        statistics = [float(value) for value in (block.max(), block.min(), block.mean(), block.norm() * blocks**0.5)]
        output = {**tensor_record("float32", shape, statistics, False), "data_name": file_name}
        side.add(name, {"input_args": [], "input_kwargs": {}, "output": [output]}, None, 0)
    return name


def _write(sides: Sequence[DumpWriter], sizes_bytes: list[int], width: int, seed: int) -> str:
    generator = torch.Generator().manual_seed(seed)
    names = [_NAMES[i % len(_NAMES)].format(i // len(_NAMES)) for i in range(len(sizes_bytes))]
    planted = names[int(FAULT_AT * len(names))]
    originals: list[list[Record]] = []
    for i, (name, size_bytes) in enumerate(zip(names, sizes_bytes, strict=True)):
        if i >= _DISTINCT_OPERATORS and name != planted:
            for side, record in zip(sides, originals[i % len(originals)], strict=True):
                side.add(name, _linked(side, record, name), None, i % len(_NAMES))
            continue
        dtype = ("bfloat16", "float32")[i % 2]
        shape = (size_bytes // (width * getattr(torch, dtype).itemsize), width)
        records: list[Record] = [
            {"input_args": [], "input_kwargs": {}, "output": [], "is_recompute": False} for _ in sides
        ]
        for key, slot in _SLOTS:
            golden = torch.randn(shape, generator=generator)
            target = torch.empty(shape).normal_(1.0, 1e-4, generator=generator).mul_(golden)
            if name == planted and slot == "output":
                target.mul_(FAULT_GAIN)
            for side, record, values in zip(sides, records, (target, golden), strict=True):
                record[key].append(_save(side, f"{name}.{slot}.0.pt", values, dtype))
        for side, record in zip(sides, records, strict=True):
            side.add(name, record, None, i % len(_NAMES))
        if name != planted:
            originals.append(records)
    return planted


def _linked(side: DumpWriter, record: Record, name: str) -> Record:
    linked = dict(record)
    for key, slot in _SLOTS:
        (tensor,) = record[key]
        linked[key] = [{**tensor, "data_name": f"{name}.{slot}.0.pt"}]
        (side.tensor_folder / linked[key][0]["data_name"]).hardlink_to(side.tensor_folder / tensor["data_name"])
    return linked


def _save(side: DumpWriter, file_name: str, values: torch.Tensor, dtype: str) -> Record:
    saved = values.to(getattr(torch, dtype))
    torch.save(saved, side.tensor_folder / file_name)
    values.copy_(saved)  # The statistics describe the rounded values.
    norm = math.sqrt(sum(float(rows.square().sum()) for rows in torch.split(values, 256)))
    statistics = (float(values.max()), float(values.min()), float(values.mean()), norm)
    return {**tensor_record(dtype, values.shape, statistics, False), "data_name": file_name}
