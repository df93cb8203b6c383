"""--ray gives what one process gives. Ray looks for outside addresses, so it runs only where there is just loopback."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from jobs import outputs, write_job

PROGRAM = Path(os.environ.get("OPDIFF", "")).resolve()
# As /proc/net spells 127.0.0.1, the same within IPv6, and ::1.
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}


@pytest.fixture(autouse=True)
def job(own_folder, monkeypatch):
    monkeypatch.setenv("OPDIFF_PYTHON", sys.executable)
    write_job(ranks=4)


def play(scene):
    """Gives what was left in TMPDIR, which is short, as it holds Ray's sockets."""
    ways = (["unshare", "-n"], ["unshare", "-rn"])
    usable = [way for way in ways if subprocess.run([*way, "true"], capture_output=True, check=False).returncode == 0]
    if not usable:
        pytest.skip("RAY IS NOT TESTED: unshare cannot make a network namespace here, and Ray must not run outside one")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        command = [*usable[0], sys.executable, Path(__file__).with_name("ray_scenes.py"), scene, PROGRAM]
        # Ray keeps a token under HOME.
        subprocess.run(command, env={**os.environ, "TMPDIR": scratch, "HOME": os.getcwd()}, timeout=500, check=True)
        return os.listdir(scratch)


def log(name):
    return Path(f"{name}.log").read_text()


def hide_ray(monkeypatch):
    Path("hidden").mkdir()
    Path("hidden/ray.py").write_text("raise ModuleNotFoundError(name='ray')")
    monkeypatch.setenv("PYTHONPATH", str(Path("hidden").absolute()))


def test_a_cluster_that_loses_a_worker(command):
    play("cluster")
    assert command("target", "golden", "--ignore", "tanh", "-o", "whole").returncode == 1
    assert "4 of 4 parts done\nstatus 1" in log("lost") and outputs("lost") == outputs("whole")
    tries = [
        (words[0], words[4].removeprefix("--part=")) for words in map(str.split, Path("tries").read_text().splitlines())
    ]
    assert sorted(node for node, part in tries if part == "1/4") == ["A", "B"]
    counts = Counter(part for _, part in tries)
    assert [counts[f"{index}/4"] for index in range(4)] == [1, 2, 1, 1]
    assert [counts[f"{index}/5"] for index in range(5)] == [1, 1, 1, 1, 4]

    assert json.loads(Path("failed/summary.json").read_text())["verdict"] == "incomplete"
    assert "part 4/5 failed on Ray: the disk is on fire" in log("failed") and log("failed").endswith("status 2\n")
    assert "--ray 127.0.0.1:1: no Ray answers there" in log("nobody")


def test_a_ray_of_our_own(command, monkeypatch):
    assert play("local") == []
    assert command("target", "golden", "-o", "whole").returncode == 1
    assert log("local").endswith("status 1\n") and outputs("local") == outputs("whole")
    hosts = set(Path("hosts").read_text().split())
    assert hosts and hosts <= LOOPBACK

    # Finished parts need no Ray.
    hide_ray(monkeypatch)
    assert command("--ray", "target", "golden", "--ray-tasks", "2", "-o", "local").returncode == 1


def test_without_ray(command, monkeypatch):
    hide_ray(monkeypatch)
    done = command("target", "golden", "--ray")
    assert done.returncode == 2 and "pip install 'opdiff[ray]'" in done.stderr
