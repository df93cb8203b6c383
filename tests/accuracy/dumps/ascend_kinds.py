"""Builders of Ascend operator dumps, one for each kind of case."""

import json
from pathlib import Path

import numpy as np
from dumps import noise
from kinds import case, exactly, f32, half, short, with_graph

from bench import ascend_files as af
from bench.ascend_files import T0, Net, Tensor, graph_op, write_dump, write_graph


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
