"""Compares a set of dumps with the installed msprobe, and stores the dumps and its answers beside this script.

    python record.py FOLDER

FOLDER is what a dump_*.py script wrote. Its name is that of the set: 1.1.0, 8.3.3, 26.2.0, twins or ranks.
"""

import csv
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import openpyxl

HERE = Path(__file__).resolve().parent
MODES = ("statistics", "md5", "tensor")


def neutralize_paths(dumps: Path) -> None:
    for path in dumps.rglob("*.json"):
        text = re.sub(r"File /[^,]*?/lib/python", "File /home/user/venv/lib/python", path.read_text())
        path.write_text(text.replace(str(HERE), "/home/user/model").replace(str(dumps), "/home/user/dumps"))


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.isdir() else 0o644
    return member


def write_sheets(workbook: Path, stem: Path) -> None:
    """A row's colour goes into a last column, Fill. Several sheets follow each other, with a first column, Sheet."""
    sheets = openpyxl.load_workbook(workbook).worksheets
    with open(f"{stem}.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        for sheet in sheets:
            header, *rows = sheet.iter_rows()
            several = len(sheets) > 1
            if sheet is sheets[0]:
                writer.writerow(["Sheet"] * several + [cell.value for cell in header] + ["Fill"])
            for row in rows:
                fill = row[0].fill.fgColor.rgb[2:] if row[0].fill.fill_type else ""
                writer.writerow([sheet.title] * several + [cell.value for cell in row] + [fill])


def msprobe(*words: object) -> None:
    subprocess.run([str(Path(sys.executable).with_name("msprobe")), *map(str, words)], check=True)


def record(answers: Path, *words: object) -> None:
    """Keeps every file that the command writes, under its own name less the time."""
    answers.mkdir()
    with tempfile.TemporaryDirectory() as output:
        msprobe(*words, "-o", output)
        for path in Path(output).iterdir():
            stem = answers / re.sub(r"_\d{14,}$", "", path.stem)
            if path.suffix == ".xlsx":
                write_sheets(path, stem)
            else:
                shutil.copyfile(path, f"{stem}{path.suffix}")


def sides(target: Path, golden: Path) -> tuple[object, ...]:
    return "compare", "-tp", target / "step0", "-gp", golden / "step0"


def main() -> None:
    dumps = Path(sys.argv[1]).resolve()
    answers = HERE / dumps.name
    shutil.rmtree(answers, ignore_errors=True)
    answers.mkdir()
    neutralize_paths(dumps)
    with tarfile.open(answers / "dumps.tar.xz", "w:xz") as archive:
        for path in sorted(dumps.iterdir()):
            archive.add(path, path.name, filter=anonymous)
    with tempfile.TemporaryDirectory() as scratch:
        if dumps.name == "twins":
            for flag in ("am", "cm", "lm"):
                record(answers / flag, *sides(dumps / "faulty", dumps / "pytorch"), f"-{flag}")
        elif dumps.name == "ranks":
            compare = sides(dumps / "target", dumps / "golden")
            record(answers / "plain", *compare)
            record(answers / "da", *compare, "-da")
            msprobe(*compare, "--xlsx", "-o", Path(scratch, "tables"))
            record(answers / "merged", "merge_result", "-i", Path(scratch, "tables"), "-config", HERE / "merge.yaml")
        elif dumps.name.startswith("26."):
            for mode in MODES:
                record(answers / mode, *sides(dumps / mode / "target", dumps / mode / "golden"))
        else:
            for mode in MODES:
                paths = {"npu_path": dumps / mode / "target/step0", "bench_path": dumps / mode / "golden/step0"}
                config = Path(scratch, "compare.json")
                config.write_text(json.dumps(paths, default=str))
                colour = [] if dumps.name.startswith("1.") else ["-hl"]  # 1.1 has no such flag: it always colours.
                record(answers / mode, "-f", "pytorch", "compare", "-i", config, "-s", *colour)


if __name__ == "__main__":
    main()
