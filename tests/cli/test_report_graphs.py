"""report.html for runs that have edges."""

import numpy as np
from ascend_cnn import Cnn
from networks import setting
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
