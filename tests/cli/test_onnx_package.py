"""The onnx package's models against themselves: every file, and the first case that it makes for each operator."""

import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

FILES = {
    path.parent.name if path.stem == "model" else path.stem: path
    for path in sorted(Path(onnx.__file__).parent.rglob("*.onnx"))
}
UNLOADABLE = "ONNX Runtime cannot load it"
UNFEEDABLE = "which opdiff cannot feed"
# Of the 32 files, these 8 are refused: two need training operators, and six take strings.
REFUSALS = {"test_gradient_of_": UNLOADABLE, "test_strnorm_": UNFEEDABLE}
# How many of the 208 operators' cases end in each message.
OPERATOR_REFUSALS = {
    UNLOADABLE: 31,
    UNFEEDABLE: 10,
    "cannot run it": 15,
    "no finite number": 4,
    "no output to compare": 1,
}


def refusal_of(name):
    return next((words for start, words in REFUSALS.items() if name.startswith(start)), None)


def input_options(arrays):
    for place, array in enumerate(arrays):
        np.save(f"{place}.npy", array)
    return ["--input-data", ",".join(f"{place}.npy" for place in range(len(arrays)))] if arrays else []


def test_how_many_files_are_refused():
    assert Counter(map(refusal_of, FILES)) == {None: 24, UNLOADABLE: 2, UNFEEDABLE: 6}


@pytest.mark.parametrize("name", FILES)
def test_a_file_passes_or_is_refused_with_the_reason(opdiff, name):
    path = FILES[name]
    outcome = opdiff.run(path, path)
    if words := refusal_of(name):
        assert outcome.status == 2 and outcome.says(path, words), outcome.text
        return
    # Two take a shape or sizes as an input, and the runtime rejects random ones.
    if name in ("test_expand_shape_model4", "test_sequence_model8"):
        assert outcome.status == 2 and outcome.says(path, "ONNX Runtime cannot run it", "--input-data"), outcome.text
        tensors = map(onnx.load_tensor, sorted(path.parent.glob("test_data_set_0/input_*.pb")))
        outcome = opdiff.run(path, path, *input_options([onnx.numpy_helper.to_array(tensor) for tensor in tensors]))
    assert outcome.status == 0, outcome.text


def test_an_operators_case_passes_or_is_refused_with_the_reason(opdiff):
    """They have the newest opset, which the runtime may not know, and random inputs do not suit them all."""
    with warnings.catch_warnings(action="ignore"):
        cases = {case.model.graph.node[0].op_type: case for case in reversed(collect_testcases())}

    def result(case):
        path = f"{case.name}.onnx"
        onnx.save(case.model, path)
        outcome = opdiff.run(path, path)
        said = [reason for reason in OPERATOR_REFUSALS if outcome.status == 2 and outcome.says(path, reason)]
        return "passes" if outcome.status == 0 else said[0] if said else outcome.text

    with ThreadPoolExecutor(2) as pool:
        results = Counter(pool.map(result, cases.values()))
    assert results == {"passes": 147, **OPERATOR_REFUSALS}
