"""NaN in the same places of both runs agrees, but proves nothing."""

import numpy as np
import pytest
from dumps import call, floats, noise, write_pair
from tensor_files import save

X, Y = noise(4, 8), noise(4, 8, seed=1)
NAN = np.full_like(X, np.nan)
WARNING = "may agree and both be wrong"


def compare_alike(opdiff, ops, task="tensor"):
    write_pair(ops, ops, task)
    return opdiff.compare()


@pytest.mark.parametrize("blank", [np.nan, np.inf])
def test_two_files_without_a_number_do_not_pass(opdiff, blank):
    outcome = opdiff.compare(*(save(name, np.full_like(X, blank)) for name in ("target.npy", "golden.npy")))
    assert outcome.verdict == "incomplete" and outcome.says("NaN or infinite in both runs")


@pytest.mark.parametrize(("task", "blank"), [("tensor", NAN), ("md5", NAN), ("statistics", floats(np.nan))])
def test_runs_that_end_in_nan_do_not_pass(opdiff, task, blank):
    ops = [call("Torch.foo", [X], [Y]), call("Torch.bar", [Y], [blank]), call("Torch.baz", [blank, X], [blank])]
    outcome = compare_alike(opdiff, ops, task)
    assert outcome.verdict == "incomplete" and outcome.says("from Torch.bar.0.forward.output.0 on")


@pytest.mark.parametrize(("between", "last"), [(NAN, Y), (np.where(X > 0, NAN, X),) * 2])
def test_nan_beside_numbers_gets_a_warning(opdiff, between, last):
    outcome = compare_alike(opdiff, [call("Torch.foo", [X], [between]), call("Torch.bar", [between], [last])])
    assert outcome.verdict == "identical" and outcome.says("Torch.foo.0.forward.output.0", WARNING)


def test_so_does_one_blank_weight_of_a_checkpoint(opdiff):
    for name in ("target.npz", "golden.npz"):
        np.savez(name, **{"a.weight": X, "b.weight": NAN})
    outcome = opdiff.compare("target.npz", "golden.npz")
    assert outcome.verdict == "identical" and outcome.says("b.weight", WARNING)


def test_masks_and_unwritten_memory_get_none(opdiff):
    ops = [call("Torch.foo", [X], [Y]), call("Torch.full", [], [np.full_like(X, -np.inf)])]
    outcome = compare_alike(opdiff, [*ops, call("Torch.empty", [4, 8], [NAN])])
    assert (outcome.verdict, outcome.summary["warnings"]) == ("identical", [])
