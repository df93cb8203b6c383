"""Time opdiff.record beside msprobe's PrecisionDebugger, on one step of distilgpt2 with 128 tokens and one thread.

Each figure is the least of several processes: the time of a recorded step, less that of a plain one. It is a first
step, so every weight is written.
"""

import argparse
import importlib
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from bench.accuracy.peer import load_msprobe

_MOST_SHARE = 0.5


@dataclass(frozen=True)
class Setting:
    operators: bool
    tensors: bool
    backward: bool

    def __str__(self) -> str:
        level, task = "operators" if self.operators else "modules", "tensors" if self.tensors else "statistics"
        return f"{level}, {task}, {'both passes' if self.backward else 'forward'}"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    size_bytes: int


# Each prepares outside the timed block.
Recorder = Callable[[Any, Setting, Path], AbstractContextManager[object]]


def unrecorded(model: Any, setting: Setting, folder: Path) -> AbstractContextManager[object]:
    return nullcontext()


def ours(model: Any, setting: Setting, folder: Path) -> AbstractContextManager[object]:
    record: Callable[..., AbstractContextManager[object]] = importlib.import_module("opdiff").record
    return record(model, folder, operators=setting.operators, tensors=setting.tensors)


def theirs(model: Any, setting: Setting, folder: Path) -> AbstractContextManager[object]:
    task, level = "tensor" if setting.tensors else "statistics", "mix" if setting.operators else "L0"
    debugger = load_msprobe().PrecisionDebugger(task=task, level=level, dump_path=str(folder))

    @contextmanager
    def dumping() -> Iterator[None]:
        debugger.start(model=model)
        yield
        debugger.stop()
        debugger.step()

    return dumping()


def run_step(workload: Any, backward: bool) -> None:
    torch = importlib.import_module("torch")
    with torch.set_grad_enabled(backward):
        logits = workload.model(**workload.inputs).logits
        if backward:
            torch.nn.functional.cross_entropy(logits.flatten(0, -2), workload.labels.flatten()).backward()


def measure(recorder: Recorder, workload: Any, setting: Setting, folder: Path) -> Cost:
    """In a process of its own, as msprobe allows one debugger in each."""
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def job() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        block = recorder(workload.model, setting, folder)
        start, cpu_start = time.perf_counter(), time.process_time()
        with block:
            run_step(workload, setting.backward)
        answers.put((time.perf_counter() - start, time.process_time() - cpu_start))

    process = context.Process(target=job)
    process.start()
    process.join()
    if process.exitcode != 0:
        raise SystemExit(f"{setting}: the step failed")
    seconds, cpu_seconds = answers.get()
    size_bytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    shutil.rmtree(folder, ignore_errors=True)
    return Cost(seconds, cpu_seconds, size_bytes)


def least(runs: int, run: Callable[[], Cost]) -> Cost:
    costs = [run() for _ in range(runs)]
    return Cost(min(cost.seconds for cost in costs), min(cost.cpu_seconds for cost in costs), costs[0].size_bytes)


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench record", description=__doc__)
    parser.add_argument("--runs", type=int, default=2, choices=range(1, 11), metavar="N", help="2 by default")
    parser.add_argument("--cpu-time", action="store_true", help="go by CPU time, for a machine that is busy")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.list_needs:
        print("module packages")
        return 0
    os.umask(0o022)  # msprobe refuses files that others may write.
    importlib.import_module("torch").set_num_threads(1)
    load_msprobe()
    importlib.import_module("opdiff._recorder.tracer")
    workload = importlib.import_module("bench.accuracy.dumps.trained").distilgpt2("")
    run_step(workload, backward=False)

    def seconds(cost: Cost) -> float:
        return cost.cpu_seconds if options.cpu_time else cost.seconds

    print(f"{'':<36}{'plain':>8}{'opdiff adds':>22}{'msprobe adds':>22}{'share':>8}")
    shares = []
    with tempfile.TemporaryDirectory() as scratch:
        for backward in False, True:
            timed = partial(measure, workload=workload, folder=Path(scratch, "dump"))
            plain = seconds(
                least(options.runs + 1, partial(timed, unrecorded, setting=Setting(False, False, backward)))
            )
            for operators, tensors in product((False, True), repeat=2):
                setting = Setting(operators, tensors, backward)
                costs = [least(options.runs, partial(timed, tool, setting=setting)) for tool in (ours, theirs)]
                shares.append((seconds(costs[0]) - plain) / (seconds(costs[1]) - plain))
                cells = "".join(f"{seconds(cost) - plain:>9.2f} s,{cost.size_bytes / 1e6:>7.1f} MB" for cost in costs)
                print(f"{setting!s:<36}{plain:>6.2f} s{cells}{shares[-1]:>8.0%}", flush=True)
    print(f"The largest share is {max(shares):.0%}; the aim is at most {_MOST_SHARE:.0%}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
