"""report.html for odd names and odd runs."""

import os
from pathlib import Path

import numpy as np
import pytest
from dumps import call, edited, floats, frame, module, noise, three_ops, write_pair
from networks import mlp
from report_page import chosen, facts, table_rows, tree_rows
from tensor_files import bfloat16

pytest_plugins = ["report_fixtures"]


@pytest.mark.parametrize(
    "text",
    ["</script><b>bold</b><!--", '"it\'s" &amp; `${x}` \\', "注意力层🙂", "long" * 5000],
    ids=["markup", "quotes", "chinese", "long"],
)
def test_users_text_stays_text(opdiff, browse, text):
    def run(factor):
        x = noise(4, 8)
        return [module(f"{text}.Odd", [x, text], [x * factor], stack=[frame("model.py", 3, text)])]

    write_pair(run(2), run(1), "statistics")
    page = browse(opdiff.compare("target", "golden", "--ignore", text + "?"))
    name = f"Module.{text}.Odd.forward.0"
    assert page.text_content(".finding h3 .name") == name == chosen(page)
    assert facts(page, ".finding")["called at"].endswith(text) and text in facts(page, "#about")["options"]
    assert page.text_content("#operator td code").startswith(text[:100])
    page.fill("#search", text[:100])
    assert len(table_rows(page)) == 2
    assert page.locator("main b").count() == 0 and page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_names_that_are_not_utf8(opdiff, browse):
    for side, factor in ((b"t\xff", 2), (b"golden", 1)):
        folder = Path(os.fsdecode(side))
        folder.mkdir()
        np.save(folder / os.fsdecode(b"caf\xe9.npy"), noise(8) * factor)
    page = browse(opdiff.compare(os.fsdecode(b"t\xff"), "golden"))
    assert chosen(page).startswith("caf\ufffd") and facts(page, "#about")["target"] == "t\ufffd"


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_nan(opdiff, browse, task):
    x = floats(1, 2, 3)
    write_pair([call("Torch.f", [x], [floats(1, np.nan, np.inf)])], [call("Torch.f", [x], [x])], task)
    page = browse(opdiff.compare())
    assert table_rows(page)[1][2:4] == ["◆ faulty", "∞"]
    assert page.locator("#operator tbody >> nth=-1").inner_text().split()[:2] == ["target", "NaN"]
    if task == "tensor":
        assert "NaN or infinity on one side only: 2" in page.inner_text("#inside-body")
        assert page.inner_text("#inside tbody").split() == ["[1]", "NaN", "2", "NaN", "[2]", "∞", "3", "∞"]


def test_rounding_alone_opens_at_the_largest_error(opdiff, browse):
    write_pair(mlp(bfloat16), mlp())
    outcome = opdiff.compare()
    page = browse(outcome)
    assert "Rounding only" in page.inner_text("h1") and page.locator(".finding").count() == 0
    assert chosen(page) == max(outcome.rows, key=lambda row: float(row["error"]))["op"]
    assert page.is_visible("#inside .heat") and "what bfloat16 rounding allows" in page.inner_text("#legend")


@pytest.mark.parametrize(("shape", "target"), [((), 2.0), ((0,), 2.0), ((5,), 1.0), ((5,), 2.0), ((3, 1, 4), 2.0)])
def test_one_tensor(opdiff, browse, shape, target):
    np.save("target.npy", np.full(shape, target))
    np.save("golden.npy", np.full(shape, 1.0))
    outcome = opdiff.compare("target.npy", "golden.npy")
    page = browse(outcome)
    assert len(table_rows(page)) == len(tree_rows(page)) == 1 and page.is_hidden("#run")
    assert page.is_visible("#inside .heat") == (outcome.verdict == "different")


@pytest.mark.parametrize("size", [5e-324, 1e-300, 1.7e308])
def test_the_ends_of_float64(opdiff, browse, size):
    np.save("target.npy", np.array([size, -size]))
    np.save("golden.npy", np.array([size, size]))
    page = browse(opdiff.compare("target.npy", "golden.npy", "--exact"))
    assert [float(cell) for cell in page.inner_text("#inside tbody").split()[1:3]] == [-size, size]


def test_statistics_alone(opdiff, browse):
    write_pair(three_ops(fault=3), three_ops(), "statistics")
    page = browse(opdiff.compare())
    assert "statistics alone" in page.inner_text("#verdict") and 'task "tensor"' in page.inner_text("#inside-body")
    assert chosen(page) == "Torch.mul.0.forward" and page.locator(".heat").count() == 0


def test_a_wrong_argument(opdiff, browse):
    x = noise(4)
    write_pair([call("Torch.f", [x], [x], kwargs={"eps": 0.5})], [call("Torch.f", [x], [x], kwargs={"eps": 0.25})])
    page = browse(opdiff.compare())
    assert page.inner_text("#operator tr:has-text('eps')").split() == ["input", "eps", "◆", "faulty", "0.5", "0.25"]


def test_what_was_not_compared_and_why(opdiff, browse):
    target, _ = write_pair(three_ops()[:2], three_ops())
    (target / "dump_tensor_data/Torch.mul.0.forward.output.0.pt").unlink()
    outcome = opdiff.compare()
    page = browse(outcome)
    assert page.locator("#messages li").all_text_contents() == outcome.summary["warnings"] != []
    assert tree_rows(page)[-1] == (1, "golden only", "only in the golden")
    page.select_option("#state", "not_compared")
    page.click("#table-row-0")
    assert facts(page, "#operator")["note"] == outcome.row("Torch.mul.0.forward.output.0")["note"]


def test_no_run_could_be_read(opdiff, browse):
    target, _ = write_pair(three_ops(), three_ops())
    (target / "dump.json").write_text("[")
    page = browse(opdiff.compare())
    assert "nothing was compared" in page.inner_text("h1") and "dump.json" in page.inner_text("#messages")
    assert page.is_hidden("#tensors")


def test_a_run_without_tensors(opdiff, browse):
    write_pair(*[[call("Torch.f", [1], [2])]] * 2)
    page = browse(opdiff.compare())
    assert chosen(page) == "Torch.f.0.forward" and page.inner_text("#table-count") == "0 of 0 tensors"


def test_modules_that_enclose_each_other(opdiff, browse):
    ops = [module(f"{name}.Block", [], [floats(1)]) for name in "ab"]
    for folder in write_pair(ops, ops):
        with edited(folder / "construct.json") as parents:
            parents |= {ops[0].name: ops[1].name, ops[1].name: ops[0].name}
    assert ops[0].name in [label for _, _, label in tree_rows(browse(opdiff.compare()))]


def test_a_checkpoint_folds_by_its_keys_and_many_findings_fold_away(opdiff, browse):
    for side, factor in (("target", 2), ("golden", 1)):
        np.savez(side, **{f"layers.{n}.weight": noise(4, seed=n) * factor for n in range(7)})
    page = browse(opdiff.compare("target.npz", "golden.npz"))
    assert tree_rows(page)[:4] == [
        (1, "faulty", "layers"),
        (2, "faulty", "0"),
        (3, "faulty", "weight"),
        (2, "faulty", "1"),
    ]
    assert page.locator(".finding").count() == 5
    page.click("text=2 more findings")
    assert page.inner_text(".finding >> nth=6 >> h3 .name") == "layers.6.weight"
