"""Builders of cases, one for each kind. They write into the current folder, with the writers of opdiff's own tests."""

import json
import math
import re
from pathlib import Path

import dumps
import numpy as np
from dumps import call, module, noise
from packing import pack
from tensor_files import bfloat16

from bench import ascend_files as af
from bench.ascend_files import T0, Net, Tensor, graph_op, write_dump, write_graph

PASS, FAIL, NO_PASS = ["identical", "rounding"], ["different"], ["different", "incomplete"]
f32 = np.float32
cases = []


def case(name, args, culprits, why, verdicts=None):
    """Without culprits a case must pass. With None for them, only the verdict counts."""
    entry = {"name": name, "args": [str(a) for a in args], "verdicts": verdicts or (FAIL if culprits else PASS)}
    cases.append(entry | ({} if culprits is None else {"culprits": culprits}) | {"why": why})


def exactly(name):
    return f"^{re.escape(name)}$"


def with_graph(name):
    return [f"{name}/target", f"{name}/golden", "--graph", f"{name}/graph.json"]


def pair(name, target, golden, culprits, why, verdicts=None):
    dumps.write_dump(Path(name, "target"), target)
    dumps.write_dump(Path(name, "golden"), golden)
    case(name, [f"{name}/target", f"{name}/golden"], culprits, why, verdicts)


def half(a):
    return a.astype(np.float16)


def short(*shape, seed=0):
    """Noise that float16 holds exactly."""
    return half(noise(*shape, seed=seed)).astype(f32)


def write(out):
    """Packs the current folder."""
    assert len({c["name"] for c in cases}) == len(cases)
    pack(cases, out)


# Ascend operator dumps


def nz(name, shape, op, kind, wrong):
    """A result in FRACTAL_NZ, padded with zeros. `wrong` indexes the elements that the bad device gets wrong."""
    junk, af.JUNK = af.JUNK, 0
    x, y = Tensor(short(*shape[:-1], 32, seed=1), fmt="FRACTAL_NZ"), short(*shape, seed=2)
    bad = y.copy()
    bad[wrong] *= -3
    for side, out in ("target", y), ("bad", bad):
        write_dump(Path(name, side, f"{kind}.{op}.1.2.{T0}"), op, [x], [Tensor(out, fmt="FRACTAL_NZ")])
    Path(name, "golden").mkdir()
    np.save(Path(name, "golden", f"{op}.0.{T0}.npy"), y)
    ops = [
        graph_op(0, "x", "Data", [], [(x, None, 0)]),
        graph_op(1, op, kind, ["x:0"], [(Tensor(y, fmt="FRACTAL_NZ"), None, 0)]),
    ]
    write_graph(Path(name, "graph.json"), [*ops, graph_op(2, "out", "NetOutput", [op + ":0"], [])])
    af.JUNK = junk
    case(
        name + "/healthy",
        with_graph(name),
        [],
        f"A healthy {list(shape)} in FRACTAL_NZ, whose last two axes are the tile's rows and columns.",
    )
    case(
        name + "/two-devices",
        [name + "/bad", name + "/target"],
        [exactly(op)],
        f"Two devices differ in a {list(shape)} in FRACTAL_NZ, but not in its first element.",
    )


def fractal_z(name, k, n, op, transposed=False):
    w, net = short(k, n, seed=3), Net(Path(name), 1)
    stored = (
        (w.T if transposed else w)
        .reshape(k // 16, 16, n // 16, 16)
        .transpose(0, 2, 3, 1)
        .reshape(k // 16, n // 16, 16, 16)
    )
    net.simple("x", "Data", [], (k, n), error=0)
    net.op(op, "Mul", ["x"], [net.out(op, (k, n), "FRACTAL_Z", "ND", truth=w, device=w, stored=stored)])
    net.op("out", "NetOutput", [op], [])
    net.finish()
    why = f"A [K, N] = {[k, n]} matrix in FRACTAL_Z is stored as [K/16, N/16, 16, 16]; "
    why += f"this one is {'transposed' if transposed else 'healthy'}."
    case(name, with_graph(name), [exactly(op)] if transposed else [], why)


def eager(root, apis, shape, wrong=None, factor=1, device=0, captured=False):
    """Independent aclnn calls. The number is in the first field, and inputs and outputs have a file each."""
    functions, task = {"Add": np.add, "Mul": np.multiply, "Sub": np.subtract, "Maximum": np.maximum}, 0
    for n, api in enumerate(apis):
        a, b = noise(*shape, seed=2 * n), noise(*shape, seed=2 * n + 1)
        y = functions[api](a, b) * f32(factor if n == wrong else 1)
        for level, op, ins, outs in (
            ("L2", "aclnn" + api, [a, b], []),
            ("L0", api + "AiCore", [a, b], []),
            ("L0", api + "AiCore", [], [y]),
            ("L2", "aclnn" + api, [], [y]),
        ):
            task += 1
            file = f"aclnn{api}_{n}_{level}.{op}.{f'{task}.' if captured else ''}{task}.2.{T0 + task}"
            write_dump(
                Path(root, "20260101120000", str(device), file),
                op,
                [Tensor(v, "f32") for v in ins],
                [Tensor(v, "f32") for v in outs],
            )
    return root


def aclnn(name, apis, shape, wrong, factor, device):
    good, culprit = eager(name + "/good", apis, shape), [apis[wrong]]
    case(name + "/healthy", [eager(name + "/same", apis, shape), good], [], "Two equal eager runs.")
    why = f"Call {wrong} is {factor} times what it should be, and a later call of aclnn{apis[wrong]} is right."
    case(name + "/earlier-call", [eager(name + "/bad", apis, shape, wrong, factor), good], culprit, why)
    case(
        name + "/last-call",
        [eager(name + "/bad-last", apis, shape, len(apis) - 1, factor), good],
        [apis[-1]],
        "The last call is wrong; the API's dump and its kernel's show one fault.",
    )
    other = eager(name + "/other-device", apis, shape, wrong, factor, device)
    case(
        name + "/other-device",
        [f"{other}/20260101120000/{device}", f"{good}/20260101120000/0"],
        culprit,
        "The earlier call's fault on another device, with each device's own folder given.",
    )
    good = eager(name + "/captured", apis, shape, captured=True)
    case(
        name + "/captured-healthy",
        [eager(name + "/captured-same", apis, shape, captured=True), good],
        [],
        "Under graph capture a file's name has three numbers before its timestamp.",
    )
    case(
        name + "/captured-fault",
        [eager(name + "/captured-bad", apis, shape, wrong, factor, captured=True), good],
        culprit,
        "The earlier call's fault under graph capture.",
    )


def chain(name, below, start, kinds, shape, wrong, why):
    """Two devices' dumps of a chain of operators, in the folder `below` and with timestamps from `start`."""
    functions = {"Relu": lambda a: np.maximum(a, 0), "Tanh": np.tanh, "Neg": np.negative, "Exp": np.exp}
    for side in "golden", "same", "bad":
        x = Tensor(short(*shape, seed=4))
        x.address = 0x10000
        for n, kind in enumerate(kinds):
            y = Tensor(half(functions[kind](x.values) * (1.5 if side == "bad" and n == wrong else 1)).astype(f32))
            y.address, time = x.address + 0x10000, start + 700 * n + len(side)
            write_dump(Path(name, side, below, f"{kind}.{kind.lower()}.{n + 1}.2.{time}"), kind.lower(), [x], [y], time)
            x = y
    case(name + "/healthy", [name + "/same", name + "/golden"], [], why + ".")
    case(
        name + "/fault",
        [name + "/bad", name + "/golden"],
        [exactly(kinds[wrong].lower())],
        f"{why}; {kinds[wrong]} is 1.5 times too large.",
    )


def gears(name, sizes, gear, width, kind, dumped=True, fault=False):
    """What the multi-batch pass adds: a Data, a Const and a MapIndex kernel in front of the Case."""
    net, op, shape, prefix = Net(Path(name), 1), kind.lower(), (sizes[gear], width), "ascend_mbatch_shape_"
    net.simple("x", "Data", [], shape, error=0)
    net.op(prefix + "data", "Data", [], [(net.place(Tensor([sizes[gear]], "i64")), None, 0)])
    net.op(prefix + "const", "Const", [], [(net.place(Tensor(sizes, "i64")), None, 0)])
    net.op(
        prefix + "mapindex",
        "MapIndex",
        [prefix + "data", prefix + "const"],
        [(net.place(Tensor(np.array(gear), "i32")), None, 0)],
        dump=dumped,
    )
    x = net.truth("x:0", shape)
    truth = {"Relu": np.maximum(x, 0), "Tanh": np.tanh(x)}[kind]
    y = net.out(op, shape, truth=truth, device=truth * (1.3 if fault else 1))
    net.op(prefix + "case", "Case", [prefix + "mapindex", "x"], [(y[0], None, 0)], dump=False)
    net.ops[-1]["subgraph_name"] = [f"Batch_{k}" for k in range(len(sizes))]
    net.op("out", "NetOutput", [prefix + "case"], [])
    graphs = [{"name": "net", "op": net.ops}]
    for k, size in enumerate(sizes):
        net.ops, suffix, blank = [], f"_ascend_mbatch_batch_{k}", (Tensor(np.zeros((size, width))), None, 0)
        net.op("x" + suffix, "Data", [], [(Tensor(x), None, 0) if k == gear else blank])
        net.ops[-1]["attr"].append({"key": "_parent_node_index", "value": {"i": 1}})
        net.op(op + suffix, kind, ["x" + suffix], [y if k == gear else blank], dump=k == gear)
        net.op("out" + suffix, "NetOutput", [op + suffix], [])
        graphs.append({"name": f"Batch_{k}", "op": net.ops})
    Path(name, "graph.json").write_text(json.dumps({"name": "net", "graph": graphs}))
    why = f"A model with gears, whose MapIndex has no golden and is {'' if dumped else 'not '}dumped" + (
        f"; {op} is 30% too large." if fault else "."
    )
    case(name, with_graph(name), ["^" + op] if fault else [], why)


def skipped_output(name, op, shapes, skipped, wrong=None):
    """An unused optional output is left out of the header, and later ones move up."""
    net = Net(Path(name), 2)
    net.simple("x", "Data", [], shapes[-1], error=0)
    outs = [net.out(op, shape, index=i, error=0.5 if i == wrong else 0) for i, shape in enumerate(shapes)]
    kept = [i for i in range(len(shapes)) if i != skipped]
    net.op(op, "SomeNorm", ["x"], outs, dump=False)
    net.ops[-1]["output_desc"][skipped]["attr"].append({"key": "_memory_size_calc_type", "value": {"i": 1}})
    write_dump(net.dir / net.file_name("SomeNorm", op), op, [net.made["x:0"]], [outs[i][0] for i in kept])
    net.op("add", "AddN", [f"{op}:{i}" for i in kept], [net.out("add", shapes[-1], error=0 if wrong is None else 0.5)])
    net.op("out", "NetOutput", ["add"], [])
    net.finish()
    why = f"Output {skipped} is unused, so the device leaves it out and later ones move up" + (
        "." if wrong is None else f"; output {wrong} is wrong."
    )
    case(name, with_graph(name), [] if wrong is None else [exactly(op)], why)


def in_place(name, op, kind, shape, position=0, shared=True):
    """Inputs are dumped after the operator ran, so one that it overwrites holds its result."""
    net = Net(Path(name), 3)
    net.simple("x", "Data", [], shape, error=0)
    net.simple("cache", "Relu", ["x"], shape, error=0)
    y, seen = net.out(op, shape, error=0 if shared else 1), Tensor(noise(*shape, seed=9))
    seen.address = net.made["cache:0"].address
    if shared:
        y[0].address, seen = seen.address, y[0]
    net.op(op, kind, ["x"] * position + ["cache"], [y], dump=False)
    write_dump(net.dir / net.file_name(kind, op), op, [net.made["x:0"]] * position + [seen], [y[0]])
    net.simple("next", "Tanh", [op], shape, error=0 if shared else 1)
    net.op("out", "NetOutput", ["next"], [])
    net.finish()
    why = (
        f"Input {position} has the output's address, so its dump holds the result."
        if shared
        else f"Input {position} was really overwritten: the output has another address."
    )
    case(name, with_graph(name), [] if shared else [exactly(op)], why)


def data_files(name, shape, readers):
    """A model's input is dumped once for each reader, after that reader, and without a logical shape."""

    def at(values, address, **more):
        t = Tensor(values, **more)
        t.address = address
        return t

    for side, scale in ("one", 1), ("same", 1), ("other-input", 2):
        x, files, outs = short(*shape) * scale, [], []
        for n, (kind, function) in enumerate(
            [("Relu", lambda a: np.maximum(a, 0)), ("Tanh", np.tanh), ("Neg", np.negative)][:readers]
        ):
            outs.append(at(function(x), 0x20000 + 0x10000 * n))
            files += [
                (kind, "abc"[n], n + 1, [at(x, 0x10000)], outs[-1:]),
                ("Data", "x", n + 1, [], [at(x, 0x10000, original=False)]),
            ]
        files.append(("AddN", "sum", readers + 1, outs, [at(sum(t.values for t in outs), 0x90000)]))
        for n, (kind, op, task, ins, results) in enumerate(files):
            write_dump(Path(name, side, f"{kind}.{op}.{task}.2.{T0 + n}"), op, ins, results)
    case(
        name + "/healthy",
        [name + "/same", name + "/one"],
        [],
        f"The input has a file for each of its {readers} readers, within one run.",
    )
    case(
        name + "/other-input",
        [name + "/other-input", name + "/one"],
        ["^(x|a)$"],
        "The runs had different inputs, which is one fault.",
    )


def dead_branch(name, shape, size, factor, op, kind, blocks=1, between=1):
    """Residual branches of magnitude `size`, `between` healthy operators, and one that is `factor` times its truth."""
    net, last = Net(Path(name), 4), "x"
    x = net.truth("x:0", shape)
    net.simple("x", "Data", [], shape, error=0)

    def step(label, what, inputs, truth, times=1.0):
        net.op(
            label, what, inputs, [net.out(label, shape, truth=truth.astype(f32), device=(truth * times).astype(f32))]
        )
        return label

    for n in range(blocks):
        branch, x = step(f"branch{n}", "Conv2D", [last], x[::-1] * size), x + x[::-1] * size
        last = step(f"add{n}", "Add", [last, branch], x)
    for n in range(between):
        x = np.maximum(x, 0)
        last = step(f"relu{n}", "Relu", [last], x)
    net.op("out", "NetOutput", [step(op, kind, [last], x, factor)], [])
    net.finish()
    why = f"A residual branch {'underflows' if size < 1e-8 else 'fits'} float16, and " + (
        "nothing is wrong." if factor == 1 else f"the later {op} is {factor} times its truth."
    )
    case(name, with_graph(name), [] if factor == 1 else [exactly(op)], why)


# Framework dumps with torch_npu's operators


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


# The judge

FUNCTIONS = {"cumsum": lambda x: np.cumsum(x, 1), "roll": lambda x: np.roll(x, 1, 1)}
ARGUMENTS = {"roll": [1, 1]}


def unwritten(like, buffer, bad):
    """A buffer that nothing has written: by chance zero in the target, and not in the golden."""
    junk = np.zeros_like(like) if bad else noise(*like.shape, seed=7)
    if buffer == "copy_":
        return [call("Tensor.copy_", [junk, like], [like])]
    return [call("Torch." + buffer, [like] if buffer.endswith("_like") else list(like.shape), [junk])] if buffer else []


def zero_kernel(name, shape, api, buffer, fault=True):
    def run(bad):
        x = noise(*shape)
        y = np.zeros_like(x) if bad and fault else FUNCTIONS[api](x)
        return [
            *unwritten(x, buffer, bad),
            call("Torch.relu", [x], [np.maximum(x, 0)]),
            call("Torch." + api, [x, 1], [y]),
            call("Torch.tanh", [y], [np.tanh(y)]),
        ]

    why = (f"{api} returns zeros" if fault else "Nothing is wrong") + (
        f", after an unwritten buffer of {buffer} that is zero in the target alone." if buffer else "."
    )
    pair(name, run(True), run(False), [api] if fault else [], why)


def zero_weight(name, shape, path, buffer):
    def run(bad):
        x, w, b = noise(16, shape[1]), noise(*shape, seed=1) / 6, noise(shape[0], seed=3)
        used = np.zeros_like(w) if bad else w
        return [
            *unwritten(noise(*shape, seed=4), buffer, bad),
            module(path + ".Linear", [x], [x @ used.T + b], parameters={"weight": used, "bias": b}),
        ]

    why = "A weight is all zeros" + (
        f", after an unwritten buffer of {buffer} of its size that is zero in the target alone." if buffer else "."
    )
    pair(name, run(True), run(False), [re.escape(path + ".Linear")], why)


def scaled_weights(name, size, factors):
    """A chain of linear layers. `factors` maps each one's name to what its weight is multiplied by."""

    def run(bad):
        x, ops = noise(16, size), []
        for n, (path, factor) in enumerate(factors.items()):
            w = noise(size, size, seed=n + 1) / 6 * f32(factor if bad else 1)
            ops.append(module(path + ".Linear", [x], [x @ w.T], parameters={"weight": w}))
            x = x @ w.T
        return ops

    wrong = {path: factor for path, factor in factors.items() if factor != 1}
    why = f"Unrelated weights of one size are multiplied by {' and '.join(map(str, wrong.values()))}, "
    why += "and each is a fault of its own."
    pair(name, run(True), run(False), [rf"\.{re.escape(path)}\.Linear" for path in wrong], why)


def rounded(narrow):
    return bfloat16 if narrow else lambda values: np.asarray(values, f32)


def values(t):
    return getattr(t, "values", t)


def after_choice(name, shape, scores, api, factor):
    """`scores` are the golden's and the target's, whose two best are a near tie that rounding tips."""

    def run(bad):
        cast, table, chosen = rounded(bad), noise(*shape), np.array([[np.argmax(scores[bad])]])
        row = cast(table[chosen[0]])
        return [
            call("Torch.topk", [cast([scores[bad]]), 1], [cast(np.take(scores[bad], chosen)), chosen]),
            call("Torch.index_select", [cast(table), 0, chosen], [row]),
            call("Torch." + api, [row, 1], [cast(FUNCTIONS[api](values(row)) * (factor if bad else 1))]),
        ]

    if factor == 1:
        pair(
            name,
            run(True),
            run(False),
            [],
            "Rounding tips a top-k, and all that follows is right for the row that was chosen.",
            ["rounding", "incomplete"],
        )
    else:
        pair(
            name,
            run(True),
            run(False),
            None,
            f"After a top-k that rounding tipped, {api} multiplies by {factor}, which must not pass.",
            NO_PASS,
        )


def staircase(name, shape, api, count, factor):
    def run(bad):
        cast, ops = rounded(bad), []
        x = cast(noise(*shape))
        for n in range(count):
            y = cast(FUNCTIONS[api](values(x)) * (factor if bad else 1))
            ops.append(call("Torch." + api, [x, *ARGUMENTS[api]], [y], number=n))
            x = y
        return ops

    if factor == 1:
        pair(name, run(True), run(False), [], f"{count} healthy bfloat16 operators.")
    else:
        why = f"Each of {count} bfloat16 operators is {abs(factor - 1):.1%} wrong, "
        why += f"which adds up to about {abs(factor**count - 1):.0%} and must not pass."
        pair(name, run(True), run(False), None, why, NO_PASS)


def after_narrow(name, shape, api, factor, narrow):
    """`narrow` is the dtype of an unrelated small tensor that both runs compute first, or None."""

    def run(bad):
        x, u, cast = noise(*shape), noise(4, 4, seed=5), bfloat16 if narrow == "bfloat16" else half
        first = [call("Torch.neg", [cast(u)], [cast(-u)])] if narrow else []
        return [*first, call("Torch." + api, [x, 1], [FUNCTIONS[api](x) * f32(factor if bad else 1)])]

    why = (
        f"A float32 {api} is "
        + ("right" if factor == 1 else f"{abs(factor - 1):.1%} wrong")
        + (f", after an unrelated {narrow} tensor." if narrow else ".")
    )
    pair(name, run(True), run(False), [] if factor == 1 else [api], why)
