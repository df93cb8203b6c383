"""What the package does to the process: its imports, memory, threads and signals."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_nets
import pytest
from dumps import noise

import opdiff

# Hours of work, in no memory.
ENDLESS = dict.fromkeys(range(100), np.broadcast_to(np.float32(1), (2**20, 2**19)))


def test_arrays_need_nothing_but_numpy_and_are_not_copied(python, command):
    printed = python("""
import resource, sys
import numpy as np, opdiff

def growth_mb(*sides):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert opdiff.compare(*sides, threads=2).verdict == "identical"
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024

x = np.ones((8192, 8192), np.float32)
print(opdiff.__version__, growth_mb({"a": x, "b": x.T}, {"a": x[::-1], "b": x}))
assert not {"torch", "pandas", "ml_dtypes"} & set(sys.modules)
""")
    version, growth_mb = printed.split()
    assert command("--version").stdout.startswith(f"opdiff {version} ")
    assert int(growth_mb) < 100


def test_threads_may_compare_at_once_and_their_number_changes_nothing():
    golden = noise(1200, 1000)
    target = golden.astype(np.float16)[::-1].copy()[::-1]
    with ThreadPoolExecutor(4) as pool:
        errors = set(pool.map(lambda n: opdiff.compare(target, golden, threads=n).table["error"][0], [1, 2, 3, 8]))
    assert len(errors) == 1


def interrupt_when(condition):
    """Only a free GIL lets this thread run."""

    def watch():
        while not condition():
            threading.Event().wait(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    (tmp_path / "scratch").mkdir()
    # A shell makes a job in the background ignore the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield tmp_path / "scratch"
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_ends_a_comparison(scratch):
    interrupt_when(lambda: any(scratch.iterdir()))
    with pytest.raises(KeyboardInterrupt):
        opdiff.compare(ENDLESS, ENDLESS)
    assert not any(scratch.iterdir()) and opdiff.compare(1, 1)


def test_ctrl_c_ends_a_helper_that_hangs(scratch, monkeypatch):
    onnx.save(onnx_nets.mlp(), "model.onnx")
    Path("python").write_text(
        f"#!{sys.executable}\nimport os, signal\nos.symlink(str(os.getpid()), 'pid')\nsignal.pause()\n"
    )
    Path("python").chmod(0o700)
    monkeypatch.setenv("OPDIFF_PYTHON", "./python")
    interrupt_when(Path("pid").is_symlink)
    with pytest.raises(KeyboardInterrupt):
        opdiff.compare("model.onnx", "model.onnx")
    assert not any(scratch.iterdir()) and not Path("/proc", os.readlink("pid")).exists()
