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
