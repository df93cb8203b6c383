"""opdiff MODEL.om GOLDEN, against the stand-in for ais_bench."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from om_models import WEIGHTS, Network, calls, stand_in  # noqa: F401

BATCH = Network((-1, 3, 4, 6))
IMAGE = Network((2, 3, -1, -1))
BATCHES = {"flag": "dymBatch", "gears": [[1], [2], [4]]}


def refused(outcome, *phrases):
    return outcome.status == 2 and outcome.says(*phrases)


def test_a_healthy_model_is_rounding_and_leaves_nothing(opdiff, monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").resolve()))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    models = Network().both()
    before = set(os.listdir())
    outcome = opdiff.compare(*models, "--device", 3)
    assert outcome.verdict == "rounding"
    assert outcome.summary["warnings"] == []
    assert outcome.says("bias_out", "top-1")
    assert [call["device"] for call in calls()] == [3]
    assert set(os.listdir()) - before == {"net.calls", "out0"}
    assert os.listdir("tmp") == []


@pytest.mark.parametrize(("op", "golden_ops"), [("conv", ["conv", "relu"]), ("pool", ["pool"]), ("fc", ["fc", "bias"])])
def test_names_the_faulty_operator(opdiff, op, golden_ops):
    outcome = opdiff.compare(*Network().both(faults={op: 1.25}))
    assert outcome.verdict == "different"
    assert [(finding["op"], finding["golden_ops"]) for finding in outcome.findings] == [(op, golden_ops)]


def test_a_golden_that_goes_on_past_the_om_does_not_pass(opdiff):
    om, source = Network().both()
    model = onnx.load(source)
    model.graph.node[-1].output[0] = "logits"
    model.graph.node.append(onnx.helper.make_node("Softmax", ["logits"], ["bias_out"], "softmax"))
    onnx.save(model, source)
    outcome = opdiff.compare(om, source)
    assert outcome.verdict == "incomplete" and outcome.says("bias_out differs far more than any operator")


@pytest.mark.parametrize("form", ["onnx", "om"])
def test_an_output_that_the_om_lacks_does_not_pass(opdiff, form):
    outcome = opdiff.compare(Network().om(), getattr(Network(tails=1), form)(f"golden.{form}"))
    assert outcome.verdict == "incomplete" and outcome.says("net.om: has 1 output", "with the same outputs")


def test_outputs_without_a_finite_number_do_not_pass(opdiff):
    weights = {**WEIGHTS, "b": np.full(5, np.nan)}
    om = Network().om(weights={name: values.tolist() for name, values in weights.items()})
    outcome = opdiff.compare(om, Network().onnx(weights=weights))
    assert outcome.verdict == "incomplete" and outcome.says("no finite number in bias_out")


def test_messages_name_the_models_and_not_their_scratch_folders(opdiff):
    outcome = opdiff.compare(Network().om(undumped=["pool"]), Network(names={"relu": "act"}).onnx())
    assert outcome.verdict == "incomplete"
    assert outcome.says("net.om: has no dump of 1 operator") and outcome.says("net.onnx: has no node named relu")
    assert "/opdiff-" not in outcome.text


def test_a_golden_om(opdiff):
    golden = Network().om("golden.om", dtype="f16")
    assert opdiff.compare(Network().om(), golden).verdict in ("identical", "rounding")
    assert opdiff.compare(Network().om(faults={"pool": 2}), golden).blamed == ["pool"]


@pytest.mark.parametrize(
    ("network", "build", "shape", "value"),
    [
        (BATCH, BATCHES, "x:2,3,4,6", "2"),
        (BATCH, BATCHES, None, "1"),
        (IMAGE, {"flag": "dymHW", "gears": [[4, 6], [8, 2]]}, "x:2,3,8,2", "8,2"),
        (Network((-1, 3, -1, 6)), {"flag": "dymDims", "gears": [[1, 4], [2, 8]]}, "x:2,3,8,6", "x:2,3,8,6"),
        (BATCH, {"flag": "dymShape"}, "x:3,3,4,6", "x:3,3,4,6"),
        (BATCH, {"flag": "dymShape", "atc": "--input_shape_range x:[2~8,3,4,6]"}, None, "x:2,3,4,6"),
        (
            Network((-1, 3, 4, 6), ("x", "z")),
            {"flag": "dymShape", "atc": '--input_shape_range="[2~8,3,4,6],[2~4,3,4,6]"'},
            None,
            "x:2,3,4,6;z:2,3,4,6",
        ),
    ],
)
def test_dynamic_models(opdiff, network, build, shape, value):
    options = ["--input-shape", shape] if shape else []
    assert opdiff.compare(*network.both(**build), *options).verdict == "rounding"
    assert [(call[build["flag"]], call["outputSize"]) for call in calls()] == [(value, "90000000")]
    (finding,) = opdiff.compare(*network.both(**build, faults={"pool": 2}), *options).findings
    assert finding["golden_ops"] == ["pool"]


@pytest.mark.parametrize(
    ("network", "build", "options", "phrase"),
    [
        (BATCH, BATCHES, ["--shape-range", "x:1~3,3,4,6"], "batch sizes 1, 2 and 4"),
        (Network((-1, 3, 4, 6), ("x", "z")), BATCHES, ["--input-shape", "x:1,3,4,6;z:2,3,4,6"], "batch sizes"),
        (IMAGE, {"flag": "dymHW", "gears": [[4, 6], [8, 2]]}, ["--input-shape", "x:2,3,4,2"], "[4, 6] and [8, 2]"),
        (BATCH, {"flag": "dymShape", "atc": "--input_shape=x:2~8,3,4,6"}, ["--input-shape", "x:9,3,4,6"], "2 to 8"),
        (BATCH, BATCHES, ["--output-size", "100,100"], "has 1 output"),
        (BATCH, BATCHES, ["--output-size", "0"], "positive"),
        (Network(), {}, ["--output-size", "100"], "has no effect"),
        (Network(), {}, ["--input-shape", "y:1"], "x (float32 [2, 3, 4, 6])"),
        (Network(), {}, ["--input-data", "quarter.bin"], "takes 576"),
        (Network(), {}, ["--input-data", "quarter.bin,quarter.bin"], "gives 2 inputs"),
        (Network(), {}, ["--optimization", "basic"], "--optimization has no use"),
        (Network(), {"aipp": "RGB888_U8"}, ["--input-data", "net.onnx"], "takes 144"),
        (Network(), {"aipp": "RAW12"}, [], "input format"),
        (Network(), {"atc": "--input_shape=other:-1,3"}, [], "atc command"),
    ],
)
def test_is_refused_before_anything_runs(opdiff, network, build, options, phrase):
    Path("quarter.bin").write_bytes(bytes(144))
    assert refused(opdiff.compare(*network.both(**build), *options), phrase)
    assert calls() == []


def test_models_that_cannot_go_together(opdiff):
    om, source = Network().both()
    assert refused(opdiff.compare(source, om), "give the .om first")
    assert refused(opdiff.compare(om, "."), "neither an ONNX model nor an .om")
    assert refused(opdiff.compare(om, Network((2, 3, 6, 4)).onnx()), "takes x (float32 [2, 3, 6, 4])")
    Path(om).write_bytes(Path(om).read_bytes()[:300])
    assert refused(opdiff.compare(om, source), "net.om")
    assert calls() == []


def test_a_sweep_goes_on_past_a_shape_that_fails(opdiff):
    models = BATCH.both(**BATCHES, trouble=[2])
    outcome = opdiff.compare(*models, "--shape-range", "x:1-2-4,3,4,6", "--output-size", 80)
    assert outcome.verdict == "incomplete"
    assert outcome.says("load model from file failed", "x:2,3,4,6")
    assert [(call["dymBatch"], call["outputSize"]) for call in calls()] == [("1", "80"), ("2", "80"), ("4", "80")]


def test_inputs_from_an_npz_go_by_name(opdiff):
    random = np.random.RandomState(1)
    np.savez("all.npz", **{name: random.rand(2, 3, 4, 6).astype(np.float32) for name in "zx"})
    models = Network(inputs=("x", "z")).both(dtype="f16")
    assert opdiff.compare(*models, "--input-data", "all.npz").verdict == "rounding"
    np.savez("all.npz", x=np.zeros(3), y=np.zeros(3))
    assert refused(opdiff.compare(*models, "--input-data", "all.npz"), "no array named z")


@pytest.mark.parametrize(
    ("network", "build"),
    [
        (Network(), {"aipp": "RGB888_U8"}),
        (Network(aipp_layout="NCHW"), {"aipp": "RGB888_U8"}),
        (Network(aipp_layout="FRACTAL_NZ"), {"aipp": "RGB888_U8"}),
        (Network(inputs=("z", "x")), {"aipp": "YUV420SP_U8", "aipp_as_text": True}),
        (BATCH, {"aipp": "RGB888_U8", **BATCHES}),
        (IMAGE, {"aipp": "YUV420SP_U8", "flag": "dymHW", "gears": [[4, 6], [8, 2]]}),
    ],
)
def test_the_golden_is_fed_what_aipp_made(opdiff, network, build):
    outcome = opdiff.compare(*network.both(**build))
    (gap,) = outcome.summary["gaps"]
    assert outcome.verdict == "incomplete" and "AIPP is not checked" in gap and "--insert_op_conf" in gap
    (finding,) = opdiff.compare(*network.both(**build, faults={"conv": 1.25})).findings
    assert finding["golden_ops"] == ["conv", "relu"]


def test_aipp_with_files_and_a_golden_om(opdiff):
    np.arange(2 * 4 * 6 * 3, dtype=np.uint8).tofile("pixels.bin")
    target = BATCH.om(aipp="RGB888_U8", **BATCHES)
    options = ["--input-data", "pixels.bin", "--input-shape", "x:2,3,4,6"]
    for golden in (BATCH.onnx(), Network().om("floats.om")):
        (gap,) = opdiff.compare(target, golden, *options).summary["gaps"]
        assert "AIPP is not checked" in gap
    assert opdiff.compare(target, Network().om("pixels.om", aipp="RGB888_U8"), *options).status == 0
    assert refused(opdiff.compare("floats.om", "pixels.om"), "swap the two models")
    assert refused(opdiff.compare(*Network().both(aipp="RGB888_U8", undumped=["x_5d"])), "x_5d was not dumped")


@pytest.mark.parametrize(("form", "verdict"), [("onnx", "incomplete"), ("om", "different")])
def test_a_wrong_aipp_does_not_pass(opdiff, form, verdict):
    target = Network().om(aipp="RGB888_U8", faults={"x_5d": 2})
    golden = Network().onnx() if form == "onnx" else Network().om("golden.om", aipp="RGB888_U8")
    assert opdiff.compare(target, golden).verdict == verdict


def test_names_that_files_spell_alike_or_cannot_hold(opdiff):
    network = Network(names={"pool": "a.b", "fc": "a/b", "bias": "a_b", "relu": "long," * 60})
    assert opdiff.compare(*network.both()).verdict == "rounding"
    (finding,) = opdiff.compare(*network.both(faults={"a/b": 2})).findings
    assert (finding["op"], finding["golden_ops"]) == ("a/b", ["a/b", "a_b"])
    assert "twin" not in json.dumps(finding)


@pytest.mark.parametrize(
    ("trouble", "phrase"),
    [
        ("fails", 'exited with status 1, after saying "[ERROR] load model from file failed"'),
        ("dies", "killed by signal 9"),
        ("dumps nothing", "dumped no operator"),
        ("no outputs", "without writing output 0"),
    ],
)
def test_a_runner_in_trouble(opdiff, trouble, phrase):
    assert refused(opdiff.compare(*Network().both(trouble=trouble)), "net.om", phrase)


def test_missing_software_gets_the_remedy(opdiff, monkeypatch):
    models = Network().both()
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    assert refused(opdiff.compare(*models), "needs ais_bench", "OPDIFF_PYTHON")
    Path("site").mkdir()
    Path("site/ais_bench.py").write_text("import aclruntime")
    assert refused(opdiff.compare(*models), "needs aclruntime")
    Path("site/aclruntime.py").write_text("raise ImportError('libascendcl.so: cannot open shared object file')")
    assert refused(opdiff.compare(*models), "CANN's libraries", "set_env.sh")
    monkeypatch.setenv("ASCEND_TOOLKIT_HOME", "site")
    assert refused(opdiff.compare(*models), "source the set_env.sh of the CANN in site")
