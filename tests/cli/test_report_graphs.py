"""report.html for runs that have edges."""

import numpy as np
import pytest
from ascend_cnn import Cnn
from networks import setting
from onnx_nets import compare, decoder, mlp, static_int8, with_weight
from report_page import chosen, facts, tree_rows

pytest_plugins = ["report_fixtures"]


def test_an_ascend_operator_shows_its_neighbours_and_what_was_fused(opdiff, browse):
    Cnn(faults={"block/b/conv": setting(np.s_[:, 16:], 0)})
    page = browse(opdiff.compare("target", "golden", "--graph", "graph.json"))
    assert chosen(page) == "block/b/conv"
    assert facts(page, "#operator")["fused from"].startswith("block/b/conv, block/b/bn, block/b/add, block/b/relu")
    producers, consumers = (page.locator(f"dt:text('{kin}') + dd a") for kin in ("producers", "consumers"))
    assert (producers.all_inner_texts(), consumers.all_inner_texts()) == (["block/a/conv", "stem/conv"], ["pool"])
    rows = tree_rows(page)
    block = rows.index((1, "faulty", "block"))
    assert rows[block + 1 : block + 4] == [(2, "rounding", "a"), (2, "faulty", "b"), (3, "faulty", "conv")]
    producers.last.click()
    assert chosen(page) == "stem/conv" and consumers.all_inner_texts() == ["block/a/conv", "block/b/conv"]
    page.fill("#search", "b/bn")
    assert page.locator("#table .rows .name").last.text_content() == "block/b/conv.output.0"


def test_a_quantized_model_shows_its_outputs_and_costliest_layers(opdiff, browse):
    golden = mlp()
    target = with_weight(static_int8(golden), "fc1.weight_scale", lambda scale: scale * 1.5)
    outcome = compare(opdiff, target, golden, "--samples", 2, "--seed", 7)
    page = browse(outcome)
    assert page.locator("#run option").count() == 2 and "--seed 7" in page.inner_text("#models")
    output, costliest = (page.locator("#models tbody").nth(i).locator("tr").first.inner_text().split() for i in (0, 1))
    assert outcome.says(output[0], f"differs by {output[1]}", " ".join(output[2:]))
    assert costliest[:2] == ["fc1", "int8"] and outcome.says("fc1", f"{costliest[2]} in int8")
    bars = page.locator("#models meter").evaluate_all("bars => bars.map((bar) => bar.value)")
    errors = [layer["own_error"] for layer in outcome.summary["costliest"]]
    assert bars == pytest.approx([error / errors[0] for error in errors], rel=0.01)
    shown_at = chosen(page)
    assert facts(page, "#operator")["fault of"].strip().endswith("fc1") and page.is_visible("#inside .heat")
    page.click("#models a >> nth=0")
    assert chosen(page) == "fc1"
    page.click("dt:text('measured at') + dd a")
    assert chosen(page) == shown_at and "name=" not in page.url


def test_a_fault_inside_the_band_says_why_it_is_one(opdiff, browse):
    golden = mlp(layers=6)
    page = browse(compare(opdiff, with_weight(static_int8(golden), "fc4.weight_scale", lambda s: s * 1.1), golden))
    assert "over its own limit" in page.inner_text("#chart-readout")
    shown = facts(page, "#operator")
    fused = shown["fused from"].split(", ")
    assert "own error" in shown["why faulty"] and len(fused) == len(set(fused))


def test_a_note_ends_in_one_full_stop(opdiff, browse):
    text = browse(compare(opdiff, decoder(layers=1), decoder(layers=1))).inner_text("#models")
    assert "chooses others." in text and ".." not in text


def test_an_edge_is_not_a_tensor_that_the_golden_lacks(opdiff, browse):
    outcome = compare(opdiff, with_weight(mlp(), "fc1.weight", lambda weight: 2 * weight), mlp())
    page = browse(outcome)
    count = len((outcome.folder / "tensors.csv").read_text().splitlines()) - 1
    assert page.inner_text("#table-count") == f"{count} of {count} tensors"
    assert "target only" not in page.inner_text("#operator") + page.inner_text("#table")
