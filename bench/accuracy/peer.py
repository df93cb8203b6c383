"""Run msprobe as a library, many times for the price of one start-up."""

import importlib
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.timing import CommandError


def load_msprobe() -> Any:
    torch = importlib.import_module("torch")
    # msprobe wraps this function, which recent versions of PyTorch lack. No model here calls it.
    if not hasattr(torch.jit, "script"):
        vars(torch.jit)["script"] = lambda function: function
    return importlib.import_module("msprobe.pytorch")


def _log_file(folder: Path) -> Path:
    return folder.with_name(folder.name + ".log")


def is_finished(folder: Path) -> bool:
    return folder.exists() and not _log_file(folder).exists()


def fill_folder(folder: Path, job: Callable[[], object]) -> None:
    """Runs the job that writes `folder`. Its log stays beside the folder only if it fails or is interrupted."""
    load_msprobe()
    log = _log_file(folder)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    shutil.rmtree(folder, ignore_errors=True)

    def run_logged() -> None:
        with log.open("w") as file:
            os.dup2(file.fileno(), sys.stdout.fileno())
            os.dup2(file.fileno(), sys.stderr.fileno())
        job()

    # msprobe allows one debugger in a process. A fork shares the imports, which cost more than most jobs.
    process = multiprocessing.get_context("fork").Process(target=run_logged)
    process.start()
    process.join()
    if process.exitcode != 0:
        raise CommandError(f"making {folder} failed; {log} ends with:\n{log.read_text(errors='replace')[-3000:]}")
    log.unlink()
