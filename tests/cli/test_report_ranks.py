"""The report's map of ranks against execution order."""

import pytest
from cluster import data_parallel, tensor_parallel, write_runs
from dumps import three_ops, write_dump, write_pair
from networks import act, times
from report_page import chosen, read_block, table_rows
from tensor_files import bfloat16

from bench.browser import settle

pytest_plugins = ["report_fixtures"]

ALL_REDUCE = "Distributed.all_reduce.1.forward"
# The colour at shares of the map's width and height, and those of the theme.
COLOUR = """(canvas, [x, y]) => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const bytes = copy.getImageData(canvas.width * x, canvas.height * y, 1, 1).data.slice(0, 3);
  const colour = "#" + Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  const style = getComputedStyle(document.documentElement);
  return ["line", "reference", "spread"].find((name) => style.getPropertyValue(`--${name}`).trim() === colour);
}"""


@pytest.fixture
def spread_fault(opdiff):
    write_runs(tensor_parallel, faults={(1, "layers.1.act"): times(1.5)})
    return opdiff.compare()


def rank_map(outcome):
    return read_block(outcome, "report")["result"]["rankMap"]


def test_the_map_shows_where_it_begins_and_arrives(spread_fault, browse):
    rows = rank_map(spread_fault)["rows"]
    assert [row["states"] for row in rows] == ["eeeeeiiiii", "eeeefiiiii", "eeeeeiiiii", "eeeeeiiiii"]
    assert rows[0]["events"] == [{"op": 5, "name": ALL_REDUCE, "from": 1}]
    page = browse(spread_fault)
    assert page.inner_text("#rank-readout").endswith(f"faulty · largest error 50% · begins in {act(1)}")
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        settle(page)
        assert [page.locator("#rank-map").evaluate(COLOUR, [x, 0.23]) for x in (0.2, 0.9)] == ["line", "spread"]


def test_a_click_opens_that_ranks_operator(spread_fault, browse):
    page = browse(spread_fault)
    canvas = page.locator("#rank-map")
    position = {"x": canvas.bounding_box()["width"] * 0.55, "y": 22 + 3.5 * 26}
    canvas.hover(position=position)
    assert canvas.get_attribute("title").startswith("step 0, rank 3 · operator 6 ▲ inherited")
    assert canvas.get_attribute("title").endswith(f"arrives from rank 1 in {ALL_REDUCE}")
    canvas.click(position=position)
    page.wait_for_selector("body[data-run='3']")
    assert chosen(page) == ALL_REDUCE
    page.fill("#search", "all_reduce.1.forward.output")
    assert ["▲ inherited" in row for row in table_rows(page)] == [True]


def test_keys_cross_ranks_and_steps(opdiff, browse):
    write_runs(data_parallel, faults={(2, "act.0"): times(1.5)})
    page = browse(opdiff.compare())
    page.focus("#rank-map")
    for key in "ArrowUp", "ArrowRight", "ArrowRight":
        page.keyboard.press(key)
    assert page.inner_text("#rank-readout").startswith("step 1, rank 1 · operator 1 ▲ inherited")
    page.keyboard.press("Enter")
    page.wait_for_selector("body[data-run='5']")
    assert chosen(page) == "Module.fc.Linear.forward.0"


def test_a_replica_is_faulty_in_the_page(opdiff, browse):
    write_runs(tensor_parallel, cast=bfloat16, faults={(2, "all_reduce.1"): times(1.008)})
    page = browse(opdiff.compare())
    assert chosen(page) == ALL_REDUCE and "faulty" in page.locator("#operator .state").first.inner_text()
    page.click("text=Open the operator")
    assert chosen(page) == ALL_REDUCE


def test_one_rank_has_no_map(opdiff, browse):
    write_pair(three_ops(fault=3), three_ops())
    page = browse(opdiff.compare())
    assert page.is_hidden("#ranks") and page.is_hidden("#to-ranks")


def test_the_map_is_bounded(opdiff):
    def long_run(cluster):
        tensor_parallel(cluster, depth=50)

    write_runs(long_run, 2, task="statistics")
    for step in range(1, 12):
        for rank in range(2):
            write_dump(
                "target", three_ops(fault=3 if (step, rank) == (9, 1) else 1), "statistics", step=step, rank=rank
            )
            write_dump("golden", three_ops(), "statistics", step=step, rank=rank)
    first = rank_map(opdiff.compare("target", "golden", "--steps", "0"))
    assert [(row["ops"], len(row["states"])) for row in first["rows"]] == [(151, 128)] * 2
    whole = rank_map(opdiff.compare())
    assert ({row["step"] for row in whole["rows"]}, whole["stepsLeftOut"]) == (set(range(4, 12)), 4)
