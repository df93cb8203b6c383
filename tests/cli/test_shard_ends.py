"""Where nothing that follows can vouch for what the ranks did, joining still lets no fault pass."""

import numpy as np
import pytest
from dumps import call, noise, write_dump

X, BIAS = noise(8, 16), noise(16, seed=1)
W = [noise(16, 16, seed=seed) / 4 for seed in (2, 3, 4)]


def compare(opdiff, target, golden):
    """Each side has a list of operators for each rank."""
    for root, ranks in (("target", target), ("golden", golden)):
        for rank, ops in enumerate(ranks):
            write_dump(root, ops, rank=rank)
    return opdiff.compare()


def passes(outcome):
    return outcome.verdict in ("identical", "rounding") and not outcome.summary["warnings"]


def linear(x, w, bias=None, number=0):
    return call("Functional.linear", [x, w, bias], [x @ w.T + (0 if bias is None else bias)], number=number)


def backward(gradient, w, number=0):
    return call("Functional.linear", [gradient], [gradient @ w], number=number, phase="backward")


def all_reduce(own, result, number=0, **kwargs):
    return call("Distributed.all_reduce", [own], [result], number=number, kwargs=kwargs)


def two_layers(up=W[0], down=W[1], bias=None):
    return [linear(X, up), linear(X @ up.T, down, bias, number=1)]


def row_parallel(tp, factor=1):
    ranks = [two_layers(*shares) for shares in zip(np.split(W[0], tp), np.split(W[1], tp, 1), strict=True)]
    total = sum(ops[-1].outputs[0] for ops in ranks) * np.float32(factor)
    return [[*ops, all_reduce(ops[-1].outputs[0], total)] for ops in ranks]


@pytest.mark.parametrize("kind", ["sum", "wrong", "max", "alone"])
def test_an_all_reduce_whose_result_nothing_uses(opdiff, kind):
    def net(x, *between):
        first = linear(x, W[0])
        return [first, *between, linear(first.outputs[0], W[1], number=1)]

    own = [noise(32, seed=seed) for seed in (5, 6)]
    results = {"sum": [sum(own)] * 2, "wrong": [own[0] - own[1]] * 2, "max": [np.maximum(*own)] * 2, "alone": own}[kind]
    op = "RedOpType.MAX" if kind == "max" else "RedOpType.SUM"
    target = [net(x, all_reduce(own[i], results[i], op=op)) for i, x in enumerate(np.split(X, 2))]
    outcome = compare(opdiff, target, [net(X)])
    assert outcome.blamed == ["Distributed.all_reduce.0.forward"] if kind == "wrong" else passes(outcome)


@pytest.mark.parametrize("factor", [1, 0.5])
def test_a_last_all_reduce_that_is_wrong_on_all_ranks(opdiff, factor):
    outcome = compare(opdiff, row_parallel(4, factor), [two_layers()])
    assert passes(outcome) if factor == 1 else outcome.verdict == "incomplete" and outcome.says("is not the sum")


def test_a_bias_that_is_never_added(opdiff):
    outcome = compare(opdiff, row_parallel(2), [two_layers(bias=BIAS)])
    assert outcome.verdict == "incomplete" and outcome.says("lacks the bias")


@pytest.mark.parametrize("api", ["Tensor.contiguous", "Functional.softmax"])
def test_only_glue_may_follow_the_last_pair(opdiff, api):
    y = two_layers()[-1].outputs[0]
    outcome = compare(opdiff, [two_layers()], [[*ops, call(api, [y], [y])] for ops in row_parallel(2)])
    assert passes(outcome) if "contiguous" in api else outcome.verdict == "incomplete" and outcome.says("goes on with")


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("fault", ["lacks", "shape"])
def test_shards_of_a_later_batch_that_do_not_join(opdiff, fault, swapped):
    def net(x, w, odd=False):
        first = linear(x, w)
        y = first.outputs[0]
        act = call("Torch.tanh", [y], [np.tanh(y)[1:] if odd else np.tanh(y)])
        return [first, *([] if odd and fault == "lacks" else [act]), linear(x, 2 * w, number=1)]

    batches, shares = np.split(X, 2), np.split(W[0], 2)
    sides = [[net(batches[i // 2], shares[i % 2], i == 3) for i in range(4)], [net(x, W[0]) for x in batches]]
    outcome = compare(opdiff, *(sides[::-1] if swapped else sides))
    assert outcome.blamed == ["Torch.tanh.0.forward"] and outcome.says("fit no layout", "on rank 3")


@pytest.mark.parametrize("reduced", [2, 1, 0])
def test_the_all_reduces_of_the_backward_pass(opdiff, reduced):
    """Two column-parallel layers, of which so many add up their input's gradient."""

    def net(tp, place):
        shares = [np.split(w, tp)[place] for w in W[:2]]
        ops = [linear(X, w, number=i) for i, w in enumerate(shares)]
        for done, i in enumerate((1, 0)):
            gradient = noise(8, 16, seed=7 + i)
            ops.append(backward(np.split(gradient, tp, 1)[place], shares[i], i))
            if tp > 1 and (done < reduced):
                ops.append(all_reduce(ops[-1].outputs[0], gradient @ W[i], done))
        return ops

    outcome = compare(opdiff, [net(2, 0), net(2, 1)], [net(1, 0)])
    assert passes(outcome) == (reduced == 2) and outcome.says("no all-reduce") == (reduced < 2)
    assert outcome.blamed == (["Functional.linear.0.backward"] if reduced == 1 else [])


def test_a_training_run_without_its_last_stage(opdiff):
    def net(tp, place, layers):
        shares = [np.split(w, tp)[place] for w in W[:layers]]
        ops = [linear(X * (i + 1), w, number=i) for i, w in enumerate(shares)]
        for i in reversed(range(layers)):
            gradient = noise(8, 16, seed=7 + i)
            ops.append(backward(np.split(gradient, tp, 1)[place], shares[i], i))
            ops += [all_reduce(ops[-1].outputs[0], gradient @ W[i], layers - 1 - i)] * (tp > 1)
        return ops

    outcome = compare(opdiff, [net(2, 0, 2), net(2, 1, 2)], [net(1, 0, 3)])
    assert outcome.verdict == "incomplete" and outcome.says("has no stage with")
