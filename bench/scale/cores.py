"""What more cores gain, and the serial share that this implies."""

import argparse
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from bench.commands import Words, compatible_command, main_command, reading_command
from bench.timing import CommandError, measure, measure_in_turn
from bench.workloads import SINGLE, WORKLOADS, prepare

_MANY_THREADS = 192


def serial_share(gain: float, cores: int) -> float:
    """The share of one core's time for which Amdahl's law gives this gain (the Karp-Flatt metric)."""
    return (1 / gain - 1 / cores) / (1 - 1 / cores)


def share_left(command: Words, cores: int) -> float:
    """The share of one core's time that would be left if each of many threads had a core. The machine must be idle.

    It samples how many threads are ready to run, and divides the work of each moment among those. Unlike the gain from
    two cores, this also shows a stage that has one thread for each side. It knows nothing of memory's bandwidth.
    """
    words = [*command, "--threads", str(_MANY_THREADS)]
    ready = []
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            before = time.perf_counter()
            time.sleep(0.001)
            threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1  # Without this one.
            ready.append((max(threads, 1), time.perf_counter() - before))
    if process.returncode not in (0, 1):
        raise CommandError(f"{words} exited with {process.returncode}")
    work = [(threads, seconds * min(threads, cores)) for threads, seconds in ready]
    return sum(seconds / threads for threads, seconds in work) / sum(seconds for _, seconds in work)


def run(options: argparse.Namespace, output: Path) -> None:
    allowed = sorted(os.sched_getaffinity(0))
    counts = sorted({len(allowed), *(1 << power for power in range(len(allowed).bit_length()))})
    for workload in (*WORKLOADS.values(), SINGLE):
        size = workload.size(options.full)
        pair = prepare(workload, size, options.data)
        print(f"\n{workload.name}: {size:g} {workload.unit}; seconds (gain) on {', '.join(map(str, counts))} cores")
        measure(reading_command(pair, options), 1)  # Warms the cache.
        for label, command in (
            ("reading the files", reading_command(pair, options)),
            ("the compatible command", compatible_command(pair, options, output)),
            ("opdiff TARGET GOLDEN", main_command(pair, options)),
        ):
            confined = [["taskset", "--cpu-list", ",".join(map(str, allowed[:count])), *command] for count in counts]
            seconds = [cost.seconds for cost in measure_in_turn(confined, options.runs, [output], (0, 1))]
            cells = "".join(f"{each:8.3f} ({seconds[0] / each:5.2f})" for each in seconds)
            share = f"  serial {serial_share(seconds[0] / seconds[-1], counts[-1]):.0%}" if len(counts) > 1 else ""
            if command[0] == options.opdiff.absolute():
                left = statistics.median(share_left(command, len(allowed)) for _ in range(options.runs))
                share += f"; {left:.1%} left with {_MANY_THREADS} threads"
                shutil.rmtree(output, ignore_errors=True)
            print(f"  {label:<24}{cells}{share}", flush=True)
