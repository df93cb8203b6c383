"""Score and time opdiff beside SGLang's comparator, on dumps of a small decoder that SGLang's dumpers write.

A healthy case is right if it passes. A faulty one is right if opdiff has one finding, or the comparator a first failed
tensor, at the planted fault. The comparator does not read the form `passes`. Both run with their default limits.
"""

import argparse
import contextlib
import importlib
import io
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from bench import timing
from bench.sglang import tools
from bench.sglang.cases import CASES, TIMED, Case, Job

_OPDIFF = Path(__file__).parents[2] / "build/release/opdiff"


def dumped(job: Job, data: Path) -> Path:
    folder = data / re.sub(r"\W+", "-", " ".join(map(str, vars(job).values())))
    if not folder.exists():
        importlib.import_module("bench.sglang.engine").dump(job, folder)
    return folder


def outcome(case: Case, passes: bool, blamed: list[str]) -> str:
    if passes:
        return "false pass" if case.culprit else "right"
    if not blamed:
        return "no verdict"
    if not case.culprit:
        return "false alarm"
    return "right" if len(blamed) == 1 and re.search(case.culprit, blamed[0]) else "wrong culprit"


def ours(case: Case, target: Path, golden: Path) -> str:
    with tempfile.TemporaryDirectory() as out:
        done = subprocess.run([_OPDIFF, target, golden, "-o", out], capture_output=True, check=False)
        summary = Path(out, "summary.json")
        findings = json.loads(summary.read_text(encoding="utf-8"))["findings"] if summary.exists() else []
    return outcome(case, done.returncode == 0, [finding["op"] for finding in findings])


def their_flags(case: Case, target: Path, golden: Path, report: Path) -> list[str]:
    paths = {"--target-path": target, "--baseline-path": golden, "--report-path": report}
    return [*(str(word) for flag in paths.items() for word in flag), "--output-format", "json", *case.flags]


def theirs(case: Case, target: Path, golden: Path) -> str:
    """It runs in this process, as each start takes seconds."""
    warnings.filterwarnings("ignore", module="sglang")
    comparator = tools.load("debug_utils.comparator.entrypoint")
    chatter = io.StringIO()
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(chatter), contextlib.redirect_stderr(chatter):
        report = Path(out, "report.jsonl")
        status = comparator.run(comparator.parse_args(their_flags(case, target, golden, report)))
        records = [json.loads(line) for line in report.read_text(encoding="utf-8").splitlines()]
    failed = [
        record["name"]
        for record in records
        if record["type"] == "comparison_tensor"
        and record["diff"] is not None
        and not all(check["passed"] for check in (record["diff"], *record["replicated_checks"]))
    ]
    return outcome(case, status == 0, failed[:1])


def score(cases: list[Case], data: Path) -> None:
    totals: dict[str, Counter[str]] = {"opdiff": Counter(), "SGLang": Counter(), "opdiff, on passes": Counter()}
    print(f"{'':28}{'opdiff':16}SGLang")
    for case in cases:
        target, golden = dumped(case.target, data), dumped(case.golden, data)
        is_theirs = case.target.form != "passes"
        own, other = ours(case, target, golden), theirs(case, target, golden) if is_theirs else ""
        totals["opdiff" if is_theirs else "opdiff, on passes"][own] += 1
        totals["SGLang"].update([other] if is_theirs else [])
        print(f"{case.name:28}{own:16}{other}".rstrip(), flush=True)
    for tool, counts in totals.items():
        print(f"{tool}: {', '.join(f'{count} {word}' for word, count in counts.most_common())} of {counts.total()}")


def time(case: Case, data: Path, runs: int) -> None:
    target, golden = dumped(case.target, data), dumped(case.golden, data)
    files = [*target.glob("*.pt"), *golden.glob("*.pt")]
    print(f"{case.name}: {len(files)} files, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")
    peer = [sys.executable, "-m", "bench.sglang.tools"]
    commands = [[str(_OPDIFF), str(target), str(golden)], [*peer, *their_flags(case, target, golden, data / "report")]]
    own, other, start = timing.measure_in_turn([*commands, [*peer, "--help"]], runs, [], (0, 1))
    timing.show("opdiff", own)
    timing.show("SGLang", other, f"{other.seconds / own.seconds:.0f} times as long; {start.seconds:.1f} s is its start")


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench sglang", description=__doc__)
    parser.add_argument("--case", default="", metavar="REGEX", help="score only the cases whose names match")
    parser.add_argument(
        "--runs", type=int, default=3, choices=range(11), metavar="N", help="3 by default; 0 times nothing"
    )
    parser.add_argument("--data", type=Path, metavar="DIR", help="keep the dumps here, and use them again")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.list_needs:
        print("build packages")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        data = options.data or Path(scratch)
        score([case for case in CASES if re.search(options.case, case.name)], data)
        for case in TIMED if options.runs else []:
            time(case, data, options.runs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
