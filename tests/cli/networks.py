"""Runs small networks in NumPy and records them as operators for `write_dump`.

    write_pair(mlp(bfloat16, {"layers.1.act": times(1.5)}), mlp())

A fault is a function of a tensor. Its key is a module's path or an API, for the result; "PATH.weight"; "PATH.between",
for a step that is not recorded; or "input".
"""

from collections import Counter

import numpy as np
from dumps import call, frame, module, noise
from tensor_files import tensor

WIDTH = 32


def float32(values):
    return np.asarray(values, np.float32)


def float16(values):
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(np.float16)


def times(factor):
    return lambda x: x * factor


def setting(where, value):
    def fault(x):
        x = x.copy()
        x[where] = value
        return x

    return fault


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def wide(value):
    return value if isinstance(value, int | float) else tensor(value).values.astype(np.float64)


class Net:
    """Each operator computes in float64 and rounds its result with `cast`."""

    def __init__(self, cast=float32, faults=None):
        self.cast, self.faults, self.ops, self._calls = cast, faults or {}, [], Counter()

    def value(self, key, values):
        return self.cast(self.faults.get(key, np.asarray)(values))

    def call(self, api, formula, *inputs):
        return self._record(call, api, api, formula, inputs)

    def module(self, path, kind, formula, *inputs, **fields):
        return self._record(module, f"{path}.{kind}", path, formula, inputs, **fields)

    def linear(self, path, x, seed, **fields):
        weight = self.value(f"{path}.weight", noise(WIDTH, WIDTH, seed=seed) / WIDTH**0.5)
        return self.module(path, "Linear", lambda x: x @ wide(weight).T, x, parameters={"weight": weight}, **fields)

    def _record(self, make, name, key, formula, inputs, **fields):
        result = self.value(key, formula(*map(wide, inputs)))
        self.ops.append(make(name, inputs, [result], number=self._calls[name], **fields))
        self._calls[name] += 1
        return result


def mlp(cast=float32, faults=None, *, stem="layers", depth=4):
    """Blocks of a Linear and a Tanh, on a [16, 32] input."""
    net = Net(cast, faults)
    x = net.value("input", noise(16, WIDTH))
    for i in range(depth):
        path = f"{stem}.{i}"
        block = f"Module.{path}.Block.forward.0"
        y = net.linear(f"{path}.fc", x, seed=i + 1, parent=block)
        y = net.value(f"{path}.between", wide(y))
        y = net.module(f"{path}.act", "Tanh", np.tanh, y, parent=block, stack=[frame("model.py", 12, "act(y)")])
        net.ops.append(module(f"{path}.Block", [x], [y]))
        x = y
    return net.ops


def fc(layer):
    return f"Module.layers.{layer}.fc.Linear.forward.0"


def act(layer):
    return f"Module.layers.{layer}.act.Tanh.forward.0"
