"""Faults that resemble something harmless, and must not be excused as it."""

import numpy as np
import pytest
from dumps import call, module, noise, write_dump, write_pair
from tensor_files import bfloat16

X, Y, Z = (noise(16, 32, seed=seed) for seed in range(3))
NAN = np.full_like(Z, np.nan)
FIRST = call("Torch.foo", [X], [Y])
ONES = call("Torch.ones", [4], [np.ones(4, np.float32)])


def tipped_choice(is_target):
    scores, indices = Y * np.float32(1 + 2e-7 * is_target), np.arange(512)
    indices[0] += is_target
    return [call("Torch.foo", [X], [scores]), call("Torch.choose", [scores], [indices])]


def test_large_activations_are_no_mask(opdiff):
    write_pair(*([FIRST, call("Torch.bar", [Y], [Y * factor]), ONES] for factor in (-3e4, 1e4)))
    assert opdiff.compare().blamed == ["Torch.bar.0.forward"]


def test_an_unrelated_sound_operator_is_no_recovery(opdiff):
    extra = call("Tensor.contiguous", [Y], [Y])
    write_pair(
        [FIRST, extra, call("Torch.bar", [Z * 5], [Z * 10]), ONES], [FIRST, call("Torch.bar", [Z], [Z * 2]), ONES]
    )
    assert opdiff.compare().blamed == ["Torch.bar.0.forward"]


def test_a_tipped_choice_explains_no_nan(opdiff):
    write_pair(*([*tipped_choice(side), call("Torch.bar", [Z + side], [NAN if side else Z])] for side in (1, 0)))
    assert [(finding["op"], finding["pattern"]) for finding in opdiff.compare().findings] == [
        ("Torch.bar.0.forward", "nonfinite")
    ]


def test_a_tipped_choice_explains_no_wrong_weight_in_the_next_step(opdiff):
    for root, weight in (("target", -Z), ("golden", Z)):
        write_dump(root, tipped_choice(root == "target"))
        write_dump(root, [module("fc.Linear", [X], [X @ weight.T], parameters={"weight": weight})], step=1)
    assert [(finding["step"], finding["cause"]) for finding in opdiff.compare().findings] == [(1, "weight")]


def test_an_index_that_no_operator_chose_is_no_close_call(opdiff):
    def run(side):
        return [tipped_choice(side)[0], call("Functional.embedding", [np.array([4 + side]), Z], [Z[[4 + side]]])]

    write_pair(run(1), run(0))
    assert opdiff.compare().blamed == ["Functional.embedding.0.forward"]


@pytest.mark.parametrize("wrong", [Z * 50, NAN])
def test_an_ignored_operator_does_not_hide_a_far_worse_one(opdiff, wrong):
    def run(between, last):
        return [call("Torch.foo", [X], [between]), call("Torch.bar", [between], [last])]

    write_pair(run(Y * 1.01, wrong), run(Y, Z))
    assert opdiff.compare("target", "golden", "--ignore", "foo").blamed == ["Torch.bar.0.forward"]


def test_a_collective_lends_no_receive_buffer_to_its_namesake(opdiff):
    def run(factor):
        return [FIRST, call("Distributed.gather", [X], [Z]), call("Torch.gather", [Y * factor], [Z * factor])]

    write_pair(run(2), run(1))
    assert opdiff.compare().blamed == ["Torch.gather.0.forward"]


def test_statistics_that_are_nan_on_both_sides_prove_nothing(opdiff):
    spoiled = Z.copy()
    spoiled[0, 0] = np.nan
    write_pair(*([FIRST, call("Torch.bar", [Y], [spoiled * factor])] for factor in (100, 1)), "statistics")
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.counts["not_compared"]) == ("incomplete", 1)


def test_a_missing_last_result_is_a_gap(opdiff):
    write_pair([FIRST, call("Torch.bar", [Y], [Z])], [FIRST, call("Torch.bar", [Y], [Z, X])])
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete"
    assert outcome.says("Torch.bar.0.forward.output.1")


def test_a_missing_gradient_is_a_finding(opdiff):
    write_pair(*([FIRST, call("Torch.bar", [Y], [Z, last], phase="backward")] for last in (None, X)))
    assert opdiff.compare().blamed == ["Torch.bar.0.backward"]


def test_a_scalar_result_is_judged(opdiff):
    write_pair(*([FIRST, call("Tensor.item", [Y], [value])] for value in (5.0, 1.0)))
    assert opdiff.compare().blamed == ["Tensor.item.0.forward"]


def test_a_later_cast_does_not_loosen_float32(opdiff):
    write_pair(*([call("Torch.foo", [X], [Y * f]), call("Tensor.to", [Z], [bfloat16(Z)])] for f in (1.01, 1)))
    assert opdiff.compare().blamed == ["Torch.foo.0.forward"]


def test_a_weight_gradient_does_not_excuse_the_gradient_that_it_came_from(opdiff):
    def run(incoming):
        return [
            module("fc.Linear", [X], [X @ Z.T], parameters={"weight": Z}),
            module("fc.Linear", [], {"weight": [incoming.T @ X]}, phase="parameters_grad"),
            module("fc.Linear", [incoming], [incoming @ Z], phase="backward"),
        ]

    write_pair(run(noise(16, 16) * 2), run(noise(16, 16)))
    assert opdiff.compare().blamed == ["Module.fc.Linear.backward.0"]


def test_each_rank_keeps_its_own_faulty_kernel(opdiff):
    for rank in (0, 1):
        for root, factors in (("target", (3 - 2 * rank, 1 + 2 * rank)), ("golden", (1, 1))):
            ops = [call("Torch.foo", [X], [Y * factors[0]]), call("Torch.bar", [Z], [X * factors[1]])]
            write_dump(root, ops, rank=rank)
    assert opdiff.compare().blamed == ["Torch.foo.0.forward", "Torch.bar.0.forward"]


def test_unlike_faults_in_one_kind_of_operator_stay_apart(opdiff):
    def run(*factors):
        return [
            call("Torch.sin", [x], [np.sin(x) * f], number=i)
            for i, (x, f) in enumerate(zip((X, Y), factors, strict=True))
        ]

    write_pair(run(2, 1.01), run(1, 1))
    assert opdiff.compare().blamed == ["Torch.sin.0.forward", "Torch.sin.1.forward"]


def test_an_error_cannot_creep_through_saved_tensors_without_bound(opdiff, tmp_path):
    np.savez(tmp_path / "target.npz", **{f"layer{i}": X + Y * np.float32(3e-7 * 3**i) for i in range(14)})
    np.savez(tmp_path / "golden.npz", **{f"layer{i}": X for i in range(14)})
    assert opdiff.compare(tmp_path / "target.npz", tmp_path / "golden.npz").verdict == "different"


def test_a_narrower_precision_must_be_stated(opdiff, tmp_path):
    np.save(tmp_path / "target.npy", X.astype(np.float16).astype(np.float32))
    np.save(tmp_path / "golden.npy", X)
    paths = tmp_path / "target.npy", tmp_path / "golden.npy"
    assert opdiff.compare(*paths).findings[0]["pattern"] == "precision"
    assert opdiff.compare(*paths, "--precision", "float16").verdict == "rounding"


def test_axes_in_another_order_are_a_transpose(opdiff, tmp_path):
    np.save(tmp_path / "target.npy", np.ascontiguousarray(X.T))
    np.save(tmp_path / "golden.npy", X)
    assert opdiff.compare(tmp_path / "target.npy", tmp_path / "golden.npy").findings[0]["pattern"] == "transpose"
