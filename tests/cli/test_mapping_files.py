"""Mapping files are typed by hand. Both commands read them alike."""

from pathlib import Path

import pytest
from dumps import call, module, noise, write_dump, write_pair

X = noise(4, 8)
FLAGS = {"-dm": "--data-mapping", "-cm": "--cell-mapping", "-am": "--api-mapping", "-lm": "--layer-mapping"}
ROW = "Torch.abs.0.forward.output.0"
API = "- ms_api: Torch.abs\n  pt_api: Torch.abs\n"


def model(path):
    return [call("Torch.abs", [X], [X], parent=f"Module.{path}.Mlp.forward.0"), module(f"{path}.Mlp", [X], [X])]


def run_both(opdiff, flag, text):
    write_pair(model("mlp"), model("ffn"), "statistics")
    Path("map.yml").write_bytes(text.encode())
    return opdiff.msprobe("target", "golden", flag, "map.yml"), opdiff.compare(
        "target", "golden", FLAGS[flag], "map.yml"
    )


@pytest.mark.parametrize(
    ("flag", "text", "phrases"),
    [
        ("-lm", "TopLayer:\n\tmlp: ffn\n", ["line 2", "tab"]),
        ("-cm", "mlp: ffn\na: b\nmlp: c\n", ["lines 1 and 3", "mlp"]),
        ("-cm", "mlp:ffn\n", ["line 1", "mlp: ffn"]),
        ("-lm", "TopLayer:\n  mlp:ffn\n", ["line 1", "space after the colon"]),
        ("-lm", "mlp: ffn\n", ["line 1", "CLASS:"]),
        ("-dm", f"# rows\n{ROW}:\n", ["line 2", "no name after"]),
        ("-dm", API, ["line 1", "TARGET ROW: GOLDEN ROW"]),
        ("-cm", "TopLayer:\n  mlp: ffn\n", ["line 1", "TARGET MODULE"]),
        ("-am", "- ms_api: Torch.abs\n", ["line 1", "pt_api"]),
        ("-am", API + API, ["lines 1 and 3", "Torch.abs"]),
    ],
)
def test_a_mistake_stops_before_any_work(opdiff, flag, text, phrases):
    table, main = run_both(opdiff, flag, text)
    assert (table.status, table.tables, main.status) == (1, [], 2)
    assert table.says("map.yml", *phrases) and main.says("map.yml", *phrases), table.text


@pytest.mark.parametrize(
    ("flag", "text", "phrases"),
    [
        ("-cm", "# nothing yet\n", ["no entry"]),
        ("-cm", "mlp: ffn\nmpl: ffn\n", ["line 2", "target has no mpl", "nearest name is "]),
        ("-cm", "mlp: fnn\n", ["line 1", "golden has no Module.fnn.Mlp", "nearest name is Module.ffn.Mlp"]),
        ("-dm", f"{ROW.replace('abs', 'asb')}: {ROW}\n", ["line 1", "target has no", f"nearest name is {ROW}"]),
        ("-dm", f"\n{ROW}: {ROW}0\n", ["line 2", "golden has no", f"nearest name is {ROW}"]),
        ("-am", API.replace("abs", "ab", 1), ["line 1", "nearest name is Torch.abs"]),
        ("-am", API + "  ms_args: [0, 3]\n  pt_args: [0, 0]\n", ["line 3", "input.3"]),
        ("-am", API + "  ms_args: [0, 1]\n  pt_args: [0]\n", ["line 1", "is ignored", "ms_args lists 2"]),
        ("-am", API + "  ms_arg: [0]\n", ["line 3", "nearest is ms_args"]),
        ("-lm", "TopLayer:\n  mlp: ffn\nMLp:\n  abs: abs\n", ["line 4", "nearest name is Mlp: abs"]),
        ("-lm", "TopLayer:\n  mlp: ffn\nMlp:\n  abs: ab\n", ["line 4", "nearest name is ffn.abs"]),
    ],
)
def test_an_entry_without_effect_gets_a_warning(opdiff, flag, text, phrases):
    table, main = run_both(opdiff, flag, text)
    assert (table.status, main.verdict) == (0, "identical")
    assert table.says("map.yml", *phrases) and main.says("map.yml", *phrases), table.text


@pytest.mark.parametrize("text", ["\ufeffmlp: ffn\r\n", "mlp:\tffn\n", "'mlp': \"ffn\"  # renamed"])
def test_harmless_spellings(opdiff, text):
    table, main = run_both(opdiff, "-cm", text)
    assert (main.verdict, main.summary["warnings"]) == ("identical", [])
    assert (table.stderr, {row["Result"] for row in table.rows}) == ("", {"pass"})


def test_an_entry_that_one_rank_uses_is_no_mistake(opdiff):
    for rank in (0, 1):
        write_dump("target", model(f"stage{rank}"), "statistics", rank=rank)
        write_dump("golden", model(f"part{rank}"), "statistics", rank=rank)
    Path("map.yaml").write_text("stage0: part0\nstage1: part1\n")
    table = opdiff.msprobe("target", "golden", "-cm", "map.yaml")
    assert (table.status, table.stderr) == (0, "")


def test_a_file_for_another_model_does_not_flood_the_screen(opdiff):
    table, _ = run_both(opdiff, "-dm", "".join(f"a{i}: b\n" for i in range(5000)))
    assert table.says("4,980 more lines") and len(table.text.splitlines()) < 30
