"""Mistakes in copying and naming Ascend dumps neither pass nor get a healthy operator blamed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ascend_cnn import Cnn
from ascend_nets import GRAPH, SHAPE, Net, chain, quantized

from bench import ascend_files


def remove(*patterns):
    for pattern in patterns:
        for path in Path().glob(pattern):
            path.unlink()


def assert_gap(outcome, *words):
    assert outcome.verdict == "incomplete" and outcome.says(*words), outcome.text


def namesakes(net, error=0):
    net.add("x", "Data").add("a/b", "Exp", "x", error=error).add("a.b", "Abs", "x").add("c", "Sin", "a.b")
    return net.end("a/b", "c")


@pytest.mark.parametrize("options", [(), GRAPH])
def test_headers_tell_apart_operators_that_files_spell_alike(opdiff, options):
    namesakes(Net(golden=None), error=0.5)
    namesakes(Net("golden", None))
    assert opdiff.compare("target", "golden", *options).blamed == ["a/b"]
    remove("target/Exp.*")
    assert_gap(opdiff.compare("target", "golden", *options), "lacks 1 operator that golden has: a/b")
    assert_gap(opdiff.compare("golden", "target", *options), "lacks 1 operator that golden has: a/b")


def test_the_compatible_table_tells_them_apart_too(opdiff):
    namesakes(Net(golden=None))
    namesakes(Net("golden", None))
    remove("golden/Exp.*")
    outcome = opdiff.run("msaccucmp", "compare", "-m", "target", "-g", "golden", "-out", "out", folder=Path("out"))
    assert [row["NPUDump"] for row in outcome.rows if row["GroundTruth"] == "*"] == ["a/b"]


def test_a_golden_that_may_be_either_operators(opdiff):
    namesakes(Net())
    outcome = opdiff.compare("target", "golden", *GRAPH)
    assert_gap(outcome, "a/b or of a.b", "spell alike")
    assert outcome.row("c.output.0")["state"] == "rounding"


@pytest.mark.parametrize("options", [(), GRAPH])
def test_a_half_copied_folder_of_two_devices(opdiff, options):
    chain(Net(golden=None), pool={"dump": False})
    chain(Net("golden", None))
    for sides in [("target", "golden"), ("golden", "target")]:
        assert_gap(opdiff.compare(*sides, *options), "target: lacks 1 operator that golden has: pool")


def test_a_half_copied_folder_against_a_model(opdiff):
    Cnn()
    remove("target/Conv2D.*", "target/MaxPool.*")
    assert_gap(opdiff.compare("target", "golden", *GRAPH), "has no dump of 6 operators")


def test_the_last_cast_is_missed(opdiff):
    Cnn()
    remove("target/Cast.trans_Cast_2.*")
    assert_gap(opdiff.compare("target", "golden", *GRAPH), "output trans_Cast_2:0 could not be compared")


def test_a_forgotten_graph_blames_no_fused_operator(opdiff):
    Cnn()
    assert_gap(opdiff.compare(), "fused", "add --graph")


@pytest.mark.parametrize("dumps_are_quantized", [True, False])
def test_only_one_of_graph_and_dumps_is_quantized(opdiff, dumps_are_quantized):
    Cnn(quantized=dumps_are_quantized)
    Cnn("other", quantized=not dumps_are_quantized)
    outcome = opdiff.compare("target", "golden", "--graph", "other/graph.json")
    assert outcome.status != 0 and outcome.says("makes it DT_", "the build that made these dumps")
    assert not outcome.says("wrote over it")


@pytest.mark.parametrize("options", [GRAPH, ("--graph", "quant.json", "--quant-graph", "graph.json")])
def test_a_forgotten_or_swapped_quant_graph(opdiff, options):
    quantized()
    assert_gap(opdiff.compare("target", "golden", *options), "conv_dequant_layer", "--quant-graph")


@pytest.mark.parametrize(("number", "remedy"), [(None, "copy the mapping.csv"), ("9.18447E+15", "spreadsheet")])
def test_a_lost_or_rounded_mapping(opdiff, number, remedy):
    file = chain().file("pool")
    file.rename("target/9184467440737095")
    if number:
        Path("target/mapping.csv").write_text(f"{number},{file.name}\r\n")
    assert_gap(opdiff.compare("target", "golden", *GRAPH), "9184467440737095", remedy)
    assert opdiff.run("convert", "target", "-o", "arrays").status == 2


def test_several_runs_in_one_folder(opdiff):
    file = chain().file("pool")
    shutil.copy(file, f"target/MaxPool.pool.9.2.{ascend_files.T0}")
    outcome = opdiff.compare("target", "golden", *GRAPH)
    assert outcome.verdict == "rounding" and outcome.says("several files for pool", "latest")


@pytest.mark.parametrize("side", ["target", "golden"])
def test_an_earlier_file_that_differs_cannot_pass(opdiff, side):
    chain(Net("earlier", "earlier"), pool={"truth": np.ones(SHAPE)})
    chain()
    (file,) = Path("earlier").glob("MaxPool.*" if side == "target" else "pool.*")
    file.rename(Path(side, file.name.replace(".17", ".16")))
    assert_gap(opdiff.compare("target", "golden", *GRAPH), f"{side}: holds several files for pool", "only the latest")


def test_an_earlier_slice_cannot_pass(opdiff):
    net = Net().add("x", "Data", shape=(12, 5), fmt="ND")
    net.sliced("mul", "Mul", ["x"], net.out("mul", (12, 5), "ND"), 0, 3, manual=True)
    file = net.end("mul").file("mul_lxslice1")
    shutil.copy(file, str(file).replace(".17", ".16"))
    assert_gap(opdiff.compare("target", "golden", *GRAPH), "several files for mul")


@pytest.mark.parametrize("name", ["renamed", "output_0.bin", "more.npz", f"Add.add.1.2.{ascend_files.T0}.csv"])
def test_a_file_that_could_hold_results_cannot_pass(opdiff, name):
    file = chain().file("pool")
    Path("target", name).write_bytes(file.read_bytes() if name == "renamed" else b"1234")
    assert_gap(opdiff.compare("target", "golden", *GRAPH), name, "could hold results")


def test_notes_and_converted_files_are_no_results(opdiff):
    chain()
    opdiff.run("msaccucmp", "convert", "-d", "target", "-out", "target")
    for name in "README.md", "run.log", ".DS_Store":
        Path("target", name).write_text("text")
    shutil.copy("graph.json", "target")
    assert opdiff.compare("target", "golden", *GRAPH).verdict == "rounding"


def test_dumps_outside_the_tree_cannot_pass(opdiff):
    for folder in "flat", "flat/more", "tree/2024/0/net/1/0", "tree/2024/0/net/1/0 (copy)":
        chain(Net(folder))
    assert_gap(opdiff.compare("flat", "golden", *GRAPH), "flat/more: holds dumps too")
    outcome = opdiff.run("tree", "golden", *GRAPH)
    assert outcome.status == 2 and outcome.says("0 (copy): holds dumps", "no part of the tree")


def test_a_step_that_holds_only_other_files_cannot_pass(opdiff):
    for side in "target", "golden":
        chain(Net(f"{side}/2024/0/net/1/0", None))
        Path(side, "2024/0/net/1/1").mkdir()
        Path(side, "2024/0/net/1/1/9184467440737095").write_bytes(b"1234")
    assert_gap(opdiff.compare(), "net/1/1: holds no file named as a dump", "mapping.csv")


def test_two_models_in_one_tree(opdiff):
    for model in (1, 2):
        chain(Net(f"target/2024/0/net/{model}/0"))
    assert_gap(opdiff.compare("target", "golden", *GRAPH), "give one model's folder")


def test_an_empty_folder_is_missed_if_it_is_all_that_a_device_has(opdiff):
    chain(Net("target/2024/0/net/1/0"))
    Path("target/2024/0/subgraph/2/0").mkdir(parents=True)
    assert opdiff.compare("target", "golden", *GRAPH).verdict == "rounding"
    Path("target/2024/1/net/1/0").mkdir(parents=True)
    assert_gap(opdiff.compare("target", "golden", *GRAPH), "target/2024/1/net/1/0: holds no file")


def test_a_path_above_the_files_names_their_folder(opdiff):
    chain(Net("run/npu", "run/onnx/outputs"))
    assert opdiff.run("run/npu", "run/onnx", *GRAPH).says("such as run/onnx/outputs")
    assert opdiff.run("run", "run/onnx/outputs", *GRAPH).says("such as run/npu")


def test_one_dump_against_one_golden(opdiff):
    file = chain().file("pool")
    assert opdiff.compare(file, next(Path("golden").glob("pool.*")), *GRAPH).verdict == "rounding"
    assert opdiff.compare(file, next(Path("golden").glob("relu.*")), *GRAPH).verdict == "incomplete"
