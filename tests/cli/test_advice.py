"""What a finding says to do next fits its fault."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dumps import call, frame, module, noise, three_ops, write_dump, write_pair
from sharded_nets import write_sharded
from tensor_files import bfloat16, tensor


def explanation(outcome):
    (finding,) = outcome.findings
    return finding["explanation"]


@pytest.mark.parametrize(
    ("target", "golden", "ranks"),
    [
        ({"tp": 2}, {}, "0"),
        ({"tp": 2}, {}, "1"),
        ({}, {"dp": 2}, "0"),
        ({"tp": 4}, {"tp": 2}, "0-1"),
        ({"pp": 2}, {}, "0"),
    ],
)
def test_some_ranks_of_a_sharded_run_are_refused(opdiff, target, golden, ranks):
    write_sharded("target", **target, level="modules", task="statistics")
    write_sharded("golden", **golden, level="modules", task="statistics")
    outcome = opdiff.run("target", "golden", "--ranks", ranks)
    assert outcome.status == 2 and outcome.says("--ranks leaves out", "drop --ranks")
    assert opdiff.compare("target", "golden", "--ranks", "0-3").verdict in ("identical", "rounding")


def train(root, ranks, task, synchronized=True):
    """Least squares by gradient descent, of which the forward passes are dumped."""
    weights = [noise(6, 16, seed=9)] * ranks
    for step in range(3):
        gradients = []
        for rank, (x, w) in enumerate(zip(np.split(noise(8, 16, seed=step), ranks), weights, strict=True)):
            y = x @ w.T
            ops = [
                module("fc.Linear", [x], [y], parameters={"weight": replace(tensor(w), requires_grad=True)}),
                module("act.Tanh", [y], [np.tanh(y)]),
            ]
            write_dump(root, ops, task, step=step, rank=rank)
            gradients.append(y.T @ x / np.float32(len(x)))
        if synchronized:
            gradients = [np.mean(gradients, axis=0)] * ranks
        weights = [w - np.float32(0.01) * gradient for w, gradient in zip(weights, gradients, strict=True)]


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_data_parallel_ranks_whose_weights_part(opdiff, task):
    train("golden", 1, task)
    train("healthy", 2, task)
    train("target", 2, task, synchronized=False)
    assert opdiff.compare("healthy").verdict == "rounding"
    outcome = opdiff.compare()
    assert [(f["op"], f["step"], f["cause"]) for f in outcome.findings] == [
        ("Module.fc.Linear.forward.0", 1, "replica")
    ]
    assert "gradients are all-reduced" in explanation(outcome)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("unreduced", "all-reduce this result"),
        ("doubled", "remove this all-reduce"),
        ("averaged", "operation and group"),
        ("bias on each", "add the bias once"),
    ],
)
def test_faults_of_sharding_have_their_own_advice(opdiff, fault, advice):
    write_sharded("target", tp=2, level="calls", faults={"layers.1.mlp.down": fault})
    write_sharded("golden", level="calls")
    assert advice in explanation(opdiff.compare())


def test_a_finding_that_moves_to_an_all_reduce_takes_its_line(opdiff):
    x, w = noise(4, 16), noise(8, 16, seed=1)

    def ops(x, w, y, total, *between):
        after = call("Torch.tanh", [total], [np.tanh(total)], stack=[frame("net.py", 8, "tanh(y)")])
        return [call("Functional.linear", [x, w, None], [y]), *between, after]

    write_dump("golden", ops(x, w, x @ w.T, x @ w.T))
    shards = list(zip(np.split(x, 2, 1), np.split(w, 2, 1), strict=True))
    terms = [a @ b.T for a, b in shards]
    total = np.maximum(*terms)
    for rank, term in enumerate(terms):
        reduce = call("Distributed.all_reduce", [term], [total], stack=[frame("net.py", 7, "all_reduce(y)")])
        write_dump("target", ops(*shards[rank], term, total, reduce), rank=rank)
    Path("settings.yaml").write_text("layouts:\n  target: {tp: 2}\n")
    outcome = opdiff.compare("target", "golden", "--settings", "settings.yaml")
    assert outcome.blamed == ["Distributed.all_reduce.0.forward"] and "net.py:7" in explanation(outcome)


def test_a_narrower_type_is_suggested_only_where_it_could_explain(opdiff):
    x, counts = noise(512, 64), np.arange(1000)
    zeroed = x * (np.arange(512) != 7).astype(np.float32)[:, None]
    rounded = bfloat16(x).values.astype(np.float32)
    for target, golden, suggested in [
        (counts + (counts == 5), counts, False),
        (zeroed, x, False),
        (rounded, x, True),
        (np.float32([2.31]), np.float32([2.3]), True),
    ]:
        np.save("target.npy", target)
        np.save("golden.npy", golden)
        assert ("--precision" in explanation(opdiff.compare("target.npy", "golden.npy"))) == suggested


def test_statistics_name_the_recorder_s_option_too(opdiff):
    write_pair(three_ops(2.0), three_ops(), "statistics")
    assert "tensors=True" in explanation(opdiff.compare())


@pytest.mark.parametrize(
    ("kind", "factor", "verdict", "told"),
    [
        ("GELU", 1.5, "different", True),
        ("GELU", 1 + 2e-7, "rounding", True),
        ("SiLUActivation", 1 + 2e-7, "rounding", False),
    ],
)
def test_modules_of_other_classes_are_named(opdiff, kind, factor, verdict, told):
    def ops(kind, factor):
        x = noise(4, 8)
        y = np.tanh(x)
        z = y / (1 + np.exp(-y)) * np.float32(factor)
        return [module("a.Tanh", [x], [y]), module(f"b.{kind}", [y], [z]), module("c.Tanh", [z], [np.tanh(z)])]

    write_pair(ops(kind, factor), ops("SiLU", 1))
    outcome = opdiff.compare()
    assert outcome.verdict == verdict
    assert outcome.text.count(f"class is {kind}, against SiLU in the golden") == told
