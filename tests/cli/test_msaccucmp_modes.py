"""The modes of `msaccucmp compare` on folders: chosen operators, overflow, the mapping, one tensor, and batches."""

import uuid
from pathlib import Path

import numpy as np
import pytest
from ascend_nets import SHAPE, Net, agreeing, by_tensor, chain, msaccucmp, quantized
from conftest import read_table

from bench.ascend_files import FORMAT


@pytest.mark.parametrize(
    ("options", "ids"), [(["-r", "1,5,3"], [1, 4, 5]), (["-r", "4,,"], [4, 5, 6]), (["-s", "5,0,99"], [0, 5])]
)
def test_operators_are_chosen_by_id(opdiff, options, ids):
    chain()
    outcome = msaccucmp(opdiff, *options)
    assert sorted({int(row["OpSequence"]) for row in outcome.rows}) == ids
    assert outcome.says("cannot select 99") == (options[0] == "-s")


@pytest.mark.parametrize("text", ["7,,1", "1,7,1", "1,,6"])
def test_a_range_must_fit_the_graph(opdiff, text):
    chain()
    outcome = msaccucmp(opdiff, "-r", text)
    assert outcome.status != 0 and outcome.says("largest operator id is 6")


@pytest.mark.parametrize(("value", "cell"), [(65000, "NO"), (-65504, "YES"), (np.inf, "YES"), (np.nan, "YES")])
def test_overflow_is_found_even_without_a_golden(opdiff, value, cell):
    device = np.ones(SHAPE)
    device[0, 19, 2, 1] = value
    chain(pool={"device": device, "save": False}, relu={"dtype": "f32"})
    rows = by_tensor(msaccucmp(opdiff, "-overflow_detection"))
    assert [rows[f"{op}:output:0"]["OverFlow"] for op in ("conv", "pool", "relu")] == ["NO", cell, "NaN"]


def test_the_mapping_lists_files(opdiff):
    net = chain()
    outcome = msaccucmp(opdiff, "-map")
    assert outcome.status == 0 and outcome.tables[0].name.startswith("mapping_")
    rows = by_tensor(outcome)
    assert Path(rows["conv:output:0"]["NPUDumpPath"]) == net.file("conv").absolute()
    assert Path(rows["conv:output:0"]["GroundTruthPath"]) == next(Path("golden").glob("bn.0.*")).absolute()
    assert rows["conv:input:1"]["GroundTruthPath"] == outcome.rows[0]["NPUDumpPath"] == "NaN"


def test_one_tensor_element_by_element_with_channels_first(opdiff):
    net = Net().add("a/b", "Relu", shape=(1, 30, 20, 18), origin="NHWC", error=0.1)
    net.finish()
    folder = msaccucmp(opdiff, "-op", "a/b", "-n3", "-ml", "10000").folder
    target = net.made["a/b:0"].values.astype(np.float16).transpose(0, 3, 1, 2)
    errors = np.abs(target.astype(float) - net.truth("a/b:0", (1, 30, 20, 18)).transpose(0, 3, 1, 2)).ravel()
    np.testing.assert_array_equal(np.load(folder / "a_b_output_0.npy"), target)
    rows = read_table(folder / "a_b_output_0_0.csv") + read_table(folder / "a_b_output_0_10000.csv")
    np.testing.assert_allclose([float(row["AbsoluteError"]) for row in rows], errors, atol=1e-6)
    assert rows[10021]["N C H W"] == " ".join(map(str, np.unravel_index(10021, target.shape)))
    worst = read_table(folder / "a_b_output_0_absolute_error_topn.csv")
    assert [int(row["Index"]) for row in worst] == list(np.argsort(-errors)[:3])
    assert f"MaxAbsoluteError:{errors.max():.6f}" in (folder / "a_b_output_0_summary.txt").read_text()


def test_a_small_tensor_is_ranked_whole(opdiff):
    Net().add("a", "Relu", shape=(3,), fmt="ND", truth=np.float32([0, 2, 4]), device=np.float32([1, 3, 4])).finish()
    folder = msaccucmp(opdiff, "-op", "a", "--ignore_single_op_result").folder
    rows = read_table(folder / "a_output_0_relative_error_topn.csv")
    assert [(row["N C H W"], row["RelativeError"]) for row in rows] == [
        ("1 0 0 0", "0.500000\t"),
        ("2 0 0 0", "0.000000\t"),
        ("0 0 0 0", "-\t"),
    ]
    assert not (folder / "a_output_0_0.csv").exists()


def test_one_input_of_two_devices_under_a_long_name(opdiff):
    name = "n" * 220
    for side in ("target", "golden"):
        Net(side, None).add("x", "Data").add(name, "Exp", "x")
    folder = msaccucmp(opdiff, "-op", name, "-i", "0", graph=None).folder
    assert np.load(folder / f"{name}_input_0.npy").shape == SHAPE
    assert len(list(folder.iterdir())) == 5


def test_names_that_no_file_can_have_are_listed(opdiff):
    name = "n" * 227
    for side in ("target", "golden"):
        Net(side, None).add(name, "A")
    folder = msaccucmp(opdiff, "-op", name, graph=None).folder
    long = [f"{name}_output_0_{kind}_error_topn.csv" for kind in ("absolute", "relative")]
    table = {uuid.uuid3(uuid.NAMESPACE_DNS, file).hex + ".csv": file for file in long}
    assert dict(line.split(",") for line in (folder / "simple_op_mapping.csv").read_text().split()) == table
    assert all(len(read_table(folder / file)) == 20 for file in table)


def test_one_tensor_of_two_devices_needs_one_shape(opdiff):
    Net(golden=None).add("a", "Exp", shape=(2, 6), fmt="ND")
    Net("golden", None).add("a", "Exp", shape=(3, 4), fmt="ND")
    outcome = msaccucmp(opdiff, "-op", "a", graph=None)
    assert outcome.status == 1 and outcome.says("(2, 6) vs (3, 4)")


def test_one_tensor_in_a_layout_of_three_axes(opdiff, monkeypatch):
    monkeypatch.setitem(FORMAT, "NCL", 47)
    Net().add("a", "Exp", shape=(2, 3, 4), fmt="NCL").finish()
    assert np.load(msaccucmp(opdiff, "-op", "a").folder / "a_output_0.npy").shape == (2, 3, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["absent"], "has no operator 'absent'"),
        (["x"], "has no dump of 'x'"),
        (["conv"], "works on quantized numbers"),
        (["relu", "-o", "1"], "there is no output 1"),
        (["conv_dequant_layer"], "no the ground truth"),
    ],
)
def test_a_tensor_that_cannot_be_listed_is_refused(opdiff, options, message):
    quantized()
    outcome = msaccucmp(opdiff, "-op", *options)
    assert outcome.status != 0 and outcome.says(message)


def test_a_batch_takes_each_devices_last_step(opdiff):
    for device, model, step in [(0, "ge_1_11", 0), (0, "ge_1_11", 1), (1, "ge_1_11", 0), (1, "unknown", 0)]:
        net = Net(f"target/2024/{device}/{model}/3/{step}").add("x", "Data").add("a", "Exp", "x", error=1 - step)
    net.finish("graphs/net.json", "ge_20240101_11")
    outcome = msaccucmp(opdiff, target="target/2024", graph="graphs")
    assert [path.name.split("_result_")[0] for path in outcome.tables] == ["0_ge_1_11_1", "1_ge_1_11_0"]
    assert [float(read_table(path)[-1]["CosineSimilarity"]) > 0.999 for path in outcome.tables] == [True, False]
    assert outcome.status == 0 and outcome.says("unknown", "no graph")
    assert msaccucmp(opdiff, target="golden", graph="graphs").says("holds no <device>")


def test_a_users_script_undoes_a_layout(opdiff):
    Net().add("a", "Relu", shape=(2, 3, 2, 2), fmt="FRACTAL_Z_3D", origin="NCHW", stored=np.arange(24.0)[::-1]).finish()
    Net().save_golden("a", 0, np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2))
    assert agreeing(msaccucmp(opdiff)) == []
    Path("custom/format_convert").mkdir(parents=True)
    Path("custom/format_convert/convert_FRACTAL_Z_3D_to_NCHW.py").write_text(
        "def convert(shape_from, shape_to, array):\n    return array[::-1].reshape(shape_to)\n"
    )
    assert agreeing(msaccucmp(opdiff, "-c", "custom")) == ["a:output:0"]
