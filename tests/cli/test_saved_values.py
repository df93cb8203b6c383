"""What a file holds beside its tensors, their shapes, their names and their order."""

import argparse
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from dumps import call, noise, write_pair
from tensor_files import save

X = noise(8, 16)


def pickled(opdiff, target, golden, *options, protocol=4):
    for path, value in ("target.pkl", target), ("golden.pkl", golden):
        Path(path).write_bytes(pickle.dumps(value, protocol))
    return opdiff.compare("target.pkl", "golden.pkl", *options)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (0.7, 0.6931),
        (1.01e-4, 1e-4),
        (3, 4),
        (True, False),
        (1 + 2j, 1 - 2j),
        (2**60, 2**60 + 1),
        (2**70, 2**70 + 1),
        ([-1.5, -2.0], [-1.5, -2.5]),
        ([[1, 2], [3, 4]], [[1, 2], [3, 5]]),
        ([[1], [3, 4]], [[1], [3, 5]]),
        ([1, 2], [1, 2, 3]),
        ([0.5, 2**60], [0.5, 2**60 + 1]),
        (np.float16(1), np.float16(2)),
        ([np.float32(1), 2], [np.float32(3), 2]),
        (float("nan"), 1.0),
        (None, X),
        ("a cat", "a dog"),
        ("x" * 9000 + "a", "x" * 9000 + "b"),
        (b"\1\xff", b"\1\xfe"),
        ({"a", "b"}, {"a", "c"}),
        (argparse.Namespace(lr=0.1), argparse.Namespace(lr=0.01)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_beside_the_tensors_is_compared(opdiff, wrong, right, protocol):
    (blamed,) = pickled(opdiff, {"x": X, "v": wrong}, {"x": X, "v": right}, protocol=protocol).blamed
    assert blamed.partition(".")[0] == "v"
    assert pickled(opdiff, {"x": X, "v": right}, {"x": X, "v": right}, protocol=protocol).verdict == "identical"


def test_floats_have_the_rounding_of_the_type_that_they_came_from(opdiff):
    wide = X[0].astype(np.float64) / 3
    assert pickled(opdiff, wide.astype(np.float32).tolist(), wide.tolist()).verdict == "rounding"
    assert pickled(opdiff, (wide * (1 + 1e-9)).tolist(), wide.tolist()).verdict == "different"
    half = wide.astype(np.float16).tolist()
    assert pickled(opdiff, half, wide.tolist()).verdict == "different"
    assert pickled(opdiff, {"x": X.astype(np.float16), "v": half}, {"x": X, "v": wide.tolist()}).verdict == "rounding"
    assert pickled(opdiff, 0.5, np.array(0.5), "--exact").verdict == "identical"


def test_keys_counts_and_shared_rows(opdiff):
    assert pickled(opdiff, {(1, 2): 0.5}, {(7, 9): 0.5}).verdict == "incomplete"
    assert pickled(opdiff, {"x": X, "seen": {1, 2}}, {"x": X}).verdict == "incomplete"
    half = X.astype(np.float16)
    assert pickled(opdiff, {"x": half, "n": 2048.0}, {"x": half, "n": 2050.0}).blamed == ["n"]
    assert pickled(opdiff, [[0.0] * 1000] * 1000, np.zeros((1000, 1000))).verdict == "identical"
    assert pickled(opdiff, [True, 2, 0.5, 1j], np.array([1, 2, 0.5, 1j]), "--exact").verdict == "identical"
    assert pickled(opdiff, [True, False, True], np.array([True, False, True]), "--exact").verdict == "identical"


def test_devices_and_dtypes_are_meant_to_differ(opdiff):
    target = {"x": X, "device": "npu:0", "dtype": np.dtype("f2"), "type": "torch.bfloat16"}
    golden = {"x": X, "device": "cuda:0", "dtype": np.dtype("f4"), "type": "torch.float32"}
    assert pickled(opdiff, target, golden).verdict == "identical"


def test_a_number_on_one_side_is_a_gap_but_for_one_beside_bare_weights(opdiff):
    weights = {"a.weight": X, "b.weight": -X}
    assert pickled(opdiff, weights | {"loss": 1.5}, weights).verdict == "incomplete"
    assert pickled(opdiff, {"model": weights, "epoch": 3}, weights).verdict == "identical"
    assert pickled(opdiff, {"model": weights, "epoch": 3}, weights | {"epoch": 4}).blamed == ["epoch"]


@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_a_dict_that_numpy_saved(opdiff, write):
    for name, factor in ("target", 2), ("golden", 1):
        with open(name, "wb") as file:
            write(file, np.array({"x": X, "out": {"logits": X * factor}, "loss": 0.5}))
    prefix = "" if write is np.save else "arr_0."
    outcome = opdiff.compare()
    assert (outcome.blamed, outcome.counts["compared"]) == ([prefix + "out.logits"], 3)
    listed = opdiff.run("show", "target", "--json").json["tensors"]
    assert [tensor["key"] for tensor in listed] == [prefix + "x", prefix + "out.logits"]


@pytest.mark.parametrize(
    ("own", "other", "contradict"),
    [
        ((8, 12), (12, 8), True),
        ((4, 24), (24, 4), True),
        ((4, 24), (8, 12), True),
        ((1, 2, 6, 8), (1, 6, 2, 8), True),
        ((96,), (8, 12), False),
        ((2, 4, 12), (8, 12), False),
        ((2, 4, 12), (8, 3, 4), False),
        ((1, 8, 12), (8, 1, 12), False),
    ],
)
def test_equal_elements_in_another_shape(opdiff, own, other, contradict):
    values = noise(96)
    files = save("target.npz", {"w": values.reshape(own)}), save("golden.npz", {"w": values.reshape(other)})
    for sides in files, files[::-1]:
        assert opdiff.compare(*sides).verdict == ("different" if contradict else "identical")
    assert opdiff.compare(*files, "--rel-l2", "0.1").blamed == (["w"] if contradict else [])
    exact = opdiff.compare(*files, "--exact")
    assert [finding["cause"] for finding in exact.findings] == ["shape"] and exact.says(str(list(own)))


def test_an_operator_that_reshapes_for_a_transpose_is_blamed_alone(opdiff):
    def run(shape):
        y = X.reshape(shape)
        return [call("Torch.f", [X], [y]), call("Torch.neg", [y], [-y])]

    write_pair(run((16, 8)), run((8, 16)))
    assert opdiff.compare().blamed == ["Torch.f.0.forward"]


@pytest.mark.parametrize(
    "form",
    [
        "layers.{}._orig_mod.fc.weight",
        "module.layers.{}._checkpoint_wrapped_module.fc.weight",
        "_fsdp_wrapped_module.layers.{}._fsdp_wrapped_module._checkpoint_wrapped_module.fc.weight",
        "layers.{}.fc.module.weight",
        "state_dict.layers.{}._orig_mod.fc.weight",
    ],
)
def test_wrappers_anywhere_in_a_key(opdiff, form):
    head = {"state_dict.head.weight" if form.startswith("state") else "head.weight": X}
    wrapped = save("wrapped.pt", {form.format(n): X * (n + 1) for n in range(3)} | head)
    plain = save("plain.pt", {f"layers.{n}.fc.weight": X * [1, 5, 3][n] for n in range(3)} | {"head.weight": X})
    for outcome, key in (opdiff.compare(wrapped, plain), form), (opdiff.compare(plain, wrapped), "layers.{}.fc.weight"):
        assert (outcome.blamed, outcome.summary["gaps"]) == ([key.format(1)], [])


def test_tied_weights_that_one_side_stores_once(opdiff):
    once = {"embed.weight": X, "layers.0.weight": -X, "zero.weight": np.zeros_like(X)}

    def verdict(extra, own=once):
        paths = save("target/model.safetensors", own).parent, save("golden.safetensors", once | extra)
        assert opdiff.compare(*paths).verdict == opdiff.compare(*paths[::-1]).verdict
        return opdiff.compare(*paths).verdict

    assert verdict({"head.weight": X}) == "identical"
    assert verdict({"head.weight": X}, once | {"embed.weight": 2 * X}) == "different"
    assert verdict({"head.weight": X + 1}) == "incomplete"
    assert verdict({"head.weight": np.zeros_like(X)}) == "incomplete"
    assert verdict({"ema.weight": X}) == "incomplete"
    assert verdict({"layers.1.weight": -X}) == "incomplete"
    Path("target/config.json").write_text(json.dumps({"tie_word_embeddings": False}))
    assert verdict({"head.weight": X}) == "incomplete"


def activations(names, wrong):
    return {name: noise(4, 8, seed=n) * (2 if name in wrong else 1) for n, name in enumerate(names)}


BLOCKS = [f"layers.{n}.{part}" for n in (8, 9, 10) for part in ("self_attn", "attn_weights", "mlp")]


@pytest.mark.parametrize(
    ("target", "golden"), [(".pt", ".pt"), (".npz", ".npz"), (".pt", ".safetensors"), (".safetensors", ".pt")]
)
@pytest.mark.parametrize("names", [[*BLOCKS, "head"], ["stem", "embed", "norm", "mixer", "attention", "head"]])
def test_activations_are_judged_in_the_order_of_their_file(opdiff, names, target, golden):
    paths = save("target" + target, activations(names, names[3:])), save("golden" + golden, activations(names, []))
    assert opdiff.compare(*paths).blamed == [names[3]]


@pytest.mark.parametrize("form", ["safetensors", "folder", "sorted dict"])
def test_without_an_order_only_numbers_give_one(opdiff, form):
    names = [*BLOCKS, "head", "decoder.11"]
    for side, wrong in ("target", names[3:]), ("golden", []):
        tensors = activations(names, wrong)
        if form == "folder":
            for name, values in tensors.items():
                save(f"{side}/{name}.npy", values)
        else:
            save(f"{side}.{'pt' if form == 'sorted dict' else form}", dict(sorted(tensors.items()))).rename(side)
    assert sorted(opdiff.compare().blamed) == sorted([*BLOCKS[3:6], "head", "decoder.11"])


def test_a_right_tensor_ends_an_error_unless_it_lies_beside_it(opdiff):
    names = [f"layers.{n}.{part}" for n in range(4) for part in ("q", "k", "out")]
    wrong = ["layers.0.q", "layers.0.out", "layers.2.k", "layers.2.out", *names[9:]]
    paths = save("target.pt", activations(names, wrong)), save("golden.pt", activations(names, []))
    assert opdiff.compare(*paths).blamed == ["layers.0.q", "layers.2.k"]


def test_no_number_explains_another(opdiff):
    outcome = pickled(opdiff, {"loss": 1.5, "lr": 0.1, "logits": -X}, {"loss": 2.5, "lr": 0.2, "logits": X})
    assert outcome.blamed == ["loss", "lr", "logits"]


def test_a_saved_tensor_lies_in_no_module(opdiff):
    assert [finding["module"] for finding in pickled(opdiff, {"a.weight": X}, {"a.weight": -X}).findings] == [None]
