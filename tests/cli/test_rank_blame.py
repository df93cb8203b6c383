"""An error is followed back to the rank and the operator where it began."""

from functools import partial

import numpy as np
import pytest
from cluster import data_parallel, group_of, pipeline, tensor_parallel, write_runs
from dumps import noise
from networks import WIDTH, act, fc, setting, times, wide
from tensor_files import bfloat16

TASKS = pytest.mark.parametrize("task", ["tensor", "statistics"])
RECORDED = pytest.mark.parametrize("recorded", [True, False], ids=["calls", "modules"])


def culprits(outcome):
    assert outcome.verdict == "different"
    return [(finding["op"], finding["ranks"]) for finding in outcome.findings]


def reached(finding):
    return [(way["ranks"], way["through"]) for way in finding["reaches"]]


def states(outcome, tensor):
    return [row["state"] for row in outcome.rows if row["tensor"] == tensor]


def all_reduce(number):
    return f"Distributed.all_reduce.{number}.forward"


@TASKS
def test_an_all_reduce_spreads_one_finding(opdiff, task):
    write_runs(tensor_parallel, 8, faults={(1, "layers.1.act"): times(1.5)}, task=task)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(1), [1])]
    assert outcome.says("reaches", f"ranks 0, 2-7 through {all_reduce(1)}")
    assert outcome.findings[0]["reaches"] == [
        {"ranks": [0, 2, 3, 4, 5, 6, 7], "step": 0, "through": all_reduce(1), "recorded": True}
    ]
    assert states(outcome, f"{all_reduce(1)}.output.0") == ["inherited"] * 8


@TASKS
@pytest.mark.parametrize("inside", [True, False])
def test_an_all_reduce_that_was_not_recorded(opdiff, task, inside):
    write_runs(tensor_parallel, faults={(2, "layers.1.act"): times(1.5)}, task=task, recorded=False, inside=inside)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(1), [2])]
    shows_in = "Module.layers.1.sum.Linear.forward.0.output.0" if inside else f"{fc(2)}.input.0"
    assert reached(outcome.findings[0]) == [([0, 1, 3], shows_in)] and outcome.says("was not recorded")
    assert states(outcome, shows_in) == ["inherited"] * 4


@TASKS
def test_a_reduce_scatter_that_was_not_recorded(opdiff, task):
    def sequence_parallel(cluster):
        x = noise(16, WIDTH)
        total = sum(wide(cluster.block(rank, 0, x, rank + 1)) for rank in range(2))
        for net, rows in zip(cluster.nets, np.split(total, 2), strict=True):
            net.linear("head", net.cast(rows), seed=7)

    write_runs(sequence_parallel, 2, faults={(1, "layers.0.act"): times(1.5)}, task=task)
    assert culprits(opdiff.compare()) == [(act(0), [1])]


@TASKS
@RECORDED
@pytest.mark.parametrize("program", [tensor_parallel, partial(pipeline, upwards=True), data_parallel])
def test_healthy_bfloat16(opdiff, program, recorded, task):
    write_runs(program, cast=bfloat16, task=task, recorded=recorded)
    outcome = opdiff.compare()
    assert outcome.verdict == "rounding", outcome.text
    assert {row["state"] for row in outcome.rows} <= {"rounding", "identical", "ignored"}


@RECORDED
def test_a_stage_starts_with_the_rounding_of_those_before_it(opdiff, recorded):
    write_runs(pipeline, 2, cast=bfloat16, recorded=recorded, depth=60, upwards=True)
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.summary["warnings"]) == ("rounding", [])
    assert {row["state"] for row in outcome.rows} == {"rounding"}
    # Its own run cannot tell that from a fault.
    alone = opdiff.compare("target", "golden", "--ranks", "1")
    assert alone.verdict == "different" and alone.says("rank 0 was not compared")


def test_the_rounding_that_a_stage_receives_excuses_no_limit_of_the_user(opdiff):
    write_runs(pipeline, 2, cast=bfloat16, depth=60, upwards=True)
    outcome = opdiff.compare("target", "golden", "--tolerance", "recv:rel_l2=1e-4")
    assert culprits(outcome) == [("Distributed.recv.0.forward", [1])] and outcome.says("above the limit")


def test_rank_0_is_taken_for_a_first_stage_until_another_vouches_for_it(opdiff):
    write_runs(pipeline, 2, cast=bfloat16, recorded=False, depth=60)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(f"{fc(0)}.input.0", "another rank sent it so")


@RECORDED
def test_groups_that_never_talk(opdiff, recorded):
    faults = {(0, "layers.0.act"): times(1.5), (3, "all_reduce.1"): setting(np.s_[:2], 0)}
    write_runs(tensor_parallel, faults=faults, recorded=recorded, groups=[[0, 1], [2, 3]])
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(0), [0]), (all_reduce(1) if recorded else fc(2), [3])]
    assert [[ranks for ranks, _ in reached(finding)] for finding in outcome.findings] == [[[1]], [[2]]]


@RECORDED
def test_a_second_fault_with_evidence_of_its_own(opdiff, recorded):
    faults = {(3, "layers.0.act"): times(1.5), (0, "layers.2.fc"): setting(np.s_[:2], 0)}
    write_runs(tensor_parallel, faults=faults, recorded=recorded)
    assert culprits(opdiff.compare()) == [(act(0), [3]), (fc(2), [0])]


@pytest.mark.parametrize(("task", "recorded"), [("tensor", False), ("statistics", True)])
def test_two_ranks_fail_before_they_talk(opdiff, task, recorded):
    faults = {(0, "layers.1.fc"): times(1.5), (1, "layers.1.act"): times(0.5)}
    write_runs(tensor_parallel, faults=faults, task=task, recorded=recorded)
    assert culprits(opdiff.compare()) == [(fc(1), [0]), (act(1), [1])]


def test_two_ranks_fail_alike_in_other_layers(opdiff):
    faults = {(0, "layers.0.act"): times(1.5), (3, "layers.2.act"): times(1.5)}
    write_runs(tensor_parallel, faults=faults, groups=[[0, 1], [2, 3]])
    assert culprits(opdiff.compare()) == [(act(0), [0]), (act(2), [3])]


def test_two_ranks_fail_in_one_operator_in_other_ways(opdiff):
    write_runs(tensor_parallel, faults={(0, "layers.1.act"): times(1.5), (2, "layers.1.act"): setting(np.s_[:2], 0)})
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(1), [0]), (act(1), [2])]
    assert [finding["pattern"] for finding in outcome.findings] == ["scale", "region"]


@TASKS
@RECORDED
def test_a_fault_that_all_ranks_make(opdiff, recorded, task):
    write_runs(tensor_parallel, faults={"layers.1.act": times(1.5)}, task=task, recorded=recorded)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(1), [0, 1, 2, 3])] and outcome.findings[0]["reaches"] == []
    assert outcome.says("found on", "ranks 0-3") and not outcome.says("also in")


@TASKS
def test_a_collective_with_sound_inputs_is_the_culprit(opdiff, task):
    write_runs(tensor_parallel, faults={"all_reduce.1": times(0.25)}, task=task)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(all_reduce(1), [0, 1, 2, 3])]
    assert outcome.says("nothing wrong came from ranks 0-3") and not outcome.says("compare the other ranks")


def test_a_wrong_sum_that_was_not_recorded_leaves_the_rank_in_doubt(opdiff):
    write_runs(tensor_parallel, faults={"all_reduce.1": times(0.25)}, recorded=False, inside=True)
    outcome = opdiff.compare()
    assert culprits(outcome) == [("Module.layers.1.sum.Linear.forward.0", [0, 1, 2, 3])]
    assert outcome.says("doubt", "one of them alone")


@TASKS
@pytest.mark.parametrize("way", ["send", "isend", "batch"])
def test_a_pipeline_whose_first_stage_is_the_highest_rank(opdiff, way, task):
    write_runs(pipeline, faults={(3, "layers.7.act"): times(1.5)}, task=task, way=way)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(7), [3])]
    api = {"send": "recv", "isend": "irecv", "batch": "batch_isend_irecv"}[way]
    assert reached(outcome.findings[0]) == [([0, 1, 2], f"Distributed.{api}.0.forward")]


@TASKS
@pytest.mark.parametrize("layer", [3, 6])
def test_a_pipeline_of_modules(opdiff, layer, task):
    write_runs(pipeline, faults={(2, f"layers.{layer}.act"): times(1.5)}, task=task, recorded=False)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(layer), [2])]
    assert reached(outcome.findings[0]) == [([0, 1], f"{fc(0)}.input.0")]


def test_a_cast_between_stages(opdiff):
    def stages(cluster):
        x = cluster.block(1, 0, noise(16, WIDTH), 1)
        cluster.block(0, 0, bfloat16(x), 2)

    write_runs(stages, 2, faults={(1, "layers.0.act"): times(1.5)})
    assert culprits(opdiff.compare()) == [(act(0), [1])]


@pytest.mark.parametrize("factor", [1.5, 1.0001])
def test_a_receive_that_spoils_what_was_sent(opdiff, factor):
    write_runs(pipeline, faults={(1, "recv.0"): times(factor)})
    outcome = opdiff.compare()
    assert culprits(outcome) == [("Distributed.recv.0.forward", [1])]
    assert outcome.says("nothing wrong came from rank 2") and outcome.says("reaches", "rank 0")
    assert states(outcome, "Distributed.recv.0.forward.output.0")[:2] == ["inherited", "faulty"]


def rooted(cluster, api):
    """Rank 2 is the root of the ranks 1 to 3."""
    group = [1, 2, 3]
    x = {rank: cluster.block(rank, 0, noise(16, WIDTH), rank + 1) for rank in range(4)}
    results = {
        "broadcast": lambda rank: ([x[rank], 2], x[2]),
        "scatter": lambda rank: ([None, [x[2]] * 3 if rank == 2 else None, 2], x[2]),
        "reduce": lambda rank: ([x[rank], 2], x[1] + x[2] + x[3] if rank == 2 else x[rank]),
    }
    for rank in range(4):
        y = cluster.communicate(rank, api, *results[api](rank), group=group_of(group)) if rank in group else x[rank]
        cluster.block(rank, 1, y, 9)


@pytest.mark.parametrize(
    ("api", "rank", "spread"),
    [
        ("broadcast", 2, [[1, 3]]),
        ("broadcast", 1, []),
        ("scatter", 2, [[1, 3]]),
        ("reduce", 1, [[2]]),
        ("reduce", 2, []),
    ],
)
def test_roots(opdiff, api, rank, spread):
    write_runs(rooted, faults={(rank, "layers.0.act"): times(1.5)}, api=api)
    outcome = opdiff.compare()
    assert culprits(outcome) == [(act(0), [rank])]
    assert [ranks for ranks, _ in reached(outcome.findings[0])] == spread


def test_a_fault_on_a_rank_that_only_listens_excuses_no_broadcast(opdiff):
    write_runs(rooted, faults={(1, "layers.0.act"): times(1.5), (3, "broadcast.0"): times(2)}, api="broadcast")
    assert culprits(opdiff.compare()) == [(act(0), [1]), ("Distributed.broadcast.0.forward", [3])]


@RECORDED
def test_the_guilty_rank_was_left_out(opdiff, recorded):
    write_runs(tensor_parallel, faults={(3, "layers.1.act"): times(1.5)}, recorded=recorded)
    outcome = opdiff.compare("target", "golden", "--ranks", "0-1")
    assert culprits(outcome) == [(all_reduce(1) if recorded else fc(2), [0, 1])]
    assert outcome.findings[0]["ranks_not_compared"] == [2, 3]
    assert outcome.says("ranks 2-3 were not compared") and outcome.says("next", "compare ranks 2-3 too")


def test_the_guilty_rank_is_unreadable(opdiff, tmp_path):
    write_runs(tensor_parallel, faults={(1, "layers.1.act"): times(1.5)}, groups=[[0, 1], [2, 3]])
    for rank in 1, 3:
        (tmp_path / f"target/step0/rank{rank}/dump.json").write_text("?")
    assert [finding["ranks_not_compared"] for finding in opdiff.compare().findings] == [[1]]


@TASKS
def test_a_fault_of_one_step_is_in_every_weight_of_the_next(opdiff, task):
    write_runs(data_parallel, faults={(2, "act.0"): times(1.5)}, task=task)
    outcome = opdiff.compare()
    assert culprits(outcome) == [("Module.act.Tanh.forward.0", [2])]
    assert states(outcome, "Module.fc.Linear.forward.0.parameters.weight")[4:] == ["inherited"] * 4


@TASKS
def test_even_if_no_gradient_was_recorded(opdiff, task):
    def forward_only(cluster):
        return [[ops[:-1] for ops in ranks] for ranks in data_parallel(cluster)]

    write_runs(forward_only, faults={(2, "act.0"): times(1.5)}, task=task)
    outcome = opdiff.compare()
    assert culprits(outcome) == [("Module.act.Tanh.forward.0", [2])]
    assert outcome.says("reaches", "ranks 0-1, 3 in step 1, first in Module.fc.Linear.forward.0.parameters.weight")
