"""Dumps of several steps and ranks, and what a comparison of them leaves behind."""

import struct
import zlib
from pathlib import Path

import numpy as np
from dumps import call, module, noise, three_ops, write_dump

OUTPUTS = ("summary.json", "tensors.csv", "report.html")


def write_ranks(root, ranks, steps=(0,), faulty=None, task="statistics"):
    """Each run has numbers of its own. `faulty` is a step and a rank."""
    for step in steps:
        for rank in ranks:
            fault = (1 + rank + step / 8) * (3 if (step, rank) == faulty else 1)
            write_dump(root, three_ops(fault), task, step=step, rank=rank)


def write_job(ranks=3, steps=2, faulty=(1, 2), task="statistics"):
    write_ranks("target", range(ranks), range(steps), faulty, task)
    write_ranks("golden", range(ranks), range(steps), None, task)


def training_step(rank, *, gain=1.0, drift=0.0, blur=0.0):
    """Layers and a gradient. `gain` spoils the first, `drift` the weights, and `blur` grows from layer to layer."""
    x, ops = noise(4, 8, seed=rank), []
    for layer in range(14):
        weight = noise(8, 8, seed=10 + layer) / 3 + np.float32(drift) * noise(8, 8, seed=20 + layer)
        bias = noise(8, seed=30 + layer) + np.float32(drift)
        y = (
            (x @ weight.T + bias)
            * np.float32(gain if layer == 0 else 1)
            * (1 + np.float32(blur * 2**layer) * noise(4, 8, seed=layer))
        )
        ops.append(module(f"layers.{layer}.Block", [x], [y], parameters={"weight": weight, "bias": bias}))
        x = y
    return [*ops, call("Torch.sum", [noise(4)], [noise(4, 8)], phase="backward")]


def write_reduced(root, gain, task="tensor"):
    """Rank 1 multiplies by `gain`, and all ranks get the sum."""
    shares = [noise(4, 8, seed=rank) for rank in range(3)]
    made = [share * np.float32(2 * (gain if rank == 1 else 1)) for rank, share in enumerate(shares)]
    for rank in range(3):
        ops = [
            module('a,"b.Scale', [shares[rank]], [made[rank]]),
            call("Distributed.all_reduce", [made[rank]], [sum(made)]),
            module("é.Tanh", [sum(made)], [np.tanh(sum(made))]),
        ]
        write_dump(root, ops, task, rank=rank)


def outputs(folder):
    return {name: Path(folder, name).read_bytes() for name in OUTPUTS}


def frames_of(part):
    """The kind and the unpacked content of each."""
    frames, offset = [], 16
    while offset < len(part) - 12:
        kind, packed, _ = struct.unpack_from("<BQQ", part, offset)
        frames.append((kind, zlib.decompress(part[offset + 17 : offset + 17 + packed])))
        offset += 17 + packed
    return frames
