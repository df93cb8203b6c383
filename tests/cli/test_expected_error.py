"""Large differences that are no fault, each beside the fault that it must not hide."""

import numpy as np
import pytest
from dumps import Op, call, module, noise, write_dump, write_pair
from networks import Net, fc, float16, float32, mlp, setting, softmax
from tensor_files import bfloat16

X = noise(16, 32)


@pytest.mark.parametrize("task", ["tensor", "statistics", "md5"])
@pytest.mark.parametrize("cast", [bfloat16, float16])
def test_a_healthy_narrow_run_is_rounding(opdiff, cast, task):
    write_pair(mlp(cast, depth=8), mlp(depth=8), task)
    assert opdiff.compare().verdict == "rounding"


@pytest.mark.parametrize(("factor", "blamed"), [(1, []), (1.03, ["NPU.gated.0.forward"])])
def test_noise_in_an_input_does_not_excuse_a_change_of_scale(opdiff, factor, blamed):
    def run(cast, error, factor):
        x = noise(256, 128)
        hidden = x + error * noise(256, 128, seed=1)
        gated = factor * hidden[:, :64] / (1 + np.exp(-hidden[:, :64])) * hidden[:, 64:]
        return [call("NPU.fused", [cast(x)], [cast(hidden)]), call("NPU.gated", [cast(hidden)], [cast(gated)])]

    write_pair(run(bfloat16, 0.007, factor), run(float32, 0, 1))
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (len(blamed), blamed)


@pytest.mark.parametrize(("diagonal", "verdict"), [(1, "rounding"), (2, "different")])
def test_masks_may_differ_in_depth_but_not_in_what_they_hide(opdiff, diagonal, verdict):
    def run(cast, lowest, diagonal):
        net = Net(cast)
        mask = cast(np.triu(np.full((16, 32), lowest), diagonal))
        net.call("Torch.softmax", lambda x, _: softmax(x), net.call("Torch.add", np.add, cast(X), mask), -1)
        return net.ops

    write_pair(run(float16, -65504, diagonal), run(float32, np.finfo(np.float32).min, 1))
    assert opdiff.compare().verdict == verdict


@pytest.mark.parametrize(("size", "verdict"), [(1e-3, "rounding"), (1, "different")])
def test_a_gradient_that_is_zero_in_theory_holds_only_noise(opdiff, size, verdict):
    def run(cast, of_bias):
        gradients = {"weight": [cast(noise(32, 32))], "bias": [cast(of_bias)]}
        return [call("Torch.neg", [cast(X)], [cast(-X)]), Op("Module.k.Linear.parameters_grad.0", outputs=gradients)]

    write_pair(run(bfloat16, size * noise(32, seed=1)), run(float32, 1e-8 * noise(32, seed=2)))
    assert opdiff.compare().verdict == verdict


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize(("factor", "blamed"), [(1, []), (2, ["Torch.relu.0.backward"])])
def test_a_gate_that_rounding_flips_is_no_fault_of_its_backward_pass(opdiff, task, factor, blamed):
    def run(cast, near_zero, factor):
        x, incoming = setting(np.s_[0, :8], near_zero)(X), noise(16, 32, seed=1)
        backward = call("Torch.relu", [cast(incoming)], [cast(incoming * (x > 0) * factor)], phase="backward")
        return [call("Torch.relu", [cast(x)], [cast(np.maximum(x, 0))]), backward]

    write_pair(run(bfloat16, -1e-3, factor), run(float32, 1e-3, 1), task)
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (len(blamed), blamed)


def routed(cast, scores, chosen):
    chosen = np.array([[chosen]])
    top = call("Torch.topk", [cast([scores]), 1], [cast(np.take(scores, chosen)), chosen])
    return [top, call("Torch.index_select", [cast(X), 0, chosen], [cast(X[chosen[0]])])]


def test_a_choice_that_rounding_tips_is_a_stated_doubt(opdiff):
    write_pair(routed(bfloat16, [0.1, 0.504, 0.5, 0.2], 1), routed(float32, [0.1, 0.501, 0.502, 0.2], 2))
    outcome = opdiff.compare()
    assert outcome.verdict == "rounding"
    assert "tipped a discrete choice" in outcome.summary["warnings"][0]


def test_a_choice_that_was_not_close_is_a_fault(opdiff):
    scores = [0.1, 0.501, 0.502, 0.2]
    write_pair(routed(bfloat16, scores, 3), routed(float32, scores, 2))
    assert opdiff.compare().blamed == ["Torch.topk.0.forward"]


def on_grid(levels):
    def quantize(weight):
        step = np.abs(weight).max(1, keepdims=True) / levels
        return np.round(weight / step) * step

    return quantize


INT8 = {f"layers.{i}.fc.weight": on_grid(127) for i in range(4)}


@pytest.mark.parametrize(("levels", "name"), [(127, "int8"), (7, "int4")])
def test_quantized_weights_are_recognised(opdiff, levels, name):
    write_pair(mlp(faults=dict.fromkeys(INT8, on_grid(levels))), mlp())
    outcome = opdiff.compare()
    assert outcome.verdict == "rounding"
    assert f"quantized on purpose ({name} weights)" in outcome.summary["warnings"][0]
    assert opdiff.compare("target", "golden", "--quantized", "none").verdict == "different"


def test_one_badly_quantized_weight_is_named(opdiff):
    write_pair(mlp(faults=INT8 | {"layers.2.fc.weight": on_grid(7)}), mlp())
    assert [finding["tensor"] for finding in opdiff.compare().findings] == [f"{fc(2)}.parameters.weight"]


def test_statistics_need_to_be_told_of_quantization(opdiff):
    write_pair(mlp(faults=INT8), mlp(), "statistics")
    assert opdiff.compare().verdict == "different"
    assert opdiff.compare("target", "golden", "--quantized", "int8").verdict == "rounding"


@pytest.mark.parametrize(("steps", "blamed"), [(255, []), (15, ["Module.fc2.Linear.forward.0"])])
def test_quantized_activations_are_recognised_and_a_coarse_layer_is_named(opdiff, steps, blamed):
    def run(steps_by_layer):
        ops, x = [], X
        for i, steps in enumerate(steps_by_layer):
            weight, step = noise(32, 32, seed=i + 1) / 6, np.ptp(x) / steps
            y = np.round(x / step) * step @ weight.T
            ops.append(module(f"fc{i}.Linear", [x], [y], parameters={"weight": weight}))
            x = y
        return ops

    write_pair(run([255, 255, steps, 255, 255]), run([1e9] * 5))
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (len(blamed), blamed)
    assert "quantized on purpose (activations)" in outcome.summary["warnings"][0]


@pytest.mark.parametrize("filler", ["Tensor.copy_", "Distributed.recv"])
def test_memory_that_nobody_has_written_is_no_fault(opdiff, filler):
    def run(garbage):
        fill = call(filler, [garbage, X if filler == "Tensor.copy_" else 1], [X])
        return [call("Torch.empty", [16, 32], [garbage]), fill, call("Torch.neg", [X], [-X])]

    write_pair(run(np.full_like(X, np.nan)), run(1e30 * noise(16, 32, seed=1)))
    outcome = opdiff.compare()
    assert outcome.status == 0
    assert outcome.row("Torch.empty.0.forward.output.0")["note"] == "it is memory that nobody has written"


@pytest.mark.parametrize(
    ("list_type", "group_list"),
    [
        (0, [5, 12]),  # Where each group ends.
        (1, [5, 7]),  # How many rows each has.
    ],
)
@pytest.mark.parametrize(("first_bad_row", "blamed"), [(12, []), (10, ["NPU.npu_grouped_matmul.0.forward"])])
def test_only_the_tail_of_a_grouped_matmul_is_unwritten(opdiff, list_type, group_list, first_bad_row, blamed):
    def run(tail, garbage):
        weights = noise(2, 32, 32)
        y = setting(np.s_[tail:], garbage)(np.concatenate([X[:5] @ weights[0], X[5:] @ weights[1]]))
        groups = {"group_list": np.array(group_list), "split_item": 2, "group_type": 0, "group_list_type": list_type}
        return [call("NPU.npu_grouped_matmul", [[X], [weights]], [y], kwargs=groups)]

    write_pair(run(first_bad_row, 1e9), run(12, 0))
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (len(blamed), blamed)


def test_dropout_is_reported_once_as_randomness_with_the_remedy(opdiff):
    def run(seed):
        net, x = Net(), X
        for i in range(2):
            kept = noise(16, 32, seed=seed + i) > 0
            x = net.call("Functional.dropout", lambda x, *_, kept=kept: 2 * x * kept, x, 0.5, True)
        return net.ops

    write_pair(run(10), run(20))
    (finding,) = opdiff.compare().findings
    assert (finding["op"], finding["cause"]) == ("Functional.dropout.0.forward", "randomness")
    assert "model.eval()" in finding["explanation"]


@pytest.mark.parametrize(
    ("api", "formula", "verdict"),
    [
        ("tanh", np.tanh, "rounding"),
        ("abs", np.abs, "different"),
        ("neg", np.negative, "different"),
    ],
)
def test_a_float16_overflow_is_a_fault_unless_it_is_absorbed(opdiff, api, formula, verdict):
    def run(cast):
        net = Net(cast)
        net.call(f"Torch.{api}", formula, net.call("Torch.mul", np.multiply, cast(setting((3, 4), 900)(X)), 100.0))
        return net.ops

    write_pair(run(float16), run(float32))
    outcome = opdiff.compare()
    assert outcome.verdict == verdict
    assert ("overflows float16" in outcome.text) == (verdict == "rounding")


@pytest.mark.parametrize(("factor", "blamed"), [(1, []), (1.5, [fc(2)])])
def test_weights_may_drift_apart_in_an_optimizer_step(opdiff, factor, blamed):
    def step(cast, faults):
        return [*mlp(cast, faults), module("layers.3.Block", [cast(X)], [cast(X)], phase="backward")]

    # Rounding has turned one step in fifty around.
    right = 5e-3 * np.sign(noise(32, 32, seed=9))
    turned = np.where(noise(32, 32, seed=10) > 2, -right, right)
    stepped = {f"layers.{i}.fc.weight": lambda w: w + right for i in range(4)}
    moved = {name: lambda w: w + turned for name in stepped}
    moved["layers.2.fc.weight"] = lambda w: factor * moved["layers.0.fc.weight"](w)
    write_pair(step(float16, {}), step(float32, {}))
    write_dump("target", step(float16, moved), step=1)
    write_dump("golden", step(float32, stepped), step=1)
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (len(blamed), blamed)
