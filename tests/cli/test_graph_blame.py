"""The diagnosis of a compiled graph, on a CNN that really ran."""

import json
from pathlib import Path

import numpy as np
import pytest
from ascend_cnn import Cnn
from om_files import write_om

from bench.ascend_files import Net

COMPUTING = ["stem/conv", "block/a/conv", "block/b/conv", "pool", "left/conv", "join", "mean", "head/matmul", "softmax"]


def compare(opdiff, *options, graph="graph.json"):
    return opdiff.compare("target", "golden", "--graph", graph, *options)


def lose_last_tile(x):
    x[:, 16:] = 0
    return x


def noisy(share):
    return lambda x: x * (1 + share * np.random.default_rng(1).standard_normal(x.shape))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("quantized", [False, True])
def test_a_healthy_build_is_rounding(opdiff, seed, quantized):
    Cnn(seed=seed, quantized=quantized)
    outcome = compare(opdiff)
    assert outcome.verdict == "rounding", outcome.text
    assert outcome.says("quantization" if quantized else "float16 rounding")


def test_a_finding_gives_the_fused_operator_and_its_originals(opdiff):
    Cnn(faults={"block/b/conv": lose_last_tile})
    outcome = compare(opdiff)
    (finding,) = outcome.findings
    assert (finding["op"], finding["pattern"]) == ("block/b/conv", "region")
    assert finding["golden_ops"] == ["block/b/conv", "block/b/bn", "block/b/add", "block/b/relu"]
    assert outcome.says("golden", "block/b/bn") and outcome.says("later operators inherit it")


@pytest.mark.parametrize("cann8", [False, True])
def test_the_om_file_serves_as_the_graph(opdiff, cann8):
    Cnn(faults={"block/b/conv": lose_last_tile})
    write_om("model.om", json.loads(Path("graph.json").read_text()), cann8)
    assert compare(opdiff, graph="model.om").findings == compare(opdiff).findings != []


@pytest.mark.parametrize("op", COMPUTING)
def test_a_fault_is_named_wherever_it_is(opdiff, op):
    Cnn(faults={op: noisy(0.3 if op in ("head/matmul", "softmax") else 0.02)})
    assert compare(opdiff).blamed == [op]


def test_a_wrongly_folded_weight_is_put_on_its_operator(opdiff):
    Cnn(faults={"block/a/weight": lambda weight: weight * 1.02})
    assert compare(opdiff).blamed == ["block/a/conv"]


def test_an_inserted_operator_can_be_the_culprit(opdiff):
    Cnn(faults={"trans_TransData_1": lambda x: x.swapaxes(2, 3)})
    (finding,) = compare(opdiff).findings
    assert (finding["op"], finding["pattern"]) == ("trans_TransData_1", "transpose")


def test_other_input_data_is_no_operators_fault(opdiff):
    Cnn(faults={"image": lambda x: x[:, ::-1]})
    (finding,) = compare(opdiff).findings
    assert (finding["cause"], finding["pattern"]) == ("input_data", "input")


def test_a_fault_on_one_branch_hides_none_on_the_other(opdiff):
    Cnn(faults={"left/conv": lose_last_tile, "right/conv": lambda x: x * 1.02})
    outcome = compare(opdiff)
    assert [(finding["op"], finding["pattern"]) for finding in outcome.findings] == [
        ("left/conv", "region"),
        ("right/conv", "scale"),
    ]


@pytest.mark.parametrize("saturate", [False, True])
def test_the_first_float16_overflow_is_found(opdiff, saturate):
    Cnn(gains={"block/b": 2.2e4}, saturate=saturate)
    outcome = compare(opdiff)
    (finding,) = outcome.findings
    assert (finding["op"], finding["pattern"]) == ("block/b/conv", "nonfinite")
    assert outcome.says("overflows float16", "stuck at 65504" if saturate else "infinite", "the golden reaches")
    assert outcome.says("next", "float32")


def test_a_wrong_quantization_scale_is_not_taken_for_noise(opdiff):
    Cnn(quantized=True, faults={"block/b/quant": lambda codes: np.rint(codes / 2)})
    outcome = compare(opdiff)
    assert outcome.blamed == ["block/b/conv"]
    assert outcome.says("doubt", "block/b/quant")


def test_quantization_can_be_denied(opdiff):
    Cnn(quantized=True)
    assert compare(opdiff, "--quantized", "none").blamed == ["stem/conv"]


def test_an_operator_is_ignored_by_the_name_of_an_original(opdiff):
    Cnn(faults={"left/conv": lose_last_tile})
    assert compare(opdiff, "--ignore", "left/bn").verdict == "rounding"
    assert compare(opdiff, "--ignore", "right").blamed == ["left/conv"]


@pytest.mark.parametrize("quantized", [False, True])
def test_two_devices_need_no_graph(opdiff, quantized):
    Cnn(side="trusted", quantized=quantized)
    Cnn(side="same", quantized=quantized, faults={"stem/conv": noisy(3e-4)})
    Cnn(side="other", quantized=quantized, faults={"pool": lose_last_tile})
    assert opdiff.compare("same", "trusted").verdict == "rounding"
    assert opdiff.compare("other", "trusted").blamed == ["pool"]


def test_a_second_fault_is_found_once_the_first_has_died_down(opdiff):
    Cnn(faults={"join": noisy(0.006), "head/matmul": lambda x: -x})
    assert compare(opdiff).blamed == ["join", "head/matmul"]


def test_a_slight_fault_hides_no_gross_one_after_it(opdiff):
    Cnn(faults={"image": noisy(0.004), "block/b/conv": lose_last_tile})
    assert [finding["cause"] for finding in compare(opdiff).findings] == ["input_data", "kernel"]


@pytest.mark.parametrize("depth", [-1e9, -3.4e38])
@pytest.mark.parametrize("factor", [1, 1.1])
def test_a_saturated_mask_is_no_overflow_and_hides_nothing(opdiff, depth, factor):
    net = Net(Path(), 1)
    net.simple("x", "Data", [], (8, 8), error=0)
    scores, masked = net.truth("scores", (8, 8)), np.tri(8) == 0
    truth, device = np.where(masked, depth, scores).astype(np.float32), np.where(masked, -65504, scores * factor)
    net.simple("mask", "Select", ["x"], (8, 8), truth=truth, device=device)
    net.finish()
    outcome = compare(opdiff)
    assert (outcome.verdict, outcome.blamed) == (("rounding", []) if factor == 1 else ("different", ["mask"]))


def test_an_om_in_the_place_of_the_golden_gets_the_remedy(opdiff):
    Cnn()
    outcome = opdiff.run("target", write_om("model.om", json.loads(Path("graph.json").read_text())))
    assert outcome.status == 2 and outcome.says("model.om", "--graph")
