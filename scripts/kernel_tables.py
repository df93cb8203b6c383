"""Sets the tables of `opdiff msprobe compare` for TorchAir, ATB and MindSpore's static graph against recorded ones.

Usage: kernel_tables.py OPDIFF CORPUS DIFFERENCES

Each recorded row must be there, in its order, and each cell must agree unless DIFFERENCES lists it. Further rows are
those that msprobe leaves out, and are counted.
"""

import csv
import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import openpyxl

Row = dict[str, str]

ATB = "-m atb -tp {0}/target/atb_dump_data/data/0_2001/0 -gp {0}/golden/atb_dump_data/data/0_1001/0"
CASES = {
    "torchair/ge_vs_fx": "-m torchair -tp ge_fused/msprobe_ge_dump -gp fx/msprobe_fx_dump",
    "torchair/ge_vs_ge": "-m torchair -tp ge_fused/msprobe_ge_dump -gp ge_unfused/msprobe_ge_dump",
    "atb/tensor": ATB.format("tensor"),
    "atb/statistics": ATB.format("statistics"),
    "ms_graph/tensor": "-tp tensor/target -gp tensor/golden --rank 0",
    "ms_graph/statistic": "-tp statistic/target -gp statistic/golden --rank 0",
}


def read_rows(path: Path, root: Path) -> list[Row]:
    if path.suffix == ".xlsx":
        table = [[str(cell) for cell in row] for row in openpyxl.load_workbook(path).worksheets[0].values]
    else:
        with path.open(newline="", encoding="utf-8-sig") as file:
            table = list(csv.reader(file))
    return [dict(zip(table[0], (cell.replace(str(root), "ROOT") for cell in row), strict=True)) for row in table[1:]]


def name_of(row: Row) -> str:
    return next(row[title] for title in ("my_data_path", "Target Data Name", "NPU Name") if title in row)


def agree(recorded: str, own: str) -> bool:
    """msprobe sums in float32."""
    try:
        return math.isclose(float(recorded), float(own), rel_tol=1e-5, abs_tol=5e-7)
    except ValueError:
        return recorded == own


def check(opdiff: Path, corpus: Path, case: str, allowed: list[list[str]]) -> list[str]:
    source, name = case.split("/")
    root = corpus / source
    (recorded_file,) = (path for path in (root / "expected" / name).iterdir() if ".as_text" not in path.name)
    with tempfile.TemporaryDirectory() as out:
        command = [str(opdiff), "msprobe", "compare", *CASES[case].split(), "-o", out]
        subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)
        (own_file,) = Path(out).iterdir()
        recorded, own = read_rows(recorded_file, root), read_rows(own_file, root)
    by_name = {name_of(row): row for row in own}
    names = [name_of(row) for row in recorded]
    if re.sub(r"\d{14}", "", own_file.name) != re.sub(r"\d{14}", "", recorded_file.name):
        return [f"the file is {own_file.name}, not {recorded_file.name}"]
    if list(own[0]) != list(recorded[0]) or [name for name in by_name if name in names] != names:
        return ["the columns or the rows are not the recorded ones, in their order"]
    differences = [
        (name_of(row), title, cell, by_name[name_of(row)][title])
        for row in recorded
        for title, cell in row.items()
        if not agree(cell, by_name[name_of(row)][title])
    ]
    print(f"{case}: {len(recorded)} rows, {len(own) - len(recorded)} further ones, {len(differences)} cells differ")
    return [
        f"{row}, {title}: {cell!r} was recorded, and opdiff has {own_cell!r}"
        for row, title, cell, own_cell in differences
        if not any(rule[0] == case and re.search(rule[1], row) and re.fullmatch(rule[2], title) for rule in allowed)
    ]


def main() -> int:
    opdiff, corpus, listed = (Path(word).resolve() for word in sys.argv[1:])
    allowed = [line.split(" | ") for line in listed.read_text().splitlines()]
    faults = [f"{case}: {fault}" for case in CASES for fault in check(opdiff, corpus, case, allowed)]
    print(*faults, sep="\n", end="\n" if faults else "")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
