"""What the real ais_bench and atc demand of paths, outputs and nameless nodes; and models in their other forms."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from om_files import write_om2
from om_models import Network, calls, stand_in  # noqa: F401

BATCH = Network((-1, 3, 4, 6))
IMAGE = Network((2, 3, -1, -1))
BATCHES = {"flag": "dymBatch", "gears": [[1], [2], [4]]}
SIZES = {"flag": "dymHW", "gears": [[4, 6], [8, 2]]}
NOBODY = 65534


@pytest.fixture
def umask():
    usual = os.umask(0o022)
    yield os.umask
    os.umask(usual)


def state(*paths):
    """The time of a change also moves when a file gets a hard link or another mode."""
    return [(status.st_mode, status.st_uid, status.st_ctime_ns) for status in map(os.lstat, paths)]


def plain():
    return Path(Network().om())


def linked():
    Path("link.om").symlink_to(plain())
    return Path("link.om")


def shared():
    plain().chmod(0o664)
    return Path("net.om")


def in_chinese_folder():
    Path("模型 一").mkdir()
    return Path(Network().om("模型 一/网络.om", weights=None))


def of_other_suffix():
    return plain().rename("net.bin")


def of_other_user():
    """Only root can give a file away. For anybody else this is the plain case."""
    path = plain()
    if os.geteuid() == 0:
        os.chown(path, NOBODY, NOBODY)
    return path


@pytest.mark.parametrize(
    ("mask", "write", "scratch", "output"),
    [
        (0o022, plain, "tmp", "out"),
        (0o002, plain, "tmp", "out"),
        (0o022, linked, "tmp", "out"),
        (0o022, shared, "tmp", "out"),
        (0o002, in_chinese_folder, "tmp", "结果"),
        (0o022, of_other_suffix, "tmp", "a,b"),
        (0o022, of_other_user, "tmp", "out"),
        (0o002, shared, "临时 @+,", "结果"),
    ],
)
def test_every_command_hands_over_paths_that_ais_bench_takes(opdiff, monkeypatch, umask, mask, write, scratch, output):
    umask(mask)
    for folder in scratch, output:
        Path(folder).mkdir()
    monkeypatch.setenv("TMPDIR", str(Path(scratch).absolute()))
    om, source = write(), Network().onnx()
    before, modes = state(om, om.resolve()), [os.stat(folder).st_mode for folder in (scratch, output, om.parent)]

    assert opdiff.compare(om, source).verdict == "rounding"
    for words in (["offline_dump", "--model_path", om], ["compare", "-m", "offline_model", "-tp", om, "-gp", source]):
        outcome = opdiff.run("msprobe", *words, "-o", Path(output, words[0]))
        assert outcome.status == 0, outcome.text
        (dumps,) = Path(output, words[0]).glob("*/dump_data/npu")
        assert list(dumps.glob("*/0/net/1/0/Conv2D.conv.*")) and list(dumps.glob("*/output_0.npy"))
    assert outcome.says("No row has IsPrecisionError")

    assert state(om, om.resolve()) == before and os.listdir(scratch) == []
    assert [os.stat(folder).st_mode for folder in (scratch, output, om.parent)] == modes
    handed = {Path(call["model"]) for call in calls(om if write is in_chinese_folder else "net.om")}
    assert handed == {om.resolve()} or not any(path.parent.exists() for path in handed)


def test_a_model_that_suits_ais_bench_is_not_copied(opdiff, umask):
    opdiff.compare(linked(), Network().onnx())
    assert [Path(call["model"]) for call in calls()] == [Path("net.om").resolve()]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda: None, None),
        (lambda: Path("out").chmod(0o755), "its mode is 755"),
        (lambda: Path("in.bin").chmod(0o664), "its mode is 664"),
        (lambda: Path("net.om").symlink_to(Path("net.om").rename("real.om")), "it is a link"),
        (lambda: os.chdir(shutil.copytree(".", "模型")), "a character that is not allowed"),
        (lambda: Path("acl.json").write_text(" " * 9000), "too large"),
    ],
)
def test_the_stand_in_refuses_what_the_real_one_does(opdiff, umask, spoil, reason):
    Path("out").mkdir(0o750)
    Path("in.bin").write_bytes(bytes(576))
    dump = f'"dump_path":"{Path("out").absolute()}","dump_mode":"all","dump_op_switch":"off"'
    Path("acl.json").write_text(f'{{"dump":{{"dump_list":[{{"model_name":"net"}}],{dump}}}}}')
    words = f"--model {plain()} --input in.bin --device 0 --warmup_count 0 --acl_json_path acl.json --output out"
    spoil()
    command = [sys.executable, "-B", "-m", "ais_bench", *words.split(), "--output_dirname", "results"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 if reason is None else reason in done.stderr, done.stderr


def test_shapes_that_ais_bench_cannot_be_told_are_refused_first(opdiff):
    outcome = opdiff.compare(*Network((-1, 3, 4, 6), ("图",)).both(flag="dymShape"))
    assert outcome.status == 2 and outcome.says("net.om", "cannot be told the shapes") and calls() == []


@pytest.mark.parametrize(
    ("network", "build", "outputs"),
    [
        (Network(total=True), {}, ["bias_out", "total_out"]),
        (Network(output_dtype="bf16"), {}, ["bias_out"]),
        (Network((-1, 3, 4, 6), output_dtype="bf16"), {"flag": "dymBatch", "gears": [[2], [4]]}, ["bias_out"]),
        (Network(inputs=("level", "x"), scalars=("level",)), {}, ["bias_out"]),
    ],
)
def test_scalars_and_bfloat16(opdiff, network, build, outputs):
    outcome = opdiff.compare(*network.both(**build))
    assert outcome.verdict == "rounding", outcome.text
    errors = {output["name"]: output["error"] for output in outcome.summary["outputs"]}
    assert list(errors) == outputs and all(0 < error < 0.01 for error in errors.values())
    (finding,) = opdiff.compare(*network.both(**build, faults={"pool": 1.5})).findings
    assert finding["golden_ops"] == ["pool"]


def test_outputs_that_ais_bench_cannot_save_are_written_from_the_dumps(opdiff):
    assert (
        opdiff.run("msprobe", "offline_dump", "--model_path", Network(total=True, output_dtype="bf16").om()).status == 0
    )
    (folder,) = Path("output").glob("*/dump_data/npu/*-*")
    scores, total = np.load(folder / "output_0.npy"), np.load(folder / "output_1.npy")
    assert total.shape == () and total == pytest.approx(scores.sum(), abs=0.01 * float(np.abs(scores).sum()))
    assert np.array_equal(np.fromfile(folder / "output_0.bin", "u2"), scores.view("u4").ravel() >> 16)


def test_such_an_output_without_a_dump_does_not_pass(opdiff):
    outcome = opdiff.compare(*Network(output_dtype="bf16").both(undumped=["fc_float"]))
    assert outcome.verdict == "incomplete" and outcome.says("net.om: no dump holds its output 0")


@pytest.mark.parametrize("names", [{"pool": "ReduceMean_0"}, {"relu": "Relu_0", "tail0": "Mul_1", "tail2": "Mul_2"}])
def test_nameless_nodes_are_counted_as_atc_counts_them(opdiff, names):
    network = Network(tails=3, names=names)
    source = Network(tails=3, names=dict.fromkeys(names, "")).onnx()
    assert opdiff.compare(network.om(), source).verdict == "rounding"
    last = list(names.values())[-1]
    assert opdiff.compare(network.om(faults={last: 1.5}), source).blamed == [last]


@pytest.mark.parametrize(
    ("network", "build", "shape", "value"),
    [
        (BATCH, BATCHES, "x:4,3,4,6", "4"),
        (BATCH, BATCHES, None, "1"),
        (IMAGE, SIZES, "x:2,3,8,2", "8,2"),
        (IMAGE, {**SIZES, "aipp": "RGB888_U8"}, None, "4,6"),
        (BATCH, {"flag": "dymDims", "gears": [[3], [2]]}, None, "x:3,3,4,6"),
        (Network((-1, 3, 4, 6), ("z", "x")), {"flag": "dymBatch", "gears": [[2], [4]]}, None, "2"),
        (BATCH, {"flag": "dymShape", "ranges": [[5, 8], [3, 3], [4, 4], [6, 6]]}, None, "x:5,3,4,6"),
    ],
)
def test_a_dynamic_model_without_an_atc_command(opdiff, network, build, shape, value):
    outcome = opdiff.compare(*network.both(**build, atc=False), *(["--input-shape", shape] if shape else []))
    assert outcome.verdict == ("incomplete" if "aipp" in build else "rounding"), outcome.text
    assert [call[build["flag"]] for call in calls()] == [value]


def test_an_unused_node_of_the_golden_is_no_gap(opdiff):
    om, source = Network().both()
    model = onnx.load(source)
    model.graph.node.append(onnx.helper.make_node("Exp", ["pool_out"], ["unused"]))
    onnx.save(model, source)
    assert opdiff.compare(om, source).verdict == "rounding"


def test_a_shape_outside_the_gears_of_a_graph_is_refused(opdiff):
    outcome = opdiff.compare(*BATCH.both(**BATCHES, atc=False), "--input-shape", "x:3,3,4,6")
    assert outcome.status == 2 and outcome.says("batch sizes 1, 2 and 4") and calls() == []


def test_a_free_batch_gets_two_sizes_if_the_golden_takes_them(opdiff):
    om, source = BATCH.both(flag="dymShape")
    assert opdiff.compare(om, source).verdict == "rounding"
    assert [call["dymShape"] for call in calls()] == ["x:1,3,4,6", "x:2,3,4,6"]
    model = onnx.load(source)
    model.graph.node[-1].output[0] = "logits"
    model.graph.node.append(onnx.helper.make_node("Squeeze", ["logits", "first"], ["bias_out"], "squeeze"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([0]), "first"))
    onnx.save(model, source)
    outcome = opdiff.compare(om, source)
    assert outcome.verdict == "rounding" and outcome.says("net.onnx does not run on a batch of 2")


@pytest.mark.parametrize(
    ("network", "build"), [(Network(), {}), (BATCH, {**BATCHES, "atc": False, "aipp": "RGB888_U8"})]
)
def test_an_om2_is_read_and_run_as_its_om_is(opdiff, network, build):
    outcome = opdiff.compare(network.om("net.om2", **build), network.onnx())
    assert outcome.verdict == ("incomplete" if "aipp" in build else "rounding")
    (finding,) = opdiff.compare(network.om("net.om2", **build, faults={"conv": 1.25}), "net.onnx").findings
    assert finding["golden_ops"] == ["conv", "relu"]
    shown = opdiff.run("show", "net.om2")
    assert shown.status == 0 and shown.stdout.replace(".om2", ".om") == opdiff.run("show", network.om(**build)).stdout


def test_an_om2_that_is_cut_or_has_no_graph_gets_a_message(opdiff):
    source = Network().onnx()
    outcome = opdiff.compare(write_om2("old.om2", {}, graph="ge_proto_0.txt"), source)
    assert outcome.status == 2 and outcome.says("old.om2", "without the graph", "--mode=7")
    Path("cut.om2").write_bytes(Path(Network().om("net.om2")).read_bytes()[:900])
    outcome = opdiff.compare("cut.om2", source)
    assert outcome.status == 2 and outcome.says("cut.om2") and calls() == []
