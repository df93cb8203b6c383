"""Two ways in which a user could take one answer from the table of `msprobe compare`."""

import csv
import json
import sys
from collections.abc import Callable, Container
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from bench.accuracy.cases import Case, step_files
from bench.accuracy.peer import fill_folder, is_finished
from bench.accuracy.scoring import Answer
from bench.tables import Row
from bench.timing import CommandError


def _not_passed(row: Row) -> bool:
    return row["Result"] != "pass"


def _output_with_low_cosine(row: Row) -> bool:
    if ".output." not in row["NPU Name"] and ".parameters_grad." not in row["NPU Name"]:
        return False
    try:
        return float(row["Cosine"]) < 0.99
    except ValueError:  # The cell says why there is no figure.
        return False


READINGS: dict[str, Callable[[Row], bool]] = {
    "msprobe, Result": _not_passed,
    "msprobe, Cosine": _output_with_low_cosine,
}


def ask_msprobe(folder: Path, case: Case) -> dict[str, Answer]:
    """The first row that each reading flags. The tables are kept, since they take far longer than opdiff's answers."""
    answers = dict.fromkeys(READINGS, Answer())
    steps = zip(step_files(folder / case.target), step_files(folder / case.golden), strict=True)
    for step, (target, golden) in enumerate(steps):
        output = folder / "msprobe-tables" / f"{case.name}-step{step}"
        try:
            if not is_finished(output):
                fill_folder(output, partial(_compare, target, golden, output))
        except CommandError as error:
            return dict.fromkeys(READINGS, Answer(failure=str(error).splitlines()[-1]))
        with next(output.glob("*.csv")).open(newline="", encoding="utf-8-sig") as file:
            # A call that only the golden makes has no name in the target to blame.
            rows = [row for row in csv.DictReader(file) if row["NPU Name"] != "N/A"]
        ops = json.loads(target.read_text())["data"]
        for reading, flags in READINGS.items():
            if not answers[reading].ops and (row := next(filter(flags, rows), None)):
                answers[reading] = Answer([_operator_of(row["NPU Name"], ops)], step)
    return answers


def _compare(target: Path, golden: Path, output: Path) -> None:
    sys.argv = ["msprobe", "compare", "-tp", str(target), "-gp", str(golden), "-o", str(output)]
    entry_points(group="console_scripts")["msprobe"].load()()
    if len(list(output.glob("*.csv"))) != 1:
        sys.exit("msprobe did not write one table")


def _operator_of(tensor: str, ops: Container[str]) -> str:
    name = tensor
    while name and name not in ops:
        name = name.rpartition(".")[0]
    return name or tensor
