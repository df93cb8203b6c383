"""Dumps of real tensors: one input file and one output file for each operator."""

import itertools
import math
from collections.abc import Sequence
from random import Random

import torch

from bench.dump_writer import FAULT_AT, FAULT_GAIN, DumpWriter, Record, tensor_record

_NAMES = (
    "Functional.linear.{}.forward",
    "Functional.gelu.{}.forward",
    "Tensor.__mul__.{}.forward",
    "Module.model.layers.{}.mlp.MLP.forward.0",
    "Torch.softmax.{}.forward",
)


def write_small(sides: Sequence[DumpWriter], tensors: int, random: Random) -> str:
    """Writes that many files of 4 to 100 KiB a side, and returns the name of the faulty operator."""
    seed = random.getrandbits(32)
    return _write(sides, [random.randint(4, 100) << 10 for _ in range((tensors + 1) // 2)], 256, seed)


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


def _write(sides: Sequence[DumpWriter], sizes_bytes: list[int], width: int, seed: int) -> str:
    generator = torch.Generator().manual_seed(seed)
    names = [_NAMES[i % len(_NAMES)].format(i // len(_NAMES)) for i in range(len(sizes_bytes))]
    planted = names[int(FAULT_AT * len(names))]
    for i, (name, size_bytes) in enumerate(zip(names, sizes_bytes, strict=True)):
        dtype = ("bfloat16", "float32")[i % 2]
        shape = (size_bytes // (width * getattr(torch, dtype).itemsize), width)
        records: list[Record] = [
            {"input_args": [], "input_kwargs": {}, "output": [], "is_recompute": False} for _ in sides
        ]
        for key, slot in (("input_args", "input"), ("output", "output")):
            golden = torch.randn(shape, generator=generator)
            target = torch.empty(shape).normal_(1.0, 1e-4, generator=generator).mul_(golden)
            if name == planted and slot == "output":
                target.mul_(FAULT_GAIN)
            for side, record, values in zip(sides, records, (target, golden), strict=True):
                record[key].append(_save(side, f"{name}.{slot}.0.pt", values, dtype))
        for side, record in zip(sides, records, strict=True):
            side.add(name, record, None, i % len(_NAMES))
    return planted


def _save(side: DumpWriter, file_name: str, values: torch.Tensor, dtype: str) -> Record:
    saved = values.to(getattr(torch, dtype))
    torch.save(saved, side.tensor_folder / file_name)
    values.copy_(saved)  # The statistics describe the rounded values.
    norm = math.sqrt(sum(float(rows.square().sum()) for rows in torch.split(values, 256)))
    statistics = (float(values.max()), float(values.min()), float(values.mean()), norm)
    return {**tensor_record(dtype, values.shape, statistics, False), "data_name": file_name}
