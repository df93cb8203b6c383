"""Runs the program that OPDIFF names. Each test has a folder of its own as its working directory."""

import csv
import itertools
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

# Importing ONNX Runtime would otherwise start its usage reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

STATUSES = {"identical": 0, "rounding": 0, "different": 1, "incomplete": 2}


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not strict JSON"))


def read_table(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file, strict=True)
    return [dict(zip(header, row, strict=True)) for row in rows]


@dataclass
class Outcome:
    """What the user sees. The properties read the files in `folder`, where -o pointed."""

    status: int
    stdout: str
    stderr: str
    folder: Path | None = field(default=None, repr=False)

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return strict_json(self.stdout)

    @property
    def summary(self):
        return strict_json((self.folder / "summary.json").read_text(encoding="utf-8"))

    @property
    def verdict(self):
        """Also checks that the exit status says the same."""
        assert (self.folder / "summary.json").exists(), self.text
        verdict = self.summary["verdict"]
        assert self.status == STATUSES[verdict], self.text
        return verdict

    @property
    def counts(self):
        return self.summary["counts"]

    @property
    def findings(self):
        return self.summary["findings"]

    @property
    def blamed(self):
        return [finding["op"] for finding in self.findings]

    @property
    def tables(self):
        """The paths of the CSV files."""
        return sorted(self.folder.rglob("*.csv"))

    @property
    def rows(self):
        """Of the one CSV file, as dicts."""
        assert len(self.tables) == 1, self.text
        return read_table(self.tables[0])

    def row(self, name):
        """The row of the target's tensor with this name, in either command's table."""
        (row,) = (row for row in self.rows if row.get("tensor", row.get("NPU Name")) == name)
        return row

    def says(self, *phrases):
        """Whether one line of the output has them all."""
        return any(all(str(phrase) in line for phrase in phrases) for line in self.text.splitlines())


class Program:
    def __init__(self, path):
        self.path = path
        self._folders = (Path(f"out{number}") for number in itertools.count())

    def run(self, *words, folder=None):
        done = subprocess.run(
            [self.path, *map(str, words)], capture_output=True, encoding="utf-8", timeout=120, check=False
        )
        assert done.returncode in (0, 1, 2) and "internal error" not in done.stderr, done
        return Outcome(done.returncode, done.stdout, done.stderr, folder)

    def compare(self, target="target", golden="golden", *options):
        return self._writing(target, golden, *options)

    def msprobe(self, target="target", golden="golden", *options):
        return self._writing("msprobe", "compare", "-tp", target, "-gp", golden, *options)

    def convert(self, path, *options):
        return self._writing("convert", path, *options)

    def _writing(self, *words):
        folder = next(self._folders)
        return self.run(*words, "-o", folder, folder=folder)


@pytest.fixture
def opdiff(tmp_path, monkeypatch):
    path = Path(os.environ.get("OPDIFF", "")).resolve()
    if not path.is_file():
        pytest.exit("set OPDIFF to the built program, or run ./dev test", returncode=2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPDIFF_PYTHON", sys.executable)
    return Program(path)


@pytest.fixture(scope="session")
def file_calls(tmp_path_factory):
    """The library with which mishaps.Job steps in."""
    path = tmp_path_factory.mktemp("stand_in") / "file_calls.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, Path(__file__).parent / "stand_in/file_calls.c"], check=True)
    return path
