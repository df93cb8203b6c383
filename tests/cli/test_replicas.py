"""Tensors that several ranks should hold alike are held against each other."""

import numpy as np
import pytest
from cluster import data_parallel, tensor_parallel, write_runs
from dumps import edited, noise
from networks import WIDTH, act, times, wide
from tensor_files import bfloat16

ALL_REDUCE = "Distributed.all_reduce.1.forward"
WEIGHT = "Module.fc.Linear.forward.0.parameters.weight"


def culprits(outcome):
    return [(finding["tensor"], finding["ranks"], finding["cause"]) for finding in outcome.findings]


def test_an_all_reduce_that_gives_one_rank_slightly_more(opdiff):
    write_runs(tensor_parallel, cast=bfloat16, faults={(2, "all_reduce.1"): times(1.008)})
    assert opdiff.compare("target/step0/rank2", "golden/step0/rank2").verdict == "rounding"
    outcome = opdiff.compare()
    assert culprits(outcome) == [(f"{ALL_REDUCE}.output.0", [2], "replica")]
    assert outcome.says("replicas", "off that of ranks 0-1, 3") and not outcome.says("no majority")
    assert [(row["rank"], row["op"]) for row in outcome.rows if row["state"] == "faulty"] == [("2", ALL_REDUCE)]


def test_of_two_ranks_the_one_further_from_the_golden(opdiff):
    write_runs(tensor_parallel, 2, cast=bfloat16, faults={(0, "all_reduce.1"): times(1.008)})
    outcome = opdiff.compare()
    assert culprits(outcome) == [(f"{ALL_REDUCE}.output.0", [0], "replica")] and outcome.says("no majority")


def test_a_fault_that_the_golden_shows_is_named_once(opdiff):
    write_runs(tensor_parallel, faults={(2, "all_reduce.1"): times(1.5), (2, "all_reduce.2"): times(1.5)})
    outcome = opdiff.compare()
    assert culprits(outcome) == [(f"{ALL_REDUCE}.output.0", [2], "kernel")] and outcome.says("replicas", "ranks 0-1, 3")


@pytest.mark.parametrize("number", [0, 1])
def test_another_ranks_fault_does_not_excuse_unequal_results(opdiff, number):
    write_runs(tensor_parallel, faults={(0, "layers.0.act"): times(1.5), (3, f"all_reduce.{number}"): times(1.1)})
    assert [(finding["op"], finding["ranks"]) for finding in opdiff.compare().findings] == [
        (act(0), [0]),
        (f"Distributed.all_reduce.{number}.forward", [3]),
    ]


@pytest.mark.parametrize("task", ["tensor", "md5"])
def test_a_weight_that_strays_and_stays_so(opdiff, task):
    faults = {(1, "weight.0"): times(1.002), (1, "weight.1"): times(1.002)}
    write_runs(data_parallel, cast=bfloat16, faults=faults, task=task)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(WEIGHT, [1], "replica")] and outcome.findings[0]["pattern"] == "parameter"
    assert outcome.findings[0]["step"] == 0


def test_a_weight_beyond_rounding_is_named_once(opdiff):
    write_runs(data_parallel, faults={(1, "weight.1"): times(1.5)})
    assert culprits(opdiff.compare()) == [(WEIGHT, [1], "weight")]


def test_a_reduced_gradient(opdiff):
    write_runs(data_parallel, cast=bfloat16, faults={(3, "mean.0"): times(1.02)})
    assert culprits(opdiff.compare()) == [("Module.fc.Linear.parameters_grad.weight", [3], "replica")]


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_a_gathered_tensor(opdiff, task):
    def gathering(cluster):
        parts = [cluster.block(rank, 0, noise(16, WIDTH), rank + 1) for rank in range(3)]
        for rank, part in enumerate(parts):
            cluster.communicate(rank, "all_gather_into_tensor", [None, part], np.concatenate([*map(wide, parts)]))

    write_runs(gathering, 3, cast=bfloat16, faults={(0, "all_gather_into_tensor.0"): times(1.005)}, task=task)
    assert culprits(opdiff.compare()) == [("Distributed.all_gather_into_tensor.0.forward.output.0", [0], "replica")]


@pytest.mark.parametrize("task", ["tensor", "statistics", "md5"])
def test_each_rank_may_round_a_sum_its_own_way(opdiff, task):
    def jitter(rank):
        return lambda x: x * (1 + 2.0**-9 * noise(*x.shape, seed=rank + 50))

    faults = {(rank, f"all_reduce.{number}"): jitter(rank) for rank in range(8) for number in range(3)}
    write_runs(tensor_parallel, 8, cast=bfloat16, faults=faults, task=task)
    assert opdiff.compare().verdict == "rounding"


def test_a_statistic_may_be_rounded_another_way(opdiff):
    write_runs(data_parallel, cast=bfloat16, task="statistics")
    with edited("target/step0/rank1/dump.json") as dump:
        dump["data"]["Module.fc.Linear.forward.0"]["parameters"]["weight"]["Norm"] *= 1 + 2.0**-7
    assert opdiff.compare().verdict == "rounding"


def test_what_the_user_ignores_or_tolerates(opdiff):
    write_runs(tensor_parallel, cast=bfloat16, faults={(2, "all_reduce.1"): times(1.008)})
    for options in ("--ignore", "all_reduce"), ("--rel-l2", "10%"):
        assert opdiff.compare("target", "golden", *options).verdict == "rounding"
