"""Which rows `msaccucmp compare` gives two folders, and what each compares."""

from pathlib import Path

import numpy as np
import pytest
from ascend_nets import SHAPE, Net, agreeing, by_tensor, chain, msaccucmp, quantized

from bench import ascend_files
from bench.ascend_files import T0, Tensor


def names(outcome):
    """The index and the two names of each group."""
    return list(dict.fromkeys((int(row["Index"]), row["NPUDump"], row["GroundTruth"]) for row in outcome.rows))


def reason(outcome, tensor):
    return by_tensor(outcome)[tensor]["CompareFailReason"]


def test_one_to_one_and_multi_to_one(opdiff):
    chain()
    outcome = msaccucmp(opdiff)
    assert outcome.status == 0
    assert names(outcome) == [
        (0, "x", "x"),
        (1, "trans_TransData_0", "*"),
        (2, "w", "w"),
        (3, "conv", "conv,bn"),
        (4, "pool", "pool"),
        (5, "relu", "relu"),
        (6, "Node_Output", "*"),
    ]
    assert set(by_tensor(outcome)) - set(agreeing(outcome)) == {"conv:input:1"}
    assert reason(outcome, "conv:input:1") == "[conv] There is no the ground truth dump file for conv:input:1."
    assert outcome.rows[0]["CompareFailReason"].endswith('my output operator "x". The type is Data.')
    assert by_tensor(outcome)["conv:output:0"]["Shape"] == "[1,20,3,2]"


@pytest.mark.parametrize("originals", [["softmax"], ["norm", "softmax"]])
def test_a_split_operator_is_compared_without_its_inner_parts(opdiff, originals):
    net = Net().add("x", "Data")
    net.op("exp", "Exp", ["x"], [net.out("exp", save=False)], originals, multi=True)
    net.op("div", "Div", ["exp"], [net.out("softmax", named=True)], originals, multi=True)
    net.finish()
    outcome = msaccucmp(opdiff)
    assert names(outcome)[1:] == [(1, "exp,div", ",".join(originals))]
    assert list(by_tensor(outcome)) == ["div:input:0", "div:output:0"] and agreeing(outcome) == ["div:output:0"]
    net.file("div").unlink()
    (row,) = msaccucmp(opdiff).rows[1:]
    assert row["OpType"] == "Exp" and row["CompareFailReason"].startswith("[exp] The op is inner node")


def test_an_l1_group_is_compared_at_its_two_ends(opdiff):
    net = Net().add("x", "Data")
    for source, name in zip("xab", "abc", strict=True):
        net.op(name, "Conv2D", [source], [net.out(name.upper(), named=True)], [name.upper()], l1="7")
    net.finish()
    outcome = msaccucmp(opdiff)
    assert names(outcome)[1:] == [(1, "a,b,c", "A,B,C")]
    assert agreeing(outcome) == ["a:input:0", "a:output:0", "c:input:0", "c:output:0"]


def test_a_quantized_region_has_rows_only_at_its_ends(opdiff):
    quantized()
    outcome = msaccucmp(opdiff, "-q", "quant.json")
    assert names(outcome)[1] == (1, "conv_quant_layer,conv,conv_dequant_layer", "conv")
    assert list(by_tensor(outcome)) == agreeing(outcome)
    assert agreeing(outcome)[:2] == ["conv_quant_layer:input:0", "conv_dequant_layer:output:0"]
    assert msaccucmp(opdiff).says("add -q")


def test_a_quantized_model_needs_only_its_own_graph(opdiff):
    for name, tensor in quantized().made.items():
        ascend_files.write_dump(Path(f"model/{name[:-2]}.0.{T0}.quant"), "", [], [Tensor(tensor.values, "f32")])
    outcome = msaccucmp(opdiff, "-q", "quant.json", target="model", graph=None)
    assert agreeing(outcome) == ["x:output:0", "conv_dequant_layer:output:0", "relu:output:0"]


@pytest.mark.parametrize("suffix", [".pb", ".quant"])
def test_goldens_may_be_dumps_of_a_model(opdiff, suffix):
    chain(pool={"error": 1})
    expected = by_tensor(msaccucmp(opdiff))
    for file in list(Path("golden").iterdir()):
        outputs = [Tensor(np.load(file), "f32", "NCHW"), Tensor([9])]
        ascend_files.write_dump(file.with_suffix(suffix), "", [Tensor([9])], outputs)
        file.unlink()
    outcome = msaccucmp(opdiff)
    errors = [{name: row["MaxAbsoluteError"] for name, row in rows.items()} for rows in (by_tensor(outcome), expected)]
    assert errors[0] == errors[1] and "conv:output:0" in agreeing(outcome) and float(errors[0]["pool:output:0"]) > 1
    assert opdiff.run("target", "golden", "--graph", "graph.json").status == 1


def test_a_name_does_not_make_a_folder_quantized(opdiff):
    Net().add("x", "Data").add("top_quantile", "TopK", "x").finish()
    assert len(agreeing(msaccucmp(opdiff))) == 2


def test_a_cast_of_the_models_own_has_its_own_golden(opdiff):
    net = Net().add("x", "Data").add("Cast_3", "Cast", "x", dtype="i32").add("abs", "Abs", "Cast_3")
    net.finish()
    assert len(agreeing(msaccucmp(opdiff))) == 4


def test_an_inserted_cast_falls_back_on_its_own_origin(opdiff):
    net = Net().add("x", "Data")
    made = net.out("gather")
    net.op("part", "Gather", ["x"], [made], ["gather", "slice"])
    net.op("trans_Cast_7", "Cast", ["part"], [(made[0], "gather", 0)], [])
    net.finish()
    assert agreeing(msaccucmp(opdiff)) == ["part:input:0", "trans_Cast_7:input:0", "trans_Cast_7:output:0"]


@pytest.mark.parametrize("originals", [None, []])
def test_a_folded_constant_is_not_its_operators_result(opdiff, originals):
    net = Net().add("x", "Data")
    net.op("folded", "Const", [], [(net.out("mean", save=False)[0], "bn", 0)], originals)
    net.add("bn", "BNInferenceD", "x", "folded").finish()
    assert "no the ground truth" in reason(msaccucmp(opdiff), "bn:input:1")


def test_producers_with_colons_and_unknown_ones(opdiff):
    net = Net().add("x", "Data", save=False)
    net.op("onnx::Gather_1", "Data", [], [net.out("index", named=True)])
    net.add("gather", "Gather", "onnx::Gather_1:0", "", "x:-1", "x")
    net.ops[-1]["input"][-1] = "gone:0"
    net.finish()
    outcome = msaccucmp(opdiff)
    assert agreeing(outcome) == ["gather:input:0", "gather:output:0"]
    assert reason(outcome, "gather:input:1") == 'There is no "gone" in the fusion rule file.'


def test_fusion_off_traces_every_inserted_operator_and_drops_padding(opdiff, monkeypatch):
    net = Net(golden=None).add("x", "Data").add("a", "Exp", "x")
    net.inserted("trans_Cast_0", "Cast", "a", dtype="f32")
    net.inserted("trans_Cast_1", "Cast", "trans_Cast_0", dtype="f16")
    net.add("bc", "Conv2D", "trans_Cast_1", originals=["b", "c"]).end("bc")
    monkeypatch.setattr(ascend_files, "JUNK", -3)
    Net("golden", None).add("x", "Data").add("a", "Exp", "x").add("b", "Conv2D", "a").add("c", "Relu", "b").end(
        "c", file="off.json"
    )
    outcome = msaccucmp(opdiff, "-cf", "off.json")
    assert set(by_tensor(outcome)) - set(agreeing(outcome)) == {"a:input:0"} and len(agreeing(outcome)) == 7


@pytest.mark.parametrize(
    ("shape", "layout", "origin", "cell"),
    [
        (SHAPE, "NC1HWC0", "ND", "[120]"),
        ((3, 21), "NC1HWC0", "NCHW", "[3,21,1,1]"),
        ((2, 3, 5, 17), "FRACTAL_NZ", "ND", "[2,3,5,17]"),
        ((2, 3, 4, 19), "FRACTAL_Z", "NHWC", "[2,3,4,19]"),
        ((3, 4, 5, 2), "NCHW", "HWCN", "[3,4,5,2]"),
        ((1, 2, 3, 2, 18), "NDC1HWC0", "NDHWC", "[1,2,3,2,18]"),
    ],
)
def test_layouts_are_undone(opdiff, shape, layout, origin, cell):
    Net().add("a", "Relu", shape=shape, fmt=layout, origin=origin).finish()
    outcome = msaccucmp(opdiff)
    assert agreeing(outcome) == ["a:output:0"] and outcome.rows[0]["Shape"] == cell


def test_axes_of_size_one_do_not_count_but_other_sizes_do(opdiff):
    net = Net().add("a", "Relu", shape=(1, 20, 1, 3)).add("b", "Relu", shape=(8,), fmt="ND")
    net.save_golden("a", 0, net.truth("a:0", (1, 20, 3)))
    net.save_golden("b", 0, net.truth("b:0", (4,)))
    net.finish()
    outcome = msaccucmp(opdiff)
    assert agreeing(outcome) == ["a:output:0"] and "different shapes" in reason(outcome, "b:output:0")


def test_damage_is_no_missing_file(opdiff):
    net = chain()
    net.file("pool").write_bytes(net.file("pool").read_bytes()[:20])
    codes = Tensor(np.ones(SHAPE), "i4")
    ascend_files.write_dump(net.file("relu"), "relu", [codes], [net.made["relu:0"]])
    outcome = msaccucmp(opdiff)
    (row,) = (row for row in outcome.rows if row["NPUDump"] == "pool")
    assert net.file("pool").name in row["CompareFailReason"] and "int4" in reason(outcome, "relu:input:0")
    assert "relu:output:0" in agreeing(outcome)


@pytest.mark.parametrize("options", [(), ("-r", "3,4,1")])
def test_a_sliced_input_takes_its_producers_row(opdiff, options):
    net = Net().add("x", "Data", shape=(4, 5), fmt="ND").add("w", "Const", shape=(4, 5), fmt="ND", save=False)
    net.sliced("a", "Exp", ["x"], net.out("a", (4, 5), "ND"), 0, 2, manual=False)
    net.sliced("b", "Mul", ["a", "w"], net.out("b", (4, 5), "ND"), 0, 2, manual=False)
    net.end("b")
    outcome = msaccucmp(opdiff, *options)
    assert agreeing(outcome) == (["b:output:0"] if options else ["a:output:0", "b:input:0", "b:output:0"])
    assert "no the ground truth" in reason(outcome, "b:input:1")


def write_devices(target, golden, name="op"):
    """Each side is its inputs and its outputs."""
    for side, (inputs, outputs) in [("target", target), ("golden", golden)]:
        ascend_files.write_dump(Path(side, f"Add.{name}.1.2.{T0}"), name, inputs, outputs)


def test_two_devices(opdiff):
    Net(golden=None).add("b", "Exp").add("a", "Abs", "b").add("extra", "Sin", "a")
    Net("golden", None).add("a", "Abs").add("b", "Exp").add("missing", "Cos")
    outcome = msaccucmp(opdiff, graph=None)
    assert names(outcome) == [(0, "b", "b"), (1, "a", "a"), (2, "extra", "*"), (3, "*", "missing")]
    assert agreeing(outcome) == ["b:output:0", "a:output:0"] and outcome.rows[0]["Shape"] == "[1,2,3,2,16]"
    assert outcome.rows[1]["CompareFailReason"] == "[a] The number of input does not match (1 vs 0)."


def test_two_devices_keep_a_row_for_another_shape(opdiff):
    ones = Tensor(np.ones((2, 6)))
    write_devices(([ones], [ones, ones]), ([ones], [Tensor(np.ones((3, 6))), ones]))
    outcome = msaccucmp(opdiff, graph=None)
    assert agreeing(outcome) == ["op:input:0", "op:output:1"]
    assert reason(outcome, "op:output:0") == "[op] The shape does not match ((2, 6) vs (3, 6)) for op:output:0."


@pytest.mark.parametrize("layout", ["NHWC", "NC1HWC0"])
def test_two_devices_compare_every_channel_of_an_nhwc_model(opdiff, layout):
    golden = np.ones((1, 4, 4, 8))
    target = golden.copy()
    target[0, 1, 1, 7] = 101
    write_devices(([], [Tensor(target, fmt=layout, origin="NHWC")]), ([], [Tensor(golden, fmt=layout, origin="NHWC")]))
    (row,) = msaccucmp(opdiff, graph=None).rows
    assert (row["MaxAbsoluteError"], row["MeanAbsoluteError"]) == ("100.000000", f"{100 / 128:.6f}")


def test_two_devices_with_other_sizes_under_the_padding(opdiff):
    sides = [([], [Tensor(np.ones((1, c, 2, 2)), fmt="NC1HWC0"), Tensor(np.ones(3))]) for c in (3, 5)]
    write_devices(*sides)
    outcome = msaccucmp(opdiff, graph=None)
    assert agreeing(outcome) == ["op:output:1"] and "different shapes" in reason(outcome, "op:output:0")


def test_two_devices_take_max_and_give_every_row_an_overflow_cell(opdiff):
    write_devices(([], [Tensor([1, 2, 9])]), ([], [Tensor([1, 2, 3])]))
    write_devices(([], [Tensor([1])]), ([], [Tensor([1, 2])]), "unusable")
    outcome = msaccucmp(opdiff, "-max", "2", "-overflow_detection", graph=None)
    assert agreeing(outcome) == ["op:output:0"] and [row["OverFlow"] for row in outcome.rows] == ["NO", "NaN"]


def test_named_slices_pair_one_by_one_on_request(opdiff):
    for side in ("target", "golden"):
        net = Net(side, None)
        net.sliced("mul", "Mul", [], net.out("mul", (4, 5), "ND"), 0, 2, manual=True)
    assert agreeing(msaccucmp(opdiff, graph=None)) == ["mul:output:0"]
    assert sorted(agreeing(msaccucmp(opdiff, "-ffts", graph=None))) == [f"mul_lxslice{k}:output:0" for k in range(2)]


@pytest.mark.parametrize(
    ("target", "golden", "options", "message"),
    [
        ("target", "golden", [], "add -f"),
        ("target", "target", ["-f", "graph.json"], "add -cf"),
        ("golden", "golden", [], "add -q"),
        ("golden", "golden", ["-f", "graph.json"], "leave that graph out"),
        ("golden", "target", [], "give the device's first"),
        ("target", "golden", ["-f", "graph.json", "-cf", "graph.json"], "leave that graph out"),
        ("target", "golden", ["-f", "graph.json", "-ffts"], "-ffts has no effect"),
    ],
)
def test_other_combinations_are_refused(opdiff, target, golden, options, message):
    chain()
    outcome = msaccucmp(opdiff, *options, target=target, golden=golden, graph=None)
    assert outcome.status != 0 and outcome.says(message) and not outcome.folder.exists()
