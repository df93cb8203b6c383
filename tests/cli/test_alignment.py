"""Runs whose counters, names, order or fusion differ pair up with no mapping."""

import numpy as np
import pytest
from dumps import Record, call, noise, write_pair
from networks import Net, act, float32, mlp, softmax, times
from tensor_files import bfloat16

X, Y = noise(8, 16), noise(8, 16, seed=1)


def partners(outcome):
    """The golden's operator for each of the target's that has one."""
    pairs = (row for row in outcome.rows if row["tensor"].endswith(".output.0") and row["golden_tensor"])
    return {row["op"]: row["golden_tensor"].removesuffix(".output.0") for row in pairs}


def unpaired(outcome, side):
    return {row["op"] for row in outcome.rows if row["state"] == f"{side}_only"}


def test_an_extra_call_shifts_the_counters_but_not_the_pairs(opdiff):
    def run(extra):
        net = Net()
        if extra:
            net.call("Torch.mul", np.multiply, Y, 7.0)
        net.call("Torch.mul", np.multiply, net.call("Torch.mul", np.multiply, X, 2.0), 3.0)
        return net.ops

    write_pair(run(extra=True), run(extra=False))
    outcome = opdiff.compare()
    assert outcome.status == 0
    assert partners(outcome) == {f"Torch.mul.{i + 1}.forward": f"Torch.mul.{i}.forward" for i in range(2)}
    assert unpaired(outcome, "target") == {"Torch.mul.0.forward"}


def test_a_fault_is_named_in_both_runs_own_words(opdiff):
    write_pair(mlp(bfloat16, {"layers.2.act": times(1.5)}), mlp(stem="decoder.h"))
    outcome = opdiff.compare()
    assert outcome.blamed == [act(2)]
    assert outcome.findings[0]["golden_ops"] == ["Module.decoder.h.2.act.Tanh.forward.0"]
    assert {row["paired_by"] for row in outcome.rows} == {"structure"}


def test_layers_that_run_in_another_order_pair_by_name(opdiff):
    def run(order):
        net = Net()
        for name in order:
            net.linear(f"{name}_proj", noise(4, 32), seed=ord(name))
        return net.ops

    write_pair(run("vqk"), run("qkv"))
    assert opdiff.compare().verdict == "identical"


def test_calls_that_run_in_another_order_pair_by_their_inputs(opdiff):
    def run(*inputs):
        return [call("Torch.tanh", [x], [np.tanh(x)], number=i) for i, x in enumerate(inputs)]

    write_pair(run(X, 3 * Y), run(3 * Y, X))
    outcome = opdiff.compare()
    assert outcome.verdict == "identical"
    assert partners(outcome)["Torch.tanh.0.forward"] == "Torch.tanh.1.forward"


@pytest.mark.parametrize(
    ("api", "formula", "status"), [("add", np.add, 0), ("mul", np.multiply, 0), ("sub", np.subtract, 1)]
)
def test_operands_may_be_swapped_only_where_they_commute(opdiff, api, formula, status):
    a, b = X, 3 * Y
    write_pair([call(f"Torch.{api}", [b, a], [formula(b, a)])], [call(f"Torch.{api}", [a, b], [formula(a, b)])])
    assert opdiff.compare().status == status


@pytest.mark.parametrize(("factor", "blamed"), [(1, []), (2, ["Torch.sin.1.backward"])])
def test_the_backward_record_of_a_recomputed_call_is_still_judged(opdiff, factor, blamed):
    def forward(number):
        return call("Torch.sin", [X], [np.sin(X)], number=number)

    def backward(number, factor):
        return call("Torch.sin", [Y], [Y * np.cos(X) * factor], number=number, phase="backward")

    loss = call("Torch.sum", [np.sin(X)], [np.sin(X).sum()])
    write_pair([forward(0), loss, forward(1), backward(1, factor)], [forward(0), loss, backward(0, 1)])
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == (len(blamed), blamed)
    assert partners(outcome)["Torch.sin.1.backward"] == "Torch.sin.0.backward"


def rms_norm(net, x, fused):
    gamma = net.cast(1 + noise(16, seed=2) / 4)
    if fused:
        return net.call("NPU.npu_rms_norm", lambda x, g: x * ((x * x).mean(-1)[:, None] + 1e-6) ** -0.5 * g, x, gamma)
    squares = net.call("Tensor.pow", np.power, x, 2)
    mean = net.call("Tensor.mean", lambda x, axis: x.mean(axis, keepdims=True), squares, -1)
    scale = net.call("Torch.rsqrt", lambda x: x**-0.5, net.call("Tensor.__add__", np.add, mean, 1e-6))
    return net.call("Tensor.__mul__", np.multiply, gamma, net.call("Tensor.__mul__", np.multiply, x, scale))


def swiglu(net, x, fused):
    def silu(x):
        return x / (1 + np.exp(-x))

    if fused:
        return net.call("NPU.npu_swiglu", lambda x: silu(x[:, :8]) * x[:, 8:], x)
    return net.call("Tensor.__mul__", np.multiply, net.call("Functional.silu", silu, x[:, :8]), x[:, 8:])


def attention(net, x, fused):
    if fused:
        return net.call("Functional.scaled_dot_product_attention", lambda q, k, v: softmax(q @ k.T / 4) @ v, x, x, x)
    scores = net.call("Tensor.__mul__", np.multiply, net.call("Torch.matmul", np.matmul, x, x.T), 0.25)
    return net.call("Torch.matmul", np.matmul, net.call("Torch.softmax", lambda x, _: softmax(x), scores, -1), x)


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize(
    ("layer", "api", "last"),
    [
        (rms_norm, "NPU.npu_rms_norm", "Tensor.__mul__.1.forward"),
        (swiglu, "NPU.npu_swiglu", "Tensor.__mul__.0.forward"),
        (attention, "Functional.scaled_dot_product_attention", "Torch.matmul.1.forward"),
    ],
)
def test_a_fused_operator_pairs_with_the_end_of_its_eager_form(opdiff, layer, api, last, faulty):
    def run(net, fused):
        net.call("Torch.tanh", np.tanh, layer(net, net.call("Torch.sin", np.sin, net.cast(X)), fused))
        return net.ops

    write_pair(run(Net(bfloat16, {api: times(1.3 if faulty else 1)}), fused=True), run(Net(float32), fused=False))
    outcome = opdiff.compare()
    assert (outcome.status, outcome.blamed) == ((1, [f"{api}.0.forward"]) if faulty else (0, []))
    assert partners(outcome)[f"{api}.0.forward"] == last


def test_a_long_run_finds_its_place_again_after_a_large_insertion(opdiff):
    def run(sizes):
        def sized(size):
            statistics = {"Max": size, "Min": -size, "Mean": size / 8, "Norm": 3 * size}
            return Record(type="torch.Tensor", dtype="torch.float32", shape=[4, 8], **statistics)

        return [call("Torch.roll", [sized(size)], [sized(size)], number=i) for i, size in enumerate(sizes)]

    sizes = np.exp(3 * noise(1800)).tolist()
    write_pair(run(sizes), run(sizes[:500] + sizes[800:]), "statistics")
    outcome = opdiff.compare()
    assert outcome.status == 0
    assert unpaired(outcome, "target") == {f"Torch.roll.{i}.forward" for i in range(500, 800)}


def test_runs_of_other_models_are_incomplete_and_show_names_from_each(opdiff):
    image = noise(1, 3, 8, 8)
    write_pair([call(f"Functional.{api}", [image], [image]) for api in ("conv2d", "relu", "max_pool2d")], mlp())
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete"
    assert "Functional.conv2d.0.forward" in outcome.text and "Module.layers.0.fc.Linear.forward.0" in outcome.text
