"""The command lines that the benchmarks time, and the options that they share."""

import argparse
from pathlib import Path

from bench.workloads import Pair

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"

Words = list[str | Path]


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--full", action="store_true", help="use the sizes of the published figures")
    parser.add_argument("--runs", type=int, default=5, help="runs of opdiff to take the median of")
    parser.add_argument("--data", type=Path, default=BUILD / "bench-data", help="where the workloads are kept")
    parser.add_argument("--opdiff", type=Path, default=BUILD / "release" / "opdiff", help="the program to time")
    parser.add_argument("--helpers", type=Path, default=BUILD / "release" / "bench", help=argparse.SUPPRESS)
    parser.add_argument("--check-options", action="store_true", help=argparse.SUPPRESS)


def peer_words(pair: Pair, output: Path) -> Words:
    """The arguments of msprobe or msaccucmp."""
    if pair.graph:
        return ["compare", "-m", pair.target, "-g", pair.golden, "-f", pair.graph, "-out", output]
    return ["compare", "-tp", pair.target, "-gp", pair.golden, "-o", output]


def compatible_command(pair: Pair, options: argparse.Namespace, output: Path) -> Words:
    return [options.opdiff.absolute(), "msaccucmp" if pair.graph else "msprobe", *peer_words(pair, output)]


def main_command(pair: Pair, options: argparse.Namespace) -> Words:
    graph: Words = ["--graph", pair.graph] if pair.graph else []
    return [options.opdiff.absolute(), pair.target, pair.golden, *graph]


def reading_command(pair: Pair, options: argparse.Namespace) -> Words:
    return [options.helpers / "read_files", pair.target, pair.golden]
