"""opdiff show."""

import numpy as np
import pytest
from dumps import floats, three_ops, write_dump
from tensor_files import bfloat16, save


def test_text(opdiff):
    path = save("model.pt", {"weight": bfloat16([[1, 2.5]]), "ids": np.arange(20)})
    assert opdiff.run("show", path, "--values").stdout == (
        "model.pt: 2 tensors\n"
        "  weight  bfloat16  [1, 2]\n"
        "    1, 2.5\n"
        "  ids     int64     [20]\n"
        "    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 and 4 more\n"
    )


@pytest.mark.parametrize(
    ("array", "values"),
    [
        (floats(0.5, np.nan, np.inf, -np.inf), [0.5, "nan", "inf", "-inf"]),
        (np.uint64([2**64 - 1]), [2**64 - 1]),
        (np.int64(-(2**63)), [-(2**63)]),
        (np.array([True, False]), [True, False]),
        (np.complex64([1 + 2j]), [[1, 2]]),
        (np.zeros((0, 3), np.float16), []),
        (np.asfortranarray(np.int8([[1, 2], [3, 4]])), [1, 2, 3, 4]),
        (np.arange(40_000), list(range(40_000))),
    ],
)
def test_json_is_strict_and_exact(opdiff, array, values):
    listed = {"key": "", "dtype": array.dtype.name, "shape": list(array.shape)}
    path = save("x.npy", array)
    assert opdiff.run("show", path, "--json").json == {"tensors": [listed], "skipped": []}
    assert opdiff.run("show", path, "--json", "--values").json["tensors"] == [listed | {"values": values}]


def test_what_is_skipped_is_named(opdiff):
    path = save("x.npz", {"good": floats(1), "words": np.array(["a"])})
    assert opdiff.run("show", path, "--json").json["skipped"] == ["words"]
    assert opdiff.run("show", path).says("words", "skipped")


def test_dump_with_a_broken_rank_and_a_missing_tensor(opdiff):
    ops = three_ops()
    (write_dump("dump", ops, rank=0) / "dump.json").write_text("{")
    (write_dump("dump", ops, rank=1) / "dump_tensor_data" / f"{ops[0].name}.output.0.pt").unlink()
    outcome = opdiff.run("show", "dump", "--json", "--values")
    assert outcome.status == 2 and outcome.says("rank0/dump.json", "truncated") and outcome.says("output.0.pt")
    first, second, *rest = outcome.json["tensors"]
    x = ops[0].inputs[0]
    expected = {"key": f"{ops[0].name}.input.0", "step": 0, "rank": 1, "max": x.max(), "values": x.ravel().tolist()}
    assert first.items() >= expected.items() and "values" not in second and len(rest) == 4
