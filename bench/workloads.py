"""The workloads, their sizes, and keeping them between runs."""

import math
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

from bench.dump_writer import DumpWriter
from bench.shifted_dump import write_shifted
from bench.stats_dump import write_stats


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    quick_size: float
    full_size: float

    def size(self, full: bool) -> float:
        return self.full_size if full else self.quick_size


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("stats", "operators a side", 10_000, 100_000),
        Workload("small", "tensors a side", 2_000, 20_000),
        Workload("large", "GiB a side", 0.25, 4),
        Workload("ascend", "GB in all", 0.1, 1),
    )
}
# For the benchmarks of scale, which also run them at ten times the size.
SINGLE = Workload("single", "GB in one tensor a side", 0.08, 0.8)
SHIFTED = Workload("shifted", "calls with shifted counters", 10_000, 100_000)


@dataclass(frozen=True)
class Pair:
    target: Path
    golden: Path
    planted_operator: str
    graph: Path | None = None  # Of Ascend dumps.


def prepare(workload: Workload, size: float, data_folder: Path) -> Pair:
    """Writes a pair of dumps, unless an earlier run left it. Equal sizes give equal data."""
    folder = data_folder / f"{workload.name}-{size:g}"
    # This file comes last, so a folder without it was cut short.
    planted_file = folder / "planted.txt"
    if not planted_file.exists():
        print(f"writing {folder}", file=sys.stderr)
        # A child gives PyTorch's memory and threads back before anything is timed.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            planted_file.write_text(pool.submit(_write, workload.name, size, folder).result())
        os.sync()
    step, graph = ("", folder / "graph.json") if workload.name == "ascend" else ("step0", None)
    return Pair(folder / "target" / step, folder / "golden" / step, planted_file.read_text(), graph)


def _write(name: str, size: float, folder: Path) -> str:
    roots = (folder / "target", folder / "golden")
    for root in roots:
        shutil.rmtree(root, ignore_errors=True)
    if name == "ascend":
        from bench.ascend_dump import write_ascend  # The options are checked before NumPy is installed.

        return write_ascend(folder, size)
    if name == "shifted":
        return write_shifted(folder, math.ceil(size))
    sides = [DumpWriter(root, "statistics" if name == "stats" else "tensor") for root in roots]
    random = Random("1/0")
    if name == "stats":
        planted = write_stats(sides, math.ceil(size), random)
    else:
        from bench.tensor_dump import write_large, write_single, write_small  # Only these need PyTorch.

        planted = {"small": write_small, "large": write_large, "single": write_single}[name](sides, size, random)
    for side in sides:
        side.close()
    return planted
