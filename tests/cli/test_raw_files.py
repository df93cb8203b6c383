"""Raw numbers are read where a tensor of the same name says what they are."""

from pathlib import Path

import numpy as np
import pytest
from dumps import noise
from tensor_files import save

X = noise(8, 16)


def raw(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    values.tofile(path)
    return path


@pytest.mark.parametrize("with_input", [False, True])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "identical"), (1.1, "different")])
def test_the_other_side_gives_the_shape(opdiff, with_input, factor, verdict):
    for side in ("target", "golden") if with_input else ():
        save(f"{side}/input.npy", X + 1)
    raw("target/out/logits.bin", X * np.float32(factor))
    save("golden/out/logits.npy", X)
    outcome = opdiff.compare()
    assert outcome.verdict == verdict and outcome.says("out/logits.bin as float32 [8, 16]")
    assert opdiff.compare("golden", "target").verdict == verdict


@pytest.mark.parametrize(
    ("own", "like"),
    [("float32", "float16"), ("float64", "float32"), ("float16", "float16"), ("int32", "int64"), ("int8", "int8")],
)
def test_the_size_gives_the_type(opdiff, own, like):
    values = np.round(X * 8)
    outcome = opdiff.compare(raw("out.raw", values.astype(own)), save("expected.npy", values.astype(like)))
    assert outcome.verdict == "identical" and outcome.says(f"as {own}")


@pytest.mark.parametrize(
    ("values", "words"),
    [(X.astype(np.float16), "could be float16 or bfloat16"), (X[:7], "fits no type"), (X[:0], "0 bytes")],
)
def test_a_size_that_leaves_no_type_or_two_is_a_gap(opdiff, values, words):
    raw("target/logits.bin", values)
    save("golden/logits.npy", X)
    assert opdiff.compare().says("target/logits.bin", words)
    for side in "target", "golden":
        save(f"{side}/input.npy", X)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("target/logits.bin", words)


def test_a_raw_file_without_a_namesake_stays_a_gap(opdiff):
    raw("target/logits.bin", X)
    raw("target/more.bin", X)
    save("golden/logits.npy", X)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("target/more.bin")
    assert opdiff.compare("target", "golden", "--ignore", "more.bin").verdict == "identical"


def test_a_namesake_in_the_same_folder_serves_too(opdiff):
    for side, values in ("target", X + 1), ("golden", X):
        save(f"{side}/logits.npy", X)
        raw(f"{side}/logits.bin", values)
    assert opdiff.compare().blamed == ["logits.bin"]


def test_numbered_files_are_a_chain(opdiff):
    for layer in range(12):
        raw(f"target/layer_{layer}.bin", X + np.float32(layer >= 2))
    np.savez("golden.npz", **{f"layer_{layer}": X for layer in range(12)})
    assert opdiff.compare("target", "golden.npz").blamed == ["layer_2"]
