"""The time and peak memory of a command and all the processes it starts."""

import shlex
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

_SAMPLE_SECONDS = 0.25


class CommandError(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    disk_bytes: int = 0  # Read from storage, and not from the cache.
    log: str = ""  # The end of what it printed.


def measure(
    command: Sequence[str | Path], runs: int, output: Path | None = None, good_statuses: Container[int] = (0,)
) -> Cost:
    """The median time and the highest peak. The folder `output` is removed before each run, and keeps the last."""
    return measure_in_turn([command], runs, [output] if output else [], good_statuses)[0]


def measure_in_turn(
    commands: Sequence[Sequence[str | Path]], runs: int, outputs: Sequence[Path], good_statuses: Container[int] = (0,)
) -> list[Cost]:
    """The same for several commands. They take turns, so that a machine whose speed drifts keeps their ratios."""
    rounds = []
    for _ in range(runs):
        for output in outputs:
            shutil.rmtree(output, ignore_errors=True)
        rounds.append([_run([str(word) for word in command], good_statuses) for command in commands])
    return [
        replace(
            costs[-1],
            seconds=statistics.median(cost.seconds for cost in costs),
            peak_bytes=max(cost.peak_bytes for cost in costs),
        )
        for costs in zip(*rounds, strict=True)
    ]


def show(label: str, cost: Cost, remark: str = "") -> None:
    print(f"  {label:<26}{cost.seconds:9.3f} s{cost.peak_bytes / 1e6:8.0f} MB   {remark}".rstrip(), flush=True)


def _run(command: list[str], good_statuses: Container[int]) -> Cost:
    # Samples miss a short peak, and the kernel's high-water mark covers only the largest process: we take the higher.
    # GNU time reads that mark, since a direct child would inherit the interpreter's.
    with tempfile.TemporaryFile("w+", errors="replace") as log, tempfile.NamedTemporaryFile("r") as usage:
        timed = ["/usr/bin/time", "--quiet", "--format=%M %I", f"--output={usage.name}", *command]
        samples_bytes: list[int] = []
        finished = threading.Event()
        start = time.perf_counter()
        process = subprocess.Popen(timed, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def sample() -> None:
            while not finished.wait(_SAMPLE_SECONDS):
                samples_bytes.append(_tree_bytes(process.pid))

        sampler = threading.Thread(target=sample, daemon=True)
        sampler.start()
        status = process.wait()
        seconds = time.perf_counter() - start
        finished.set()
        sampler.join()
        log.seek(0)
        printed = log.read()[-2000:]
        if status not in good_statuses:
            raise CommandError(f"{shlex.join(command)} exited with {status}:\n{printed}")
        peak_kib, sectors = map(int, usage.read().split())
        return Cost(seconds, max([peak_kib << 10, *samples_bytes]), 512 * sectors, printed)


def _tree_bytes(root_pid: int) -> int:
    """Sums proportional set sizes, so that the pages which forked workers share count once."""
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # A process may end at any moment.
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(folder.name))
    total_kib = 0
    pending = list(children.get(root_pid, []))
    while pending:
        pid = pending.pop()
        pending += children.get(pid, [])
        with suppress(OSError):
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            total_kib += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total_kib << 10
