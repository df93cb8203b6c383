"""Products and attention that are too large to replay whole: a projection or a sample must still find a local fault."""

import numpy as np
import pytest
from dumps import call, noise, write_dump
from networks import float16, setting, softmax
from numpy.lib.stride_tricks import sliding_window_view
from tensor_files import bfloat16


def linear(narrow):
    x, weight, bias = narrow(noise(256, 256)), narrow(noise(384, 256, seed=1) / 16), narrow(noise(384, seed=2))
    return "Functional.linear", [x, weight, bias], x @ weight.T + bias


def batched_product(narrow):
    a, b = narrow(noise(2, 192, 160)), narrow(noise(2, 160, 256, seed=1))
    return "Torch.bmm", [a, b], a @ b


def convolution(narrow):
    x, weight = narrow(noise(1, 32, 34, 34)), narrow(noise(48, 32, 3, 3, seed=1))
    windows = sliding_window_view(x, (3, 3), (2, 3))
    return "Functional.conv2d", [x, weight], np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True)


def attention(narrow):
    query, key, value = (narrow(noise(1, 4, 512, 32, seed=seed)) for seed in range(3))
    return "Functional.scaled_dot_product_attention", [query, key, value], softmax(query @ key.mT / 32**0.5) @ value


@pytest.mark.parametrize(
    ("operator", "where"),
    [
        (linear, np.s_[201]),
        (linear, np.s_[240:, 368:]),
        (batched_product, np.s_[1, 77]),
        (convolution, np.s_[0, :, 31, 26:]),
        (attention, np.s_[0, :, 301]),
        (attention, np.s_[0, 2, 504:]),
    ],
)
def test_one_wrong_row_or_tile_is_found_under_a_larger_inherited_error(opdiff, operator, where):
    api, inputs, output = operator(np.asarray)
    write_dump("golden", [call(api, inputs, [output])])
    _, inputs, output = operator(lambda x: bfloat16(x).values)
    inputs = [bfloat16(x) for x in inputs]
    write_dump("target", [call(api, inputs, [bfloat16(output)])])
    write_dump("faulty", [call(api, inputs, [bfloat16(setting(where, output[where] * 1.2)(output))])])

    healthy = opdiff.compare()
    assert healthy.verdict == "rounding"
    assert float(healthy.row(f"{api}.0.forward.output.0")["own_error"]) < 2**-8
    faulty = opdiff.compare("faulty")
    row = faulty.row(f"{api}.0.forward.output.0")
    assert float(row["error"]) < float(row["expected_error"])
    assert [finding["pattern"] for finding in faulty.findings] == ["region"], faulty.text


@pytest.mark.parametrize("wrong", [0, 1])
def test_one_wrong_row_of_a_large_gradient_is_found(opdiff, wrong):
    def run(cast, factor):
        a, b, incoming = (cast(noise(256, 256, seed=seed)).astype(np.float32) for seed in range(3))
        gradients = [incoming @ b.T, a.T @ incoming]
        gradients[wrong][99] *= factor
        backward = call("Torch.mm", [cast(incoming)], list(map(cast, gradients)), phase="backward")
        return [call("Torch.mm", [cast(a), cast(b)], [cast(a @ b)]), backward]

    write_dump("golden", run(np.asarray, 1))
    write_dump("target", run(float16, 1))
    write_dump("faulty", run(float16, 1.03))
    assert opdiff.compare().verdict == "rounding"
    (finding,) = opdiff.compare("faulty").findings
    assert finding["tensor"] == f"Torch.mm.0.backward.output.{wrong}"
