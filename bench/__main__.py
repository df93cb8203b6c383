"""Time opdiff beside msprobe and msaccucmp with a warm cache, and check that their tables agree.

Set OPDIFF_BENCH_PYTHON to use an existing Python that has the packages of scripts/requirements/bench.txt.
"""

import argparse
import json
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from bench.msaccucmp import GOOD_STATUSES, msaccucmp_command
from bench.tables import Agreement, compare_ascend_tables, compare_tables
from bench.timing import CommandError, Cost, measure
from bench.workloads import WORKLOADS, Pair, prepare

BUILD = Path(__file__).resolve().parent.parent / "build"
# How many times as long as a CSV from exact pairing each option may take.
OPTION_BUDGETS = {"--xlsx": 5, "-fm": 2, "-lm": 2, "-da": 2}
WITHOUT_DIVERGENCE = "0,1,2,3,5,6,7,8,9"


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
    print(f"  {label:<26}{cost.seconds:9.3f} s{cost.peak_bytes / 1e6:8.0f} MB   {remark}".rstrip(), flush=True)


def show_agreement(agreement: Agreement) -> None:
    if agreement.differences:
        print(f"  tables: DIFFER in {agreement.differences} places", *agreement.examples, sep="\n    ")
    else:
        others = f"; {agreement.other_results} have another Result" if agreement.other_results else ""
        print(f"  tables: all {agreement.rows} rows agree{others}")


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


def time_reading(pair: Pair, options: argparse.Namespace) -> Cost:
    read = [options.reader, pair.target, pair.golden]
    measure(read, 1)  # Warms the cache.
    reading = measure(read, options.runs)
    show("reading the files", reading)
    return reading


def time_main_command(
    pair: Pair, more: list[str | Path], compatible: Cost, options: argparse.Namespace, output: Path
) -> None:
    command = [options.opdiff.absolute(), pair.target, pair.golden, *more, "-o", output]
    cost = measure(command, options.runs, output, good_statuses=(0, 1))
    show(
        "opdiff TARGET GOLDEN", cost, f"{cost.seconds / compatible.seconds:.2f} times as long as the compatible command"
    )


def conclude(agreement: Agreement | None, diagnosis: Path, pair: Pair) -> bool:
    """Returns false if the tables differ."""
    if agreement:
        show_agreement(agreement)
    else:
        print("  tables: not checked, since msprobe was left out")
    show_first_finding(diagnosis / "summary.json", pair.planted_operator)
    return agreement is None or agreement.differences == 0


def run_framework(name: str, pair: Pair, options: argparse.Namespace, scratch: Path) -> bool:
    theirs, ours, diagnosis = scratch / "msprobe", scratch / "compatible", scratch / "main"
    opdiff = options.opdiff.absolute()
    compare: list[str | Path] = ["compare", "-tp", pair.target, "-gp", pair.golden, "-o"]
    reading = time_reading(pair, options)
    compatible = measure([opdiff, "msprobe", *compare, ours], options.runs, ours)
    show("opdiff msprobe compare", compatible, f"{compatible.seconds / reading.seconds:.1f} times as long as reading")
    if name == "stats":
        show_options([opdiff, "msprobe", *compare], scratch / "options", compatible, options.runs)
    time_main_command(pair, [], compatible, options, diagnosis)
    if options.no_msprobe:
        return conclude(None, diagnosis, pair)
    msprobe = measure([Path(sysconfig.get_path("scripts"), "msprobe"), *compare, theirs], 1)
    show("msprobe compare", msprobe, f"{msprobe.seconds / compatible.seconds:.1f} times as long as opdiff's")
    return conclude(compare_tables(theirs, ours), diagnosis, pair)


def run_ascend(pair: Pair, options: argparse.Namespace, scratch: Path) -> bool:
    theirs, ours, fewer, diagnosis = (scratch / name for name in ("msaccucmp", "compatible", "fewer", "main"))
    opdiff, graph = options.opdiff.absolute(), pair.target.with_name("graph.json")
    compare: list[str | Path] = ["compare", "-m", pair.target, "-g", pair.golden, "-f", graph, "-out"]
    reading = time_reading(pair, options)
    compatible = measure([opdiff, "msaccucmp", *compare, ours], options.runs, ours)
    show("opdiff msaccucmp compare", compatible, f"{compatible.seconds / reading.seconds:.1f} times as long as reading")
    cost = measure([opdiff, "msaccucmp", *compare, fewer, "-alg", WITHOUT_DIVERGENCE], options.runs, fewer)
    show("  without KL divergence", cost, f"{cost.seconds / reading.seconds:.1f} times as long as reading")
    time_main_command(pair, ["--graph", graph], compatible, options, diagnosis)
    if options.no_msprobe:
        return conclude(None, diagnosis, pair)
    theirs.mkdir()
    peer = measure([*msaccucmp_command(scratch), *compare, theirs], 1, good_statuses=GOOD_STATUSES)
    show("msaccucmp.py compare", peer, f"{peer.seconds / compatible.seconds:.1f} times as long as opdiff's")
    return conclude(compare_ascend_tables(theirs, ours), diagnosis, pair)


def run_workload(name: str, pair: Pair, options: argparse.Namespace, scratch: Path) -> bool:
    """Prints the figures. Returns false if the tables differ."""
    return run_ascend(pair, options, scratch) if name == "ascend" else run_framework(name, pair, options, scratch)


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
        print(f"\n{name}: {size:g} {workload.unit}", flush=True)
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
