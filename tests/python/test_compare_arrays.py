"""compare and assert_close on NumPy arrays, and on containers of them."""

import collections
import dataclasses
import math
import re

import ml_dtypes
import numpy as np
import pytest
from dumps import noise

import opdiff

X = noise(6, 8, 10)
NUMPY_TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16", ">f4", ">i2", ">c8"]
OTHER_TYPES = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]


def blamed(target, golden, **options):
    return [finding["op"] for finding in opdiff.compare(target, golden, **options).findings]


@pytest.mark.parametrize("dtype", NUMPY_TYPES + [getattr(ml_dtypes, name) for name in OTHER_TYPES], ids=str)
def test_the_error_is_numpys_for_every_dtype(dtype):
    target = (np.abs(X) * 9 + 1).astype(dtype)
    golden = noise(6, 8, 10, seed=1).astype(np.float64)
    table = opdiff.compare(target, golden).table
    difference = target.astype(np.complex128 if target.dtype.kind == "c" else np.float64) - golden
    assert table["dtype"] == [target.dtype.name]
    assert table["error"][0] == pytest.approx(np.linalg.norm(difference) / np.linalg.norm(golden), rel=1e-9)
    assert table["max_abs_error"][0] == pytest.approx(np.abs(difference).max(), rel=1e-9)


def packed_field(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "view",
    [
        X.T,
        X[1:, ::3, 2:9:2],
        X[::-1, :, ::-2],
        X.astype(">f8")[:, ::-1].T,
        np.broadcast_to(X[0, :, :1], (3, 8, 5)),
        np.lib.stride_tricks.sliding_window_view(X.ravel(), 7),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1),
        packed_field(X),
        X[2, 3, 4, ...],
        X[:, :0],
        X[::-1, :0],
        noise(3, 700_001)[::-1, ::-1],
        noise(2, 3, 400_000)[:, ::-1],
        noise(2, 1_300_000)[::-1],
    ],
    ids=lambda view: f"{view.shape}{view.strides}",
)
def test_a_view_is_read_in_its_logical_order(view):
    copy = np.array(view, view.dtype.newbyteorder("="), order="C")
    assert opdiff.compare(view, copy, exact=True).verdict == "identical"
    if copy.size:
        copy.flat[-1] += 64
        assert opdiff.compare(view, copy).table["max_abs_error"][0] == pytest.approx(64)


def test_numbers_and_lists_of_them_are_tensors():
    opdiff.assert_close(0.1 + 0.2, 0.3)
    opdiff.assert_close(np.float32(0.1), 0.1)
    opdiff.assert_close([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]]))
    opdiff.assert_close({"z": 1j, "on": True}, {"z": np.complex64(1j), "on": np.True_})
    assert blamed({"loss": 1.0, "step": 3}, {"loss": 1.0, "step": 4}) == ["step"]
    assert blamed([2**60 + 1, 0.5], [2**60, 0.5]) == ["0"]


def test_a_fault_fails_with_its_diagnosis_and_rounding_passes():
    opdiff.assert_close(X.astype(ml_dtypes.bfloat16), X)
    with pytest.raises(AssertionError, match=r"(?s)^Different: 1 of 1 tensor is wrong.*differs by 100%") as failure:
        opdiff.assert_close(2 * X, X)
    assert str(failure.value) == repr(opdiff.compare(2 * X, X))
    assert failure.traceback[-1].ishidden(failure)


def test_nan_and_sizes():
    broken = X.copy()
    broken[1, 2, 3] = np.nan
    (finding,) = opdiff.compare(broken, X).findings
    assert (finding["pattern"], finding["error"]) == ("nonfinite", math.inf)
    assert math.isnan(opdiff.compare(X[1:], X).findings[0]["error"])


def test_assert_close_demands_the_same_shape():
    with pytest.raises(AssertionError, match=r"^tensor: has shape \[48, 10\], against \[6, 8, 10\]"):
        opdiff.assert_close(X.reshape(48, 10), X)
    with pytest.raises(AssertionError, match=r"^b: has shape \[480\]"):
        opdiff.assert_close({"a": X, "b": X.ravel()}, {"a": X, "b": X}, rtol=0.1)
    opdiff.assert_close({"a": X, "b": X.ravel()}, {"a": X, "b": X}, ignore="b")
    opdiff.assert_close(X[None, :, None], X)
    assert "flat order" in opdiff.compare(X.reshape(48, 10), X).warnings[0]


def test_names_are_those_of_a_file():
    pair = collections.namedtuple("pair", "key value")
    output = dataclasses.make_dataclass("output", ["logits", "past"])
    nested = {"a": [X, (X, {7: X})], "b": output(X, pair(X, X))}
    names = ["a.0", "a.1.0", "a.1.1.7", "b.logits", "b.past.key", "b.past.value"]
    assert opdiff.compare(nested, nested).table["tensor"] == names
    opdiff.assert_close(pair(X, 2 * X), (X, 2 * X))


def test_each_wrong_weight_is_a_finding_but_activations_inherit():
    for names, count in [(["0.weight", "1.weight"], 2), (["layer1", "layer2"], 1)]:
        assert blamed(dict.fromkeys(names, 2 * X), dict.fromkeys(names, X)) == names[:count]


def test_memory_pairs_with_files():
    np.savez("golden.npz", a=X, b=X)
    np.save("one.npy", X)
    assert blamed({"a": X, "b": -X}, "golden.npz") == blamed("golden.npz", {"a": X, "b": -X}) == ["b"]
    opdiff.assert_close(X, "one.npy")
    with pytest.warns(UserWarning, match="target: note: is a text that the other side lacks"):
        opdiff.assert_close({"a": X, "b": X, "note": "text", "none": None}, "golden.npz")


@pytest.mark.parametrize("extra", [X, 3, None, "text", []], ids=lambda extra: type(extra).__name__)
def test_a_key_that_one_side_lacks_never_passes(extra):
    more, fewer = {"a": X, "b": extra, "c": X}, {"a": X, "c": X}
    for target, golden in [(more, fewer), (fewer, more)]:
        with pytest.raises(AssertionError, match=r"(?s)^Incomplete.*lacks: b;"):
            opdiff.assert_close(target, golden)
        opdiff.assert_close(target, golden, ignore="b")


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (None, X),
        (X, None),
        (None, 0),
        ("a", "b"),
        ("cpu", "cuda"),
        (None, "float32"),
        (2**70, 2**71),
        ([], None),
        ("a" * 99 + "b" + "a" * 99, "a" * 199),
        ({1}, {2}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values_that_differ_are_findings(own, other):
    assert blamed({"x": X, "y": own}, {"x": X, "y": other}) == ["y"]
    opdiff.assert_close({"x": X, "y": own}, {"x": X, "y": own})


def test_objects_that_cannot_be_compared_do_not_pass():
    result = opdiff.compare({"x": X, "y": object()}, {"x": X, "y": object()})
    assert (result.verdict, result.counts["not_compared"]) == ("incomplete", 1)
    assert result.gaps[0].startswith("target: y: is of type object")


def cycle():
    inner = []
    inner += [inner, inner]
    return [inner, inner]


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (None, TypeError, "target: is None; give a path, a NumPy array"),
        ({1, 2}, TypeError, "target: is of type set; give a path"),
        (np.array(["a"]), TypeError, "target: has the dtype str32; give one of bool, int8"),
        ({"a": np.array([None])}, TypeError, "target: a: has the dtype object"),
        (np.zeros(2, np.longdouble), TypeError, "has the dtype float128"),
        (np.ma.masked_array([1.0]), TypeError, "is a masked array"),
        (np.broadcast_to(np.int8(0), (2**25, 2**25)), ValueError, "is too large"),
        ({}, ValueError, "target: holds no tensor"),
        ({"a.b": X, "a": {"b": X}}, ValueError, "both named 'a.b'"),
        (cycle(), ValueError, "holds itself"),
        ("", ValueError, "target: is empty; give a path"),
        ("a\0b", ValueError, "null byte"),
        ("missing", opdiff.Error, "missing: no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_a_wrong_side_says_what_is_accepted(target, error, message):
    with pytest.raises(error, match=re.escape(message)):
        opdiff.compare(target, X)
