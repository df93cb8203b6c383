"""What test_ray.py runs in a network namespace of its own: python ray_scenes.py SCENE OPDIFF."""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

# Stands in for opdiff on the workers. The first try at part 1 of 4 ends its whole node; part 4 of 5 always fails.
WORKER_PROGRAM = """#!/bin/sh
echo "$NODE $*" >> {home}/tries
case "$*" in
  *--part=1/4*) if mkdir {home}/struck; then kill -9 $(cat {home}/raylet$NODE) $PPID; exit 1; fi ;;
  *--part=4/5*) echo "opdiff: the disk is on fire" >&2; exit 2 ;;
esac
exec {program} "$@"
"""


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must have no network but loopback"
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def run(program, name, *words):
    done = subprocess.run([program, *words, "-o", name], capture_output=True, text=True, timeout=200, check=False)
    Path(f"{name}.log").write_text(f"{done.stdout}{done.stderr}status {done.returncode}\n")


def others_in_namespace():
    """The command lines of the other live processes, by their ids."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(folder / "ns/net") == os.readlink("/proc/self/ns/net") and int(folder.name) != os.getpid():
                found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace")
        except OSError:
            continue
    return {pid: words for pid, words in found.items() if words}


def listening_hosts():
    tables = [table.read_text().splitlines()[1:] for table in Path("/proc/self/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A"}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, others_in_namespace()
        time.sleep(0.1)


def install(script):
    Path("worker").write_text(script)
    Path("worker").chmod(0o755)
    return str(Path("worker").absolute())


def cluster(program):
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    Node.start_api_server = lambda *_, **__: None
    os.environ["OPDIFF_PROGRAM"] = install(WORKER_PROGRAM.format(home=Path.cwd(), program=program))
    nodes = Cluster()
    try:
        small = {"num_gpus": 0, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
        nodes.add_node(num_cpus=0, include_dashboard=False, **small)
        for name in "AB":
            os.environ["NODE"] = name
            node = nodes.add_node(num_cpus=1, **small)
            Path(f"raylet{name}").write_text(str(node.all_processes["raylet"][0].process.pid))
        del os.environ["NODE"]
        run(program, "lost", "target", "golden", "--ray", nodes.address, "--ignore", "tanh")
        run(program, "failed", "golden", "golden", "--ray", nodes.address, "--ray-tasks", "5")
    finally:
        nodes.shutdown()
    run(program, "nobody", "target", "golden", "--ray", "127.0.0.1:1")


def local(program):
    run(program, "local", "--ray", "target", "golden", "--ray-tasks", "2")
    wait_until(lambda: not others_in_namespace())

    # Ctrl-C, while a task runs that would not end.
    stalling = {**os.environ, "OPDIFF_PROGRAM": install(f"#!/bin/sh\ntouch {Path.cwd()}/started\nexec sleep 600\n")}
    with subprocess.Popen([program, "target", "golden", "--ray"], env=stalling) as job:
        try:
            wait_until(lambda: Path("started").exists() or job.poll() is not None)
            Path("hosts").write_text(" ".join(listening_hosts()))
        finally:
            job.send_signal(signal.SIGINT)
    assert job.returncode == -signal.SIGINT
    wait_until(lambda: not others_in_namespace())


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job would pass on SIG_IGN.
    bring_up_loopback()
    {"cluster": cluster, "local": local}[sys.argv[1]](sys.argv[2])
