"""A cold cache beside the disk's own rate, and a stand-in for network storage."""

import argparse
import os
import statistics
from pathlib import Path

from bench.commands import Words, compatible_command, main_command, reading_command
from bench.timing import Cost, measure
from bench.workloads import WORKLOADS, Pair, prepare

# The disk's own rate is the best that a plain read reaches with any of these numbers of threads.
_READERS = (2, 8, 32)
_SLOW_BYTES_PER_SECOND = 500e6  # Of bench/slow_storage.cc.


def _evict(files: list[Path]) -> None:
    """Needs no privilege. It drops the files' contents from the cache, but not their names."""
    for file in files:
        descriptor = os.open(file, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def _cold(command: Words, files: list[Path], output: Path) -> Cost:
    _evict(files)
    return measure(command, 1, output, good_statuses=(0, 1))


def _time_cold(pair: Pair, files: list[Path], size_bytes: int, options: argparse.Namespace, output: Path) -> None:
    reads = {
        f"{count} plain readers": ["env", f"READERS={count}", *reading_command(pair, options)] for count in _READERS
    }
    ours = {
        "the compatible command": compatible_command(pair, options, output),
        "opdiff TARGET GOLDEN": main_command(pair, options),
    }
    os.sync()  # Pages that are not yet written cannot be dropped.
    rounds = [
        {label: _cold(words, files, output) for label, words in (reads | ours).items()} for _ in range(options.runs)
    ]
    seconds = {label: statistics.median(costs[label].seconds for costs in rounds) for label in rounds[0]}
    best = min(seconds[label] for label in reads)
    for label, cost in rounds[-1].items():
        rate = f"{size_bytes / seconds[label] / 1e6:7.0f} MB/s, {best / seconds[label]:4.0%} of the best read"
        took = f"each byte read {cost.disk_bytes / size_bytes:.2f} times, in {cost.peak_bytes / 1e6:.0f} MB of memory"
        print(f"  {label:<26}{rate}; {took}", flush=True)


def _time_slow(pair: Pair, size_bytes: int, options: argparse.Namespace, output: Path) -> None:
    preload = f"LD_PRELOAD={(options.helpers / 'libslow_storage.so').absolute()}"
    cost = measure(["env", preload, *compatible_command(pair, options, output)], 1, output)
    share = size_bytes / cost.seconds / _SLOW_BYTES_PER_SECOND
    print(f"  on slow storage: {share:.0%} of its rate; most {cost.log.splitlines()[-1]}", flush=True)


def run(options: argparse.Namespace, output: Path) -> None:
    for workload in (WORKLOADS[name] for name in ("small", "large", "ascend")):
        size = workload.size(options.full)
        pair = prepare(workload, size, options.data)
        print(f"\n{workload.name}: {size:g} {workload.unit}, cold", flush=True)
        files = [path for side in (pair.target, pair.golden) for path in side.rglob("*") if path.is_file()]
        size_bytes = sum(file.stat().st_size for file in files)
        _time_cold(pair, files, size_bytes, options, output)
        _time_slow(pair, size_bytes, options, output)
