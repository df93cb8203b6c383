"""Tests the package on PYTHONPATH. Each test has a folder of its own as its working directory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Importing ONNX Runtime would otherwise start its usage reports.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# For its writers of dumps and models.
sys.path.append(str(Path(__file__).parents[1] / "cli"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    # A child Python must still find the package.
    folders = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(folders))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def command():
    """Runs the program that OPDIFF names, and gives the finished process."""
    path = Path(os.environ.get("OPDIFF", "")).resolve()
    if not path.is_file():
        pytest.exit("set OPDIFF to the built program, or run ./dev test", returncode=2)
    return lambda *words: subprocess.run(
        [path, *map(str, words)], capture_output=True, encoding="utf-8", timeout=120, check=False
    )


@pytest.fixture
def python():
    """Runs a program in a new Python, and gives what it printed."""

    def run(program):
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
