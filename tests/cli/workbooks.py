"""Reads the workbooks that opdiff writes, with openpyxl as the judge."""

import openpyxl

COLOURS = {"00000000": None, "FFFF0000": "red", "FFFFFF00": "yellow"}


def workbook(outcome, **options):
    paths = list(outcome.folder.rglob("*.xlsx"))
    assert len(paths) == 1, outcome.text
    return openpyxl.load_workbook(paths[0], **options)


def titles(sheet):
    return [cell.value for cell in sheet[1]]


def rows_by_name(sheet):
    """Each row as a dict, with its colour under "fill". Golden-only rows go by their own name."""
    found = {}
    for cells in sheet.iter_rows(min_row=2):
        row = dict(zip(titles(sheet), (cell.value for cell in cells), strict=True))
        (row["fill"],) = {COLOURS[cell.fill.fgColor.rgb] for cell in cells}
        found[row["Bench Name"] if row["NPU Name"] == "N/A" else row["NPU Name"]] = row
    return found
