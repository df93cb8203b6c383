"""Choosing what is compared and how strictly, on the command line and in a settings file."""

from pathlib import Path

import numpy as np
import pytest
from dumps import call, floats, three_ops, write_dump, write_pair
from networks import act, fc, mlp, setting, times
from tensor_files import bfloat16


def compare(opdiff, options):
    return opdiff.compare("target", "golden", *options.split())


def with_file(opdiff, text, options=""):
    Path("settings.yaml").write_text(text, encoding="utf-8")
    return compare(opdiff, f"--settings settings.yaml {options}")


@pytest.fixture
def two_faults(opdiff):
    write_pair(mlp(faults={"layers.1.act": times(1.01), "layers.3.fc": setting(np.s_[15], 0)}), mlp())


@pytest.fixture
def four_runs(opdiff):
    """Only rank 1 of step 2 is wrong."""
    for step, rank in [(0, 0), (0, 1), (2, 0), (2, 1)]:
        write_dump("target", three_ops(2 if step and rank else 1), "statistics", step=step, rank=rank)
        write_dump("golden", three_ops(), "statistics", step=step, rank=rank)


@pytest.mark.parametrize(
    ("options", "runs", "verdict"),
    [
        ("--steps 0", {"00", "01"}, "identical"),
        ("--ranks 0", {"00", "20"}, "identical"),
        ("--steps 1-2 --ranks 0,1", {"20", "21"}, "different"),
        ("--steps 0,7", {"00", "01"}, "incomplete"),
    ],
)
def test_steps_and_ranks_are_chosen(opdiff, four_runs, options, runs, verdict):
    outcome = compare(opdiff, options)
    assert outcome.verdict == verdict
    assert {row["step"] + row["rank"] for row in outcome.rows} == runs


@pytest.mark.parametrize(
    ("options", "blamed"),
    [
        ("", [act(1), fc(3)]),
        ("--ignore act", [fc(3)]),
        ("--ignore layers.1 --ignore Linear", []),
        ("--include layers.3", [fc(3)]),
        ("--include layers.?.a*", [act(1)]),
        ("--include layers.0", []),
        ("--include layers.1 --ignore Tanh", []),
        ("--tolerance act:rel_l2=0.5", [fc(3)]),
        ("--rel-l2 0.5", []),
        ("--rel-l2 0.5 --tolerance layers.1:rel_l2=0.1%", [act(1)]),
    ],
)
def test_patterns_choose_the_operators(opdiff, two_faults, options, blamed):
    outcome = compare(opdiff, options)
    assert (outcome.status, outcome.blamed) == (min(len(blamed), 1), blamed)


@pytest.mark.parametrize(
    ("met", "missed", "complaint"),
    [
        ("--rel-l2 0.03", "--rel-l2 1%", "relative L2 error of 0.02, above the limit 0.01"),
        ("--atol 0.11", "--atol 0.09", "in 1 of 2 elements"),
        ("--rtol 0.026", "--rtol 0.024", "misses rtol 0.024"),
        ("--rtol 0.02 --atol 0.03", "--rtol 0.02 --atol 0.01", "misses rtol 0.02 and atol 0.01"),
        ("--cosine 0.9999", "--cosine 0.99999", "below the limit 0.99999"),
        ("--tolerance neg:atol=1,cosine=0.9", "--tolerance neg:atol=1,cosine=1", "below the limit 1"),
    ],
)
def test_each_tolerance_replaces_the_expected_error(opdiff, met, missed, complaint):
    x = floats(-3, -4)
    write_pair([call("Torch.neg", [x], [floats(3, 4.1)])], [call("Torch.neg", [x], [-x])])
    assert compare(opdiff, met).verdict == "rounding"
    (finding,) = compare(opdiff, missed).findings
    assert complaint in finding["explanation"]


@pytest.mark.parametrize(
    ("output", "complaint"),
    [
        (np.nextafter(floats(0, 4), floats(0, 5)), "has other bits in 1 of 2 elements"),
        (floats(-0.0, 4), "has other bits in 1 of 2 elements"),
        (bfloat16([0, 4]), "bfloat16, against"),
    ],
)
def test_exact_demands_equal_bits(opdiff, output, complaint):
    write_pair([call("Torch.tensor", [], [output])], [call("Torch.tensor", [], [floats(0, 4)])])
    assert compare(opdiff, "").status == 0
    assert complaint in compare(opdiff, "--exact").findings[0]["explanation"]
    assert opdiff.compare("golden", "golden", "--exact").verdict == "identical"


def test_statistics_cannot_meet_a_limit_on_elements(opdiff):
    write_pair(mlp(bfloat16), mlp(), "statistics")
    outcome = compare(opdiff, "--atol 1")
    assert outcome.verdict == "incomplete"
    assert "statistics cannot show" in outcome.summary["warnings"][0]


@pytest.mark.parametrize(
    "option", ["--ignore mu", "--include mul --include mu", "--explain mu", "--tolerance mu:atol=1"]
)
def test_a_pattern_that_matches_nothing_gets_a_warning(opdiff, option):
    write_pair(three_ops(2), three_ops())
    outcome = compare(opdiff, option)
    assert outcome.blamed == ["Torch.mul.0.forward"]
    assert "'mu' matches no operator" in outcome.summary["warnings"][0]


def test_a_run_in_which_nothing_is_judged_does_not_pass(opdiff):
    write_pair(three_ops(), three_ops())
    assert compare(opdiff, "--include conv").verdict == "incomplete"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("# Nothing yet.\n", ""),
        ("ignore: act", "--ignore act"),
        ("include:\n  - layers.0\n  - '*.3.fc'", "--include layers.0 --include *.3.fc"),
        ("steps: [0]\nranks: 0\nRel-L2: 50%", "--rel-l2 0.5"),
        ("exact: yes", "--exact"),
        ("quantized: int8", "--quantized int8"),
        ("tolerance:\n  act: {rtol: 1, atol: 1}\n  fc: exact", "--tolerance act:rtol=1,atol=1 --tolerance fc:exact"),
    ],
)
def test_a_file_does_what_the_options_do(opdiff, two_faults, text, options):
    from_file, from_options = with_file(opdiff, text), compare(opdiff, options)
    assert (from_file.summary, from_file.rows) == (from_options.summary, from_options.rows)


def test_an_option_overrides_the_file(opdiff, two_faults):
    assert with_file(opdiff, "rel_l2: 1e-3").blamed == [act(1)]
    assert with_file(opdiff, "rel_l2: 1e-3", "--rel-l2 0.5").verdict == "rounding"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("ignored: act", "'ignored' is no setting"),
        ("steps: 5-2", "'5-2' is not a number or a rising range"),
        ("rel_l2: 0,05", "'0,05' is not a number"),
        ("cosine: 99", "'99' is not a number from 0 to 1"),
        ("exact: maybe", "neither true nor false"),
        ("quantized: int3", "not one of int8, int4, fp8 and none"),
        ("ignore: {act: 1}", "takes a value or a list"),
        ("tolerance: {act: 0.05}", "act needs named limits"),
        ("tolerance: {act: {l2: 0.05}}", "'l2' is not one of rel_l2"),
        ("tolerance: {act: {exact: true, atol: 1}}", "exact leaves no room"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_line(opdiff, text, complaint):
    write_pair([], [])
    outcome = with_file(opdiff, f"ranks: 0\n{text}\n")
    assert outcome.status == 2
    assert outcome.says("settings.yaml: line 2", complaint)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--ranks one", "--ranks: 'one' is not a number"),
        ("--atol nan", "--atol: 'nan' is not a number"),
        ("--seed=-1", "--seed: '-1' is not a whole number from 0 to"),
        ("--device 256", "--device: '256' is not a whole number from 0 to 255"),
        ("--steps 0 --steps 1", "--steps: At Most 1"),
        ("--tolerance mlp=0.05", "'mlp=0.05' is not of the form"),
        ("--tolerance mlp:0.05", "not of the form PATTERN:NAME=LIMIT"),
        ("--settings absent.yaml", "absent.yaml"),
    ],
)
def test_a_mistake_in_an_option_is_named(opdiff, options, complaint):
    write_pair([], [])
    outcome = compare(opdiff, options)
    assert outcome.status == 2
    assert complaint in outcome.stderr


def test_what_inherits_from_an_ignored_operator_misses_no_limit(opdiff):
    write_pair(three_ops(fault=3), three_ops())
    assert opdiff.compare("target", "golden", "--ignore", "mul", "--rel-l2", "5%").verdict == "rounding"
    assert opdiff.compare("target", "golden", "--ignore", "relu", "--rel-l2", "5%").blamed == ["Torch.mul.0.forward"]
