"""The stored part, recording and settings file still open whole, and give all that format 1 of the results held."""

import json
from pathlib import Path

import pytest
from conftest import read_table
from stored_cases import CASES, DATA, WITH_TABLE

RESULTS = DATA / "results/format-1"
# Texts for people, whose words are not promised.
PROSE = {"explanation", "warnings", "gaps", "notes", "differences", "note", "layout"}
# A limit that the diagnosis sets may change. Those of these cases were saved in a part, or given by the user.
WITH_FIXED_LIMITS = ("part", "settings")
# The module of each finding in the parts of format 1, which saved none, and what else the merge must show of them.
KINDS = {
    "replayed": ([None], "net.py:12", "y = self.fc(x)", "1.5 times", "4.0e-06", "1.4e-06", "by name"),
    "replicas": (["fc"], "0.22%", "ranks 0, 2"),
    "stages": (["layers.0.act"], "1.5 times", "6 later"),
    "shards": (["up"], "the share of rank 1 alone"),
    "rounding": ([], "bfloat16", "0.16%", "Module.act.Tanh.forward.0.input.0"),
    "options": ([], "no rank 9", "rank1/dump.json", "names.yaml: line 1", "--ignore 'absent'", "the tolerance"),
    "node": ([None], "3 times"),
    "loose": ([None], "2 times", "1 tensor"),
}


def assert_holds(new, stored, where="the result", free=PROSE):
    """Objects may have gained keys. Numbers may differ as ONNX Runtime's kernels do from CPU to CPU."""
    if isinstance(stored, dict):
        assert stored.keys() <= new.keys(), where
        for key, value in stored.items():
            if key in free:
                assert type(new[key]) is type(value), f"{where}.{key}"
            else:
                assert_holds(new[key], value, f"{where}.{key}", free)
    elif isinstance(stored, list):
        assert isinstance(new, list) and len(new) == len(stored), where
        for index, value in enumerate(stored):
            assert_holds(new[index], value, f"{where}[{index}]", free)
    else:
        assert new == (pytest.approx(stored, rel=1e-5, abs=1e-6) if isinstance(stored, float) else stored), where


def with_numbers(rows):
    def number(cell):
        return float(cell) if cell.lstrip("-")[:1].isdigit() else cell

    return [{title: number(cell) for title, cell in row.items()} for row in rows]


@pytest.mark.parametrize("name", CASES)
def test_a_new_run_gives_every_stored_key_and_value(opdiff, name):
    outcome = opdiff.run(*CASES[name](), "-o", "out", folder=Path("out"))
    assert outcome.verdict == "different"
    free = PROSE if name in WITH_FIXED_LIMITS else PROSE | {"expected_error"}
    assert_holds(outcome.summary, json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8")), free=free)
    if name in WITH_TABLE:
        assert_holds(with_numbers(outcome.rows), with_numbers(read_table(RESULTS / f"{name}.csv")), free=free)


@pytest.mark.parametrize("kind", KINDS)
def test_parts_of_format_1_merge_as_in_their_own_release(opdiff, kind):
    folder, (modules, *phrases) = DATA / "parts/format-1" / kind, KINDS[kind]
    merged = opdiff.run("merge", folder, "-o", "out", folder=Path("out"))
    stored = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    assert merged.verdict == stored["verdict"]
    assert_holds(merged.summary, stored)
    assert_holds(merged.rows, read_table(folder / "tensors.csv"))
    assert [finding["module"] for finding in merged.findings] == modules
    assert [phrase for phrase in phrases if not merged.says(phrase)] == []


@pytest.mark.parametrize("new", [{}, {"a": [1.0]}, {"a": [1.1, "b"]}, {"a": [1.0, "c"]}, {"a": None}])
def test_a_lost_key_or_a_changed_value_is_noticed(new):
    with pytest.raises(AssertionError):
        assert_holds(new, {"a": [1.0, "b"]})


def test_a_settings_file_with_a_key_of_a_later_release_is_refused(opdiff):
    arguments = CASES["settings"]()
    lines = Path("settings.yaml").read_text().splitlines()
    Path("settings.yaml").write_text("\n".join([*lines, "format: 2"]))
    outcome = opdiff.run(*arguments)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert outcome.says("settings.yaml", f"line {len(lines) + 1}", "'format' is no setting")
