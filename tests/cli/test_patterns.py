"""The shape of an error is named, with its particulars."""

import numpy as np
import pytest
from dumps import call, noise, write_pair
from networks import float32, setting, times
from tensor_files import bfloat16

X = noise(2, 16, 16)


def only_finding(opdiff, api, cast, fault, task="tensor"):
    write_pair([call(api, [cast(X)], [cast(fault(np.sin(X)))])], [call(api, [X], [np.sin(X)])], task)
    (finding,) = opdiff.compare().findings
    return finding


# opdiff has a formula for the first, and only the golden to go by for the second.
@pytest.mark.parametrize("api", ["Torch.sin", "Custom.wave"])
@pytest.mark.parametrize("cast", [float32, bfloat16])
@pytest.mark.parametrize(
    ("fault", "pattern", "particulars"),
    [
        (setting(np.s_[1, 2, 3:5], np.nan), "nonfinite", "2 of 512 elements; the first, at [1, 2, 3] is nan"),
        (times(0.5), "scale", "0.5 times the right value"),
        (lambda y: y + 0.25, "offset", "off by +0.25"),
        (lambda y: y.swapaxes(1, 2), "transpose", "axes 1 and 2 of [2, 16, 16] are swapped"),
        (
            lambda y: np.roll(y, 1, 1),
            "permutation",
            "axis 1 of [2, 16, 16]: from index 0 on it holds the right slices 15, 0, 1",
        ),
        (setting(np.s_[:, 12:], 0), "region", "rows 12-15 of [2, 16, 16] are zero"),
        (setting(np.s_[:, 8:, 12:], 0), "region", "columns 12-15"),
        (setting((1, 2, 3), 50), "outliers", "at [1, 2, 3] is 50 instead of -0.99"),
        (lambda y: y + noise(2, 16, 16, seed=1) / 4, "other", "differs by"),
    ],
)
def test_a_pattern_comes_with_its_particulars(opdiff, api, cast, fault, pattern, particulars):
    finding = only_finding(opdiff, api, cast, fault)
    assert finding["pattern"] == pattern
    assert particulars in finding["explanation"]


@pytest.mark.parametrize(
    ("fault", "pattern", "particulars"),
    [
        (times(0.5), "scale", "0.5 times the golden's"),
        (lambda y: y + 0.25, "offset", "off by +0.25"),
        (setting((1, 2, 3), np.inf), "nonfinite", "Max is inf"),
    ],
)
def test_statistics_show_the_simpler_patterns(opdiff, fault, pattern, particulars):
    finding = only_finding(opdiff, "Torch.sin", float32, fault, "statistics")
    assert finding["pattern"] == pattern
    assert particulars in finding["explanation"]


def test_a_result_that_went_through_a_narrower_type(opdiff):
    finding = only_finding(opdiff, "Torch.sin", float32, lambda y: bfloat16(y).values)
    assert finding["pattern"] == "precision"
    assert "every element fits bfloat16" in finding["explanation"]


def test_a_product_whose_operands_are_cut_to_tf32(opdiff):
    def cut(x):
        return (x.view(np.uint32) & 0xFFFFE000).view(np.float32)

    a, b = X
    write_pair([call("Torch.mm", [a, b], [cut(a) @ cut(b)])], [call("Torch.mm", [a, b], [a @ b])])
    (finding,) = opdiff.compare().findings
    assert finding["pattern"] == "precision"
    assert "its operands are first cut to" in finding["explanation"] and "TF32" in finding["explanation"]
