"""How the main command finds Ascend dumps, pairs their tensors, and says what it could not compare."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from ascend_nets import GRAPH, SHAPE, Net, chain, quantized

from bench import ascend_files


def pairs(outcome):
    return {row["tensor"]: row["golden_tensor"] for row in outcome.rows if row["tensor"]}


def with_graph(opdiff, *options, target="target"):
    return opdiff.compare(target, "golden", *GRAPH, *options)


def test_outputs_and_inputs_pair_with_their_origins(opdiff):
    chain()
    outcome = with_graph(opdiff)
    assert outcome.verdict == "rounding" and outcome.summary["warnings"] == []
    assert pairs(outcome) == {
        "trans_TransData_0.input.0": "x.output.0",
        "trans_TransData_0.output.0": "x.output.0",
        "conv.input.0": "x.output.0",
        "conv.parameters.1": "",
        "conv.output.0": "bn.output.0",
        "pool.input.0": "bn.output.0",
        "pool.output.0": "pool.output.0",
        "relu.input.0": "pool.output.0",
        "relu.output.0": "relu.output.0",
    }
    assert outcome.row("conv.output.0")["shape"] == "[1, 20, 3, 2]"


def test_the_graph_orders_operators_not_the_file(opdiff):
    net = chain(pool={"error": 0.5}, relu={"error": 0.5})
    ascend_files.write_graph(Path("graph.json"), net.ops[::-1])
    assert with_graph(opdiff).blamed == ["pool"]


@pytest.mark.parametrize("kept", ["inputs", "outputs"])
def test_a_dump_of_only_inputs_or_only_outputs(opdiff, kept):
    net = chain(pool={"error": 0.5}, relu={"error": 0.5})
    for name, source in [("pool", "conv"), ("relu", "pool")]:
        sides = ([net.made[f"{source}:0"]], []) if kept == "inputs" else ([], [net.made[f"{name}:0"]])
        ascend_files.write_dump(net.file(name), name, *sides)
    outcome = with_graph(opdiff)
    assert outcome.blamed == ["pool"]
    assert outcome.says("output relu:0 could not be compared") == (kept == "inputs")


def test_a_golden_with_its_channels_last(opdiff):
    net = chain()
    net.save_golden("pool", 0, net.truth("pool:0", SHAPE).transpose(0, 2, 3, 1).copy())
    outcome = with_graph(opdiff)
    assert outcome.verdict == "rounding" and outcome.row("pool.output.0")["shape"] == "[1, 3, 2, 20]"


def test_goldens_in_the_format_of_a_dump(opdiff):
    chain(pool={"error": 0.5}, relu={"error": 0.5})
    for path in list(Path("golden").iterdir()):
        ascend_files.write_dump(path.with_suffix(".pb"), "", [], [ascend_files.Tensor(np.load(path), "f32", "NCHW")])
        path.unlink()
    assert with_graph(opdiff).blamed == ["pool"]


def test_a_copy_names_the_result_of_a_split_operator(opdiff):
    net = Net().add("x", "Data")
    net.op("part_a", "Exp", ["x"], [net.out("a", save=False)], ["gather"])
    result = net.out("gather", error=0.5)
    net.op("part_b", "Mul", ["part_a"], [result], ["gather"])
    net.op("trans_Cast_1", "Cast", ["part_b"], [(result[0], "gather", 0)], [])
    net.end("trans_Cast_1")
    assert with_graph(opdiff).blamed == ["part_b"]


@pytest.mark.parametrize("original", [True, False])
def test_a_reshape_that_was_dropped_before_a_copy(opdiff, original):
    net = Net().add("fc", "MatMul", shape=(2, 64), fmt="ND")
    image = ascend_files.Tensor(
        net.made["fc:0"].values.reshape(2, 4, 4, 4), "f16", "NC1HWC0", "NHWC", original=original
    )
    net.op("trans_TransData_0", "TransData", ["fc"], [(image, None, 0)], [])
    net.add("relu", "Relu", "trans_TransData_0").end("relu")
    outcome = with_graph(opdiff)
    assert outcome.verdict == "rounding" and pairs(outcome)["relu.input.0"] == "fc.output.0"


def test_codes_stay_unpaired(opdiff):
    quantized()
    outcome = with_graph(opdiff, "--quant-graph", "quant.json")
    assert outcome.verdict == "rounding"
    paired = pairs(outcome)
    assert paired["conv_quant_layer.output.0"] == paired["conv.output.0"] == ""
    assert not paired.get("conv.input.0")
    assert paired["conv_dequant_layer.output.0"] == "conv.output.0"
    assert with_graph(opdiff).says("add --quant-graph")


def test_a_quantized_model_against_its_original(opdiff):
    net = quantized()
    for name, tensor in net.made.items():
        Path("model").mkdir(exist_ok=True)
        np.save(f"model/{name[:-2]}.0.{ascend_files.T0}.npy", tensor.values)
    outcome = opdiff.compare("model", "golden", "--quant-graph", "quant.json")
    assert outcome.verdict == "identical" and pairs(outcome)["conv_dequant_layer.output.0"] == "conv.output.0"


def test_a_build_with_fusion_off_as_the_golden(opdiff):
    chain(Net(golden=None), conv={"error": 0.5}, pool={"error": 0.5}, relu={"error": 0.5})
    off = Net("golden", None).add("x", "Data").add("conv", "Conv2D", "x").add("bn_0", "BN", "conv", originals=["bn"])
    off.add("pool", "MaxPool", "bn_0").add("relu", "Relu", "pool").end("relu", file="off.json")
    (finding,) = with_graph(opdiff, "--golden-graph", "off.json").findings
    assert (finding["op"], finding["golden_ops"]) == ("conv", ["conv", "bn_0"])


@pytest.mark.parametrize("options", [(), GRAPH])
def test_two_devices_pair_by_name(opdiff, options):
    chain(Net(golden=None), pool={"error": 0.5}, relu={"error": 0.5})
    chain(Net("golden", None, noise_seed=1))
    outcome = opdiff.compare("target", "golden", *options)
    assert outcome.blamed == ["pool"] and pairs(outcome)["conv.parameters.1"] == "conv.input.1"


def test_a_device_that_stopped_early(opdiff):
    chain(Net(golden=None), relu={"dump": False})
    chain(Net("golden", None))
    assert opdiff.compare().verdict == opdiff.compare("golden", "target").verdict == "incomplete"


@pytest.mark.parametrize("sides", [("target", "golden"), ("golden", "target")])
@pytest.mark.parametrize("origin", ["NCHW", "NHWC"])
@pytest.mark.parametrize("layouts", list(itertools.combinations(["NCHW", "NHWC", "NC1HWC0"], 2)))
def test_two_devices_may_use_other_layouts(opdiff, sides, origin, layouts):
    for side, layout in zip(sides, layouts, strict=True):
        Net(side, None).add("a", "Relu", fmt=layout, origin=origin)
    assert opdiff.compare().verdict == "identical"


def test_a_record_of_an_overflow_is_no_operator(opdiff):
    chain()
    ascend_files.write_dump(Path(f"target/Opdebug.Node_OpDebug.1.25.{ascend_files.T0}"), "", [], [])
    outcome = with_graph(opdiff)
    assert outcome.verdict == "rounding" and outcome.says("opdiff msaccucmp overflow")


def test_an_address_that_is_reused_leads_to_its_latest_output(opdiff):
    for side, error in [("target", 0.5), ("golden", 0)]:
        net = Net(side, None).add("x", "Data").add("a", "Exp", "x").add("b", "Abs", "a")
        net.address = net.made["a:0"].address
        net.add("c", "Sin", "b", error=error).add("d", "Cos", "c", error=error)
    assert opdiff.compare().blamed == ["c"]


def test_without_a_graph_outputs_pair_by_name(opdiff):
    Net().add("x", "Data").add("a/b", "Exp", "x", error=0.5).add("c", "Abs", "a/b", error=0.5)
    outcome = opdiff.compare()
    assert outcome.blamed == ["a/b"] and outcome.says("add --graph")


def test_one_file(opdiff):
    net = chain(pool={"error": 0.5})
    np.save("expected.npy", net.truth("relu:0", SHAPE))
    assert opdiff.compare(net.file("relu"), "expected.npy").verdict == "rounding"
    assert opdiff.compare(net.file("pool"), net.file("relu")).verdict == "different"
    assert with_graph(opdiff, target=net.file("conv")).verdict == "rounding"


def write_tree(time="20240102030405"):
    """Two devices with two steps each. Only the last step of device 1 is wrong."""
    for device, step in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        chain(Net(f"target/{time}/{device}/net/3/{step}"), relu={"error": 0.5 * device * step})


@pytest.mark.parametrize("depth", range(6))
def test_every_level_of_the_tree(opdiff, depth):
    write_tree()
    path = Path(*["target", "20240102030405", "1", "net", "3", "1"][: depth + 1])
    outcome = with_graph(opdiff, target=path)
    assert [(f["op"], f["step"], f["rank"]) for f in outcome.findings] == [("relu", 1, 1)]
    assert outcome.says("choose another with --steps") == (depth < 5)


def test_steps_and_ranks_choose_from_the_tree(opdiff):
    write_tree()
    assert with_graph(opdiff, "--steps", "0").verdict == with_graph(opdiff, "--ranks", "0").verdict == "rounding"
    shutil.copytree("target", "twin")
    assert opdiff.compare("target", "twin").counts["compared"] == 4 * 9
    write_tree("20240102030406")
    assert with_graph(opdiff).says("holds the dumps of 2 times", "give one")


def test_dynamic_batches_in_subgraphs_with_folders_of_their_own(opdiff):
    net = Net("target/1/0/net/1/0").add("x", "Data").add("first", "Exp", "x", error=0.5)
    net.add("case", "Case", "first", dump=False, save=False).add("last", "Abs", "case", error=0.5).end("last")
    net.ops[2]["subgraph_name"] = ["Batch_0", "Batch_1"]
    graphs = [{"name": "net", "op": net.ops}]
    for k in range(2):
        suffix = f"_ascend_mbatch_batch_{k}"
        net.ops, net.dir = [], Path("target/1/0/Batch_1/2/0")
        net.op("in" + suffix, "Data", [], [(net.made["first:0"], None, 0)])
        net.ops[0]["attr"].append({"key": "_parent_node_index", "value": {"i": 0}})
        inner = (net.made["case:0"], None, 0)
        net.op("relu" + suffix, "Relu", ["in" + suffix], [inner], dump=k == 1)
        net.op(f"Output_{k}", "NetOutput", ["relu" + suffix], [], [])
        graphs.append({"name": f"Batch_{k}", "op": net.ops})
    net.save_golden("relu", 0, net.truth("case:0", SHAPE))
    Path("graph.json").write_text(json.dumps({"name": "net", "graph": graphs}))
    outcome = with_graph(opdiff)
    paired = pairs(outcome)
    assert paired["relu_ascend_mbatch_batch_1.input.0"] == "first.output.0"
    assert paired["relu_ascend_mbatch_batch_1.output.0"] == paired["last.input.0"] == "relu.output.0"
    assert "batch_0" not in outcome.text and outcome.blamed[0] == "first"


def test_a_long_chain_of_copies_and_a_loop(opdiff):
    net = Net().add("x", "Data")
    tensor = net.made["x:0"]
    names = ["x"] + [f"trans_Cast_{k}" for k in range(5000)]
    for source, name in itertools.pairwise(names):
        net.ops.append({"name": name, "type": "Cast", "input": [f"{source}:0"]})
    net.made[f"{names[-1]}:0"] = tensor
    net.op("trans_a", "Cast", ["trans_b"], [(tensor, None, 0)], [], dump=False)
    net.op("trans_b", "Cast", ["trans_a"], [(tensor, None, 0)], [], dump=False)
    net.add("add", "Add", names[-1], "trans_b").end("add")
    outcome = with_graph(opdiff)
    assert outcome.verdict == "rounding" and pairs(outcome)["add.input.0"] == "x.output.0"


def test_slices_are_joined_and_their_inputs_left_to_the_producer(opdiff):
    net = Net().add("x", "Data", shape=(12, 5), fmt="ND")
    net.sliced("mul", "Mul", ["x"], net.out("mul", (12, 5), "ND"), 0, 12, manual=True)
    net.end("mul")
    assert with_graph(opdiff).verdict == "rounding"
    net.file("mul_lxslice7").unlink()
    outcome = with_graph(opdiff)
    assert outcome.verdict == "incomplete" and outcome.says("missing", "slice 7")


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def dump_again(net, name, **changes):
    tensor = net.made[f"{name}:0"]
    vars(tensor).update(changes)
    ascend_files.write_dump(net.file(name), name, [], [tensor])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda net: next(Path("golden").glob("pool.*")).unlink(), "has no file for output 0 of pool"),
        (lambda net: cut(next(Path("golden").glob("pool.*")), 200), "golden/pool.0."),
        (lambda net: cut(net.file("pool"), 20), "MaxPool.pool."),
        (lambda net: cut(net.file("pool"), -9), "MaxPool.pool."),
        (lambda net: dump_again(net, "pool", dtype="i4"), "int4"),
        (lambda net: dump_again(net, "pool", fmt="FRACTAL_Z_3D"), "FRACTAL_Z_3D"),
    ],
)
def test_damage_is_named_and_spoils_nothing_else(opdiff, damage, cause):
    damage(chain())
    outcome = with_graph(opdiff)
    assert outcome.verdict == "incomplete" and outcome.says(cause), outcome.text
    assert outcome.row("conv.output.0")["state"] == outcome.row("relu.output.0")["state"] == "rounding"


def test_an_operator_without_a_dump_is_a_gap_only_at_the_end(opdiff):
    chain(pool={"dump": False})
    outcome = with_graph(opdiff)
    assert outcome.verdict == "rounding" and outcome.says("has no dump of 1 operator", "pool")
    shutil.rmtree("target")
    chain(relu={"dump": False})
    outcome = with_graph(opdiff)
    assert outcome.verdict == "incomplete" and outcome.says("output relu:0 could not be compared")


def test_an_operator_without_a_dump_is_judged_through_a_later_tensor(opdiff):
    net = Net().add("x", "Data").add("a", "Exp", "x", dump=False, error=0.5).add("b", "Abs", "a", error=0.5)
    net.end("b")
    ascend_files.write_dump(net.file("b"), "b", [], [net.made["b:0"]])
    assert with_graph(opdiff).verdict == "different"


def cache_update(net):
    """`update` writes to a cache that only a later inference reads."""
    net.add("x", "Data").add("update", "ScatterUpdate", "x", dump=False, error=0.5)
    net.op("steer", "StreamActive", [], [], dump=False)
    for step in range(12):
        net.add(f"op{step}", "Abs", f"op{step - 1}" if step else "x")
    return net.end("op11")


@pytest.mark.parametrize("two_devices", [False, True])
def test_an_operator_without_a_dump_that_reaches_nothing_compared_is_a_gap(opdiff, two_devices):
    cache_update(Net(golden=None) if two_devices else Net())
    if two_devices:
        cache_update(Net("golden", None))
    outcome = with_graph(opdiff)
    (gap,) = outcome.summary["gaps"]
    assert outcome.verdict == "incomplete" and "no dump of update," in gap


def test_an_operator_without_a_dump_in_a_branch_reaches_its_callers_result(opdiff):
    net = Net().add("x", "Data").add("if", "If", "x", dump=False).add("last", "Abs", "if").end("last")
    net.ops[1]["subgraph_name"] = ["then", "else"]
    graphs = [{"name": "net", "op": net.ops}]
    for branch in "then", "else":
        net.ops = []
        net.add(f"{branch}_in", "Data").add(f"{branch}_exp", "Exp", f"{branch}_in", dump=branch == "then")
        net.op(f"{branch}_out", "NetOutput", [f"{branch}_exp"], [], [])
        graphs.append({"name": branch, "op": net.ops})
    Path("graph.json").write_text(json.dumps({"name": "net", "graph": graphs}))
    outcome = with_graph(opdiff)
    assert outcome.summary["gaps"] == [] and outcome.says("has no dump of 1 operator", "else_exp")


@pytest.mark.parametrize(("kind", "verdict"), [("MemSet", "rounding"), ("Exp", "incomplete")])
def test_a_dumped_operator_that_the_graph_lacks_is_a_gap_if_it_computes(opdiff, kind, verdict):
    net = Net().add("x", "Data").add("extra", kind, "x", save=False)
    del net.ops[-1]
    for step in range(8):
        net.add(f"op{step}", "Abs", f"op{step - 1}" if step else "x")
    net.end("op7")
    outcome = with_graph(opdiff)
    assert outcome.verdict == verdict and outcome.says("lacks 1 of the 9 operators", "extra")


def test_an_operator_that_the_compiler_named_needs_no_golden(opdiff):
    net = Net().add("x", "Data").add("nms_TransposeBefore", "Transpose", "x", save=False)
    net.add("nms", "NMS", "nms_TransposeBefore").end("nms")
    outcome = with_graph(opdiff)
    assert outcome.verdict == "rounding" and outcome.says("nms_TransposeBefore", "taken to have added")


def test_a_graph_of_another_build(opdiff):
    chain()
    text = Path("graph.json").read_text()
    Path("graph.json").write_text(text.replace('"dim":[1,2,3,2,16]', '"dim":[4,2,3,2,16]'))
    outcome = with_graph(opdiff)
    assert outcome.verdict == "incomplete" and outcome.says("[4, 2, 3, 2, 16]", "the build that made these dumps")
    assert outcome.counts["compared"] == 8
    Path("graph.json").write_text(text.replace("pool", "other").replace("relu", "gelu"))
    outcome = with_graph(opdiff)
    assert outcome.verdict == "incomplete" and outcome.says("lacks 2 of the 4 operators", "pool and relu")
    Net(root="other").add("x", "Data").end("x", file="../graph.json")
    assert with_graph(opdiff).says("lacks 4 of the 4 operators")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["golden", "golden", *GRAPH], "--graph has no use"),
        (["golden", "golden", "--golden-graph", "graph.json"], "--golden-graph has no use"),
        (["a.npz", "a.npz", "--quant-graph", "graph.json"], "--quant-graph has no use"),
        (["golden", "target"], "give the device's first"),
        (["target", "a.npz"], "cannot be compared with the Ascend dumps"),
        (["target", "golden", *GRAPH, "--golden-graph", "graph.json"], "graph of a golden device's dumps"),
        (["target", "target", *GRAPH, "--quant-graph", "graph.json"], "does not hold that model's outputs"),
        (["target", "golden", "--quant-graph", "graph.json"], "graph"),
        (["target", "golden", "--graph", "absent.json"], "absent.json"),
    ],
)
def test_what_does_not_go_together_is_refused(opdiff, words, message):
    chain()
    np.savez("a.npz", a=np.ones(2))
    outcome = opdiff.run(*words)
    assert outcome.status == 2 and outcome.says(message), outcome.text
