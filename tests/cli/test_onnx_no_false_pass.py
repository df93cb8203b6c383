"""Pairs of models whose outputs seem to agree, though they are not the same model."""

import numpy as np
from onnx_nets import Net, compare


def scaled(factor):
    net = Net()
    size = net.add("Abs", "abs", net.input("x", [4, 8]))
    return net.model(net.add("Mul", "scale", size, net.constant("factor", factor)))


def test_large_negative_numbers_are_no_masks(opdiff):
    assert compare(opdiff, scaled(-3e12), scaled(-1e12)).blamed == ["scale"]


def test_renamed_outputs_must_keep_their_order(opdiff):
    def model(prefix, *kinds):
        net = Net()
        x = net.input("x", [4, 8])
        return net.model(*(net.add(kind, f"{prefix}{place}", x) for place, kind in enumerate(kinds)))

    assert compare(opdiff, model("a", "Tanh", "Sigmoid"), model("b", "Tanh", "Sigmoid")).verdict == "identical"
    outcome = compare(opdiff, model("a", "Sigmoid", "Tanh"), model("b", "Tanh", "Sigmoid"))
    assert outcome.status != 0 and outcome.says("a0_out", "in the place of b0_out")


def test_files_named_after_the_inputs_in_another_order_are_ambiguous(opdiff):
    net = Net()
    model = net.model(net.add("Sub", "sub", net.input("a", [2]), net.input("b", [2])))
    for name in "ab":
        np.save(f"{name}.npy", np.ones(2, np.float32))
    outcome = compare(opdiff, model, model, "--input-data", "b.npy,a.npy")
    assert outcome.status == 2 and outcome.says("b.npy,a.npy", "the order decides")
