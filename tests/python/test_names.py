"""The package shows only the names that it promises."""

import inspect

import numpy as np
import torch

import opdiff
from opdiff._options import Options


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_the_package():
    promised = {"Error", "Recording", "Result", "assert_close", "compare", "compare_models", "load", "record"}
    assert set(opdiff.__all__) == public(dir(opdiff)) == promised
    assert public(vars(opdiff)) <= promised
    assert {kind.__module__ for kind in (opdiff.Error, opdiff.Recording, opdiff.Result)} == {"opdiff"}


def test_a_result_and_a_recording():
    result = opdiff.compare(np.ones(2), np.ones(2))
    assert public(dir(result)) == {"verdict", "findings", "counts", "gaps", "warnings", "table", "save"}
    assert public(dir(opdiff.record(torch.nn.ReLU(), "run"))) == {"path", "step"}


def test_recording_and_comparing_choose_with_the_same_words():
    shared = inspect.signature(opdiff.record).parameters.keys() & Options.__annotations__.keys()
    assert shared == {"include", "ignore", "steps", "ranks"}
