"""Time opdiff beside msprobe, msaccucmp and a plain script with a warm cache, and check that their tables agree.

Set OPDIFF_BENCH_PYTHON to use an existing Python that has the packages of scripts/requirements/bench.txt.
"""

import argparse
import json
import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from bench import chart
from bench.commands import ROOT, add_common_options, compatible_command, main_command, peer_words, reading_command
from bench.msaccucmp import GOOD_STATUSES, msaccucmp_command
from bench.tables import Agreement, compare_ascend_tables, compare_script_table, compare_tables
from bench.timing import CommandError, Cost, measure, measure_in_turn, show
from bench.workloads import WORKLOADS, Pair, prepare

# How many times as long as a CSV from exact pairing each option may take.
OPTION_BUDGETS = {"--xlsx": 5, "-fm": 2, "-lm": 2, "-da": 2}
WITHOUT_DIVERGENCE = "0,1,2,3,5,6,7,8,9"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; all by default")
    add_common_options(parser)
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the sizes by this")
    parser.add_argument("--no-msprobe", action="store_true", help="leave out the peers, and so the check of the tables")
    parser.add_argument("--chart", type=Path, help="draw the times into this SVG file")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if options.runs < 1 or not options.scale > 0:
        parser.error("--runs and --scale must be positive")
    return options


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


class Trial:
    """Times the tools on one workload, and prints the figures."""

    def __init__(self, pair: Pair, options: argparse.Namespace, scratch: Path) -> None:
        self.pair, self.options, self.scratch = pair, options, scratch
        self.table = scratch / "compatible"
        self.seconds: dict[str, float] = {}  # By the chart's name for each tool.
        self.agreed = True

    def time_ours(self) -> None:
        fewer, diagnosis = self.scratch / "fewer", self.scratch / "main"
        commands = [
            reading_command(self.pair, self.options),
            compatible_command(self.pair, self.options, self.table),
            main_command(self.pair, self.options),
            [*main_command(self.pair, self.options), "-o", diagnosis],
        ]
        if self.pair.graph:
            commands.append([*compatible_command(self.pair, self.options, fewer), "-alg", WITHOUT_DIVERGENCE])
        measure(commands[1], 1)  # Warms the cache, and shows that its status is 0.
        reading, compatible, plain, writing, *more = measure_in_turn(
            commands, self.options.runs, [self.table, diagnosis, fewer], good_statuses=(0, 1)
        )
        self.seconds = {"Reading the files": reading.seconds, "opdiff": compatible.seconds}
        show("reading the files", reading)
        for label, cost in zip(
            ("the compatible command", "  without KL divergence"), (compatible, *more), strict=False
        ):
            show(label, cost, f"{cost.seconds / reading.seconds:.2f} times as long as reading")
        for label, cost in (("opdiff TARGET GOLDEN", plain), ("  with -o", writing)):
            show(label, cost, f"{cost.seconds / compatible.seconds:.2f} times as long as the compatible command")
        show_first_finding(diagnosis / "summary.json", self.pair.planted_operator)

    def time_options(self) -> None:
        output = self.scratch / "options"
        for option, most in OPTION_BUDGETS.items():
            cost = measure([*compatible_command(self.pair, self.options, output), option], self.options.runs, output)
            ratio = cost.seconds / self.seconds["opdiff"]
            remark = f"{ratio:.2f} times as long; {'within' if ratio <= most else 'OVER'} {most}"
            show(f"compatible, with {option}", cost, remark)

    def time_peers(self) -> None:
        theirs = self.scratch / "peer"
        theirs.mkdir()
        words = peer_words(self.pair, theirs)
        if self.pair.graph:
            cost = measure([*msaccucmp_command(self.scratch), *words], 1, good_statuses=GOOD_STATUSES)
            self._add_peer("msprobe", "msaccucmp.py compare", cost, compare_ascend_tables(theirs, self.table))
            return
        cost = measure([Path(sysconfig.get_path("scripts"), "msprobe"), *words], 1)
        self._add_peer("msprobe", "msprobe compare", cost, compare_tables(theirs, self.table))
        table = self.scratch / "script.csv"
        cost = measure([sys.executable, "-m", "bench.plain_script", self.pair.target, self.pair.golden, table], 1)
        self._add_peer("A plain script", "a plain script", cost, compare_script_table(table, self.table))

    def _add_peer(self, tool: str, label: str, cost: Cost, agreement: Agreement) -> None:
        self.seconds[tool] = cost.seconds
        self.agreed &= agreement.differences == 0
        show(label, cost, f"{cost.seconds / self.seconds['opdiff']:.1f} times as long as opdiff's")
        show_agreement(agreement)


def time_demo(options: argparse.Namespace) -> None:
    sides = [ROOT / "examples" / "demo" / side for side in ("target", "golden")]
    show("the demo", measure([options.opdiff.absolute(), *sides], 4 * options.runs, good_statuses=(1,)))


def main() -> int:
    options = parse_options()
    if options.check_options:
        return 0
    os.umask(0o022)  # msprobe refuses files that others may write.
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, warm cache; opdiff's times are the median of {options.runs} runs, and each peer runs once")
    time_demo(options)
    passed = True
    seconds = {}
    for name in options.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        size = options.scale * workload.size(options.full)
        print(f"\n{name}: {size:g} {workload.unit}", flush=True)
        pair = prepare(workload, size, options.data.resolve())
        with tempfile.TemporaryDirectory(dir=options.data.resolve()) as scratch:
            trial = Trial(pair, options, Path(scratch))
            try:
                trial.time_ours()
                seconds[name] = trial.seconds
                if name == "stats":
                    trial.time_options()
                if options.no_msprobe:
                    print("  tables: not checked, since the peers were left out")
                else:
                    trial.time_peers()
                passed &= trial.agreed
            except CommandError as error:
                print(f"  FAILED: {error}")
                passed = False
    if options.chart and passed:
        options.chart.write_text(chart.draw(seconds))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
