"""The table as a workbook, long tables, and the log of rows."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from dumps import call, floats, frame, three_ops, write_pair
from workbooks import rows_by_name, titles, workbook


def as_cell(text):
    """What a workbook should hold for a CSV's text."""
    try:
        return float(text) if np.isfinite(float(text)) else text
    except ValueError:
        return text


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_workbook_holds_the_cells_of_the_csv_with_numbers_as_numbers(opdiff, task):
    extra = call(
        "Torch.add", [floats(1, np.inf), 0.1 + 0.2, None, True], [floats(np.nan)], stack=[frame("a.py", 3, "x < y & z")]
    )
    write_pair([*three_ops(3), extra], [*three_ops(), extra], task)
    expected = opdiff.msprobe().rows
    outcome = opdiff.msprobe("target", "golden", "--xlsx")
    header, *rows = workbook(outcome)["Sheet1"].values
    assert (outcome.status, outcome.tables, list(header)) == (0, [], list(expected[0]))
    assert rows == [tuple(map(as_cell, row.values())) for row in expected]


def test_checksums_and_wide_integers_stay_text(opdiff):
    ops = [call("Torch.rand", [2**53 + 1, 2**53], [floats()])]
    write_pair(ops, ops, "md5")
    checksums = rows_by_name(workbook(opdiff.msprobe("target", "golden", "--xlsx")).active)
    assert checksums["Torch.rand.0.forward.output.0"]["NPU MD5"] == "00000000"
    write_pair(ops, ops, "statistics", step=1)
    rows = rows_by_name(workbook(opdiff.msprobe("target/step1", "golden/step1", "--xlsx")).active)
    assert [row["NPU max"] for row in rows.values()][:2] == ["9007199254740993", 2**53]


def test_header_is_frozen_with_filters_and_columns_fit(opdiff):
    write_pair(three_ops(), three_ops(), "statistics")
    sheet = workbook(opdiff.msprobe("target", "golden", "--xlsx")).active
    assert (sheet.freeze_panes, sheet.auto_filter.ref, sheet["A1"].font.bold) == ("A2", "A1:AB8", True)
    assert sheet.column_dimensions["A"].width >= max(len(cell.value) for cell in sheet["A"])
    assert all(sheet.column_dimensions[cell.column_letter].width > len(cell.value) for cell in sheet[1])


@pytest.mark.parametrize("text", ["=1+1", "+SUM(A1)", "-x", "@cmd", "注意力<&>😀", " padded ", "a\r\nb", "007"])
def test_any_text_stays_text(opdiff, text):
    ops = [call(f"{text}.f", [text], [floats(1)])]
    write_pair(ops, ops, "statistics")
    sheet = workbook(opdiff.msprobe("target", "golden", "--xlsx")).active
    cells = dict(zip(titles(sheet), sheet[2], strict=True))
    assert (cells["NPU Name"].value, cells["NPU Name"].data_type) == (f"{text}.f.0.forward.input.0", "s")
    assert (cells["NPU max"].value, cells["NPU max"].data_type) == (text, "s")


def test_text_that_a_cell_cannot_hold_is_escaped_or_cut(opdiff):
    ops = [call("Torch.f", ["\x01\uffff", "😀" * 20_000], [floats(1)])]
    write_pair(ops, ops, "statistics")
    control, long, _ = rows_by_name(workbook(opdiff.msprobe("target", "golden", "--xlsx")).active).values()
    assert (control["NPU max"], long["NPU max"]) == ("_x0001_\ufffd", "😀" * 16_382 + "...")


def test_environment_makes_xlsx_the_default(opdiff, monkeypatch):
    write_pair(three_ops(), three_ops(), "statistics")
    monkeypatch.setenv("OPDIFF_MSPROBE_FORMAT", "xlsx")
    assert workbook(opdiff.msprobe()).sheetnames == ["Sheet1"]
    monkeypatch.setenv("OPDIFF_MSPROBE_FORMAT", "excel")
    refused = opdiff.msprobe()
    assert refused.status == 1 and refused.says("OPDIFF_MSPROBE_FORMAT=excel", "xlsx or csv")


def test_workbook_is_the_same_on_any_threads(opdiff):
    ops = [call("Torch.relu", [floats(i)], [floats(i)], number=i) for i in range(3000)]
    write_pair(ops, ops, "statistics")
    folders = (opdiff.msprobe("target", "golden", "--xlsx", "--threads", count).folder for count in (1, 3))
    one, three = (next(folder.glob("*.xlsx")) for folder in folders)
    assert one.read_bytes() == three.read_bytes() and zipfile.ZipFile(one).testzip() is None


def write_long_dump(operators):
    """Each operator gives 999 rows, so that no limit falls between two."""
    entry = {"input_args": [None] * 998, "output": [{"type": "int", "value": 1, "md5": "00000001"}]}
    data = {f"Torch.f.{number}.forward": entry for number in range(operators)}
    Path("dump.json").write_text(json.dumps({"task": "statistics", "level": "L1", "data": data}))


def test_long_csv_is_split_into_parts(opdiff):
    write_long_dump(1002)
    outcome = opdiff.msprobe("dump.json", "dump.json")
    assert [path.name[-11:] for path in outcome.tables] == ["_part_1.csv", "_part_2.csv"]
    first, second = (path.read_bytes().splitlines() for path in outcome.tables)
    assert (len(first), len(second), first[0]) == (1_000_001, 999, second[0])
    assert first[-1].startswith(b"Torch.f.1001.forward.input.0,")
    assert second[1].startswith(b"Torch.f.1001.forward.input.1,")
    assert outcome.says("1,000,998 rows") and all(outcome.says(path) for path in outcome.tables)


def test_long_workbook_is_split_into_equal_sheets(opdiff):
    write_long_dump(1051)
    book = workbook(opdiff.msprobe("dump.json", "dump.json", "--xlsx"), read_only=True)
    assert [(sheet.title, sheet.max_row) for sheet in book] == [("part_0", 524_976), ("part_1", 524_975)]
    assert [row[0] for row in book["part_1"].iter_rows(max_row=2, values_only=True)] == [
        "NPU Name",
        "Torch.f.525.forward.input.500",
    ]
    book.close()


def test_tensor_log_prints_each_row_and_leaves_the_table_alone(opdiff):
    write_pair(three_ops(-1), three_ops())
    quiet, logged = opdiff.msprobe(), opdiff.msprobe("target", "golden", "-tensor_log")
    names = [line[1 : line.index("]")] for line in logged.stdout.splitlines() if line.startswith("[")]
    assert logged.rows == quiet.rows and names == [row["NPU Name"] for row in quiet.rows]
    assert logged.says("[Torch.mul.0.forward.output.0] Cosine -1.0, EucDist", "Result error")
    assert not quiet.says("Cosine")
