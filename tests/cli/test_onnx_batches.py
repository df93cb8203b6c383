"""A free batch axis is tried with one member and with two."""

import numpy as np
import pytest
from onnx_nets import Net, compare


def flattening(sizes, axis="batch"):
    net = Net()
    flat = net.add("Reshape", "flat", net.input("x", [axis, 4, 8]), net.constant("sizes", sizes, np.int64))
    return net.model(net.add("Softmax", "softmax", flat))


@pytest.mark.parametrize("axis", ["batch", "N", None])
def test_a_target_that_mixes_the_members_of_a_batch(opdiff, axis):
    outcome = compare(opdiff, flattening([1, -1], axis), flattening([0, -1], axis))
    assert outcome.verdict == "different" and outcome.says("= 1 or 2")
    assert (outcome.findings[0]["op"], outcome.findings[0]["sample"]) == ("flat", "batch size 2")


def test_a_target_that_is_wrong_only_on_a_batch_of_one(opdiff):
    def centring(*axes):
        net = Net()
        x = net.input("x", ["batch", 1, 8])
        squeezed = net.add("Squeeze", "squeeze", x, *(net.constant("axes", [axis], np.int64) for axis in axes))
        return net.model(net.add("Softmax", "softmax", squeezed, axis=0))

    (finding,) = compare(opdiff, centring(), centring(1)).findings
    assert finding["sample"] == "batch size 1"


def test_a_target_that_cannot_take_a_batch_does_not_pass(opdiff):
    outcome = compare(opdiff, flattening([1, 32]), flattening([0, 32]))
    assert outcome.verdict == "incomplete" and outcome.says("target.onnx: ONNX Runtime cannot run it", "batch size 2")


def test_a_golden_that_cannot_take_one_is_compared_on_one_member(opdiff):
    outcome = compare(opdiff, flattening([1, 32]), flattening([1, 32]))
    assert outcome.verdict == "identical" and outcome.says("golden.onnx does not run on a batch of 2")


def test_a_target_whose_batch_is_frozen_passes_only_for_that_size(opdiff):
    frozen, free = flattening([0, -1], 1), flattening([0, -1])
    outcome = compare(opdiff, frozen, free)
    assert outcome.verdict == "incomplete" and outcome.says("[1, 4, 8]", "[batch, 4, 8]", "--input-shape 'x:1,4,8'")
    assert compare(opdiff, frozen, free, "--input-shape", "x:1,4,8").verdict == "identical"
    assert compare(opdiff, free, frozen).verdict == "identical"


def slicing(start=None, end=2**63 - 1, axis=0, opset=17):
    net = Net()
    x = net.add("Sin", "before", net.input("x", ["batch", 8]))
    bounds = {"starts": [start], "ends": [end], "axes": [axis]}
    if start is not None and opset < 10:
        x = net.add("Slice", "cut", x, **bounds)
    elif start is not None:
        x = net.add("Slice", "cut", x, *(net.constant(name, value, np.int64) for name, value in bounds.items()))
    return net.model(net.add("Atan", "after", x), opset=opset)


@pytest.mark.parametrize(
    ("target", "golden", "said"),
    [
        (slicing(0, 4), slicing(), "first 4 along axis 0, only in the target"),
        (slicing(0, 2), slicing(), "first 2 along axis 0, only in the target"),
        (slicing(0, 4, axis=-2, opset=9), slicing(), "first 4 along axis 0, only in the target"),
        (slicing(0, 4), slicing(0), "first 4 along axis 0, only in the target"),
        (slicing(-4), slicing(), "last 4 along axis 0, only in the target"),
        (slicing(), slicing(0, 4), "first 4 along axis 0, only in the golden"),
    ],
    ids=["lone", "as-large-as-the-sample", "attribute", "paired", "last", "golden"],
)
def test_a_slice_that_only_a_larger_batch_reaches(opdiff, target, golden, said):
    outcome = compare(opdiff, target, golden)
    assert outcome.verdict == "incomplete" and outcome.says(said, "--shape-range"), outcome.text
    assert compare(opdiff, target, golden, "--shape-range", "x:5,8").verdict == "different"


@pytest.mark.parametrize(
    ("target", "golden"),
    [
        (slicing(0, 4), slicing(0, 4)),
        (slicing(), slicing(0)),
        (slicing(0, 2**31 - 1), slicing(0)),
        (slicing(), slicing(0, 8, axis=1)),
    ],
    ids=["both", "to-the-end", "another-end", "fixed-axis"],
)
def test_slices_that_agree_on_any_batch_pass(opdiff, target, golden):
    assert compare(opdiff, target, golden).verdict == "identical"
