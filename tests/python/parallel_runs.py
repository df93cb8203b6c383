"""Recordings of one small model on real torch.distributed processes, made once for all tests.

    from parallel_runs import parallel
    parallel.path("tp2", "operators", "activation")

To add one, name it in VARIANTS; parallel_worker.py says what each variant does.
"""

import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Layout:
    """Neighbouring ranks share a layer, as in Megatron-LM."""

    tensor: int = 1
    pipeline: int = 1
    data: int = 1

    @property
    def ranks(self):
        return self.tensor * self.pipeline * self.data


LAYOUTS = {
    "one": Layout(),
    "tp2": Layout(tensor=2),
    "tp4": Layout(tensor=4),
    "pp2": Layout(pipeline=2),
    "dp2": Layout(data=2),
    "tp2dp2": Layout(tensor=2, data=2),
}
LEVELS = ("modules", "operators")
# By layout, beside the healthy float32 run. Each is recorded at both levels.
VARIANTS = {
    "one": [],
    "tp2": ["bfloat16", "activation", "unreduced", "swapped"],
    "tp4": ["activation"],
    "pp2": ["bfloat16", "activation", "gradient"],
    "dp2": ["bfloat16", "gradient"],
    "tp2dp2": ["activation"],
}
# These take a second step, after an update of the weights.
TRAINED = {"dp2"}


@dataclass
class Recordings:
    folder: Path

    def path(self, layout, level, fault=None):
        assert level in LEVELS and fault in (None, *VARIANTS[layout])
        return self.folder / f"{layout}-{level}-{fault or 'healthy'}"


@cache
def recorded(script):
    """Each module that imports the fixture gets a fixture of its own, so they share this."""
    folder = tempfile.TemporaryDirectory(prefix="opdiff-parallel-")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name(script), folder.name],
        env={**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as worker:
        try:
            output, _ = worker.communicate(timeout=600)
        finally:
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
    assert worker.returncode == 0, output
    return folder


@pytest.fixture(scope="session")
def parallel():
    return Recordings(Path(recorded("parallel_worker.py").name))
