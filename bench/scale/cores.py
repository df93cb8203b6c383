"""What more cores gain, and the serial share that this implies."""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
from pathlib import Path

from bench.commands import Words, compatible_command, main_command, reading_command
from bench.timing import measure, measure_in_turn
from bench.workloads import SINGLE, WORKLOADS, prepare

_MANY_THREADS = 192


def serial_share(gain: float, cores: int) -> float:
    """The share of one core's time for which Amdahl's law gives this gain (the Karp-Flatt metric)."""
    return (1 / gain - 1 / cores) / (1 - 1 / cores)


def first_thread_share(command: Words) -> float:
    """The share of all CPU time that the first thread takes, among many more threads than cores.

    It runs every serial stage, so this bounds the serial share from above. Unlike the gain from two cores, it also
    shows a stage that has only one thread for each side.
    """
    process = subprocess.Popen(
        [*command, "--threads", str(_MANY_THREADS)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # Until it is reaped, its first thread's time stays.
    first_seconds = int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
    process.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return first_seconds / (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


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
            cells = "".join(f"{time:8.3f} ({seconds[0] / time:5.2f})" for time in seconds)
            share = f"  serial {serial_share(seconds[0] / seconds[-1], counts[-1]):.0%}" if len(counts) > 1 else ""
            if command[0] == options.opdiff.absolute():
                first = statistics.median(first_thread_share(command) for _ in range(options.runs))
                share += f"; the first of {_MANY_THREADS} threads does {first:.1%}"
                shutil.rmtree(output, ignore_errors=True)
            print(f"  {label:<24}{cells}{share}", flush=True)
