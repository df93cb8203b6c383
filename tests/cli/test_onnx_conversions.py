"""Each conversion of an ONNX model is clean, and a fault that is planted in it is named."""

import numpy as np
import onnxruntime
import pytest
from onnx_nets import (
    Net,
    cnn,
    compare,
    decoder,
    dynamic_int8,
    halved,
    int4,
    mlp,
    numbered,
    only_finding,
    optimized,
    static_int8,
    with_attribute,
    with_weight,
)


def operators_int8(model):
    return static_int8(model, "QOperator")


def normal_input(model):
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    np.save("x.npy", np.random.default_rng(5).normal(0, 1, shape).astype(np.float32))
    return "--input-data", "x.npy"


def scaled(name, factor):
    return lambda model: with_weight(model, name, lambda values: values * factor)


def counts_padding(model):
    return with_attribute(model, "pool", "count_include_pad", 1)


def transposes(model):
    return with_weight(model, "fc1.weight", np.transpose)


def wrong_axis(model):
    return with_attribute(model, "softmax1", "axis", 1)


@pytest.mark.parametrize(
    ("build", "convert", "plant", "culprit", "said"),
    [
        (cnn, optimized, scaled("conv1.weight", 1.01), "conv1", "weight conv1.weight is 1.01 times"),
        (cnn, halved, counts_padding, "pool", "count_include_pad of pool is 1, against 0"),
        (cnn, static_int8, scaled("conv1.weight_scale", 1.3), "conv1", "scale conv1.weight_scale is"),
        (cnn, static_int8, scaled("relu1_out_scale", 0.1), "conv1", "scale relu1_out_scale is"),
        (cnn, static_int8, scaled("relu1_out_scale", 40), "conv1", "scale relu1_out_scale is"),
        (mlp, operators_int8, scaled("fc1.weight_scale", 0.7), "fc1", "scale fc1.weight_scale is"),
        (mlp, halved, transposes, "fc1", "weight fc1.weight is the transpose"),
        (mlp, dynamic_int8, scaled("fc1.weight_scale", 1.2), "fc1", "1.2 times"),
        (mlp, int4, scaled("fc1.weight_scales", 1.5), "fc1", "scale fc1.weight_scales starts with"),
        (decoder, optimized, wrong_axis, "softmax1", "axis of softmax1 is 1, against -1"),
        (decoder, halved, wrong_axis, "softmax1", "axis of softmax1 is 1, against -1"),
        (decoder, dynamic_int8, scaled("table_scale", 1.2), "embed", "scale table_scale is"),
        (decoder, int4, scaled("v1.weight_scales", 2), "v1", "scale v1.weight_scales starts with"),
    ],
    ids=lambda item: item.__name__ if callable(item) else "",
)
def test_a_conversion_is_rounding_until_a_fault_is_planted(opdiff, build, convert, plant, culprit, said):
    golden = build()
    target = convert(golden)
    options = () if build is decoder else normal_input(golden)
    clean = compare(opdiff, target, golden, *options)
    assert clean.verdict in ("rounding", "identical") and clean.counts["not_compared"] == 0, clean.text

    faulty = compare(opdiff, plant(target), golden, *options)
    finding = only_finding(faulty)
    assert culprit in finding["golden_ops"] and len(finding["golden_ops"]) <= 3, faulty.text
    assert finding["pattern"] == "parameter" and said in finding["differences"][0], faulty.text


def test_a_fault_does_not_excuse_itself_by_making_its_node_touchy(opdiff):
    golden = decoder(mask_value=-10000)
    shapes = ("--input-shape", "input_ids:2,12")
    assert compare(opdiff, halved(golden), golden, *shapes).verdict == "rounding"
    assert only_finding(compare(opdiff, wrong_axis(halved(golden)), golden, *shapes))["op"] == "softmax1"


def test_two_faults_are_two_findings(opdiff):
    golden = mlp()
    target = with_attribute(scaled("fc0.weight", 2)(halved(golden)), "act2", "alpha", 0.3)
    assert compare(opdiff, target, golden).blamed == ["fc0", "act2"]


def test_one_wrong_element_of_a_weight_is_found(opdiff):
    def nudge(values):
        values[3, 5] += 0.05
        return values

    golden = mlp()
    finding = only_finding(compare(opdiff, with_weight(golden, "fc1.weight", nudge), golden))
    assert finding["cause"] == "weight" and "at [3, 5] it is" in finding["differences"][0]


@pytest.mark.parametrize("convert", [halved, static_int8, optimized])
def test_tensors_pair_by_structure_where_names_are_lost(opdiff, convert):
    golden = cnn()
    target, options = convert(golden), normal_input(golden)
    assert compare(opdiff, numbered(target), golden, *options).verdict == "rounding"
    assert only_finding(compare(opdiff, numbered(counts_padding(target)), golden, *options))["golden_ops"] == ["pool"]


@pytest.mark.parametrize("shift", [-1, 1, 3])
def test_equal_names_on_unrelated_tensors_do_not_mislead(opdiff, shift):
    golden = numbered(mlp(), 5)
    clean = compare(opdiff, numbered(mlp(), 5 + shift), golden, "--optimization", "none")
    assert clean.verdict == "identical" and clean.counts["target_only"] == 0
    assert only_finding(compare(opdiff, numbered(transposes(mlp()), 5 + shift), golden))["golden_ops"] == ["MatMul_3"]


def test_a_scale_that_moved_from_one_layer_to_the_next_is_no_fault(opdiff):
    golden = mlp()
    target = scaled("fc0.weight", 4)(scaled("fc0.bias", 4)(scaled("fc1.weight", 0.25)(golden)))
    assert compare(opdiff, target, golden).verdict in ("rounding", "identical")


def test_cancellation_and_close_calls_are_no_fault(opdiff):
    net = Net()
    x = net.input("x", [256, 16])
    far = net.add("Add", "far", x, net.constant("offset", 200))
    centred = net.add("Sub", "centred", far, net.add("ReduceMean", "mean", far, axes=[1]))
    golden = net.model(centred, net.add("ArgMax", "best", far, axis=1))
    assert compare(opdiff, halved(golden), golden).verdict == "rounding"


def test_an_overflow_is_found_though_the_cpu_hides_it(opdiff):
    net = Net()
    x = net.input("x", [4])
    golden = net.model(net.add("Sqrt", "root", net.add("Mul", "square", x, x)))
    np.save("x.npy", np.float32([1, 2, 300, 4]))
    finding = only_finding(compare(opdiff, halved(golden), golden, "--input-data", "x.npy"))
    assert (finding["op"], finding["pattern"]) == ("square", "nonfinite")


def test_a_target_that_takes_float16_shares_its_inputs_with_the_golden(opdiff):
    golden = mlp()
    assert compare(opdiff, halved(golden, keep_io_types=False), golden, *normal_input(golden)).verdict == "rounding"


def test_outputs_are_measured_as_numpy_would_and_layers_are_ranked(opdiff):
    golden = mlp(layers=8)
    target = int4(golden)
    outcome = compare(opdiff, target, golden, *normal_input(golden))
    ours, theirs = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.load("x.npy")})[0]
        for model in (target, golden)
    )
    (output,) = outcome.summary["outputs"]
    assert output["error"] == pytest.approx(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), rel=1e-3)
    assert output["top1_agreement"] == np.mean(ours.argmax(-1) == theirs.argmax(-1))
    costs = outcome.summary["costliest"]
    assert {cost["golden_op"] for cost in costs} == {f"fc{layer}" for layer in range(8)}
    assert costs == sorted(costs, key=lambda cost: -cost["own_error"]) and costs[0]["precision"] == "int4"
    assert outcome.says("act7_out", "top-1 agrees in") and outcome.says(costs[0]["golden_op"], "in int4")


def test_a_sound_quantization_that_ruins_the_output_is_a_finding(opdiff):
    net = Net()
    golden = net.model(net.linear("fc", net.input("x", [64, 64]), 64, 64))
    x = np.random.default_rng(0).normal(0, 1, (64, 64)).astype(np.float32)
    x[:, 0] = 1000  # It takes all the codes, and no weight reads it.
    np.save("x.npy", x)
    golden = with_weight(golden, "fc.weight", lambda weight: weight * (np.arange(64) > 0)[:, None])
    outcome = compare(opdiff, dynamic_int8(golden), golden, "--input-data", "x.npy")
    assert [finding["cause"] for finding in outcome.findings] == ["precision"] and outcome.blamed == ["fc_quant"]


def test_samples_share_one_finding_and_the_seed_is_recorded(opdiff):
    golden = mlp()
    outcome = compare(opdiff, transposes(golden), golden, "--samples", 3, "--seed", 7)
    finding = only_finding(outcome)
    assert [finding["sample"]] + [place["sample"] for place in finding["places"]] == [f"sample {n}" for n in (1, 2, 3)]
    assert outcome.summary["seed"] == 7 and outcome.says("--seed 7")


def test_settings_select_a_region_by_any_of_its_nodes(opdiff):
    golden = cnn()
    options = normal_input(golden)
    target = scaled("conv1.weight_scale", 1.3)(static_int8(golden))
    assert compare(opdiff, target, golden, *options, "--ignore", "conv1").verdict == "rounding"
    assert compare(opdiff, target, golden, *options, "--include", "conv1").blamed == ["conv1"]
    assert compare(opdiff, target, golden, *options, "--rel-l2", "0.9").verdict == "rounding"
    assert compare(opdiff, halved(golden), golden, "--explain", "conv2").says("on the golden's own inputs")


@pytest.mark.parametrize(
    ("build", "convert", "plant"),
    [
        (cnn, static_int8, scaled("conv1.weight_scale", 1.3)),
        (mlp, operators_int8, scaled("fc1.weight_scale", 0.7)),
        (decoder, halved, wrong_axis),
    ],
)
def test_an_extracted_region_shows_the_same_fault(opdiff, tmp_path, build, convert, plant):
    golden = build()
    options = () if build is decoder else normal_input(golden)
    whole = compare(opdiff, plant(convert(golden)), golden, *options, "--extract", "part")
    for name in ("target.onnx", "golden.onnx"):
        (tmp_path / name).unlink()
    (note,) = (note for note in whole.summary["notes"] if "run opdiff " in note)
    part = opdiff.compare(*note.split("run opdiff ")[1].split())
    assert only_finding(part)["differences"] == only_finding(whole)["differences"]
    assert part.counts["compared"] < whole.counts["compared"]
