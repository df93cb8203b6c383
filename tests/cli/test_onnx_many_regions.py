"""Small regions run side by side in one model, and each must still give what it gives alone."""

import numpy as np
from onnx import TensorProto, helper
from onnx_nets import Net, compare


def chain(net, layers, factors):
    """Every layer reads the same input and the same weight as the others, and leaves out an optional input."""
    x = first = net.input("x", [4, 16])
    shared, highest = net.weight("shared", (16, 16), 0.2), net.constant("highest", 2)
    for layer in range(layers):
        x = net.add("Clip", f"clip{layer}", net.add("MatMul", f"product{layer}", x, shared), "", highest)
        x = net.add("Mul", f"scale{layer}", x, net.constant(f"factor{layer}", factors.get(layer, 0.5)))
        x = net.add("Add", f"add{layer}", x, first)
    return x


def culprits(opdiff, target, golden):
    return {finding["op"] for finding in compare(opdiff, target, golden, "--optimization", "none").findings}


def test_small_faults_under_a_large_one_are_found_in_every_batch(opdiff):
    def model(factors):
        net = Net()
        return net.model(chain(net, 150, factors))

    assert culprits(opdiff, model({0: 1, 1: 0.501, 70: 0.9, 71: 0.501, 148: 0.9, 149: 0.501}), model({})) == {
        f"scale{layer}" for layer in (0, 1, 70, 71, 148, 149)
    }


def test_a_region_that_the_runtime_rejects_costs_no_other_its_replay(opdiff):
    def model(rows, factors):
        net = Net()
        x = chain(net, 3, factors)
        whole = net.add("Cast", "whole", net.add("Mul", "spread", x, net.constant("wide", 100)), to=TensorProto.INT64)
        index = net.add("Mod", "index", whole, net.constant("rows", rows, np.int64))
        return net.model(x, net.add("Gather", "look_up", net.constant("table", np.arange(rows) + 1), index))

    # The golden's indices lie beyond the target's table.
    assert culprits(opdiff, model(4, {0: 1, 1: 0.501}), model(8, {})) >= {"scale0", "scale1"}


def test_a_branch_that_reads_from_outside_is_replayed_among_other_regions(opdiff):
    def model(factors, inner_factor):
        net = Net()
        x = chain(net, 2, factors)
        factor = net.constant("inner_factor", inner_factor)
        result = [helper.make_tensor_value_info("inner", TensorProto.FLOAT, [4, 16])]
        branch = helper.make_graph([helper.make_node("Mul", [x, factor], ["inner"])], "branch", [], result)
        always = net.add("Less", "always", net.add("ReduceMin", "least", "x", keepdims=0), net.constant("large", 1e3))
        return net.model(net.add("If", "choice", always, then_branch=branch, else_branch=branch))

    assert culprits(opdiff, model({0: 1, 1: 0.501}, 1.002), model({}, 1)) == {"scale0", "scale1", "choice"}
