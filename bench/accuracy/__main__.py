"""Score opdiff's diagnosis, beside two readings of msprobe's table, on real dumps with planted faults.

Set OPDIFF_BENCH_PYTHON to use an existing Python that has the packages of scripts/requirements/bench.txt. Once the
dumps are made, --no-msprobe needs none of them.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.accuracy.cases import INDEX_FILES, SUITES, Case, cases_file, read_cases
from bench.accuracy.msprobe_answers import ask_msprobe
from bench.accuracy.scoring import Answer, ask_opdiff, score_line
from bench.timing import CommandError, measure

_ROOT = Path(__file__).resolve().parents[2]
_TIMED_CASE = "distilgpt2-mix-bf16-clean"
_TIMED_RUNS = 3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench accuracy", description=__doc__)
    parser.add_argument("--suite", choices=SUITES, help="both by default")
    parser.add_argument("--case", default="", metavar="REGEX", help="score only the cases whose name matches")
    parser.add_argument(
        "--data", type=Path, default=_ROOT / "build/bench-data/accuracy", metavar="DIR", help="where dumps are kept"
    )
    parser.add_argument(
        "--recorder", choices=INDEX_FILES, default="msprobe", help="what makes the dumps; msprobe cannot read opdiff's"
    )
    parser.add_argument("--no-msprobe", action="store_true", help="leave out msprobe's answers")
    parser.add_argument("--opdiff", type=Path, help="the program to score; by default the release is built and used")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        re.compile(options.case)
    except re.error as error:
        parser.error(f"--case is no regular expression: {error}")
    if options.opdiff and not (options.opdiff.is_file() and os.access(options.opdiff, os.X_OK)):
        parser.error(f"{options.opdiff} is not a program")
    return options


def score_cases(opdiff: Path, folder: Path, cases: list[Case], with_msprobe: bool) -> list[str]:
    """Prints each case's answers, and returns a line of score for each tool."""
    by_tool: dict[str, list[tuple[Case, Answer]]] = {}
    for case in cases:
        answers = {"opdiff": ask_opdiff(opdiff, folder, case), **(ask_msprobe(folder, case) if with_msprobe else {})}
        print(f"{case.name}: {case.fault}" if case.fault else case.name)
        if case.culprits and not answers["opdiff"].is_right(case):
            print(f"  {'planted in':<31}{case.culprits[0]}" + (f"; step {case.step}" if case.step else ""))
        for tool, answer in answers.items():
            print(f"  {tool:<18}{answer.describe(case)}", flush=True)
            by_tool.setdefault(tool, []).append((case, answer))
    return [f"{tool:<18}{score_line(answers, with_patterns=tool == 'opdiff')}" for tool, answers in by_tool.items()]


def timing_line(opdiff: Path, folder: Path, case: Case) -> str:
    target, golden = folder / case.target, folder / case.golden
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        table: list[str | Path] = [opdiff, "msprobe", "compare", "-tp", target, "-gp", golden, "-o", output]
        measure(table, 1, output)  # Warms the cache.
        compatible = measure(table, _TIMED_RUNS, output).seconds
        main_command = measure([opdiff, target, golden, "-o", output], _TIMED_RUNS, output, (0, 1)).seconds
    return (
        f"{case.name}: opdiff TARGET GOLDEN {main_command:.2f} s, opdiff msprobe compare {compatible:.2f} s, "
        f"ratio {main_command / compatible:.2f}"
    )


def main() -> int:
    options = parse_options()
    recorded = options.recorder == "opdiff"
    with_msprobe = not options.no_msprobe and not recorded
    data = options.data.resolve() / "recorded" if recorded else options.data.resolve()
    folders = [data / suite for suite in SUITES if options.suite in (None, suite)]
    unmade = [folder for folder in folders if not cases_file(folder).exists()]
    if options.list_needs:
        print("build" * (not options.opdiff), "packages" * bool(unmade or with_msprobe), end=" ")
        print("module" * bool(unmade and recorded))
        return 0
    os.umask(0o022)  # msprobe refuses files that others may write.
    for folder in unmade:
        print(f"making the dumps of {folder}", flush=True)
        command = [sys.executable, "-m", "bench.accuracy.dumps", folder.name, str(folder), options.recorder]
        if subprocess.run(command, cwd=_ROOT).returncode:
            return 1

    opdiff = (options.opdiff or _ROOT / "build/release/opdiff").absolute()
    lines = []
    for folder in folders:
        cases = [case for case in read_cases(folder) if re.search(options.case, case.name)]
        lines += [f"{folder.name:<9}{line}" for line in score_cases(opdiff, folder, cases, with_msprobe)]
        try:
            lines += [timing_line(opdiff, folder, case) for case in cases if case.name == _TIMED_CASE and not recorded]
        except CommandError as error:
            lines.append(f"{_TIMED_CASE}: timing FAILED: {error}")
    if not lines:
        print(f"no case matches {options.case}", file=sys.stderr)
        return 2
    print("", *lines, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
