"""One dump without a golden, and a third run that sets the limits."""

import json
from pathlib import Path

import numpy as np
import pytest
from cluster import data_parallel, tensor_parallel, write_runs
from dumps import call, floats, frame, module, noise, three_ops, write_dump
from networks import times
from tensor_files import bfloat16


def check(opdiff, dump="target"):
    return opdiff.run("check", dump, "-o", "out", folder=Path("out"))


def culprits(outcome):
    return [(finding["op"], finding["ranks"]) for finding in outcome.findings]


@pytest.mark.parametrize(("fault", "blamed"), [(1, []), (1.001, ["Torch.mul.0.forward"])])
def test_operators_are_held_to_their_formulas(opdiff, fault, blamed):
    write_dump("target", three_ops(fault))
    outcome = check(opdiff)
    assert outcome.blamed == blamed and outcome.status == len(blamed) and outcome.summary["checked"]["replayed"] == 3


def overflowing(exponent):
    x = floats(1, exponent)
    with np.errstate(over="ignore"):
        y = np.exp(x)
    return [
        call("Torch.exp", [x], [y], stack=[frame("model.py", 1, "y = exp(x)")]),
        call("Torch.mul", [y, 2], [2 * y]),
    ]


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_the_first_infinity_and_its_rank(opdiff, task):
    for rank, exponent in enumerate([2, 100]):
        write_dump("target", overflowing(exponent), task, rank=rank)
    assert culprits(check(opdiff)) == [("Torch.exp.0.forward", [1])]


def test_a_nan_that_arrives_from_another_rank_is_that_ranks(opdiff):
    write_runs(tensor_parallel, faults={(2, "layers.0.act"): times(np.nan)}, task="statistics")
    ((op, ranks),) = culprits(check(opdiff))
    assert "layers.0.act" in op and ranks == [2]


def test_a_mask_is_no_overflow(opdiff):
    scores = noise(4, 4)
    masked = np.where(np.tri(4), scores, -np.inf).astype(np.float32)
    weights = np.exp(masked) / np.exp(masked).sum(1, keepdims=True)
    ops = [call("Tensor.masked_fill", [scores, np.tri(4) == 0, -np.inf], [masked])]
    write_dump("target", [*ops, call("Torch.softmax", [masked, -1], [weights])])
    assert check(opdiff).status == 0


def test_float16_that_saturates(opdiff):
    x = np.full((2, 2), 300, np.float16)
    write_dump("target", [module("fc.Square", [x], [np.full((2, 2), 65504, np.float16)])], "statistics")
    assert check(opdiff).blamed == ["Module.fc.Square.forward.0"]


@pytest.mark.parametrize("program", [tensor_parallel, data_parallel])
def test_healthy_ranks_pass(opdiff, program):
    write_runs(program, cast=bfloat16)
    assert check(opdiff).status == 0


@pytest.mark.parametrize(
    ("program", "fault", "op"),
    [
        (tensor_parallel, "all_reduce.1", "Distributed.all_reduce.1.forward"),
        (data_parallel, "weight.1", "Module.fc.Linear.forward.0"),
    ],
)
def test_replicas_must_agree(opdiff, program, fault, op):
    write_runs(program, faults={(2, fault): times(1.002)})
    assert culprits(check(opdiff)) == [(op, [2])]


def test_a_linear_module_may_sum_over_the_ranks(opdiff):
    parts = [(noise(4, 8, seed=rank), noise(8, 8, seed=rank + 2)) for rank in range(2)]
    total = sum(x @ weight.T for x, weight in parts)
    for rank, (x, weight) in enumerate(parts):
        write_dump("target", [module("fc.Linear", [x], [total], parameters={"weight": weight})], rank=rank)
    assert check(opdiff).status == 0


def test_overflow_check_writes_msprobes_file(opdiff):
    folders = [write_dump("dump", overflowing(x), "statistics", rank=rank) for rank, x in enumerate([2, 100])]
    assert opdiff.run("msprobe", "overflow_check", "-i", "dump/step0", "-o", "out").status == 0
    (path,) = Path("out").glob("anomaly_analyze_*.json")
    name = "Torch.exp.0.forward"
    assert json.loads(path.read_text()) == {
        "rank_1": [
            {
                "op_name": name,
                "data_info": json.loads((folders[1] / "dump.json").read_text())["data"][name],
                "construct_info": [name],
                "stack_info": [frame("model.py", 1, "y = exp(x)")],
            }
        ]
    }


def test_overflow_check_writes_nothing_for_a_finite_run(opdiff):
    write_dump("dump", overflowing(2), "statistics")
    assert opdiff.run("msprobe", "overflow_check", "-i", "dump/step0", "-o", "out").status == 0
    assert not list(Path("out").glob("*"))


@pytest.mark.parametrize(
    ("spoil", "verdict"),
    [
        (lambda x: x, "rounding"),
        (lambda x: 1.05 * x, "different"),
        (lambda x: x + 0.05 * noise(64, 512, seed=3), "different"),
        (lambda x: x * (np.arange(64) != 9)[:, None], "different"),
    ],
    ids=["sound", "scale", "noise", "row"],
)
def test_a_healthy_run_sets_the_limits(opdiff, spoil, verdict):
    golden = noise(64, 512)
    np.save("golden.npy", golden)
    np.save("sound.npy", (golden + 0.015 * noise(64, 512, seed=1)).astype(np.float16))
    np.save("target.npy", spoil(golden + 0.015 * noise(64, 512, seed=2)).astype(np.float16))
    alone = opdiff.compare("target.npy", "golden.npy")
    assert alone.verdict == "different" and (alone.says("--healthy") or verdict == "different")
    assert opdiff.compare("target.npy", "golden.npy", "--healthy", "sound.npy").verdict == verdict
