"""The stored part, recording and settings file still open whole, and give all that format 1 of the results held."""

import json
from pathlib import Path

import pytest
from conftest import read_table
from stored_cases import CASES, DATA, WITH_TABLE

RESULTS = DATA / "results/format-1"
# Texts for people, whose words are not promised.
PROSE = {"explanation", "warnings", "gaps", "notes", "differences", "note", "layout"}


def assert_holds(new, stored, where="the result"):
    """Objects may have gained keys. Numbers may differ as ONNX Runtime's kernels do from CPU to CPU."""
    if isinstance(stored, dict):
        assert stored.keys() <= new.keys(), where
        for key, value in stored.items():
            if key in PROSE:
                assert type(new[key]) is type(value), f"{where}.{key}"
            else:
                assert_holds(new[key], value, f"{where}.{key}")
    elif isinstance(stored, list):
        assert isinstance(new, list) and len(new) == len(stored), where
        for index, value in enumerate(stored):
            assert_holds(new[index], value, f"{where}[{index}]")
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
    assert_holds(outcome.summary, json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8")))
    if name in WITH_TABLE:
        assert_holds(with_numbers(outcome.rows), with_numbers(read_table(RESULTS / f"{name}.csv")))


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
