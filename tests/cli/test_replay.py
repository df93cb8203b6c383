"""Every replay formula against PyTorch. tests/data/replay/torch_cases.py lists the cases, in their order.

The target's inputs are about one float16 rounding off the golden's, and a planted error is a third of that. So no
comparison with the golden can find it.
"""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dumps import Op, Record, call, floats, module, write_dump, write_pair

PLANTED = 2e-4
ROUNDING = 4e-6


def load_cases():
    with np.load(Path(__file__).parents[1] / "data/replay/cases.npz") as archive:
        numbers, text = archive["numbers"], archive["cases"].item()

    def unpack(item):
        if "start" not in item:
            return Record(item) if "type" in item else item
        return numbers[item["start"] :][: math.prod(item["shape"])].reshape(item["shape"]).astype(item["dtype"])

    return json.loads(text, object_hook=unpack)


CASES = load_cases()
# Shows that the run works in float16 somewhere, which explains the error of the inputs.
NARROW = call("Torch.ones", [], [np.ones(1, np.float16)])


def records(case):
    """The forward record, then any backward one and any of the parameters' gradients."""
    make, name = (call, case["name"]) if "." in case["name"] else (module, f"layer.{case['name']}")
    ops = [make(name, case["args"], case["outputs"], kwargs=case["kwargs"], parameters=case["parameters"])]
    if "incoming" in case:
        ops.append(make(name, [case["incoming"]], case["gradients"], phase="backward"))
    if case.get("parameter_gradients"):
        ops.append(Op(f"Module.{name}.parameters_grad.0", outputs=case["parameter_gradients"]))
    return ops


def spoiled(value):
    if isinstance(value, dict):
        return {key: spoiled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [spoiled(item) for item in value]
    if value is None:
        return None
    return value * np.float32(1 + PLANTED) if value.dtype == np.float32 else np.asarray(abs(value - 1))


def results(outcome, op):
    """The rows of what the operator computes, where the two runs differ."""
    rows = [row for row in outcome.rows if row["op"] == op.name and row["state"] != "identical"]
    return [row for row in rows if ".output." in row["tensor"] or "parameters_grad" in op.name]


@pytest.mark.parametrize("name", CASES)
def test_a_formula_reproduces_pytorch_and_finds_a_hidden_error(opdiff, name):
    golden, target = map(records, CASES[name])
    write_dump("golden", [NARROW, *golden])
    write_dump("target", [NARROW, *target])
    healthy = opdiff.compare()
    assert healthy.verdict == "rounding", healthy.text
    own_errors = {row["tensor"]: float(row["own_error"] or "nan") for op in target for row in results(healthy, op)}
    assert own_errors and all(error < ROUNDING for error in own_errors.values()), own_errors

    for index, op in enumerate(op for op in target if op.outputs):
        ops = [replace(op, outputs=spoiled(op.outputs)) if other is op else other for other in target]
        write_dump(f"faulty{index}", [NARROW, *ops])
        faulty = opdiff.compare(f"faulty{index}")
        assert faulty.blamed == [op.name], faulty.text
        for row in results(faulty, op):
            if row["dtype"] == "float32":
                assert float(row["own_error"]) == pytest.approx(PLANTED, abs=ROUNDING)


@pytest.mark.parametrize(
    ("api", "inputs", "output", "doubted"),
    [
        ("Torch.add", [floats(1, 2), 1], floats(2, 4), True),
        ("Torch.add", [np.array([True]), np.array([True])], np.array([True]), False),
        ("Torch.add", [np.uint8([200]), 100], np.uint8([44]), False),
        ("Functional.dropout", [floats(1, 2), 0.5, True], floats(2, 0), False),
    ],
)
def test_a_call_that_the_golden_lacks_is_doubted_only_where_its_formula_applies(opdiff, api, inputs, output, doubted):
    write_pair([call(api, inputs, [output]), NARROW], [NARROW])
    outcome = opdiff.compare()
    assert outcome.status == 0
    assert outcome.says("does not match our formula") == doubted
