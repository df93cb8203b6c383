"""The compatible table's Result and Err_message: msprobe's eleven rules, and where opdiff corrects them."""

import json

import numpy as np
import pytest
from dumps import Record, call, floats, module, write_dump, write_pair
from tensor_files import Tensor, bfloat16, tensor

NONFINITE = "error: There is nan/inf/-inf in the maximum or minimum value of NPU."
NORM = "error: The NormRelativeErr of output is greater than 0.5."
THOUSANDTH = "error: The input/parameters of One Thousandth Err Ratio > 0.9 while the output < 0.6."
GRAD = "error: The Required_Grad of NPU and Bench are inconsistent"
SCALAR = "error: The scalar parameters of NPU and Bench are inconsistent."
DTYPE = "error: The dtype of NPU and Bench are inconsistent."
SHAPE = "error: The shape of NPU and Bench are inconsistent."
GROWTH = "warning: The norm relative error of output is 10 times that of input."
COSINE = "warning: The input/parameters of Cosine > 0.9, and input/parameters - output > 0.1"
UNMATCHED = "warning: The parameter of NPU does not match the bench."
CRC = "error: The CRC-32 value of NPU differs from that of the bench."
PRECISION = "note: The dtype of NPU and Bench differ in precision."
PLACES = "error: NPU and Bench have nan or inf in different places, or of different signs."

X = np.ones(10, np.float32)


def messages(opdiff):
    """Of each row. Also checks that Result follows from them."""
    table = opdiff.msprobe()
    assert table.status == 0, table.text
    found = [json.loads(row["Err_message"]) for row in table.rows]
    for row, texts in zip(table.rows, found, strict=True):
        levels = {text.split(":")[0] for text in texts}
        assert row["Result"] == next((level for level in ("error", "warning") if level in levels), "pass")
    return found


def off(count):
    """X, with some elements 1% too large."""
    return X + np.float32(0.01) * (np.arange(10) < count)


@pytest.mark.parametrize("task", ["statistics", "tensor"])
@pytest.mark.parametrize(
    ("target", "golden", "expected"),
    [
        pytest.param(floats(1, np.nan), floats(1, 2), [NONFINITE], id="nan"),
        pytest.param(floats(1, 2), floats(1, np.inf), [NONFINITE.replace("NPU", "Bench")], id="inf in golden"),
        pytest.param(floats(1, np.inf), floats(1, np.inf), [], id="inf in both"),
        pytest.param(floats(1, np.inf), floats(1, -np.inf), [PLACES], id="opposite infinities"),
        pytest.param(tensor(X, requires_grad=True), X, [GRAD], id="requires_grad"),
        pytest.param(tensor(X, requires_grad=None), X, [], id="unknown requires_grad"),
        pytest.param(1, 2, [SCALAR], id="scalar"),
        pytest.param("-x", "-x", [], id="text like a flag"),
        pytest.param({"dst": 1}, {"dst": 2}, [SCALAR], id="peer"),
        pytest.param(
            slice(1, 3), slice(1, None), [SCALAR, "note: NPU has [1, 3, None], Bench has [1, None, None]."], id="slice"
        ),
        pytest.param(
            Record(type="torch.memory_format", format="a"),
            Record(type="torch.memory_format", format="b"),
            [SCALAR, "note: NPU has a, Bench has b."],
            id="memory format",
        ),
        pytest.param(
            Record(type="torch.device", value="cuda:0"), Record(type="torch.device", value="cpu"), [], id="device"
        ),
        pytest.param(np.int32([1, 2]), np.int64([1, 2]), [DTYPE], id="dtype"),
        pytest.param(bfloat16(X), X, [PRECISION], id="precision"),
        pytest.param(X.reshape(2, 5), X.reshape(5, 2), [SHAPE], id="shape"),
        pytest.param(Record(type="torch.Size", value=[1]), Record(type="torch.Size", value=[2]), [SHAPE], id="size"),
    ],
)
def test_rules_for_one_input(opdiff, task, target, golden, expected):
    write_pair([call("Torch.f", [target, X], [])], [call("Torch.f", [golden, X], [])], task)
    assert messages(opdiff) == [expected, []]


@pytest.mark.parametrize(
    ("task", "given", "made", "expected"),
    [
        pytest.param("statistics", X, [X, X * 2], [[GROWTH], [NORM]], id="norm"),
        pytest.param("statistics", X * 1.25, [X * 2], [[]], id="norm inherited"),
        pytest.param("statistics", X, [X * 1.25], [[GROWTH]], id="growth from none"),
        pytest.param("statistics", X, [X * 1.05], [[]], id="small growth from none"),
        pytest.param("statistics", X * 1.001, [X * 1.05], [[GROWTH]], id="growth"),
        pytest.param("tensor", X, [X, off(7)], [[THOUSANDTH], []], id="three tenths agree"),
        pytest.param("tensor", X, [off(3)], [[]], id="seven tenths agree"),
        pytest.param("tensor", off(2), [off(10)], [[]], id="thousandths inherited"),
        pytest.param("tensor", X, [floats(-1, *X[1:])], [[COSINE]], id="cosine"),
        pytest.param("tensor", -X, [-X], [[]], id="cosine inherited"),
    ],
)
def test_rules_that_weigh_outputs_against_inputs(opdiff, task, given, made, expected):
    write_pair([call("Torch.f", [given], made)], [call("Torch.f", [X], [X] * len(made))], task)
    assert messages(opdiff) == [[], *expected]


def test_checksums(opdiff):
    write_pair([call("Torch.f", [X, None, X], [X * 2])], [call("Torch.f", [X, X], [X])], "md5")
    assert messages(opdiff) == [[], [UNMATCHED], [UNMATCHED, "warning: Not compared: only NPU has this row."], [CRC]]


def test_checksums_in_keyword_arguments_alone(opdiff):
    write_pair([call("Torch.f", [], [], kwargs={"x": X * 2})], [call("Torch.f", [], [], kwargs={"x": X})], "md5")
    assert messages(opdiff) == [[CRC]]


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("Torch.empty_like", [[], []]),
        ("Tensor.to", [[], []]),
        ("Distributed.all_to_all_single", [[], [GRAD]]),
        ("Torch.add", [[GRAD], [NORM, GRAD, GROWTH]]),
    ],
)
def test_calls_that_switch_rules_off(opdiff, api, expected):
    target = call(api, [tensor(X, requires_grad=True)], [tensor(X * 2, requires_grad=True)])
    write_pair([target], [call(api, [X], [X])], "statistics")
    assert messages(opdiff) == expected


@pytest.mark.parametrize("path", ["layer.output.dense.Linear", "to.Linear", "to", "qkv.Linear", "gate_up.Linear"])
def test_the_name_of_a_module_changes_no_rule(opdiff, path):
    target = module(path, [X, np.int32([1])], [X * 2])
    write_pair([target], [module(path, [X, np.int64([1])], [X])], "statistics")
    assert messages(opdiff) == [[], [DTYPE], [NORM, GROWTH]]


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_mindspore_against_pytorch(opdiff, task):
    ops = [call("Tensor.add", [X, np.uint8([1])], [X])]
    write_dump("target", ops, task, framework="mindspore")
    write_dump("golden", ops, task)
    assert messages(opdiff) == [[], [], []]


def test_float8_that_msprobe_cannot_load(opdiff):
    one_and_two = Tensor(np.uint8([0x40, 0x48]), "float8_e4m3fnuz")
    write_pair([call("Torch.f", [one_and_two], [])], [call("Torch.f", [floats(1, 2)], [])])
    (row,) = opdiff.msprobe().rows
    assert (row["NPU Dtype"], row["EucDist"], row["Result"]) == ("torch.float8_e4m3fnuz", "0.0", "pass")
