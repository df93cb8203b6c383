"""The main command with mapping files, with a right multiplication, and across frameworks with neither."""

from pathlib import Path

import numpy as np
import pytest
from dumps import call, module, noise, write_dump, write_pair

X = noise(4, 8)


def with_file(opdiff, option, text, *options):
    Path("hints.yaml").write_text(text)
    return opdiff.compare("target", "golden", option, "hints.yaml", *options)


def network(mindspore, fault=1.0):
    def pick(own, pytorch):
        return own if mindspore else pytorch

    weight, scale, shift = noise(8, 8, seed=1), noise(8, seed=2), noise(8, seed=3)
    y = X @ weight.T
    normed = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + np.float32(1e-5)) * scale + shift
    z = np.sin(normed.T) * np.float32(fault)
    family = pick("Cell", "Module")
    return [
        call(pick("Functional.dense", "Functional.linear"), [X, weight], [y]),
        module(pick("fc.Dense", "fc.Linear"), [X], [y], parameters={"weight": weight}, family=family),
        module(
            "ln.LayerNorm",
            [y],
            [normed],
            parameters={pick("gamma", "weight"): scale, pick("beta", "bias"): shift},
            family=family,
        ),
        call(pick("Tensor.swapaxes", "Tensor.transpose"), [normed, 0, 1], [normed.T]),
        call(pick("Mint.sin", "Torch.sin"), [normed.T], [z]),
        call(pick("Primitive.act.Tanh", "Torch.tanh"), [z], [np.tanh(z)]),
    ]


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize(("fault", "blamed"), [(1, []), (1.5, ["Mint.sin.0.forward"])])
def test_mindspore_against_pytorch_needs_no_file(opdiff, task, fault, blamed):
    write_dump("target", network(True, fault), task, framework="mindspore")
    write_dump("golden", network(False), task)
    outcome = opdiff.compare()
    assert outcome.blamed == blamed
    assert (outcome.counts["compared"], outcome.counts["target_only"], outcome.counts["golden_only"]) == (16, 0, 0)


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("--cell-mapping", "a.: c.\n"),
        ("--layer-mapping", "TopLayer: {a: c}\n"),
        ("--data-mapping", "Module.a.Gate.forward.0.output.0: Module.c.Gate.forward.0.output.0\n"),
    ],
)
def test_a_hint_outweighs_names_and_values(opdiff, option, text):
    write_pair([module("a.Gate", [X], [X])], [module("a.Gate", [X], [X]), module("c.Gate", [X], [2 * X])])
    assert opdiff.compare().findings == []
    outcome = with_file(opdiff, option, text, "--explain", "a")
    assert outcome.findings[0]["golden_ops"] == ["Module.c.Gate.forward.0"]
    assert outcome.says("by a mapping file")


def test_a_layer_mapping_vouches_for_the_places_that_it_leaves_out(opdiff):
    def inside(path, number):
        return call("Torch.f", [X], [X], number=number, parent=f"Module.{path}.A.forward.0")

    root = module("Net", [X], [X])
    write_pair([inside("a", 0), inside("b", 1), root], [inside("b", 0), inside("c", 1), root])
    row = with_file(opdiff, "--layer-mapping", "TopLayer: {a: c}").row("Torch.f.1.forward.output.0")
    assert (row["golden_tensor"], row["paired_by"]) == ("Torch.f.0.forward.output.0", "mapping")


def test_a_layer_mapping_parts_calls_that_share_only_their_number(opdiff):
    def run(path, x):
        return [call("Torch.f", [x], [x], parent=f"Module.{path}.A.forward.0"), module("Net", [X], [X])]

    write_pair(run("mask", X), run("loader", X[0]))
    outcome = with_file(opdiff, "--layer-mapping", "TopLayer: {}")
    assert (outcome.findings, outcome.counts["target_only"], outcome.counts["golden_only"]) == ([], 2, 2)


def test_api_hint_reorders_arguments_and_survives_an_extra_call(opdiff):
    y, z = noise(4, 8, seed=1) + 5, noise(4, 8, seed=2)
    write_pair(
        [call("Functional.mine", [z * 9, z], [z * 9]), call("Functional.mine", [X, y], [X * y], number=1)],
        [call("NPU.theirs", [y, X], [X * y])],
    )
    lists = "ms_args: [0, 1], pt_args: [1, 0], ms_output: [0], pt_output: [0]"
    outcome = with_file(opdiff, "--api-mapping", f"- {{ms_api: Functional.mine, pt_api: NPU.theirs, {lists}}}")
    assert (outcome.findings, outcome.counts["compared"], outcome.counts["golden_only"]) == ([], 3, 0)


def test_data_hint_pairs_saved_tensors(opdiff):
    np.savez("target.npz", a=X, same=X)
    np.savez("golden.npz", same=X, b=X)
    Path("hints.yaml").write_text("a: b\n")
    outcome = opdiff.compare("target.npz", "golden.npz", "--data-mapping", "hints.yaml")
    assert (outcome.verdict, outcome.counts["compared"]) == ("identical", 2)


OUTPUT = "Module.fc.Rotated.forward.0.output.0"
LISTING = f"mode: right_matmul\ntarget_tensor_map:\n  back.npy: [{OUTPUT}.pt]\ngolden_tensor_map: {{}}\n"


@pytest.mark.parametrize(("rows", "columns"), [(4, 8), (4, 3), (20_011, 7)])
def test_right_multiplication(opdiff, rows, columns):
    matrix, rotated = noise(8, columns, seed=1), noise(rows, 8, seed=2)
    product = (rotated.astype(np.float64) @ matrix).astype(np.float32)
    np.save("back.npy", matrix)
    write_pair([module("fc.Rotated", [X], [rotated])], [module("fc.Rotated", [X], [product])])
    assert opdiff.compare().verdict == "different"
    assert with_file(opdiff, "--matmul", LISTING).verdict in ("identical", "rounding")
    row = opdiff.msprobe("target", "golden", "--config", "hints.yaml").row(OUTPUT)
    assert row["Result"] == "pass" and float(row["MaxAbsErr"]) < 1e-6


@pytest.mark.parametrize("side", ["target", "golden"])
@pytest.mark.parametrize("kind", ["right", "left", "left_right"])
@pytest.mark.parametrize("shape", [(6,), (6, 5), (3, 2, 6, 5), (6, 70_001), (9_001, 9)])
def test_sections_multiply_as_numpy_does(opdiff, side, kind, shape):
    rotated = noise(*shape)
    product, maps = rotated.astype(np.float64), ""
    for place in kind.split("_"):
        if place == "left":
            matrix = noise(19, product.shape[-min(2, product.ndim)], seed=1)
            product = matrix @ product
        else:
            matrix = noise(product.shape[-1], 3, seed=2)
            product = product @ matrix
        np.save(f"{place}.npy", matrix)
        maps += f"  {'' if place == kind else place + '_'}{side}_tensor_map: {{{place}.npy: [{OUTPUT}.pt]}}\n"
    outputs = [rotated, product.astype(np.float32)][:: 1 if side == "target" else -1]
    write_pair(*([module("fc.Rotated", [X], [output])] for output in outputs))
    Path("config.yaml").write_text(f"{kind}_matmul:\n{maps}")
    row = opdiff.msprobe("target", "golden", "--config", "config.yaml").row(OUTPUT)
    assert row["Result"] == "pass" and float(row["MaxAbsErr"]) < 1e-6 * abs(product).max()


@pytest.mark.parametrize(
    ("old", "new", "status", "phrases"),
    [
        ("back", "absent", 2, ["line 3", "no file absent.npy"]),
        ("back", "vector", 2, ["line 3", "not one real matrix"]),
        ("right_matmul", "left_matmul", 2, ["line 1", "sections right_matmul and left_matmul"]),
        ("back", "narrow", 0, ["line 3", "[4, 8]", "5 rows"]),
        ("Rotated", "Rotate", 0, ["line 3", f"nearest name is {OUTPUT}.pt"]),
    ],
)
def test_right_multiplication_that_cannot_be_done(opdiff, old, new, status, phrases):
    for name, shape in (("back", (8, 8)), ("vector", (8,)), ("narrow", (5, 5))):
        np.save(f"{name}.npy", noise(*shape))
    write_pair([module("fc.Rotated", [X], [X])], [module("fc.Rotated", [X], [X])])
    outcome = with_file(opdiff, "--matmul", LISTING.replace(old, new))
    assert outcome.status == status and outcome.says("hints.yaml", *phrases), outcome.text
