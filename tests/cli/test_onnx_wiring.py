"""Faults in how an ONNX graph is put together, and those that only the right inputs reach."""

from pathlib import Path

import numpy as np
import pytest
from onnx_nets import Net, compare, copy, decoder, mlp, only_finding


def rewired(model, node_name, *inputs):
    model = copy(model)
    (node,) = (node for node in model.graph.node if node.name == node_name)
    node.input[:] = inputs
    return model


def chain(*kinds):
    net = Net()
    x = net.linear("fc", net.input("x", [8, 16]), 16, 16)
    for kind in kinds:
        x = net.add(kind, kind.lower(), x)
    return net.model(net.linear("head", x, 16, 16))


def test_a_decoder_that_ignores_its_mask(opdiff):
    golden = decoder(layers=1)
    outcome = compare(opdiff, rewired(golden, "softmax0", "scaled0_out"), golden)
    assert only_finding(outcome)["op"] == "softmax0"


def test_both_branches_of_a_flag_are_tried(opdiff):
    def model(otherwise):
        def branch(name, kind):
            inner = Net()
            return inner.graph(inner.add(kind, name, "x"))

        net = Net()
        net.input("x", [4, 8])
        branches = {"then_branch": branch("then", "Tanh"), "else_branch": branch("else", otherwise)}
        return net.model(net.add("If", "choice", net.input("flag", [], np.bool_), **branches))

    assert compare(opdiff, model("Sigmoid"), model("Relu")).blamed == ["choice"]


def test_outputs_that_hold_nothing_do_not_pass(opdiff):
    def model(kind, *more):
        net = Net()
        x = net.input("x", [4, 8])
        negative = net.add("Sub", "negative", x, net.constant("two", 2))
        return net.model(net.add(kind, "last", negative), *(net.add(other, other, x) for other in more))

    outcome = compare(opdiff, model("Log"), model("Sqrt"))
    assert outcome.verdict == "incomplete" and outcome.says("no finite number in last_out")
    outcome = compare(opdiff, model("Sqrt", "Tanh"), model("Sqrt", "Tanh"))
    assert outcome.verdict == "incomplete" and outcome.says("NaN or infinite in both runs")


def test_an_extra_node_is_the_culprit(opdiff):
    finding = only_finding(compare(opdiff, chain("Tanh", "Softplus"), chain("Softplus")))
    assert (finding["op"], finding["differences"]) == ("tanh", ["tanh (Tanh) is only in the target"])


def test_a_missing_node_is_named(opdiff):
    finding = only_finding(compare(opdiff, chain("Softplus"), chain("Tanh", "Softplus")))
    assert finding["differences"] == ["tanh (Tanh) is only in the golden"]


@pytest.mark.parametrize(("kind", "inputs", "count"), [("Sub", "ba", 2), ("Sub", "ax", 1), ("Add", "xa", 1)])
def test_an_input_from_the_wrong_tensor_is_named(opdiff, kind, inputs, count):
    net = Net()
    x = net.input("x", [4, 8])
    golden = net.model(net.add(kind, "join", net.add("Exp", "a", x), net.add("Cos", "b", x)), "b_out")
    names = [name if name == "x" else f"{name}_out" for name in inputs]
    finding = only_finding(compare(opdiff, rewired(golden, "join", *names), golden))
    assert len(finding["differences"]) == count and finding["differences"][0].startswith("input ")
    assert ("of join is x" if "x" in inputs else "0 of join is b_out, against a_out") in finding["differences"][0]


def test_extract_needs_a_folder(opdiff):
    Path("bug").touch()
    assert compare(opdiff, mlp(), mlp(), "--extract", "bug").says("bug: is a file, but --extract needs a folder")
