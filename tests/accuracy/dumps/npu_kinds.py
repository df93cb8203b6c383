"""Builders of framework dumps with torch_npu's operators, and other tools' files, one for each kind of case."""

import math
import re
from pathlib import Path

import numpy as np
from dumps import call, noise
from kinds import case, f32, half, pair, short


def drifted(x, drift):
    """The records before the operator under test, and the values that they give: the target's, then the golden's."""
    if drift == 1:
        return [], [], x, x
    bad = half(np.tanh(x) * drift)
    return [call("Torch.tanh", [half(x)], [bad])], [call("Torch.tanh", [x], [np.tanh(x)])], bad.astype(f32), np.tanh(x)


def attention(name, shape, sink, drift=1):
    (batch, heads, length, size), k, v = shape, short(*shape, seed=1), short(*shape, seed=2)
    scale = size**-0.5

    def eager_steps(q):
        qk = q @ k.swapaxes(-1, -2)
        wide = scores = qk * f32(scale)
        if sink:
            wide = np.concatenate(
                [scores, np.broadcast_to(f32(sink)[None, :, None, None], (batch, heads, length, 1))], -1
            )
        e = np.exp(wide - wide.max(-1, keepdims=True))
        p = e / e.sum(-1, keepdims=True)
        return [
            call("Torch.matmul", [q, k.swapaxes(-1, -2).copy()], [qk]),
            call("Tensor.__mul__", [qk, scale], [scores]),
            call("Functional.softmax", [wide], [p], kwargs={"dim": -1}),
            call("Torch.matmul", [p[..., :length].copy(), v], [p[..., :length] @ v], number=1),
        ]

    target, golden, q, q_golden = drifted(short(*shape), drift)
    kwargs = {"scale": scale} | ({"sink": f32(sink)} if sink else {})
    target.append(
        call(
            "NPU.npu_fusion_attention",
            [half(q), half(k), half(v), heads, "BNSD"],
            [half(eager_steps(q)[-1].outputs[0])],
            kwargs=kwargs,
        )
    )
    why = f"A healthy fused attention {'with' if sink else 'without'} a sink" + (
        ", against eager code." if drift == 1 else " only inherits the error of tanh."
    )
    pair(name, target, golden + eager_steps(q_golden), [] if drift == 1 else [r"Torch\.tanh"], why)


def rotary(name, shape, mode, drift=1):
    angles, size = noise(shape[0], shape[1], 1, shape[3], seed=1), shape[3]
    cos, sin = half(np.cos(angles)).astype(f32), half(np.sin(angles)).astype(f32)
    turn = np.zeros((size, size), f32)
    reach = size // 4 if mode == "quarter" else 1
    for i in (i for i in range(size) if i // reach % 2 == 0):
        turn[i + reach, i], turn[i, i + reach] = -1, 1
    target, golden, x, g = drifted(short(*shape), drift)
    kwargs = {"rotate": half(turn)} if mode == "rotate" else {"rotary_mode": mode}
    target.append(
        call("NPU.npu_rotary_mul", [half(x), half(cos), half(sin)], [half(x * cos + x @ turn * sin)], kwargs=kwargs)
    )
    a, b = g * cos, g @ turn * sin
    golden += [
        call("Tensor.__mul__", [g, cos], [a]),
        call("Tensor.__mul__", [g @ turn, sin], [b], number=1),
        call("Tensor.__add__", [a, b], [a + b]),
    ]
    why = f"A healthy npu_rotary_mul with {'a matrix' if mode == 'rotate' else 'the mode ' + mode}" + (
        ", against eager code." if drift == 1 else " only inherits the error of tanh."
    )
    pair(name, target, golden, [] if drift == 1 else [r"Torch\.tanh"], why)


def gelu(name, shape):
    x = noise(*shape)
    exact = (x * 0.5 * (1 + np.vectorize(math.erf)(x / 2**0.5))).astype(f32)
    approximate = (x * 0.5 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))).astype(f32)
    why = "torch_npu takes the tanh form of GELU whatever is asked, which in float32 is a real difference."
    pair(name, [call("Functional.gelu", [x], [approximate])], [call("Functional.gelu", [x], [exact])], ["gelu"], why)


def grouped(name, api, inputs, kwargs, y, spoiled, harmless, why):
    other = y.astype(f32)
    other[spoiled] = 9
    sides = ([call("NPU." + api, inputs, [out], kwargs=kwargs)] for out in (other, y.astype(f32)))
    pair(name, *sides, [] if harmless else [api], why)


def grouped_rows(name, rows, k, n, sizes, list_type, first):
    """Groups along the rows. The target has junk from row `first` on. Rows after the last group are not written."""
    x, w, ends, y = noise(rows, k), noise(len(sizes), k, n, seed=1), np.cumsum(sizes), np.zeros((rows, n))
    for g, end in enumerate(ends):
        y[end - sizes[g] : end] = x[end - sizes[g] : end] @ w[g]
    listed = np.array({None: ends, 0: ends, 1: sizes, 2: list(enumerate(sizes))}[list_type], np.int64)
    kwargs = {"x": x, "weight": w, "group_list": listed} | ({} if list_type is None else {"group_list_type": list_type})
    kind = "The default group_list_type, which is cumulative," if list_type is None else f"group_list_type {list_type}"
    why = f"{kind} gives {ends[-1]} written rows, and the runs differ from row {first} on."
    grouped(name, "npu_grouped_matmul", [], kwargs, y, slice(first, None), first >= ends[-1], why)


def grouped_summed(name, m, n, sizes, first, add):
    """Groups along the summed axis, so every row of the result is written."""
    x, w, ends = noise(sum(sizes), m), noise(sum(sizes), n, seed=1), np.cumsum(sizes)
    y = np.stack([x[end - size : end].T @ w[end - size : end] for size, end in zip(sizes, ends, strict=False)])
    why = f"The groups lie along the summed axis, so all of the result counts, and it is wrong from index {first} on."
    if add:
        before = noise(len(sizes) * m, n, seed=2)
        kwargs = {"x": x, "weight": w, "group_list": ends.astype(np.int64), "group_list_type": 0}
        grouped(
            name, "npu_grouped_matmul_add_", [before], kwargs, before + y.reshape(-1, n), slice(first, None), False, why
        )
    else:
        kwargs = {
            "x": x.T.copy(),
            "weight": w,
            "group_list": np.array(sizes, np.int64),
            "group_list_type": 1,
            "group_type": 2,
        }
        grouped(name, "npu_grouped_matmul", [], kwargs, y, slice(first, None), False, why)


def grouped_routing(name, rows, k, n, sizes, first):
    x, w, y = noise(sum(sizes), k), noise(len(sizes), k, n, seed=1), np.zeros((rows, n))
    places = np.random.default_rng(5).permutation(rows)[: len(x)]
    y[places] = np.einsum("tk,tkn->tn", x, w.repeat(sizes, 0))
    kwargs = {
        "x": x,
        "w": w,
        "group_list": np.array(sizes, np.int64),
        "row_index": places,
        "group_list_type": 1,
        "output_bs": rows,
    }
    why = f"Routing scatters rows over all {rows} of the result, which is wrong from row {first} on."
    grouped(name, "npu_grouped_matmul_finalize_routing", [], kwargs, y, slice(first, None), False, why)


def device_tensors(name, device, shapes, wrong):
    """Files as torch.save writes them for a device without storages. The pickles are imitated."""
    import torch

    class OnDevice:
        def __init__(self, rebuild, data):
            self.rebuild, self.data = rebuild, data

        def __reduce_ex__(self, _):
            return self.rebuild, (self.data, torch.float32, device, False)

    values = {key: noise(*shape, seed=n) for n, (key, shape) in enumerate(shapes.items())}
    Path(name).mkdir(parents=True)
    torch.save({k: torch.from_numpy(v) for k, v in values.items()}, name + "/cpu.pt")
    forms = {
        "new": (torch._utils._rebuild_device_tensor_from_cpu_tensor, torch.from_numpy),
        "old": (torch._utils._rebuild_device_tensor_from_numpy, np.array),
    }
    for form, (rebuild, convert) in forms.items():
        for label, tensors in ("healthy", values), ("fault", values | {wrong: -values[wrong]}):
            torch.save({k: OnDevice(rebuild, convert(v)) for k, v in tensors.items()}, f"{name}/{form}-{label}.pt")
            why = f"Tensors on {device} are pickled through {rebuild.__name__}" + (
                "." if label == "healthy" else f"; {wrong} has the wrong sign."
            )
            case(
                f"{name}/{form}-{label}",
                [f"{name}/{form}-{label}.pt", name + "/cpu.pt"],
                [] if label == "healthy" else [re.escape(wrong)],
                why,
            )


def polygraphy(name, steps, shape, wrong, instead):
    """Unary ONNX operators in a chain, all saved by Polygraphy. `steps` maps tensors' names to types."""
    from onnx import TensorProto, helper
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator

    Path(name).mkdir(parents=True)
    for side, kinds in ("golden", steps), ("same", steps), ("bad", steps | {wrong: instead}):
        nodes = [
            helper.make_node(kind, [source], [out])
            for source, (out, kind) in zip(["x", *kinds], kinds.items(), strict=False)
        ]
        x, *outs = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in ["x", *kinds])
        model = helper.make_model(
            helper.make_graph(nodes, "net", [x], outs), opset_imports=[helper.make_opsetid("", 17)], ir_version=8
        )
        runner = OnnxrtRunner(
            SessionFromOnnx(model.SerializeToString(), providers=["cpu"]), name=f"onnxrt-runner-{side}"
        )
        Comparator.run([runner], data_loader=[{"x": noise(*shape)}]).save(f"{name}/{side}.json")
    case(
        name + "/healthy",
        [name + "/same.json", name + "/golden.json"],
        [],
        "Polygraphy's saved outputs of one model, from runners with different names.",
    )
    why = f"The tensor {wrong} comes from {instead} in place of {steps[wrong]}, "
    why += "and those after it in the file inherit that."
    case(name + "/fault", [name + "/bad.json", name + "/golden.json"], [rf"\b{wrong}\b"], why)
