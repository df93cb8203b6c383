"""Check that opdiff's table has the rows and numbers of msprobe, msaccucmp or the plain script."""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Row = dict[str, str]

# opdiff corrects some of msprobe's verdicts on purpose.
_VERDICT_COLUMNS = ("Result", "Err_message")
_NOT_MEASURED = ("unsupported", "N/A", "Nan")
_TENSOR_METRICS = (
    "Cosine",
    "EucDist",
    "MaxAbsErr",
    "MaxRelativeErr",
    "One Thousandth Err Ratio",
    "Five Thousandths Err Ratio",
)
_EXAMPLES_KEPT = 5


@dataclass
class Agreement:
    rows: int = 0
    other_results: int = 0
    differences: int = 0
    examples: list[str] = field(default_factory=list)

    def add_difference(self, text: str) -> None:
        self.differences += 1
        if len(self.examples) < _EXAMPLES_KEPT:
            self.examples.append(text)


def compare_tables(msprobe_folder: Path, opdiff_folder: Path) -> Agreement:
    agreement = Agreement()
    for theirs, ours in itertools.zip_longest(_rows(msprobe_folder), _rows(opdiff_folder)):
        agreement.rows += 1
        if _identity(theirs) != _identity(ours):
            agreement.add_difference(f"row {agreement.rows}: msprobe {_identity(theirs)}; opdiff {_identity(ours)}")
            break  # The rows after a missing one would all differ.
        agreement.other_results += theirs["Result"] != ours["Result"]
        for column, cell in theirs.items():
            if not _cell_agrees(column, cell, ours[column], tensor_mode="Cosine" in theirs):
                agreement.add_difference(f"{theirs['NPU Name']} [{column}]: msprobe {cell!r}; opdiff {ours[column]!r}")
    if agreement.rows == 0:
        agreement.add_difference("neither tool wrote a row")
    return agreement


def compare_ascend_tables(msaccucmp_folder: Path, opdiff_folder: Path) -> Agreement:
    agreement = Agreement()
    for theirs, ours in itertools.zip_longest(_rows(msaccucmp_folder), _rows(opdiff_folder), fillvalue=Row()):
        agreement.rows += 1
        if list(theirs) != list(ours):
            agreement.add_difference(
                f"row {agreement.rows}: msaccucmp has the columns {list(theirs)}; opdiff {list(ours)}"
            )
            break
        elements = math.prod(int(size) for size in _numbers(theirs["Shape"]))
        for column, cell in theirs.items():
            if not _ascend_cell_agrees(column, cell, ours[column], elements):
                agreement.add_difference(
                    f"{theirs['TensorIndex']} [{column}]: msaccucmp {cell!r}; opdiff {ours[column]!r}"
                )
    if agreement.rows == 0:
        agreement.add_difference("neither tool wrote a row")
    return agreement


def compare_script_table(script_table: Path, opdiff_folder: Path) -> Agreement:
    """The script lists tensors alone, under its own names, so rows pair by order. Statistics are only counted."""
    agreement = Agreement()
    tensors = (row for row in _rows(opdiff_folder) if row["NPU Dtype"].startswith("torch."))
    with script_table.open(newline="") as file:
        for theirs, ours in itertools.zip_longest(csv.DictReader(file), tensors):
            agreement.rows += 1
            if theirs is None or ours is None:
                agreement.add_difference(f"only one table has a row {agreement.rows}")
                break
            for column in filter(theirs.__contains__, _TENSOR_METRICS):
                # The script sums in float32, which over 64 million elements keeps about two digits.
                if not math.isclose(float(theirs[column]), float(ours[column]), rel_tol=0.02, abs_tol=1e-3):
                    agreement.add_difference(f"{ours['NPU Name']} [{column}]: {theirs[column]}; opdiff {ours[column]}")
    return agreement


def _numbers(cell: str) -> list[float]:
    return [float(number) for number in re.findall(r"-?\d+\.?\d*", cell)]


def _ascend_cell_agrees(column: str, theirs: str, ours: str, elements: int) -> bool:
    if theirs == ours or not column.endswith(("Similarity", "Error", "Distance", "Divergence", "Deviation")):
        return theirs == ours
    # msaccucmp sums in float32, so its last digits are noise.
    absolute = {"StandardDeviation": 0.0011, "AccumulatedRelativeError": 2e-6 + 1e-7 * elements}.get(column, 2e-6)
    expected, got = _numbers(theirs), _numbers(ours)
    if not expected or len(expected) != len(got):
        return False
    return all(abs(a - b) <= absolute + 1e-5 * abs(a) for a, b in zip(expected, got, strict=True))


def _rows(folder: Path) -> Iterator[Row]:
    # A long table comes in numbered parts, and part 10 follows part 9.
    for path in sorted(folder.glob("*.csv"), key=lambda path: (len(path.name), path.name)):
        with path.open(newline="", encoding="utf-8-sig") as file:
            yield from csv.DictReader(file, restval="")


def _identity(row: Row | None) -> str:
    return f"has {row.get('NPU Name')} with the columns {list(row)}" if row else "has no such row"


def _number(cell: str) -> float | None:
    try:
        return float(cell.strip().removesuffix("%"))
    except ValueError:
        return None


def _cell_agrees(column: str, theirs: str, ours: str, tensor_mode: bool) -> bool:
    if theirs.strip() == ours.strip() or column in _VERDICT_COLUMNS:
        return True
    expected, got = _number(theirs), _number(ours)
    if tensor_mode and column in _TENSOR_METRICS and theirs in _NOT_MEASURED:
        return got is not None
    if expected is None or got is None or not (math.isfinite(expected) and math.isfinite(got)):
        return False
    # msprobe rounds these columns, and the order of a sum can move the last digit.
    absolute = 1e-6 if column == "Cosine" else 1e-7 if column.endswith("RelativeErr") else 2e-12
    same_unit = expected == 0 or theirs.endswith("%") == ours.endswith("%")
    return same_unit and abs(expected - got) <= absolute + 1e-6 * abs(expected)
