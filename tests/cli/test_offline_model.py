"""msprobe's compare -m offline_model and offline_dump, against the stand-in for ais_bench."""

import csv
import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openpyxl
import pytest
from om_files import write_om
from om_models import WEIGHTS, Network, calls, stand_in  # noqa: F401

from bench.ascend_files import Tensor, graph_op

TITLES = (
    "Index,OpType,NPUDump,DataType,Address,GroundTruth,DataType,TensorIndex,Shape,CosineSimilarity,MaxAbsoluteError,"
    "AccumulatedRelativeError,RelativeEuclideanDistance,KullbackLeiblerDivergence,StandardDeviation,MeanAbsoluteError,"
    "RootMeanSquareError,MaxRelativeError,MeanRelativeError,CompareFailReason,IsNpuOps,IsOutputNode,IsPrecisionError"
)
BATCH = Network((-1, 3, 4, 6))


def compare(opdiff, target, golden, *options):
    return opdiff.msprobe(target, golden, "-m", "offline_model", *options)


def root_of(outcome):
    (root,) = outcome.folder.iterdir()
    assert re.fullmatch(r"\d{14}", root.name), outcome.text
    return root


def dump(opdiff, model, *options):
    return opdiff.run("msprobe", "offline_dump", "--model_path", model, *options, folder=Path("output"))


def tree(root):
    """The files, with # for each time."""
    names = (str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
    return {re.sub(r"\d{14,16}|\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d", "#", name) for name in names}


def read(folder):
    (path,) = folder.glob("result_*.csv")
    with path.open(newline="") as file:
        return list(csv.reader(file))


def flagged(folder, column):
    """The outputs that have YES there, and the operators that have it in a row without a tensor."""
    header, *rows = read(folder)
    assert all(len(row) == len(header) and {*row[-3:]} <= {"YES", "NO"} for row in rows)
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    return [row["NPUDump"] for row in rows if row[column] == "YES" and ":input:" not in row["TensorIndex"]]


def test_the_tree_and_the_table(opdiff):
    outcome = compare(opdiff, *Network().both(), "--rank", 1)
    assert outcome.status == 0 and outcome.says("opdiff net.om net.onnx --device 1") and outcome.says("--seed 0")
    root = root_of(outcome)
    assert tree(root) >= {
        "input/input_0.bin",
        "model/net.json",
        "model/new_net.onnx",
        "dump_data/onnx/conv.0.#.npy",
        "dump_data/onnx/input_conv.0.#.npy",
        "dump_data/onnx/input_conv.1.#.npy",
        "dump_data/npu/acl.json",
        "dump_data/npu/#/1/net/1/0/Conv2D.conv.7.2.#",
        "dump_data/npu/#/output_0.bin",
        "dump_data/npu/#/output_0.npy",
        "dump_data/npu/#_summary.json",
        "result_#.csv",
    }
    assert ",".join(read(root)[0]) == TITLES
    assert set(flagged(root, "IsNpuOps")) == {"x_half", "x_5d", "fc_float"}
    assert flagged(root, "IsOutputNode") == ["fc"]
    assert flagged(root, "IsPrecisionError") == []
    assert json.loads((root / "model/net.json").read_text())["name"] == "net"

    x = np.fromfile(root / "input/input_0.bin", np.float32).reshape(2, 3, 4, 6)
    session = onnxruntime.InferenceSession(root / "model/new_net.onnx")
    results = dict(zip((output.name for output in session.get_outputs()), session.run(None, {"x": x}), strict=True))
    (pooled,) = root.glob("dump_data/onnx/pool.0.*")
    np.testing.assert_allclose(np.load(pooled), results["pool_out"], rtol=1e-5)


@pytest.mark.parametrize(
    ("behaviour", "ops"),
    [
        ({"faults": {"pool": 1.5}}, ["pool", "fc", "fc_float"]),
        ({"faults": {"fc": float("nan")}}, ["fc", "fc_float"]),
        ({"undumped": ["pool"]}, ["pool"]),
    ],
)
def test_what_is_off_or_was_not_compared_is_an_error(opdiff, behaviour, ops):
    outcome = compare(opdiff, *Network().both(**behaviour), "-ofs", "No")
    assert outcome.status == 0
    assert flagged(root_of(outcome), "IsPrecisionError") == ops


def test_a_golden_om(opdiff):
    Path("other").mkdir()
    root = root_of(compare(opdiff, Network().om(faults={"fc": 2}), Network().om("other/net.om", dtype="f16")))
    assert tree(root) >= {"model/net_golden.json", "dump_data/npu_golden/acl.json", "input_golden/input_0.bin"}
    assert flagged(root, "IsOutputNode") == []
    assert "fc" in flagged(root, "IsPrecisionError") and "pool" not in flagged(root, "IsPrecisionError")


def test_an_onnx_target(opdiff):
    target = Network().onnx("target.onnx", {**WEIGHTS, "w2": -WEIGHTS["w2"]})
    root = root_of(compare(opdiff, target, Network().onnx(), "-ofs", "false"))
    assert ",".join(read(root)[0]) == TITLES
    assert flagged(root, "IsPrecisionError") == ["fc", "bias"]
    assert flagged(root, "IsOutputNode") == ["bias"]
    assert tree(root) >= {"dump_data/onnx_target/fc.0.#.npy", "dump_data/onnx/fc.0.#.npy", "input/input_0.bin"}


def test_twin_names_keep_their_own_rows(opdiff):
    root = root_of(compare(opdiff, *Network(names={"pool": "a.b", "fc": "a/b", "bias": "a_b"}).both(faults={"a/b": 2})))
    assert flagged(root, "IsPrecisionError") == ["a/b", "fc_float"]
    assert flagged(root, "IsOutputNode") == ["a/b"]


def test_an_npy_keeps_its_values_and_its_folder(opdiff):
    values = np.arange(144, dtype=np.int32).reshape(2, 3, 4, 6)
    np.save("in.npy", values)
    Path("in.bin").write_text("mine")
    root = root_of(compare(opdiff, *Network().both(), "--input_data", "in.npy"))
    assert np.array_equal(np.fromfile(root / "input/input_0.bin", np.float32), values.ravel())
    assert Path("in.bin").read_text() == "mine"


def test_one_float16_file_serves_both_models(opdiff):
    values = np.linspace(0, 1, 144).astype(np.float16)
    values.tofile("in.bin")
    root = root_of(compare(opdiff, *Network().both(dtype="f16"), "--input_data", "in.bin"))
    assert (root / "input/input_0.bin").read_bytes() == values.tobytes()
    (golden,) = root.glob("dump_data/onnx/input_conv.0.*")
    assert np.array_equal(np.load(golden).ravel(), values.astype(np.float32))


def test_a_sweep_and_its_workbook(opdiff):
    name = "../a_name/that_is_too_long_for_a_sheet"
    models = Network((-1, 3, 4, 6), (name,)).both(flag="dymShape")
    before = set(os.listdir())
    root = root_of(compare(opdiff, *models, "--dym_shape_range", f"{name}:10-2,3,4,6"))
    assert set(os.listdir()) - before == {"net.calls", "out0"}
    workbook = openpyxl.load_workbook(root / "result_summary.xlsx")
    assert workbook.sheetnames == ["10_3_4_6", "2_3_4_6"]
    header, *rows = read(root / "_._a_name_that_is_too_long_for_a_sheet-2_3_4_6")
    cells = list(workbook["2_3_4_6"].values)
    assert list(cells[0]) == header and len(cells) == len(rows) + 1
    cosines = ["NAN" if row[9] == "NaN" else float(row[9]) for row in rows]
    assert [row[9] for row in cells[1:]] == cosines and "NAN" in cosines


def test_a_sweep_keeps_the_shapes_that_ran(opdiff):
    outcome = compare(opdiff, *BATCH.both(flag="dymShape", trouble=[2]), "--dym_shape_range", "x:1~3,3,4,6")
    assert outcome.status == 1 and outcome.says("ais_bench exited", "x:2,3,4,6")
    assert openpyxl.load_workbook(root_of(outcome) / "result_summary.xlsx").sheetnames == ["x-1_3_4_6", "x-3_3_4_6"]


def test_dumping_an_om_numbers_many_outputs_rightly(opdiff):
    outcome = dump(opdiff, Network(tails=11).om())
    assert outcome.status == 0
    (folder,) = root_of(outcome).glob("dump_data/npu/*-*[0-9]")
    outputs = [np.load(folder / f"output_{n}.npy") for n in range(12)]
    assert all(np.array_equal(output, outputs[0] * 2**n) for n, output in enumerate(outputs))
    assert (folder / "output_10.bin").read_bytes() == outputs[10].tobytes()
    assert not any("result_#" in name or "onnx" in name for name in tree(root_of(outcome)))


def test_random_ids_stay_within_the_table_of_an_om(opdiff):
    ids = [(Tensor(np.zeros((1, 200)), "i64"), None, 0)]
    gather = graph_op(2, "embed", "GatherV2D", ["table:0", "narrow:0"], [])
    ops = [graph_op(0, "words", "Data", [], ids), graph_op(1, "narrow", "Cast", ["words:0"], ids)]
    ops.append({**gather, "input_desc": [{"shape": {"dim": [7, 16]}}]})
    outcome = dump(opdiff, write_om("text.om", {"name": "text", "graph": [{"name": "text", "op": ops}]}))
    assert outcome.says("ais_bench exited")  # The stand-in has no recipe for it.
    assert set(np.fromfile(root_of(outcome) / "input/input_0.bin", np.int64)) == set(range(7))


def test_dumping_an_onnx_model(opdiff):
    model = Network((-1, 3, 4, 6), names={"conv": "a.b", "relu": "a/b", "pool": "p" * 300}).onnx()
    outcome = dump(opdiff, model, "--dym_shape_range", "x:1~2,3,4,6")
    assert outcome.status == 0
    folder = root_of(outcome) / "x-2_3_4_6/dump_data/onnx"
    conv, relu = (np.load(path) for path in sorted(folder.glob("*a_b.0.*")) if not path.name.startswith("input_"))
    assert conv.min() < 0 and np.array_equal(relu, np.maximum(conv, 0))
    names = dict(line.split(",") for line in (folder / "mapping.csv").read_text().splitlines())
    (pooled,) = (short for short, name in names.items() if name.startswith("p" * 300 + ".0."))
    assert np.load(folder / pooled).shape == (2, 8)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ([], "--input_shape 'x:1,3,4,6'"),
        (["--input_shape", "x:3,3,4,6"], "batch sizes 1 and 2"),
        (["--dym_shape_range", "x:-1,3,4,6"], "is not a size"),
        (["--dym_shape_range", "y:1,3,4,6"], "--dym_shape_range: "),
        (["--rank", "256"], "from 0 to 255"),
        (["-ofs", "maybe"], "neither true nor false"),
        (["--fuzzy_match"], "unknown argument"),
        (["-tp", "absent.om"], "absent.om"),
        (["-tp", "."], "is a folder"),
        (["-gp", "net.om", "-ofs", "0"], "-ofs has no effect"),
        (["-tp", "net.onnx", "--rank", "1"], "--rank has no effect"),
    ],
)
def test_mistakes_write_and_run_nothing(opdiff, options, phrase):
    outcome = compare(opdiff, *BATCH.both(flag="dymBatch", gears=[[1], [2]]), *options)
    assert outcome.status == 1 and outcome.says(phrase)
    assert calls() == [] and not outcome.folder.exists()


def test_a_clean_table_does_not_hide_a_wrong_or_missing_output(opdiff):
    om, source = Network().both()
    assert not compare(opdiff, om, source).says("its output")
    assert compare(opdiff, om, Network(tails=1).onnx("tail.onnx")).says("net.om: has 1 output", "tail0_out")
    model = onnx.load(source)
    model.graph.node[-1].output[0] = "logits"
    model.graph.node.append(onnx.helper.make_node("Softmax", ["logits"], ["bias_out"], "softmax"))
    onnx.save(model, source)
    outcome = compare(opdiff, om, source)
    assert outcome.says("No row has IsPrecisionError") and outcome.says("output bias_out is more than 5% off")
