"""A chain of convolutions and matrix products as an Ascend device would dump it, with its graph and golden arrays."""

import math
from pathlib import Path

import numpy as np

from bench.ascend_files import Net

_OPERATORS_PER_GB = 200
# Each output is on disk three times: as a float16 output, as the next operator's input, and as the float32 golden.
_BYTES_PER_ELEMENT = 8
_HEALTHY_NOISE = 2**-11  # One rounding to float16. Much more would be a fault at the very first operator.


def write_ascend(folder: Path, size_gb: float) -> str:
    """Writes target/, golden/ and graph.json. Returns the operator where the large errors start."""
    net, random = Net(folder, 1), np.random.default_rng(1)
    operators = max(6, round(_OPERATORS_PER_GB * size_gb))
    elements = size_gb * 1e9 / operators / _BYTES_PER_ELEMENT
    planted = operators * 2 // 3
    side = max(2, round(math.sqrt(elements / 128)))
    layers = [
        ("MatMulV2", "FRACTAL_NZ", (max(2, round(elements / 1008)), 1000)),
        ("Conv2D", "NC1HWC0", (2, 60, side, side)),
    ]
    for k in range(operators + 1):
        kind, layout, shape = layers[k % 2]
        truth = random.standard_normal(shape, np.float32)
        device = truth + np.float32(_HEALTHY_NOISE if k < planted else 0.3) * random.standard_normal(shape, np.float32)
        last = [f"layer{k - 1}:0"] if k else []
        net.made = {name: net.made[name] for name in last}  # Lets the older tensors go.
        net.simple(f"layer{k}", kind if k else "Data", last, shape, layout, truth=truth, device=device)
    net.finish()
    return f"layer{planted}"
