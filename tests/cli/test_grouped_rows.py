"""Which rows of torch_npu's grouped operators count. Those after the last group are never written."""

import numpy as np
import pytest
from dumps import call, noise, write_pair

X, W = noise(32, 8), noise(3, 8, 8)
SIZES, ENDS, PAIRS = np.int64([2, 0, 3]), np.int64([2, 2, 5]), np.int64([[0, 2], [2, 3], [1, 0]])
PLAIN = "npu_grouped_matmul"


def verdict(opdiff, api, inputs, kwargs, first_wrong, shape=(32, 8)):
    right = noise(*shape, seed=1)
    wrong = right.copy()
    wrong[first_wrong:] = 9
    write_pair(*([call(f"NPU.{api}", inputs, [y], kwargs=kwargs)] for y in (wrong, right)))
    return opdiff.compare().verdict


@pytest.mark.parametrize(
    ("api", "inputs", "kwargs"),
    [
        (PLAIN, [[X], [W]], {"group_list": ENDS}),
        (PLAIN, [[X], [W]], {"group_list": ENDS, "group_type": None, "group_list_type": None}),
        (PLAIN, [[X], [W]], {"group_list": ENDS.tolist(), "split_item": 3}),
        (PLAIN, [[X], [W]], {"group_list": SIZES, "group_type": 0, "group_list_type": 1}),
        (PLAIN, [[X], [W]], {"group_list": PAIRS, "group_type": 0, "group_list_type": 2}),
        (f"{PLAIN}_swiglu_quant", [X, W, ENDS, X, X], {}),
        (f"{PLAIN}_swiglu_quant_v2", [X, [W], [X], X, SIZES], {"group_list_type": 1}),
        (f"{PLAIN}_swiglu_quant_v2", [], {"group_list": ENDS}),
        ("npu_dequant_swiglu_quant", [X], {"group_index": SIZES}),
    ],
)
@pytest.mark.parametrize(("first_wrong", "expected"), [(4, "different"), (5, "identical")])
def test_only_the_rows_of_the_groups_count(opdiff, api, inputs, kwargs, first_wrong, expected):
    assert verdict(opdiff, api, inputs, kwargs, first_wrong) == expected


@pytest.mark.parametrize(
    ("api", "inputs", "kwargs"),
    [
        (f"{PLAIN}_add_", [X, X, X, ENDS], {}),
        (f"{PLAIN}_add", [X], {"group_list": ENDS}),
        (f"{PLAIN}_finalize_routing", [X, W], {"group_list": SIZES, "group_list_type": 1, "output_bs": 32}),
        (f"{PLAIN}_of_tomorrow", [X, W], {"group_list": ENDS}),
        (PLAIN, [[X], [W]], {"group_list": ENDS, "group_type": 2}),
        (PLAIN, [[X], [W]], {"group_list": ENDS, "group_type": -1}),
        (PLAIN, [[X], [W]], {"group_list": ENDS, "group_list_type": 3}),
        (PLAIN, [[X], [W]], {"group_list": SIZES}),  # These cannot be ends.
        (PLAIN, [[X], [W]], {"group_list": ENDS, "group_list_type": 2}),
        (PLAIN, [[X], [W]], {"group_list": np.int64([9, -4]), "group_list_type": 1}),
    ],
)
def test_every_row_counts_elsewhere(opdiff, api, inputs, kwargs):
    assert verdict(opdiff, api, inputs, kwargs, 31) == "different"


def test_a_matrix_for_each_group_counts_whole(opdiff):
    assert verdict(opdiff, PLAIN, [], {"group_list": np.int64([0, 1, 1])}, 2, shape=(3, 8, 8)) == "different"
