"""Integers on one side, floats on the other: only a cast's rounding may lie between them."""

import numpy as np
import pytest
from dumps import call, noise, write_pair
from tensor_files import bfloat16, save

IDS = np.arange(1000, 1512)
X = noise(4, 8)


def off_by_one(numbers):
    return numbers + (np.arange(numbers.size) == numbers.size - 1)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("ids", "dtype"), [(IDS, np.float16), (IDS * 5000, np.float32), (IDS * 10**12, np.float64)])
def test_an_integer_that_is_off_by_one_is_no_rounding(opdiff, ids, dtype, swapped):
    files = [save("integers.npy", off_by_one(ids)), save("floats.npy", ids.astype(dtype))]
    assert opdiff.compare(*(reversed(files) if swapped else files)).verdict == "different"


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_nor_is_it_in_a_narrow_run(opdiff, task):
    narrow = call("Torch.bar", [X], [bfloat16(X)])
    write_pair(*([narrow, call("Torch.foo", [X], [ids])] for ids in (off_by_one(IDS), np.float32(IDS))), task)
    assert opdiff.compare().blamed == ["Torch.foo.0.forward"]


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("floats", [bfloat16(IDS), np.float32(IDS * (1 + 1e-7))])
def test_what_a_float_type_does_to_integers_is_rounding(opdiff, floats, swapped):
    files = [save("integers.pt", IDS), save("floats.pt", floats)]
    assert opdiff.compare(*(reversed(files) if swapped else files)).verdict == "rounding"
