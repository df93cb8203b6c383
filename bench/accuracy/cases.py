"""A suite's cases.json: the pairs of dumps and their right answers."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

SUITES = ("trained", "zoo")
INDEX_FILES = {"msprobe": "dump.json", "opdiff": "recording.json"}  # By recorder.


@dataclass(frozen=True)
class Case:
    """Paths are relative to the suite's folder. Each names a JSON file, or the root of a dump of several steps."""

    name: str
    target: str
    golden: str
    background: str
    level: str
    variation: str
    fault: str | None = None
    pattern: str | None = None
    culprits: list[str] = field(default_factory=list)
    step: int | None = None
    twin: str | None = None
    # Relative L2 at the first tensor that the fault changes: target against twin, and twin against golden.
    fault_error: float | None = None
    background_error: float | None = None


def cases_file(folder: Path) -> Path:
    return folder / "cases.json"


def read_cases(folder: Path) -> list[Case]:
    return [Case(**entry) for entry in json.loads(cases_file(folder).read_text())]


def write_cases(folder: Path, cases: list[Case]) -> None:
    # The file's presence says that the suite is ready, so it appears whole or not at all.
    partial = folder / "cases.partial"
    partial.write_text(json.dumps([asdict(case) for case in cases], indent=1, allow_nan=False) + "\n")
    partial.replace(cases_file(folder))


def step_files(dump: Path) -> list[Path]:
    """The JSON file of each step, in order."""
    if dump.is_file():
        return [dump]
    name = next(name for name in INDEX_FILES.values() if (dump / "step0/rank0" / name).exists())
    return [dump / f"step{step}/rank0" / name for step in range(len(list(dump.glob("step*"))))]
