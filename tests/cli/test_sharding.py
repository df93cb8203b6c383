"""Runs in different parallel layouts are joined, and joining hides no fault."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from dumps import edited
from networks import setting, times
from sharded_nets import on_rank, weights, write_sharded
from tensor_files import bfloat16

DOWN, QKV, ACT, NORM = "layers.1.mlp.down", "layers.1.attn.qkv", "layers.1.mlp.act", "layers.1.mlp_norm"
DOWN_CALL = "Functional.linear.7.forward"


def compare(opdiff, target, golden=None, *options, **both):
    write_sharded("target", **target, **both)
    write_sharded("golden", **(golden or {}), **both)
    return opdiff.compare("target", "golden", *options)


def widths(outcome):
    return {
        side["side"]: (side["tp"], side["pp"], side["dp"], side["micro_batches"]) for side in outcome.summary["layouts"]
    }


def found(outcome):
    return [(finding["op"], finding["rank"], finding["pattern"]) for finding in outcome.findings]


def settings(text):
    Path("settings.yaml").write_text(text)
    return "--settings", "settings.yaml"


@pytest.mark.parametrize(("target", "golden"), [({"tp": 2}, {}), ({}, {"tp": 2})])
def test_the_joined_ranks_may_be_listed_but_no_others(opdiff, target, golden):
    assert compare(opdiff, target, golden, "--ranks", "0,1").verdict in ("identical", "rounding")
    outcome = opdiff.compare("target", "golden", "--ranks", "0,1,2")
    assert outcome.verdict == "incomplete" and outcome.says("has no rank 2")


@pytest.mark.parametrize(
    ("target", "golden", "level", "task"),
    [
        ({"tp": 2}, {}, "calls", "tensor"),
        ({"tp": 4, "cast": bfloat16}, {}, "mix", "tensor"),
        ({"tp": 4, "cast": bfloat16}, {}, "calls", "statistics"),
        ({"tp": 2, "padded": True}, {}, "modules", "tensor"),
        ({"tp": 2, "faults": {DOWN: "bias on the first"}}, {}, "calls", "tensor"),
        ({}, {"tp": 2}, "mix", "tensor"),
        ({"tp": 2}, {"tp": 4}, "mix", "tensor"),
        ({"tp": 4}, {"tp": 2}, "modules", "md5"),
        ({"tp": 4, "cast": bfloat16}, {"tp": 2}, "calls", "statistics"),
        ({}, {"tp": 4}, "calls", "statistics"),
        ({"dp": 2}, {}, "mix", "tensor"),
        ({"dp": 4}, {"dp": 2}, "modules", "statistics"),
        ({"pp": 4}, {}, "modules", "tensor"),
        ({"pp": 2, "micro": 2}, {}, "calls", "tensor"),
        ({"pp": 2, "micro": 2}, {"pp": 4, "micro": 2}, "modules", "statistics"),
        ({"tp": 2, "dp": 2}, {"tp": 2}, "calls", "tensor"),
        ({"tp": 2, "pp": 2, "dp": 2}, {}, "modules", "tensor"),
    ],
)
def test_healthy_layouts(opdiff, target, golden, level, task):
    outcome = compare(opdiff, target, golden, level=level, task=task)
    # A sum of shards has other bits than one product, which checksums cannot tell from a fault.
    assert outcome.verdict in (["incomplete"] if task == "md5" else ["identical", "rounding"])
    assert outcome.counts["not_compared"] == 0 and len(outcome.summary["warnings"]) == (task == "md5")
    folded = target.get("micro") != golden.get("micro")
    assert widths(outcome) == {
        side: (own.get("tp", 1), own.get("pp", 1), own.get("dp", 1), own.get("micro", 1) if folded else 1)
        for side, own in (("target", target), ("golden", golden))
        if own
    }


def test_what_was_inferred_is_shown(opdiff):
    outcome = compare(opdiff, {"tp": 2, "padded": True}, None, "--explain", QKV)
    layouts = {
        f"Module.{QKV}.Linear.forward.0.input.0": "replica",
        f"Module.{QKV}.Linear.forward.0.parameters.weight": "slice of axis 0 in sections 2:1:1",
        "Module.layers.1.mlp.gate_up.Linear.forward.0.output.0": "slice of axis 2 in sections 1:1",
        "Functional.softmax.1.forward.output.0": "slice of axis 0 in 4 sections",
        f"{DOWN_CALL}.output.0": "partial sum plus the bias",
        "Module.head.Linear.forward.0.output.0": "slice of axis 2 with padding",
    }
    assert {name: outcome.row(name)["layout"] for name in layouts} == layouts
    assert outcome.says("The target is read as tp 2", "8 partial sums")
    assert outcome.says("slice of axis 1 of the weights of attn.out and mlp.down")
    assert outcome.says("parameter weight", "slice of axis 0 in sections 2:1:1")


def test_joined_statistics_are_those_of_the_whole(opdiff):
    outcome = compare(opdiff, {"tp": 4}, task="statistics")
    whole = weights(QKV, 32, 16)
    row = outcome.row(f"Module.{QKV}.Linear.forward.0.parameters.weight")
    expected = [whole.max(), whole.min(), whole.mean(), np.linalg.norm(whole)]
    assert [float(row[name]) for name in ("max", "min", "mean", "norm")] == pytest.approx(expected, rel=1e-5)
    partial = outcome.row(f"{DOWN_CALL}.output.0")
    assert (partial["max"], partial["norm"]) == ("", "") and outcome.says("the mean alone")
    assert float(partial["mean"]) == pytest.approx(float(partial["golden_mean"]), abs=1e-6)


def share_of(order):
    return lambda _, place: np.split(weights(DOWN, 16, 24), len(order), axis=1)[order[place]]


@pytest.mark.parametrize(
    ("level", "faults", "finding", "words"),
    [
        (
            "modules",
            {f"{DOWN}.weight": share_of([1, 0, 2, 3])},
            (f"Module.{DOWN}.Linear.forward.0", None, "parameter"),
            "",
        ),
        ("calls", {f"{DOWN}.weight": share_of([0, 1, 2, 2])}, (DOWN_CALL, 3, "parameter"), "share of rank 3"),
        ("modules", {QKV: "unfused"}, (f"Module.{QKV}.Linear.forward.0", None, "parameter"), "in other layers"),
        ("calls", {DOWN: "unreduced"}, (DOWN_CALL, None, "other"), "no all-reduce"),
        ("modules", {DOWN: "unreduced"}, (f"Module.{DOWN}.Linear.forward.0", None, "other"), ""),
        ("calls", {DOWN: "doubled"}, ("Distributed.all_reduce.4.forward", None, "other"), "repeats an earlier one"),
        ("mix", {DOWN: "averaged"}, ("Distributed.all_reduce.3.forward", None, "other"), "not the sum"),
        ("calls", {DOWN: "lost"}, ("Distributed.all_reduce.3.forward", 3, "other"), "not the sum"),
        ("mix", {DOWN: "bias on each"}, (DOWN_CALL, None, "other"), "adds the whole bias"),
        ("calls", {DOWN: on_rank(2, times(1.5))}, (DOWN_CALL, 2, "other"), "share of rank 2"),
        ("calls", {DOWN: on_rank(1, setting((0, 0, 0), np.nan))}, (DOWN_CALL, 1, "nonfinite"), ""),
        ("mix", {ACT: on_rank(1, times(1.01))}, ("Functional.silu.1.forward", 1, "scale"), "share of rank 1"),
        (
            "modules",
            {NORM: on_rank(2, times(1.01))},
            (f"Module.{NORM}.RMSNorm.forward.0", 2, "scale"),
            "copy of rank 2",
        ),
        ("modules", {f"{NORM}.weight": on_rank(3, np.flip)}, (f"Module.{NORM}.RMSNorm.forward.0", 3, "parameter"), ""),
    ],
)
def test_joining_absorbs_no_fault(opdiff, level, faults, finding, words):
    outcome = compare(opdiff, {"tp": 4, "faults": faults}, level=level)
    assert [own[:2] for own in found(outcome)] == [finding[:2]] and outcome.says(words)
    assert finding[2] in ("other", outcome.findings[0]["pattern"])


@pytest.mark.parametrize(
    ("target", "golden", "task", "op", "rank"),
    [
        ({"tp": 2}, {"tp": 4}, "tensor", "layers.3.mlp_norm", 1),
        ({"tp": 2}, {}, "statistics", "layers.3.mlp_norm", 1),
        ({"tp": 2, "dp": 2}, {"tp": 2}, "tensor", "layers.3.mlp_norm", 3),
        ({"tp": 2, "pp": 2, "dp": 2}, {}, "tensor", "layers.1.mlp_norm", 7),
    ],
)
def test_a_fault_has_its_own_rank_and_name(opdiff, target, golden, task, op, rank):
    faults = {"layers.3.mlp_norm": on_rank(1, times(1.1))}
    outcome = compare(opdiff, {**target, "faults": faults}, golden, level="modules", task=task)
    assert [own[:2] for own in found(outcome)] == [(f"Module.{op}.RMSNorm.forward.0", rank)]


def test_a_wrong_copy_in_the_golden_shows(opdiff):
    outcome = compare(opdiff, {}, {"tp": 2, "faults": {f"{NORM}.weight": on_rank(1, np.flip)}}, level="modules")
    assert outcome.blamed == [f"Module.{NORM}.RMSNorm.forward.0"]


@pytest.mark.parametrize(
    ("target", "lost", "words"),
    [
        ({"tp": 4}, 3, ["fit no layout", "[8, 16] on ranks 0, 1 and 2", "[32, 16]"]),
        ({"tp": 4}, 0, ["lacks rank 0"]),
        ({"dp": 4}, 3, ["fit no layout", "[1, 5] on ranks 0, 1 and 2", "[4, 5]"]),
        ({"pp": 4}, 3, ["has no stage with"]),
        ({"pp": 4}, 1, ["lacks rank 1"]),
        ({"tp": 2, "pp": 2}, 3, ["3 ranks fit no layout"]),
    ],
)
def test_a_missing_rank_never_passes(opdiff, target, lost, words):
    write_sharded("target", **target, level="modules", task="statistics")
    write_sharded("golden", level="modules", task="statistics")
    shutil.rmtree(f"target/step0/rank{lost}")
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(*words)


def test_a_damaged_rank_never_passes(opdiff):
    assert compare(opdiff, {"tp": 2}, level="modules").verdict == "rounding"
    rank = Path("target/step0/rank1")
    for kept in (f"Module.{NORM}.RMSNorm.forward.0.input.0.pt", f"Module.{QKV}.Linear.forward.0.output.0.pt"):
        (rank / "dump_tensor_data" / kept).rename("away")
        outcome = opdiff.compare()
        assert outcome.verdict == "incomplete" and outcome.says(rank, kept)
        Path("away").rename(rank / "dump_tensor_data" / kept)
    with edited(rank / "dump.json") as dump:
        dump["data"].popitem()
    assert opdiff.compare().verdict in ("incomplete", "different")
    (rank / "dump.json").write_text((rank / "dump.json").read_text()[:9000])
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(rank, "truncated")


def test_the_same_layout_with_fewer_ranks_is_not_joined(opdiff):
    outcome = compare(opdiff, {"dp": 4}, {"batch": 1}, level="modules", task="statistics")
    assert (outcome.verdict, widths(outcome)) == ("incomplete", {}) and outcome.says("has rank 1, rank 2 and rank 3")


def test_batches_that_the_golden_never_saw(opdiff):
    outcome = compare(opdiff, {"tp": 2, "dp": 2}, {"batch": 2}, level="modules", task="statistics")
    assert outcome.verdict == "incomplete" and outcome.says("2 different batches")


def test_the_compatible_command_joins_nothing(opdiff):
    write_sharded("target", tp=2, level="modules", task="statistics")
    write_sharded("golden", level="modules", task="statistics")
    table = opdiff.msprobe()
    assert table.says("target: has rank 1") and len(table.tables) == 1


def test_equally_many_ranks_in_another_layout(opdiff):
    outcome = compare(opdiff, {"tp": 2}, {"dp": 2}, level="modules")
    assert (outcome.verdict, widths(outcome)) == ("rounding", {"target": (2, 1, 1, 1), "golden": (1, 1, 2, 1)})
    outcome = opdiff.compare("target", "golden", *settings("layouts: {target: {tp: 2}}"))
    assert (outcome.verdict, widths(outcome)) == ("rounding", {"target": (2, 1, 1, 1), "golden": (1, 1, 2, 1)})
    outcome = opdiff.compare("target", "golden", *settings("layouts: {target: {tp: 2, dp: 2}}"))
    assert outcome.verdict == "incomplete" and outcome.says("has 2 ranks, but the settings say tp 2 x dp 2")


def test_settings_override_what_is_inferred(opdiff):
    rules = "shards:\n  qkv.*.weight: {axis: 0, sections: [16, 8, 8]}\n  head.*.output: {axis: -1}\n  nowhere: sum\n"
    outcome = compare(opdiff, {"tp": 2, "faults": {QKV: "unfused"}}, None, *settings(rules), level="modules")
    assert found(outcome) == [(f"Module.{QKV}.Linear.forward.0", None, "parameter")]
    assert outcome.findings[0]["tensor"].endswith("weight") and outcome.says("'nowhere' matches no tensor")
    outcome = opdiff.compare("target", "golden", *settings("shards: {layers.0.attn.out.*.output: sum}"))
    assert outcome.blamed[0] == "Module.layers.0.attn.out.Linear.forward.0"
    outcome = opdiff.compare("target", "golden", *settings("shards: {qkv.*.weight: replica}"))
    assert outcome.verdict == "incomplete" and outcome.says("[16, 16] on ranks 0 and 1", "[32, 16]", "no replica")
    assert opdiff.compare("golden", "golden", *settings(rules)).says("shards in the settings file has no effect")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("layouts: tp2", "must map target or golden"),
        ("layouts: {npu: {tp: 2}}", "neither target nor golden"),
        ("layouts: {target: {ep: 2}}", "not one of tp, pp and dp"),
        ("layouts: {target: {tp: 0}}", "whole number from 1"),
        ("shards: {qkv: slice}", "must be replica, sum, or a slice"),
        ("shards: {qkv: {axis: last}}", "is no axis"),
        ("shards: {qkv: {axis: 0, sections: 3}}", "list of sections"),
    ],
)
def test_mistakes_in_the_settings(opdiff, text, words):
    outcome = opdiff.compare("target", "golden", *settings(text))
    assert outcome.status == 2 and outcome.says("settings.yaml: line 1", words)
