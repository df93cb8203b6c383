"""One finding for each independent fault, with its cause, and none for what inherits it."""

import numpy as np
import pytest
from dumps import call, noise, three_ops, write_dump, write_pair
from networks import Net, act, fc, mlp, setting, times
from tensor_files import bfloat16


@pytest.mark.parametrize("task", ["tensor", "statistics", "md5"])
@pytest.mark.parametrize(
    ("place", "op", "cause", "pattern"),
    [
        ("input", fc(0), "input_data", "input"),
        ("layers.1.fc.weight", fc(1), "weight", "parameter"),
        ("layers.1.act", act(1), "kernel", "scale"),
        ("layers.1.between", "Module.layers.1.Block.forward.0", "undumped_code", "scale"),
    ],
)
def test_causes_are_told_apart(opdiff, task, place, op, cause, pattern):
    write_pair(mlp(bfloat16, {place: times(1.5)}), mlp(), task)
    findings = opdiff.compare().findings
    assert [(finding["op"], finding["cause"], finding["pattern"]) for finding in findings] == [(op, cause, pattern)]


def test_a_wrong_argument_is_shown_with_both_values(opdiff):
    def run(slope):
        net = Net()
        y = net.call("Functional.leaky_relu", lambda x, slope: np.maximum(x, slope * x), noise(4, 8), slope)
        net.call("Torch.tanh", np.tanh, y)
        return net.ops

    write_pair(run(0.2), run(0.01))
    outcome = opdiff.compare()
    assert [(finding["cause"], finding["pattern"]) for finding in outcome.findings] == [("argument", "parameter")]
    assert outcome.says("input 1", "is 0.2, against 0.01 in the golden")


def test_the_screen_gives_the_answer_the_evidence_and_the_source_line(opdiff):
    write_pair(mlp(bfloat16, {"layers.1.act": times(1.5)}), mlp())
    outcome = opdiff.compare()
    assert outcome.stdout.startswith("Different: 1 of 12 operators introduces an error.\n")
    assert outcome.says(act(1), "step 0, rank 0")
    assert outcome.says("inputs", "which bfloat16 rounding explains")
    assert outcome.says("output 0", "differs by 50%")
    assert outcome.says("called at", "model.py:12", "act(y)")
    assert outcome.row(f"{act(3)}.output.0")["state"] == "inherited"


def test_two_independent_faults_are_two_findings_in_order(opdiff):
    write_pair(mlp(bfloat16, {"layers.0.act": times(1.5), "layers.3.fc": setting(np.s_[15], 0)}), mlp())
    assert opdiff.compare().blamed == [act(0), fc(3)]


def test_a_recurring_fault_is_one_finding_that_lists_its_places(opdiff):
    write_pair(mlp(faults={f"layers.{i}.act": times(1.01) for i in range(4)}), mlp())
    outcome = opdiff.compare()
    assert outcome.blamed == [act(0)]
    assert [place["op"] for place in outcome.findings[0]["places"]] == [act(1), act(2), act(3)]


def test_a_small_fault_is_found_under_the_rounding_of_a_deep_run(opdiff):
    write_pair(mlp(bfloat16, {"layers.19.act": times(1.015)}, depth=20), mlp(depth=20))
    (finding,) = opdiff.compare().findings
    assert finding["op"] == act(19)
    assert finding["error"] < finding["expected_error"]


def test_a_wrong_forward_kernel_excuses_its_backward_record(opdiff):
    def run(factor):
        x, incoming = noise(4, 8), noise(4, 8, seed=1)
        backward = call("Torch.sin", [incoming], [incoming * np.cos(x) * factor], phase="backward")
        return [call("Torch.sin", [x], [np.sin(x) * factor]), backward]

    write_pair(run(2), run(1))
    assert opdiff.compare().blamed == ["Torch.sin.0.forward"]


def test_a_fault_is_reported_in_its_first_step_with_the_later_ones_as_places(opdiff):
    for step, fault in enumerate([1, 2, 2]):
        write_dump("target", three_ops(fault), step=step)
        write_dump("golden", three_ops(), step=step)
    (finding,) = opdiff.compare().findings
    assert (finding["op"], finding["step"]) == ("Torch.mul.0.forward", 1)
    assert [(place["op"], place["step"]) for place in finding["places"]] == [("Torch.mul.0.forward", 2)]


def test_statistics_say_what_to_dump_next(opdiff):
    write_pair(three_ops(2), three_ops(), "statistics")
    assert 'dump this operator with task "tensor"' in opdiff.compare().findings[0]["explanation"]


def test_checksums_that_differ_beside_equal_statistics_do_not_pass(opdiff):
    x = noise(4, 8)
    write_pair([call("Torch.neg", [x], [-x[::-1]])], [call("Torch.neg", [x], [-x])], "md5")
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and "the checksums differ" in outcome.summary["gaps"][0]
    assert opdiff.compare("target", "golden", "--exact").blamed == ["Torch.neg.0.forward"]


@pytest.mark.parametrize(
    ("pattern", "phrases"),
    [
        ("layers.0.act", ["output 0", "passed: differs by", "bfloat16 rounding allows"]),
        ("layers.1.act", ["output 0", "blamed: differs by 50%"]),
        ("layers.1.act", ["own error", "50% off a float64 replay"]),
        ("layers.2.fc", ["output 0", "inherits an error"]),
        ("layers.2.fc", ["paired", f"with {fc(2)}"]),
        (f"{fc(2)}.output.0", ["paired", f"with {fc(2)}"]),
        ("Torch.ones", ["unpaired", "the golden has no operator of this kind"]),
    ],
)
def test_explain_shows_why_an_operator_was_passed_blamed_or_unpaired(opdiff, pattern, phrases):
    write_pair([call("Torch.ones", [3], [np.ones(3)]), *mlp(bfloat16, {"layers.1.act": times(1.5)})], mlp())
    assert opdiff.run("target", "golden", "--explain", pattern).says(*phrases)
