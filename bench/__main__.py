"""Time opdiff beside msprobe with a warm cache, and check that their tables agree.

Set OPDIFF_BENCH_PYTHON to use an existing Python that has the packages of scripts/requirements/bench.txt.
"""

import argparse
import json
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from bench.tables import Agreement, compare_tables
from bench.timing import CommandError, Cost, measure
from bench.workloads import WORKLOADS, Pair, prepare

BUILD = Path(__file__).resolve().parent.parent / "build"
# How many times as long as a CSV from exact pairing each option may take.
OPTION_BUDGETS = {"--xlsx": 5, "-fm": 2, "-lm": 2, "-da": 2}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; all by default")
    full_sizes = ", ".join(f"{workload.full_size:g} {workload.unit}" for workload in WORKLOADS.values())
    parser.add_argument("--full", action="store_true", help=f"the sizes of the published figures: {full_sizes}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the sizes by this")
    parser.add_argument("--no-msprobe", action="store_true", help="leave out msprobe, and so the check of the tables")
    parser.add_argument("--runs", type=int, default=5, help="runs of opdiff to take the median of; msprobe runs once")
    parser.add_argument("--data", type=Path, default=BUILD / "bench-data", help="where the workloads are kept")
    parser.add_argument("--opdiff", type=Path, default=BUILD / "release" / "opdiff", help="the program to time")
    parser.add_argument("--reader", type=Path, default=BUILD / "release/bench/read_files", help=argparse.SUPPRESS)
    parser.add_argument("--check-options", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if options.runs < 1 or not options.scale > 0:
        parser.error("--runs and --scale must be positive")
    return options


def show(label: str, cost: Cost, remark: str = "") -> None:
    print(f"  {label:<24}{cost.seconds:9.3f} s{cost.peak_bytes / 1e6:8.0f} MB   {remark}".rstrip(), flush=True)


def show_agreement(agreement: Agreement) -> None:
    if agreement.differences:
        print(f"  tables: DIFFER in {agreement.differences} places", *agreement.examples, sep="\n    ")
    else:
        print(f"  tables: all {agreement.rows} rows agree; {agreement.other_results} have another Result")


def show_first_finding(summary_file: Path, planted: str) -> None:
    summary = json.loads(summary_file.read_text())
    findings = summary["findings"]
    if findings and findings[0]["op"] == planted:
        print(f"  first finding of {len(findings)}: the planted operator, {planted}")
    else:
        first = findings[0]["op"] if findings else f"none, with the verdict {summary['verdict']}"
        print(f"  first finding of {len(findings)}: {first}; NOT the planted operator, {planted}")


def show_options(command: list[str | Path], output: Path, plain: Cost, runs: int) -> None:
    """`command` ends before the folder that it writes to."""
    for option, most in OPTION_BUDGETS.items():
        cost = measure([*command, output, option], runs, output)
        ratio = cost.seconds / plain.seconds
        show(f"  with {option}", cost, f"{ratio:.2f} times as long; {'within' if ratio <= most else 'OVER'} {most}")


def run_workload(name: str, pair: Pair, options: argparse.Namespace, scratch: Path) -> bool:
    """Prints the figures. Returns false if the tables differ."""
    theirs, ours, diagnosis = scratch / "msprobe", scratch / "compatible", scratch / "main"
    opdiff = options.opdiff.absolute()
    compare: list[str | Path] = ["compare", "-tp", pair.target, "-gp", pair.golden, "-o"]

    read = [options.reader, pair.target, pair.golden]
    measure(read, 1)  # Warms the cache.
    reading = measure(read, options.runs)
    show("reading the files", reading)

    compatible = measure([opdiff, "msprobe", *compare, ours], options.runs, ours)
    show("opdiff msprobe compare", compatible, f"{compatible.seconds / reading.seconds:.1f} times as long as reading")
    if name == "stats":
        show_options([opdiff, "msprobe", *compare], scratch / "options", compatible, options.runs)
    command = [opdiff, pair.target, pair.golden, "-o", diagnosis]
    main_command = measure(command, options.runs, diagnosis, good_statuses=(0, 1))
    ratio = main_command.seconds / compatible.seconds
    show("opdiff TARGET GOLDEN", main_command, f"{ratio:.2f} times as long as opdiff msprobe compare")

    agreement = None
    if not options.no_msprobe:
        msprobe = measure([Path(sysconfig.get_path("scripts"), "msprobe"), *compare, theirs], 1)
        show("msprobe compare", msprobe, f"{msprobe.seconds / compatible.seconds:.1f} times as long as opdiff's")
        agreement = compare_tables(theirs, ours)
        show_agreement(agreement)
    else:
        print("  tables: not checked, since msprobe was left out")
    show_first_finding(diagnosis / "summary.json", pair.planted_operator)
    return agreement is None or agreement.differences == 0


def main() -> int:
    options = parse_options()
    if options.check_options:
        return 0
    os.umask(0o022)  # msprobe refuses files that others may write.
    print(f"{len(os.sched_getaffinity(0))} cores, warm cache; opdiff's times are the median of {options.runs} runs")
    passed = True
    for name in options.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        size = options.scale * (workload.full_size if options.full else workload.quick_size)
        print(f"\n{name}: {size:g} {workload.unit} a side", flush=True)
        pair = prepare(workload, size, options.data.resolve())
        with tempfile.TemporaryDirectory(dir=options.data.resolve()) as scratch:
            try:
                passed &= run_workload(name, pair, options, Path(scratch))
            except CommandError as error:
                print(f"  FAILED: {error}")
                passed = False
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
