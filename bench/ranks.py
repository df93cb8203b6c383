"""Time a comparison of many ranks of statistics: in one process, and in parts that are then merged."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from bench.commands import Words, add_common_options
from bench.dump_writer import FAULT_GAIN
from bench.timing import CommandError, Cost, measure, measure_in_turn, show
from bench.workloads import WORKLOADS, Pair, prepare

PARTS = 8
# The aims: how far the time for a rank may grow with the ranks, and the peak memory.
MOST_GROWTH = 1.2
MOST_BYTES = 500e6


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench ranks", description=__doc__)
    add_common_options(parser)
    parser.add_argument("--ranks", type=int, nargs=2, default=[64, 512], metavar="N", help="the two sizes")
    parser.add_argument("--ops", type=int, default=2000, help="operators of each rank")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if min(options.runs, *options.ranks) < 1 or options.ops < 10:
        parser.error("--runs and --ranks must be positive, and --ops at least 10")
    return options


def write_healthy(pair: Pair, folder: Path) -> None:
    """The target's rank, without its fault."""
    shutil.copytree(pair.target / "rank0", folder)
    dump = json.loads((folder / "dump.json").read_text())
    for output in dump["data"][pair.planted_operator]["output"]:
        if output and "float" in output.get("dtype", ""):
            output.update({key: output[key] / FAULT_GAIN for key in ("Max", "Min", "Mean", "Norm")})
    (folder / "dump.json").write_text(json.dumps(dump, indent=1))


def link_ranks(pair: Pair, healthy: Path, ranks: int, faulty: int, root: Path) -> Words:
    """Every rank is a link to the same files, which so stay in the cache."""
    for rank in range(ranks):
        target = pair.target / "rank0" if rank == faulty else healthy
        for side, source in (("target", target), ("golden", pair.golden / "rank0")):
            shutil.copytree(source, root / side / "step0" / f"rank{rank}", copy_function=os.link)
    return [root / "target", root / "golden"]


def megabytes(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob('*')) / 1e6:,.0f} MB"


def time_parts(command: Words, options: argparse.Namespace, whole: Path) -> bool:
    """Whether the merge gives the summary of one process."""
    parts, merged = whole.with_name("parts"), whole.with_name("merged")
    costs = [measure([*command, "--part", f"{index}/{PARTS}", "-o", parts], 1) for index in range(PARTS)]
    in_all = Cost(sum(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))
    show(f"{PARTS} parts, one by one", in_all, f"{megabytes(parts)} of parts")
    show("merge", measure([command[0], "merge", parts], options.runs, good_statuses=(1,)))
    show("merge -o", measure([command[0], "merge", parts, "-o", merged], options.runs, merged, (1,)))
    return (merged / "summary.json").read_bytes() == (whole / "summary.json").read_bytes()


def time_ranks(pair: Pair, ranks: int, options: argparse.Namespace, misses: list[str]) -> list[Cost]:
    """The costs without and with -o."""
    with tempfile.TemporaryDirectory(dir=options.data) as name:
        scratch, faulty = Path(name), ranks * 3 // 4
        write_healthy(pair, scratch / "healthy")
        command = [options.opdiff.absolute(), *link_ranks(pair, scratch / "healthy", ranks, faulty, scratch)]
        print(f"\n{ranks} ranks: {megabytes(scratch / 'target')} a side", flush=True)
        whole = scratch / "whole"
        costs = measure_in_turn([command, [*command, "-o", whole]], options.runs, [whole], (1,))
        show("opdiff", costs[0])
        show("opdiff -o", costs[1], f"{megabytes(whole)} written")
        (whole / "tensors.csv").unlink()
        found = [(item["op"], item["rank"]) for item in json.loads((whole / "summary.json").read_text())["findings"]]
        if found != [(pair.planted_operator, faulty)]:
            misses.append(f"of {ranks} ranks, {found} is blamed, and not {pair.planted_operator} on rank {faulty}")
        if not time_parts(command, options, whole):
            misses.append(f"the parts of {ranks} ranks give another summary than one process")
    return costs


def main() -> int:
    options = parse_options()
    if options.list_needs or options.check_options:
        print("build")
        return 0
    print(f"{len(os.sched_getaffinity(0))} cores, warm cache; {options.ops} operators a rank; median of {options.runs}")
    pair = prepare(WORKLOADS["stats"], options.ops, options.data.resolve())
    misses: list[str] = []
    few, many = options.ranks
    sizes = [time_ranks(pair, ranks, options, misses) for ranks in (few, many)]
    print()
    for label, small, large in zip(("opdiff", "opdiff -o"), *sizes, strict=True):
        growth = large.seconds / many / (small.seconds / few)
        print(f"{label}: a rank of {many} takes {growth:.2f} times as long as one of {few}")
        if growth > MOST_GROWTH:
            misses.append(f"the time of {label} grows faster than the ranks")
        if large.peak_bytes > MOST_BYTES:
            misses.append(f"{label} needs more than {MOST_BYTES / 1e6:.0f} MB")
    for miss in misses:
        print(f"MISSED: {miss}")
    return 1 if misses else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(str(error))
