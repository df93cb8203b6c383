"""Checks that less information never makes a false alarm.

    cut_down.py OPDIFF CASES_JSON DUMP_FOLDER

Cuts each clean case down to its statistics, to its modules and to its API calls, in every combination, and fails if
opdiff then has a finding. CASES_JSON lists objects with name, target, golden, culprits and background. DUMP_FOLDER
holds the dumps, or is the archive of them.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LEVELS = {"modules": True, "calls": False}


def write_cut(source: Path, folder: Path, level: str | None, statistics: bool) -> bool:
    """Writes a smaller view of one dump.json. Returns whether anything is left."""
    dump = json.loads(source.read_text())
    if level:
        dump["data"] = {name: op for name, op in dump["data"].items() if name.startswith("Module.") == LEVELS[level]}
    if statistics:
        dump["task"] = "statistics"
    folder.mkdir(parents=True)
    (folder / "dump.json").write_text(json.dumps(dump))
    for name in ("dump_tensor_data", "stack.json") + (("construct.json",) if level != "calls" else ()):
        if (source.parent / name).exists():
            (folder / name).symlink_to((source.parent / name).resolve())
    return bool(dump["data"])


def dump_files(side: Path) -> list[Path]:
    """A side is a dump.json, or a step's folder."""
    return sorted(side.glob("rank*/dump.json")) or [side]


def cuts(case: dict[str, Any], root: Path) -> Iterator[tuple[str | None, bool]]:
    dump = json.loads(dump_files(root / case["target"])[0].read_text())
    for level in [None, *LEVELS] if dump["level"] == "mix" else [None]:
        for statistics in (False, True) if dump["task"] == "tensor" else (False,):
            if level or statistics:
                yield level, statistics


def check(opdiff: str, cases: list[dict[str, Any]], root: Path) -> int:
    tried = alarms = 0
    for case in cases:
        if case["culprits"]:
            continue
        for level, statistics in cuts(case, root):
            with tempfile.TemporaryDirectory() as scratch:
                sides = [Path(scratch, side) for side in ("target", "golden")]
                files = [
                    (file, side / file.parent.name) for side in sides for file in dump_files(root / case[side.name])
                ]
                if not all(write_cut(file, folder, level, statistics) for file, folder in files):
                    continue
                # Statistics cannot show that a run is quantized on purpose.
                stated = ["--quantized", "int8"] if statistics and "int8" in case["background"] else []
                result = subprocess.run([opdiff, *sides, *stated], capture_output=True, text=True, check=False)
            tried += 1
            if result.returncode != 0:
                alarms += 1
                print(f"{case['name']}, {level or 'all records'}, {'statistics' if statistics else 'tensors'}:")
                print(result.stdout + result.stderr)
    print(f"cut down: {alarms} false alarms in {tried} clean pairs")
    return 0 if tried and not alarms else 1


def main() -> int:
    opdiff, cases, dumps = sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), Path(sys.argv[3])
    if dumps.is_dir():
        return check(opdiff, cases, dumps)
    with tempfile.TemporaryDirectory() as root, tarfile.open(dumps) as archive:
        archive.extractall(root)
        return check(opdiff, cases, Path(root))


if __name__ == "__main__":
    sys.exit(main())
