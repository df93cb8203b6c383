"""A small residual CNN that really runs twice: op by op in float64, and as a compiler would build it for a device.

The device folds each batch norm into its convolution, fuses what follows, tiles its tensors and rounds to float16.
"""

from pathlib import Path

import numpy as np

from bench.ascend_files import Net, Tensor

CLASSES = 10
BLOCKS = {"stem": (3, 20, 3), "block/a": (20, 20, 3), "block/b": (20, 20, 3), "left": (20, 24, 3), "right": (20, 24, 1)}


def convolve(x, weight):
    size = weight.shape[-1]
    x = np.pad(x, [(0, 0), (0, 0), (size // 2,) * 2, (size // 2,) * 2])
    return np.einsum(
        "nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3)), weight, optimize=True
    )


def pool(x):
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2).max((3, 5))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def half(x, saturate=False):
    with np.errstate(over="ignore"):
        return (np.clip(x, -65504, 65504) if saturate else x).astype(np.float16).astype(np.float64)


class Cnn:
    """Writes target/, golden/ and graph.json under `root`.

    `faults` maps the name of a device operator to a function that spoils its output, or that of a constant to one
    that spoils its value. `gains` multiplies the batch norm of a block on both sides.
    """

    def __init__(self, root=".", faults=None, seed=0, gains=None, quantized=False, saturate=False, side="target"):
        self.net = Net(Path(root), seed, side=side)
        self.faults, self.gains, self.quantized, self.saturate = faults or {}, gains or {}, quantized, saturate
        self.random = np.random.default_rng(seed)
        self.golden, self.device = {}, {}
        with np.errstate(invalid="ignore"):
            self.build()
        self.net.finish()

    def build(self):
        image = self.original("image", self.random.standard_normal((2, 3, 12, 12)).astype(np.float32))
        self.compiled("image", "Data", [], image, None, "NCHW", dtype="f32")
        self.compiled("trans_Cast_0", "Cast", ["image"], self.device["image"], [], "NCHW")
        self.compiled("trans_TransData_1", "TransData", ["trans_Cast_0"], self.device["trans_Cast_0"], [])
        stem = self.block("stem", "trans_TransData_1", image)
        inner = self.block("block/a", "stem/conv", stem)
        block = self.block("block/b", "block/a/conv", inner, skip=("stem/conv", stem))
        pooled = self.original("pool", pool(block))
        self.compiled("pool", "MaxPool", ["block/b/conv"], pool(self.device["block/b/conv"]), ["pool"])
        joined = self.original("join", self.block("left", "pool", pooled) + self.block("right", "pool", pooled))
        self.compiled(
            "join", "Add", ["left/conv", "right/conv"], self.device["left/conv"] + self.device["right/conv"], ["join"]
        )
        means = self.original("mean", joined.mean((2, 3)))
        self.compiled("mean", "ReduceMeanD", ["join"], self.device["join"].mean((2, 3)), ["mean"], "FRACTAL_NZ")
        # Logits are small differences of large terms, as in a trained head.
        weight = self.random.standard_normal((24, CLASSES)) * 4 / np.abs(means).mean()
        bias = -means.mean(0) @ weight
        logits = self.original("head/bias", self.original("head/matmul", means @ weight) + bias)
        product = self.device["mean"] @ self.constant("head/weight", weight, "FRACTAL_NZ") + bias
        self.compiled(
            "head/matmul", "MatMulV2", ["mean", "head/weight"], product, ["head/matmul", "head/bias"], "FRACTAL_NZ"
        )
        self.original("softmax", softmax(logits))
        self.compiled("softmax", "SoftmaxV2", ["head/matmul"], softmax(self.device["head/matmul"]), ["softmax"], "ND")
        self.compiled("trans_Cast_2", "Cast", ["softmax"], self.device["softmax"], [], "ND", dtype="f32")
        self.net.op("output", "NetOutput", ["trans_Cast_2"], [])

    def block(self, name, source, x, skip=None):
        inputs, outputs, size = BLOCKS[name]
        weight = self.random.standard_normal((outputs, inputs, size, size))
        y = self.original(f"{name}/conv", convolve(x, weight))
        scale = (
            self.gains.get(name, 1) * self.random.uniform(0.5, 1.5, (outputs, 1, 1)) / y.std((0, 2, 3))[:, None, None]
        )
        shift = self.random.normal(0, 0.2, scale.shape) - y.mean((0, 2, 3))[:, None, None] * scale
        y = self.original(f"{name}/bn", y * scale + shift)
        y = self.original(f"{name}/add", y + skip[1]) if skip else y
        originals = [f"{name}/{part}" for part in ("conv", "bn", *["add"] * bool(skip), "relu")]

        if self.quantized:
            source, folded = self.quantize(name, source, x, weight * scale[..., None])
        else:
            folded = self.constant(f"{name}/weight", weight * scale[..., None], "FRACTAL_Z")
        fused = convolve(self.device[source], folded) + shift + (self.device[skip[0]] if skip else 0)
        result = self.original(f"{name}/relu", np.maximum(y, 0))
        sources = [source, f"{name}/weight", *([skip[0]] if skip else [])]
        self.compiled(f"{name}/conv", "Conv2D", sources, np.maximum(fused, 0), originals)
        return result

    def quantize(self, name, source, x, weight):
        """Adds the operator that makes int8 codes. Returns its name, and the weights with both scales folded in."""
        step = np.abs(x).max() / 127
        codes = np.clip(np.rint(self.device[source] / step), -128, 127)
        self.compiled(f"{name}/quant", "AscendQuant", [source], codes, [], dtype="i8")
        steps = np.abs(weight).max((1, 2, 3), keepdims=True) / 127
        return f"{name}/quant", self.constant(
            f"{name}/weight", np.rint(weight / steps), "FRACTAL_Z", "i8"
        ) * steps * step

    def original(self, name, values):
        self.golden[name] = values
        self.net.save_golden(name, 0, values.astype(np.float32))
        return values

    def constant(self, name, values, layout, dtype="f16"):
        self.compiled(name, "Const", [], values, [], layout, dtype)
        return self.device[name]

    def compiled(self, name, kind, inputs, values, originals, layout="NC1HWC0", dtype="f16"):
        values = self.faults.get(name, lambda same: same)(values.copy())
        self.device[name] = values = half(values, self.saturate) if dtype == "f16" else values
        tensor = self.net.place(Tensor(values, dtype, layout))
        self.net.op(name, kind, inputs, [(tensor, originals[-1] if originals else None, 0)], originals)
