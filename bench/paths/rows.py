"""Timing a path, and what is said of it."""

import contextlib
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

# A job that has taken this long in all is not run again.
_ENOUGH_SECONDS = 4


class Baseline(NamedTuple):
    name: str
    seconds: float


class Row(NamedTuple):
    name: str
    seconds: float
    baseline: Baseline
    goal: float  # The largest ratio to the baseline.


Rows = Iterator[Row]
# Each row stands beside the same one at a tenth of the size, or beside itself if it has no size.
Group = Callable[[], Iterable[tuple[Row, Row]]]


def _now() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def cpu(job: Callable[[], object], repeats: int = 1) -> float:
    times: list[float] = []
    while len(times) < 3 and sum(times) < _ENOUGH_SECONDS:
        start = _now()
        for _ in range(repeats):
            job()
        times.append(_now() - start)
    return min(times) / repeats


def program(*words: str | Path, status: int = 0) -> float:
    def run() -> None:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode != status:  # A wrong verdict would otherwise be timed as a right one.
            raise SystemExit(f"{words[:4]} exited with {done.returncode}:\n{done.stdout[:1000]}{done.stderr}")

    return cpu(run)


def command(*words: str | Path, status: int = 0) -> float:
    return program(os.environ["OPDIFF"], *words, status=status)


def both_ways(name: str, target: str, golden: str, baseline: Baseline, goal: float, status: int = 0) -> Rows:
    """Times one comparison through the command, and through Python."""
    import opdiff

    yield Row(name, command(target, golden, status=status), baseline, goal)
    # A result in Python holds the table and the report.
    writing = Baseline("the command with -o", command(target, golden, "-o", "out", status=status))
    yield Row("  through Python", cpu(partial(opdiff.compare, target, golden)), writing, 1.3)


def sized(size: int) -> Callable[[Callable[[int], Rows]], Group]:
    """Makes a group that measures at a tenth of `size`, and then at `size`, each in a folder of its own."""

    def rows(measure: Callable[[int], Rows], count: int) -> list[Row]:
        with contextlib.chdir(tempfile.mkdtemp(dir=".")):
            return list(measure(count))

    def pairs(measure: Callable[[int], Rows]) -> Iterable[tuple[Row, Row]]:
        smaller = rows(measure, size // 10)
        return zip(rows(measure, size), smaller, strict=True)

    return lambda measure: partial(pairs, measure)
