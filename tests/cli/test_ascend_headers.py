"""A header is no plain list of an operator's tensors: some are left out, null or overwritten, or have no golden."""

import json
from pathlib import Path

import numpy as np
import pytest
from ascend_nets import GRAPH, Net, by_tensor, msaccucmp

from bench import ascend_files
from bench.ascend_files import Tensor, write_dump

WIDE, NARROW = (4, 32), (4, 1)


class NdNet(Net):
    def out(self, golden, shape=WIDE, fmt="ND", origin=None, **more):
        return super().out(golden, shape, fmt, origin, **more)

    def dump_again(self, name, inputs, outputs):
        write_dump(self.file(name), name, *([self.made[key] for key in keys] for keys in (inputs, outputs)))


def compare(opdiff):
    return opdiff.compare("target", "golden", *GRAPH)


def assert_clean(outcome):
    assert outcome.verdict in ("rounding", "identical") and outcome.summary["warnings"] == [], outcome.text


def assert_gap(outcome, *words):
    assert outcome.verdict == "incomplete" and outcome.says(*words), outcome.text


def norm(shapes, dumped, read, wrong=None, net=None):
    """An operator with three outputs, of which its header has those in `dumped`."""
    net = (net or NdNet()).add("x", "Data")
    outs = [net.out("norm", shape, index=i, error=0.5 * (i == wrong)) for i, shape in enumerate(shapes)]
    net.op("norm", "Norm", ["x"], outs)
    net.dump_again("norm", ["x:0"], [f"norm:{i}" for i in dumped])
    return net.add("sum", "Sum", *(f"norm:{i}" for i in read))


def mark(attributes, key, value):
    attributes.append({"key": key, "value": value})


@pytest.mark.parametrize("wrong", [None, 2])
@pytest.mark.parametrize("evidence", ["unused", "null", "l1", "unified", "size", "address"])
def test_an_output_that_was_left_out(opdiff, evidence, wrong):
    shapes = [WIDE, NARROW if evidence == "size" else WIDE, WIDE]
    net = norm(shapes, [0, 2], [0, 2] if evidence == "address" else [0], wrong)
    op = net.ops[1]
    if evidence == "unused":
        mark(op["output_desc"][1]["attr"], "_memory_size_calc_type", {"i": 1})
    elif evidence == "null":
        mark(op["output_desc"][1]["attr"], "_is_null_output", {"b": True})
    elif evidence in ("l1", "unified"):
        mark(op["attr"], "_output_memory_type", ascend_files.listed("i", [2, 1 << (15 + (evidence == "l1")), 2]))
    net.end("sum")
    outcome = compare(opdiff)
    assert outcome.row("norm.output.2")["golden_tensor"] == "norm.output.2"
    if wrong:
        assert outcome.blamed == ["norm"]
    else:
        assert_clean(outcome)


def test_an_output_that_cannot_be_placed(opdiff):
    norm([WIDE] * 3, [0, 2], [0]).end("sum")
    outcome = compare(opdiff)
    assert_gap(outcome, "Norm.norm.", "output 1: is not compared", "blacklist")
    assert outcome.row("norm.output.0")["state"] == "rounding"


def test_the_vendors_table_counts_as_the_header_does(opdiff):
    norm([WIDE] * 3, [0, 2], [0, 2]).end("sum")
    assert [name for name in by_tensor(msaccucmp(opdiff)) if "norm:out" in name] == ["norm:output:0", "norm:output:1"]


def test_an_input_that_was_left_out(opdiff):
    net = NdNet().add("x", "Data").add("a", "Exp", "x").add("b", "Abs", "x").add("sum", "Sum", "a", "b").end("sum")
    net.dump_again("sum", ["b:0"], ["sum:0"])
    outcome = compare(opdiff)
    assert_clean(outcome)
    assert outcome.row("sum.input.1")["golden_tensor"] == "b.output.0"


@pytest.mark.parametrize("options", [(), GRAPH])
def test_an_output_that_only_one_device_left_out(opdiff, options):
    for side, dumped in ("target", [0, 2]), ("golden", [0, 1, 2]):
        norm([WIDE, NARROW, WIDE], dumped, [0, 2], net=NdNet(side, None)).end("sum")
    for sides in ("target", "golden"), ("golden", "target"):
        assert_gap(opdiff.compare(*sides, *options), "target: lacks 1 output that golden has: norm:1")


def test_two_devices_that_left_out_one_output(opdiff):
    for side in "target", "golden":
        norm([WIDE, NARROW, WIDE], [0, 2], [0, 2], net=NdNet(side, None)).end("sum")
    assert_clean(opdiff.compare())
    assert_clean(compare(opdiff))


def update(net, wrong=None, outputs=True):
    """`update` puts its result where its second input was."""
    net.add("x", "Data").add("cache", "Relu", "x", error=0.5 * (wrong == "cache"))
    net.address = net.made["cache:0"].address
    net.add("update", "Scatter", "x", "cache", error=0.5 * bool(wrong))
    net.dump_again("update", ["x:0", "update:0"], ["update:0"] * outputs)
    return net.add("next", "Tanh", "update", error=0.5 * bool(wrong)).end("next")


@pytest.mark.parametrize("outputs", [True, False])
@pytest.mark.parametrize("wrong", [None, "cache", "update"])
def test_an_operator_that_works_in_place(opdiff, wrong, outputs):
    update(NdNet(), wrong, outputs)
    outcome = compare(opdiff)
    assert outcome.blamed == ([wrong] if wrong else []) and not outcome.says("wrote over")
    if not wrong:
        assert_clean(outcome)


@pytest.mark.parametrize("options", [(), GRAPH])
def test_two_devices_that_work_in_place(opdiff, options):
    for side, wrong in ("golden", None), ("same", None), ("bad", "update"):
        update(NdNet(side, None), wrong)
    assert_clean(opdiff.compare("same", "golden", *options))
    outcome = opdiff.compare("bad", "golden", *options)
    assert outcome.blamed == ["update"] and outcome.row("update.output.0")["state"] == "faulty"


class Null(Tensor):
    """Its header claims bytes, which `write_with_nulls` takes out of the file."""

    def payload(self):
        return b"null" * self.values.size


def write_with_nulls(folder, inputs, outputs):
    path = Path(folder, f"Op.op.1.2.{ascend_files.T0}")
    tensors = [
        [Null(np.zeros(8), "f32") if value is None else Tensor([value] * 8, "f32") for value in values]
        for values in (inputs, outputs)
    ]
    for place, tensor in enumerate(tensors[0] + tensors[1]):
        tensor.address = 0 if isinstance(tensor, Null) else 0x1000 * (place + 1)
    write_dump(path, "op", *tensors)
    path.write_bytes(path.read_bytes().replace(b"null", b""))
    return folder


def test_the_tensors_after_a_null_address_are_read_from_their_place(opdiff):
    shown = opdiff.run("show", write_with_nulls("dump", [1, None, 2], [None, 3]), "--json", "--values")
    found = {tensor["key"]: set(tensor["values"]) for tensor in shown.json["tensors"]}
    assert found == {"op.input.0": {1}, "op.input.2": {2}, "op.output.1": {3}}
    assert shown.says("input 1: has a null address")
    opdiff.run("msaccucmp", "convert", "-d", "dump", "-out", "arrays")
    assert [np.load(path)[0] for path in sorted(Path("arrays").glob("*.npy"))] == [1, 2, 3]


def test_a_null_address_passes_only_against_another(opdiff):
    write_with_nulls("golden", [1, None], [None, 3])
    assert_clean(opdiff.compare(write_with_nulls("same", [1, None], [None, 3])))
    assert opdiff.compare(write_with_nulls("bad", [1, None], [None, 4])).blamed == ["op"]
    write_with_nulls("full", [1, None], [2, 3])
    for sides in ("full", "golden"), ("golden", "full"):
        assert_gap(opdiff.compare(*sides), "output 0: has a null address")
    assert_gap(opdiff.compare(*(write_with_nulls(side, [1], [None]) for side in "ab")), "null address")


def test_a_null_input_has_no_edge_in_the_graph(opdiff):
    net = NdNet().add("x", "Data").add("a", "Exp", "x").add("sum", "Sum", "x", "a").end("sum")
    net.made["absent"] = Null(np.zeros(8), "f32")
    net.dump_again("sum", ["x:0", "absent", "a:0"], ["sum:0"])
    net.file("sum").write_bytes(net.file("sum").read_bytes().replace(b"null", b""))
    outcome = compare(opdiff)
    assert_clean(outcome)
    assert outcome.row("sum.input.1")["golden_tensor"] == "a.output.0"


def gears(net, error=0):
    prefix, index = "ascend_mbatch_shape_", {"shape": (1,), "dtype": "i32", "save": False}
    net.add("x", "Data").add(prefix + "data", "Data", **index).add(prefix + "const", "Const", **index)
    write_dump(net.dir / net.file_name("Data", prefix + "data"), prefix + "data", [], [net.made[prefix + "data:0"]])
    net.inserted("trans_Cast_0", "Cast", prefix + "data")
    net.add(prefix + "mapindex", "MapIndex", "trans_Cast_0", prefix + "const", **index)
    net.add(prefix + "case", "Case", prefix + "mapindex", "x", dump=False, save=False).end(prefix + "case")
    net.ops[-2]["subgraph_name"] = ["Batch_0"]
    root, net.ops, suffix = net.ops, [], "_ascend_mbatch_batch_0"
    net.op("x" + suffix, "Data", [], [(net.made["x:0"], None, 0)])
    mark(net.ops[0]["attr"], "_parent_node_index", {"i": 1})
    net.op("relu" + suffix, "Relu", ["x" + suffix], [net.out("relu", error=error)])
    net.op("out" + suffix, "NetOutput", ["relu" + suffix], [])
    graphs = [{"name": "net", "op": root}, {"name": "Batch_0", "op": net.ops}]
    Path("graph.json").write_text(json.dumps({"name": "net", "graph": graphs}))


def test_what_chooses_a_gear_needs_no_golden(opdiff):
    gears(NdNet())
    assert_clean(compare(opdiff))
    gears(NdNet("bad"), 0.5)
    assert opdiff.compare("bad", "golden", *GRAPH).blamed == ["relu_ascend_mbatch_batch_0"]
    gears(NdNet("twin"))
    assert opdiff.compare("target", "twin", *GRAPH).row("ascend_mbatch_shape_mapindex.output.0")["state"] == "identical"


@pytest.mark.parametrize("shape", [(8, 1), (4, 2, 1)])
def test_a_column_in_fractal_nz(opdiff, shape):
    for side, factor in ("target", 1), ("bad", -3):
        net = NdNet(side).add("x", "Data")
        values = net.truth("score:0", shape)
        values[..., 1:, :] *= factor
        net.add("score", "MatMul", "x", shape=shape, fmt="FRACTAL_NZ", device=values).end("score")
    assert_clean(compare(opdiff))
    assert opdiff.compare("bad", "target").blamed == ["score"]
    assert float(by_tensor(msaccucmp(opdiff))["score:output:0"]["MaxAbsoluteError"]) < 0.01
