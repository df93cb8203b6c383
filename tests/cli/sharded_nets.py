"""Runs a small decoder in NumPy on ranks that go in step, and writes their dumps.

    write_sharded("target", tp=2, faults={"layers.1.mlp.down": "unreduced"})

A fault's key is a module's path. Its value is a word that `Ranks.row_parallel` knows, or a function of a tensor and its
rank's place in the group, for the module's output; under "PATH.weight" it is for each rank's weight.
"""

import zlib
from collections import Counter

import numpy as np
from dumps import call, module, noise, write_dump
from networks import float32, softmax, wide

VOCABULARY, WIDTH, HEADS, KEY_HEADS, HEAD, HIDDEN, LAYERS = 22, 16, 8, 4, 2, 24, 4
BATCH, TOKENS = 4, 5


def weights(path, *shape):
    return noise(*shape, seed=zlib.crc32(path.encode())) / np.sqrt(shape[-1])


def on_rank(rank, fault):
    return lambda x, place: fault(x) if place == rank else x


class Ranks:
    """One tensor-parallel group. A tensor is a list with an item for each rank."""

    def __init__(self, tp, cast, faults, padded):
        self.tp, self.cast, self.faults, self.padded = tp, cast, faults, padded
        self.ops = [[] for _ in range(tp)]
        self.counts = Counter()
        self.first_layer = 0

    def each(self, function, *tensors):
        return [self.cast(function(*map(wide, own))) for own in zip(*tensors, strict=True)]

    def spoiled(self, key, tensor):
        fault = self.faults.get(key)
        return [self.cast(fault(wide(x), i)) for i, x in enumerate(tensor)] if callable(fault) else tensor

    def call(self, api, inputs, output, *scalars):
        for i, ops in enumerate(self.ops):
            ops.append(call(api, [x[i] for x in inputs] + list(scalars), [output[i]], number=self.counts[api]))
        self.counts[api] += 1
        return output

    def module(self, path, kind, x, body, **parameters):
        start = len(self.ops[0])
        y = body()
        if path.startswith("layers."):
            _, layer, *rest = path.split(".")
            path = ".".join(["layers", str(int(layer) - self.first_layer), *rest])
        for i, ops in enumerate(self.ops):
            own = {name: tensor[i] for name, tensor in parameters.items()}
            ops.append(module(f"{path}.{kind}", [x[i]], [y[i]], number=self.counts[path], parameters=own))
            for op in ops[start:-1]:
                op.parent = op.parent or ops[-1].name
        self.counts[path] += 1
        return y

    def weight(self, path, shares):
        return self.spoiled(f"{path}.weight", [self.cast(share) for share in shares])

    def linear(self, x, w, bias=None):
        y = self.each(lambda x, w, b: x @ w.T + b, x, w, bias or [0] * self.tp)
        return y, [x, w, bias or [None] * self.tp]

    def column_parallel(self, path, x, *sections):
        whole = weights(path, sum(sections), WIDTH)
        if path == "head" and self.padded:
            whole = np.pad(whole, [(0, -len(whole) % (8 * self.tp)), (0, 0)])
        parts = [whole] if self.faults.get(path) == "unfused" else np.split(whole, np.cumsum(sections)[:-1])
        shares = [np.concatenate([np.array_split(part, self.tp)[i] for part in parts]) for i in range(self.tp)]
        w = self.weight(path, shares)
        y, inputs = self.linear(x, w)
        return self.module(
            path, "Linear", x, lambda: self.call("Functional.linear", inputs, self.spoiled(path, y)), weight=w
        )

    def all_reduce(self, x, fault=None):
        total = [self.cast(sum(map(wide, x)) / (self.tp if fault == "averaged" else 1))] * self.tp
        return self.call("Distributed.all_reduce", [x], [*total[:-1], x[-1]] if fault == "lost" else total)

    def row_parallel(self, path, x, size):
        fault = self.faults.get(path)
        w = self.weight(path, np.split(weights(path, WIDTH, size), self.tp, axis=1))
        bias = [self.cast(weights(f"{path}.bias", WIDTH))] * self.tp
        early = bias if self.tp == 1 or fault == "bias on each" else None
        if fault == "bias on the first":
            early = [bias[0]] + [self.cast(np.zeros(WIDTH))] * (self.tp - 1)

        def body():
            y, inputs = self.linear(x, w, early)
            y = self.call("Functional.linear", inputs, self.spoiled(path, y))
            for _ in range({"unreduced": 0, "doubled": 2}.get(fault, 1) if self.tp > 1 else 0):
                y = self.all_reduce(y, fault)
            return y if early else self.call("Tensor.__add__", [y, bias], self.each(np.add, y, bias))

        return self.module(path, "Linear", x, body, weight=w, bias=bias)

    def norm(self, path, x):
        w = self.weight(path, [1 + weights(path, WIDTH)] * self.tp)
        y = self.spoiled(path, self.each(lambda x, w: w * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6), x, w))
        return self.module(path, "RMSNorm", x, lambda: self.call("Torch_npu.npu_rms_norm", [x, w], y, 1e-6), weight=w)

    def attention(self, path, x):
        """The heads are folded into the batch's axis."""
        heads, keys = HEADS // self.tp, KEY_HEADS // self.tp
        qkv = self.column_parallel(f"{path}.qkv", x, HEADS * HEAD, KEY_HEADS * HEAD, KEY_HEADS * HEAD)

        def folded(first, count):
            def fold(x):
                part = x.reshape(len(x), TOKENS, -1, HEAD)[:, :, first : first + count].repeat(heads // count, 2)
                return part.swapaxes(1, 2).reshape(-1, TOKENS, HEAD)

            return self.each(fold, qkv)

        q, k, v = (
            folded(0, heads),
            self.each(lambda k: k.swapaxes(1, 2), folded(heads, keys)),
            folded(heads + keys, keys),
        )
        scores = self.call("Torch.bmm", [q, k], self.each(np.matmul, q, k))
        shares = self.call("Functional.softmax", [scores], self.each(softmax, scores), -1)
        mixed = self.call("Torch.bmm", [shares, v], self.each(np.matmul, shares, v))
        flat = self.each(
            lambda x: x.reshape(-1, heads, TOKENS, HEAD).swapaxes(1, 2).reshape(-1, TOKENS, heads * HEAD), mixed
        )
        return self.row_parallel(f"{path}.out", flat, HEADS * HEAD)

    def mlp(self, path, x):
        both = self.column_parallel(f"{path}.gate_up", x, HIDDEN, HIDDEN)
        gate = self.call(
            "Torch.narrow", [both], self.each(lambda x: np.split(x, 2, -1)[0], both), -1, 0, HIDDEN // self.tp
        )
        up = self.each(lambda x: np.split(x, 2, -1)[1], both)
        act = self.spoiled(f"{path}.act", self.each(lambda x: x / (1 + np.exp(-x)), gate))
        self.module(f"{path}.act", "SiLU", gate, lambda: self.call("Functional.silu", [gate], act))
        gated = self.call("Tensor.__mul__", [act, up], self.each(np.multiply, act, up))
        return self.row_parallel(f"{path}.down", gated, HIDDEN)

    def residual(self, path, kind, x, branch):
        normed = self.norm(f"{path}_norm", x)
        y = self.module(path, kind, normed, lambda: branch(path, normed))
        return self.call("Tensor.__add__", [x, y], self.each(np.add, x, y))

    def layer(self, path, x):
        def body():
            return self.residual(
                f"{path}.mlp", "Mlp", self.residual(f"{path}.attn", "Attention", x, self.attention), self.mlp
            )

        return self.module(path, "Block", x, body)

    def stage(self, x, layers):
        self.first_layer = layers[0]
        if layers[0] == 0:
            ids, table = x, self.weight("embed", [4 * weights("embed", VOCABULARY, WIDTH)] * self.tp)
            rows = [self.cast(wide(w)[own]) for w, own in zip(table, ids, strict=True)]
            x = self.module(
                "embed", "Embedding", ids, lambda: self.call("Functional.embedding", [ids, table], rows), weight=table
            )
        for layer in layers:
            x = self.layer(f"layers.{layer}", x)
        return self.column_parallel("head", x, VOCABULARY) if layers[-1] == LAYERS - 1 else x


def write_sharded(root, *, tp=1, pp=1, dp=1, micro=1, level="mix", task="tensor", cast=float32, **more):
    """`faults` are made in the last batch's ranks. `batch` is that of all ranks together; `padded` pads the head."""
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(more.get("batch", BATCH), TOKENS))
    for batch, own in enumerate(np.split(tokens, dp)):
        faults = more.get("faults", {}) if batch == dp - 1 else {}
        stages = [Ranks(tp, cast, faults, more.get("padded")) for _ in range(pp)]
        for ids in np.split(own, micro):
            x = [ids] * tp
            for ranks, layers in zip(stages, np.split(np.arange(LAYERS), pp), strict=True):
                x = ranks.stage(x, layers)
        for stage, ranks in enumerate(stages):
            for place, ops in enumerate(ranks.ops):
                kept = [op for op in ops if level == "mix" or op.name.startswith("Module.") == (level == "modules")]
                write_dump(root, kept, task, rank=(stage * dp + batch) * tp + place)
