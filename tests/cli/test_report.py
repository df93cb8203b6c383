"""Reading report.html in a browser, as a colleague would."""

import base64
import re
from pathlib import Path
from random import Random

import numpy as np
import pytest
from dumps import call, floats, three_ops, write_dump, write_pair
from networks import act, fc, mlp, setting, times
from report_page import chosen, facts, table_rows, tree_rows
from tensor_files import bfloat16

from bench.browser import settle

pytest_plugins = ["report_fixtures"]

# The share of a heat map's pixels that are dark, in its upper and its lower half. The axes' labels are left out.
DARK_SHARES = """(canvas) => [0.05, 0.55].map((top) => {
  const { width, height } = canvas;
  const copy = new OffscreenCanvas(width, height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(width * 0.2, height * top, width * 0.7, height * 0.28);
  return data.filter((value, i) => i % 4 === 2 && value < 150).length / (data.length / 4);
})"""


@pytest.fixture
def region_fault(opdiff):
    write_pair(mlp(bfloat16, {"layers.2.act": setting(np.s_[10:], 0)}), mlp())
    return opdiff.compare()


def in_sight(page, selector):
    return 0 <= page.locator(selector).bounding_box()["y"] < page.viewport_size["height"]


def test_it_opens_with_the_words_of_the_screen(region_fault, browse):
    page = browse(region_fault)
    assert region_fault.says("Wrote", region_fault.folder / "report.html")
    assert page.inner_text("h1").endswith(region_fault.stdout.splitlines()[0])
    assert page.inner_text(".finding h3 .name") == act(2)
    on_screen = re.findall(r"^    (\S.*)$", region_fault.stdout, re.M)
    assert [f"{label} {text}".split() for label, text in facts(page, ".finding").items()] == [
        line.split() for line in on_screen
    ]
    page.click(".finding summary:has-text('Call stack')")
    assert page.inner_text(".finding ol") == "model.py:12 act(y)"


def test_from_the_finding_to_its_heat_map(region_fault, browse):
    page = browse(region_fault)
    assert not in_sight(page, "#inside")
    page.click("text=Look inside the tensor")
    assert in_sight(page, "#inside") and page.inner_text("#inside h3 .name") == f"{act(2)}.output.0"
    assert "recomputed in float64" in page.inner_text("#inside-body")
    upper, lower = page.locator("#inside .heat").evaluate(DARK_SHARES)
    assert upper == 0 and lower > 0.5
    page.locator("#inside .heat").hover(position={"x": 54, "y": 210})
    assert page.get_attribute("#inside .heat", "title").startswith("[15, 0]: off by")
    page.click("#against-golden")
    assert "Target against golden" in page.inner_text("#inside-body")
    page.select_option("#inside-choice", index=2)
    assert "inherited" in page.inner_text("#inside h3") and chosen(page) in page.inner_text("#inside h3")


def test_the_tree_is_open_at_the_finding_alone(region_fault, browse):
    page = browse(region_fault)
    assert chosen(page) == act(2)
    assert tree_rows(page) == [
        (1, "rounding", "Module.layers.0.Block.forward.0"),
        (1, "rounding", "Module.layers.1.Block.forward.0"),
        (1, "faulty", "Module.layers.2.Block.forward.0"),
        (2, "rounding", "fc.Linear.forward.0"),
        (2, "faulty", "act.Tanh.forward.0"),
        (1, "inherited", "Module.layers.3.Block.forward.0"),
    ]
    page.click("#tree-row-0 .twisty")
    page.click("#tree-row-1")
    assert chosen(page) == fc(0) and len(tree_rows(page)) == 8


def test_the_chart_hovers_opens_and_zooms(region_fault, browse):
    page = browse(region_fault)
    chart = page.locator("#chart")
    right = chart.bounding_box()["width"] - 20
    chart.hover(position={"x": 70, "y": 30})
    assert fc(0) in page.inner_text("#chart-readout")
    chart.click(position={"x": right, "y": 30})
    assert chosen(page) == "Module.layers.3.Block.forward.0" and in_sight(page, "#operator")
    chart.drag_to(chart, source_position={"x": 70, "y": 30}, target_position={"x": 300, "y": 30})
    chart.hover(position={"x": right, "y": 30})
    assert page.inner_text("#chart-readout").startswith("8. ")
    page.click("#zoom-all")
    chart.hover(position={"x": right, "y": 30})
    assert page.inner_text("#chart-readout").startswith("12. ")


def test_the_table_searches_filters_and_sorts(region_fault, browse):
    page = browse(region_fault)
    rows = region_fault.rows
    assert page.inner_text("#table-count") == f"{len(rows)} of {len(rows)} tensors"
    page.fill("#search", "FC weight")
    assert [row[1] for row in table_rows(page)] == [f"{fc(layer)}.parameters.weight" for layer in range(4)]
    page.fill("#search", "")
    page.select_option("#state", "inherited")
    page.select_option("#role", "output")
    page.click("#table-head >> text='error'")
    wanted = {row["tensor"]: row for row in rows if row["state"] == "inherited" and ".output." in row["tensor"]}
    shown = table_rows(page)
    assert [row[1] for row in shown] == sorted(wanted, key=lambda name: -float(wanted[name]["error"]))
    for _, name, _, error, _, _, cosine, largest, form in shown:
        assert float(error.rstrip("%")) / 100 == pytest.approx(float(wanted[name]["error"]), rel=0.05)
        assert float(cosine) == pytest.approx(float(wanted[name]["cosine"]), abs=2e-6)
        assert float(largest) == pytest.approx(float(wanted[name]["max_abs_error"]), rel=0.006)
        assert form == "bfloat16 [16, 32]"
    page.click("#table-head >> text='error'")
    assert [row[3] for row in table_rows(page)] == [row[3] for row in reversed(shown)]
    page.select_option("#phase", "backward")
    assert table_rows(page) == []


def test_an_address_brings_back_the_selection(region_fault, browse):
    page = browse(region_fault)
    page.fill("#search", "layers.1.fc")
    page.click("#table-row-1")
    other = browse(region_fault, "#" + page.url.split("#")[1])
    assert (chosen(other), other.inner_text("#operator h4")) == (fc(1), "parameter weight")
    assert in_sight(other, "#operators") and table_rows(other) == table_rows(page)
    page.go_back()
    assert chosen(page) == act(2) and in_sight(page, "#tensors")


def test_an_address_of_another_report_falls_back_to_the_finding(region_fault, browse):
    page = browse(region_fault, "#run=9&op=999&tensor=-1&sort=count&against=x&at=nowhere")
    assert chosen(page) == act(2) and table_rows(page)


def test_the_keyboard_reaches_everything(region_fault, browse):
    page = browse(region_fault)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def tab_to(wanted):
        for _ in range(30):
            press("Tab")
            if page.evaluate("document.activeElement.id") == wanted:
                return
        pytest.fail(f"Tab does not reach {wanted}")

    tab_to("chart")
    press("ArrowLeft")
    assert chosen(page) == fc(2)
    tab_to("tree")
    press("Home", "ArrowRight", "ArrowDown", "ArrowDown", "Enter")
    assert chosen(page) == act(0)
    press("ArrowLeft", "ArrowLeft")
    assert len(tree_rows(page)) == 6
    tab_to("search")
    page.keyboard.type("layers.3")
    tab_to("table")
    press("End", "Enter")
    assert chosen(page) == "Module.layers.3.Block.forward.0"
    assert page.evaluate("document.activeElement.id") == "operators"


def test_dark_and_narrow(region_fault, browse):
    page = browse(region_fault)
    page.set_viewport_size({"width": 360, "height": 700})
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".finding .heat").evaluate(DARK_SHARES)[0] == 0
    page.emulate_media(color_scheme="dark")
    settle(page)
    assert page.locator(".finding .heat").evaluate(DARK_SHARES)[0] == 1


def test_it_says_how_it_was_made(opdiff, browse):
    write_pair(three_ops(), three_ops())
    Path("settings.yaml").write_text("ignore: [tanh]\ntolerance:\n  mul: {cosine: 0.99}\n")
    page = browse(opdiff.compare("target", "golden", "--ranks", "0", "--rel-l2", "1%", "--settings", "settings.yaml"))
    about = facts(page, "#about")
    assert opdiff.run("--version").stdout.startswith(about["made by"])
    assert (about["target"], about["golden"]) == ("target", "golden")
    for option in ("--ranks 0", "--ignore tanh", "--rel-l2 0.01", "--tolerance mul:cosine=0.99"):
        assert option in about["options"]
    assert page.get_attribute("meta[http-equiv]", "content").startswith("default-src 'none';")


def test_it_opens_at_the_faulty_rank_and_offers_the_others(opdiff, browse):
    for rank in range(3):
        write_dump("target", mlp(faults={"layers.1.fc": times(2)} if rank == 1 else {}), rank=rank)
        write_dump("golden", mlp(), rank=rank)
    page = browse(opdiff.compare())
    assert page.inner_text("#run option:checked") == "step 0, rank 1 ◆ faulty" and chosen(page) == fc(1)
    page.select_option("#run", label="step 0, rank 2")
    page.wait_for_selector("body[data-run='2']")
    assert {state for _, state, _ in tree_rows(page)} == {"identical"}
    page.click("text=Open the operator")
    page.wait_for_selector("body[data-run='1']")
    assert chosen(page) == fc(1)


def test_a_full_file_keeps_room_for_new_faults(opdiff, browse):
    ballast = [call("Torch.note", [base64.b64encode(Random(0).randbytes(2_100_000)).decode()], [])]
    x = floats(1, 2)
    other_fault = [call("Torch.neg", [x], [x])], [call("Torch.neg", [x], [-x])]
    clean, faulty = (three_ops(), three_ops()), (three_ops(fault=3), three_ops())
    for rank, sides in enumerate([clean, clean, clean, faulty, faulty, faulty, other_fault]):
        for root, ops in zip(("target", "golden"), sides, strict=True):
            write_dump(root, ops + ballast * (rank in (0, 1, 3, 4)), "statistics", rank=rank)
    page = browse(opdiff.compare())
    left_out = [text.split()[3] for text in page.locator("#run option:disabled").all_text_contents()]
    assert left_out == ["2", "5"] and "2 of 7 runs are left out" in page.inner_text("#left-out")


def test_a_long_run_holds_only_the_rows_in_sight(opdiff, browse):
    def run(fault):
        return [call("Torch.f", [], [floats(n + 1) * (fault if n == 4200 else 1)], number=n) for n in range(4300)]

    write_pair(run(2), run(1), "statistics")
    page = browse(opdiff.compare())
    assert chosen(page) == "Torch.f.4200.forward" and (1, "faulty", "Torch.f.4200.forward") in tree_rows(page)
    assert page.locator("#operator tbody >> nth=-1").inner_text().split()[:2] == ["target", "8402"]
    page.locator("#table").press("End")
    rows = table_rows(page)
    assert len(rows) < 40 and rows[-1][:2] == ["4,300", "Torch.f.4299.forward.output.0"]
