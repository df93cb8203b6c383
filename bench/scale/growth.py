"""Time and memory at ten times the size, with a warm cache."""

import argparse
from pathlib import Path

from bench.commands import compatible_command, main_command
from bench.timing import CommandError, Cost, measure, measure_in_turn, show
from bench.workloads import SHIFTED, SINGLE, WORKLOADS, Pair, prepare


def _costs(pair: Pair, options: argparse.Namespace, output: Path) -> list[Cost]:
    commands = [compatible_command(pair, options, output), main_command(pair, options)]
    measure(commands[0], 1, output)  # Warms the cache.
    costs = measure_in_turn(commands, options.runs, [output], good_statuses=(0, 1))
    if pair.planted_operator not in costs[1].log:
        raise CommandError(f"opdiff did not name {pair.planted_operator}:\n{costs[1].log}")
    return costs


def run(options: argparse.Namespace, output: Path) -> None:
    for workload in (WORKLOADS["stats"], SHIFTED, WORKLOADS["small"], SINGLE):
        size = workload.size(options.full)
        print(f"\n{workload.name}: {size:g} {workload.unit}, and ten times that", flush=True)
        before, after = (_costs(prepare(workload, each, options.data), options, output) for each in (size, 10 * size))
        for label, one, ten in zip(("the compatible command", "opdiff TARGET GOLDEN"), before, after, strict=True):
            show(label, one)
            growth = f"{ten.seconds / one.seconds:.1f} times as long, {ten.peak_bytes / one.peak_bytes:.1f} the memory"
            show("  ten times the size", ten, growth)
