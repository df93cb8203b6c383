"""Runs parts as Ray tasks, and brings their files back. Ray does the scheduling and the retries."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from opdiff_helper import Refusal, serve

RETRIES = 3
CLIENT_PORT = 10001
PATIENCE_SECONDS = 20
PR_SET_PDEATHSIG = 1


def find_program(launching: str) -> str:
    named = os.environ.get("OPDIFF_PROGRAM")
    for name in [named] if named else [launching, str(Path(sys.executable).with_name("opdiff")), "opdiff"]:
        if program := shutil.which(name):
            return program
    raise RuntimeError(f"{named or launching} is not there; install opdiff on every node, or set OPDIFF_PROGRAM there")


def measure(launching: str, folder: str, words: list[str]) -> bytes:
    """The task. Its node need share no folder with the launcher, but for the dumps."""
    prctl = ctypes.CDLL(None).prctl
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        done = subprocess.run(
            [find_program(launching), "compare", "-o", scratch, *words],
            cwd=folder if os.path.isdir(folder) else None,
            capture_output=True,
            check=False,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        if done.returncode != 0:
            said = done.stderr.decode(errors="replace").strip().removeprefix("opdiff: ")
            raise RuntimeError(f"{said or f'it ended with status {done.returncode}'} (on {socket.gethostname()})")
        return next(Path(scratch).glob("*.opdiff")).read_bytes()


def require_listener(address: str) -> None:
    """Ray itself would try for many minutes."""
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection((place.hostname, place.port or CLIENT_PORT), PATIENCE_SECONDS).close()
    except (OSError, ValueError) as error:
        raise Refusal(
            f"--ray {address}: no Ray answers there ({error}); give the address that ray start printed"
        ) from None


class Launcher:
    def __init__(self) -> None:
        self.ray: Any = None
        self.task: Any = None
        self.program = ""
        self.words: list[str] = []
        self.running: dict[Any, tuple[str, Path]] = {}

    def connect(self, address: str, scratch: str) -> None:
        # Ray reads these when it is imported. Despite its name, the second keeps it to loopback on Linux too.
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if not address:
            os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", TMPDIR=scratch)
        ray: Any = importlib.import_module("ray")

        self.ray = ray
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if not address:
            options.update(include_dashboard=False, num_gpus=0, _node_ip_address="127.0.0.1", _temp_dir=scratch)
            # Even with the dashboard and the usage reports off, that process asks which cloud it runs in.
            importlib.import_module("ray._private.node").Node.start_api_server = lambda *_, **__: None
        elif address != "auto":
            require_listener(address)
        try:
            ray.init(address or "local", **options)
        except (OSError, RuntimeError, ValueError) as error:
            remedy = "check the address, and that Ray and Python are the cluster's versions"
            if not address:
                remedy = "check that TMPDIR is a short path with room"
            raise Refusal(f"--ray{address and ' '}{address}: {' '.join(str(error).split())}; {remedy}") from None

    def prepare(self, program: str, tasks: str, threads: str, *words: str) -> None:
        cores = [int(node["Resources"].get("CPU", 0)) for node in self.ray.nodes() if node["Alive"]]
        cores = [count for count in cores if count > 0]
        # A task that asks for more cores than any node has would wait for ever.
        if int(threads) > 0:
            wanted = min(int(threads), max(cores, default=int(threads)))
        else:
            wanted = max(1, min(sum(cores) // int(tasks), min(cores, default=1)))
        self.task = self.ray.remote(num_cpus=wanted, max_retries=RETRIES, retry_exceptions=True)(measure)
        self.program = program
        self.words = [f"--threads={int(threads) or wanted}", *words]

    def submit(self, number: str, path: str) -> None:
        task = self.task.options(name=f"opdiff part {number}")
        self.running[task.remote(self.program, os.getcwd(), [f"--part={number}", *self.words])] = (number, Path(path))

    def wait(self) -> list[str]:
        """The number of the next part to end, and why it failed, if it did."""
        (ended,), _ = self.ray.wait(list(self.running), fetch_local=False)
        number, path = self.running.pop(ended)
        try:
            content = self.ray.get(ended)
        except self.ray.exceptions.RayError as error:
            return [number, " ".join(str(getattr(error, "cause", error)).split()) or type(error).__name__]
        draft = path.with_name(f".opdiff-{os.getpid()}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            draft.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise Refusal(
                f"{path}: cannot be written: {error.strerror}; make room, or choose another folder"
            ) from error
        return [number, ""]

    def stop(self) -> None:
        self.ray.shutdown()


launcher = Launcher()
serve(launcher.connect, launcher.prepare, launcher.submit, launcher.wait, launcher.stop)
