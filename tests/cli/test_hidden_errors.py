"""Errors that a replay, a mask or a guess of quantization must not hide."""

import numpy as np
import pytest
from dumps import call, module, noise, write_pair
from networks import Net, float32, mlp, softmax
from tensor_files import bfloat16, save

X, Y = noise(16, 16), noise(16, 16, seed=1)
MASK = np.triu(np.ones_like(X), 1)
ATTENTION = "Module.attention.Attention.forward.0"


def attention(fused, scale):
    net = Net(float32)
    x = net.call("Torch.sin", np.sin, net.cast(X))
    if fused:
        y = net.call("Functional.scaled_dot_product_attention", lambda q, k, v: softmax(q @ k.T * scale) @ v, x, x, x)
    else:
        scores = net.call("Tensor.__mul__", np.multiply, net.call("Torch.matmul", np.matmul, x, x.T), scale)
        y = net.call("Torch.matmul", np.matmul, net.call("Torch.softmax", lambda x, _: softmax(x), scores, -1), x)
    y = net.call("Torch.tanh", np.tanh, y)
    for op in net.ops:
        op.parent = ATTENTION
    return [*net.ops, module("attention.Attention", [X], [y])]


@pytest.mark.parametrize(("scale", "blamed"), [(0.25, []), (0.251, [ATTENTION]), (0.3, [ATTENTION])])
def test_a_replay_of_the_last_eager_operator_clears_none_before_it(opdiff, scale, blamed):
    write_pair(attention(False, scale), attention(True, 0.25))
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (len(blamed), blamed)


@pytest.mark.parametrize("cast", [np.float32, bfloat16])
@pytest.mark.parametrize("depth", [-1e4, -65504, -1e9, -1e30])
def test_a_finite_mask_hides_no_wrong_scores(opdiff, depth, cast):
    golden = save("golden.pt", np.float32(MASK * depth + X))
    assert opdiff.compare(save("right.pt", cast(MASK * depth + X)), golden).status == 0
    assert opdiff.compare(save("wrong.pt", cast(MASK * depth + Y)), golden).verdict == "different"


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_nor_does_it_in_a_dump(opdiff, task):
    write_pair(*([call("Torch.foo", [X], [MASK * np.float32(-1e9) + X * factor])] for factor in (2, 1)), task)
    assert opdiff.compare().blamed == ["Torch.foo.0.forward"]


@pytest.mark.parametrize("cast", [np.float32, bfloat16])
@pytest.mark.parametrize(("scores", "depth"), [(1, 1), (1.02, 1), (1.3, 1), (1, 1.05)])
def test_a_shallow_mask_does_not_swamp_a_replay(opdiff, cast, scores, depth):
    def run(cast, faults=None):
        net = Net(cast, faults)
        net.call("Torch.add", np.add, net.cast(20 * X), net.cast(MASK * -1e4))
        return net.ops

    write_pair(run(cast, {"Torch.add": lambda y: y * np.where(MASK > 0, depth, scores)}), run(float32))
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == ((0, []) if scores == depth else (1, ["Torch.add.0.forward"]))


def test_what_is_taken_for_a_mask_is_still_compared(opdiff):
    target, golden = (np.where(MASK > 0, np.float32(depth), X) for depth in (-10050, -10000))
    assert opdiff.compare(save("target.npy", target), save("golden.npy", golden)).verdict == "different"


def grid(levels, axis):
    def quantize(weight):
        step = np.abs(weight).max(axis, keepdims=True) / levels
        return np.round(weight / step) * step

    return quantize


def compare_changed(opdiff, change):
    write_pair(mlp(faults={f"layers.{i}.fc.weight": change for i in range(4)}), mlp())
    outcome = opdiff.compare()
    return outcome.verdict, any("quantized on purpose" in warning for warning in outcome.summary["warnings"])


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight + np.sign(noise(*weight.shape, seed=99)) * np.abs(weight).max() / 20,
        lambda weight: bfloat16(weight).values,
        lambda weight: weight * 1.03,
    ],
    ids=["optimizer step", "cast", "factor"],
)
def test_an_error_of_half_a_step_is_no_grid(opdiff, change):
    assert compare_changed(opdiff, change) == ("different", False)


@pytest.mark.parametrize(
    "change",
    [
        grid(127, None),
        grid(127, 0),
        lambda weight: bfloat16(grid(7, 1)(weight)).values,
        lambda weight: grid(7, 1)(weight.reshape(-1, 16)).reshape(weight.shape),
    ],
    ids=["one scale", "by column", "stored narrow", "in groups"],
)
def test_a_grid_is_found_however_its_scales_are_shared(opdiff, change):
    assert compare_changed(opdiff, change) == ("rounding", True)


def test_a_guessed_pair_that_differs_vouches_for_nothing(opdiff):
    first = call("Torch.sin", [X], [np.sin(X)])
    summed = np.cumsum(np.sin(X), 0)
    write_pair(
        [first, call("NPU.npu_scan", [np.sin(X)], [summed[::-1].copy()])],
        [first, call("Torch.cumsum", [np.sin(X)], [summed])],
    )
    assert opdiff.compare().status != 0


def test_a_masked_row_does_not_agree_with_nan(opdiff):
    write_pair(*([call("Torch.f", [X], [np.full_like(X, value)])] for value in (-np.inf, np.nan)), "statistics")
    assert opdiff.compare().status != 0


def added(factor, **kwargs):
    y = X + np.float32(factor) * Y
    return [call("Torch.add", [X, Y], [y], kwargs=kwargs), call("Torch.tanh", [y], [np.tanh(y)])]


@pytest.mark.parametrize(
    ("sides", "words"),
    [(("target", "golden"), "is 2, against its default"), (("golden", "target"), "is left at its default, against 2")],
)
def test_a_replay_clears_no_argument_that_one_side_lacks(opdiff, sides, words):
    write_pair(added(2, alpha=2), added(1))
    outcome = opdiff.compare(*sides)
    assert [(finding["op"], finding["cause"]) for finding in outcome.findings] == [("Torch.add.0.forward", "argument")]
    assert outcome.says("input alpha", words)


def test_a_default_that_one_side_spells_out_is_no_fault(opdiff):
    write_pair(added(1, alpha=1), added(1))
    assert opdiff.compare().verdict == "identical"


def test_calls_that_one_side_lacks_are_named(opdiff):
    def block(api, function):
        y = function(np.sin(X))
        ops = [call("Torch.sin", [X], [np.sin(X)]), call(api, [np.sin(X)], [y]), call("Torch.cos", [y], [np.cos(y)])]
        for op in ops:
            op.parent = ATTENTION
        return [*ops, module("attention.Attention", [X], [np.cos(y)])]

    write_pair(block("Torch.relu", lambda x: np.maximum(x, 0)), block("Torch.tanh", np.tanh))
    outcome = opdiff.compare()
    assert outcome.says("only the target calls Torch.relu.0.forward") and outcome.says(
        "only the golden calls Torch.tanh.0"
    )
