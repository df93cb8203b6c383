"""Every kind of command on small inputs, and a way to run it while the machine misbehaves."""

import contextlib
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import test_msaccucmp_hdf5 as hdf5
from ascend_nets import chain
from conftest import Outcome
from dumps import noise
from jobs import write_reduced
from om_models import Network
from onnx_nets import mlp, with_attribute

PATIENCE_SECONDS = 120
HANG = 255
OUT = Path("out")


def write_dumps(opdiff):
    """Its table gets both a BOM and revised states, so it is copied twice."""
    write_reduced("target", 3)
    write_reduced("golden", 1)


def write_parts(opdiff):
    write_dumps(opdiff)
    for part in ("0/2", "1/2"):
        opdiff.run("target", "golden", "--part", part, "-o", "parts")


def write_tables(opdiff):
    write_dumps(opdiff)
    opdiff.run("msprobe", "compare", "-tp", "target", "-gp", "golden", "-o", "tables")
    Path("merge.yaml").write_text("api: [Distributed.all_reduce]\ncompare_index: [Cosine]\n")


def write_arrays(opdiff):
    for side, factor in ("target", 2), ("golden", 1):
        Path(side).mkdir()
        np.save(f"{side}/a1.npy", noise(40_000))
        np.savez_compressed(f"{side}/a2.npz", x=noise(64) * factor)


def write_ascend(opdiff):
    chain()


def write_recordings(opdiff):
    for side in "target", "golden":
        shutil.copytree(Path(__file__).parents[1] / "data/recording", side)


def write_hdf5(opdiff):
    for name, device in ("t.h5", hdf5.NPU), ("g.h5", hdf5.GPU):
        hdf5.write(name, device, {"/Neg/1/output/y": {"data": noise(64, 64), "compression": "gzip"}})


def write_models(opdiff):
    golden = mlp(layers=1, width=16)
    onnx.save(golden, "golden.onnx")
    onnx.save(with_attribute(golden, "act0", "alpha", 0.5), "target.onnx")


def write_om(opdiff):
    Network().both()


COMMANDS = {
    "screen": (write_dumps, "target golden"),
    "compare": (write_dumps, "target golden -o out"),
    "arrays": (write_arrays, "target golden -o out"),
    "ascend": (write_ascend, "target golden --graph graph.json -o out"),
    "recordings": (write_recordings, "target golden -o out"),
    "part": (write_dumps, "target golden --part 0/2 -o out"),
    "merge": (write_parts, "merge parts -o out"),
    "show": (write_arrays, "show target --values"),
    "convert": (write_arrays, "convert target -o out"),
    "safetensors": (write_dumps, "convert target -o out --format safetensors"),
    "msprobe": (write_dumps, "msprobe compare -tp target -gp golden -o out"),
    "merge_result": (write_tables, "msprobe merge_result -i tables -config merge.yaml -o out"),
    "parse": (write_ascend, "msprobe parse -d target -o out"),
    "msaccucmp": (write_ascend, "msaccucmp compare -m target -g golden -f graph.json -out out"),
    "unpack": (write_ascend, "msaccucmp convert -d target -out out"),
    "hdf5": (write_hdf5, "t.h5 g.h5 -o out"),
    "models": (write_models, "target.onnx golden.onnx -o out"),
    "extract": (write_models, "target.onnx golden.onnx --extract out"),
    "om": (write_om, "net.om net.onnx -o out"),
}
WITH_PYTHON = ["hdf5", "models", "extract", "om"]
WITHOUT_PYTHON = [name for name in COMMANDS if name not in WITH_PYTHON]
WRITING = [name for name, (_, words) in COMMANDS.items() if words.endswith(" out") or " -o " in words]


def contents(folder):
    """Hidden files too. The times in msprobe's names are masked."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {re.sub(r"\d{14,}", "TIME", str(path)): path.read_bytes() for path in files}


def spread(count, most):
    """At most so many numbers below `count`, with the first and the last."""
    return sorted({round(i * (count - 1) / (most - 1)) for i in range(most)}) if count else []


def at(call, number, action):
    """An answerer that gives the call of that kind and number to `action(process, path)`."""
    seen = Counter()

    def answer(process, kind, path):
        seen[kind] += 1
        return action(process, path) if (kind, seen[kind]) == (call, number + 1) else 0

    return answer


def processes_in(session):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = path.read_text().rpartition(")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        if int(its_session) == session and state != "Z":
            found.append(int(path.parent.name))
    return found


class Job:
    """One command and its inputs. Each run checks that it leaves no temporary file or child, and changes no input."""

    def __init__(self, opdiff, library, write, words):
        write(opdiff)
        self.program, self.library, self.words = opdiff.path, library, words.split()
        self.trouble = 1 if self.words[0] in ("msprobe", "msaccucmp") else 2
        self.scratch = Path("scratch").absolute()
        self.scratch.mkdir()
        self.inputs = self._inputs()
        self.calls = Counter()

    def rehearse(self):
        """Runs it undisturbed, notes its calls and its files, and removes those."""
        self.sound = self.run(lambda _, kind, path: self.calls.update([kind]))
        assert self.sound.status in (0, 1) and self.sound.status != self.trouble, self.sound.text
        self.files = self.take_files()
        return self

    def take_files(self):
        files = contents(OUT)
        shutil.rmtree(OUT, ignore_errors=True)
        return files

    def run(self, answer=lambda *_: 0, *, limits=None, prefix=(), afterwards=lambda: None, **streams):
        """`answer(process, call, path)` returns 0, None, HANG or an errno. With a `prefix`, it is not asked."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        environment = {**os.environ, "TMPDIR": str(self.scratch)}
        if not prefix:
            environment |= {"LD_PRELOAD": str(self.library), "FILE_CALLS_SOCKET": str(theirs.fileno())}
            environment["ASAN_OPTIONS"] = "verify_asan_link_order=0:" + environment.get("ASAN_OPTIONS", "")

        def prepare():
            for number in signal.SIGINT, signal.SIGHUP:  # A shell's background job would pass on SIG_IGN.
                signal.signal(number, signal.SIG_DFL)
            for kind, limit in (limits or {}).items():
                resource.setrlimit(kind, limit)

        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [*prefix, self.program, *self.words]
        with (
            ours,
            theirs,
            subprocess.Popen(
                command,
                env=environment,
                pass_fds=[] if prefix else [theirs.fileno()],
                preexec_fn=prepare,
                start_new_session=True,
                encoding="utf-8",
                **options,
            ) as process,
        ):
            theirs.close()
            try:
                self._serve(ours, process, answer)
                stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
            finally:
                process.kill()
        outcome = Outcome(process.returncode, stdout or "", stderr or "", OUT)
        afterwards()
        self._check_tidy(process.pid, outcome)
        return outcome

    def _serve(self, channel, process, answer):
        channel.settimeout(PATIENCE_SECONDS)
        with contextlib.suppress(ConnectionError):
            while question := channel.recv(8192):
                kind, _, name = os.fsdecode(question).partition(" ")
                path = Path(name).absolute()
                channel.send(bytes([(answer(process, kind, path) or 0) if path.is_relative_to(Path.cwd()) else 0]))

    def _inputs(self):
        written = ("out/", "net.calls")  # The second is the log of the stand-in for ais_bench.
        return {name: data for name, data in contents(".").items() if not name.startswith(written)}

    def _check_tidy(self, session, outcome):
        assert outcome.status in (0, 1, 2, -signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP), outcome
        assert "internal error" not in outcome.stderr, outcome
        deadline = time.monotonic() + PATIENCE_SECONDS
        while processes_in(session) and time.monotonic() < deadline:  # One that was killed takes a moment to go.
            time.sleep(0.01)
        assert not processes_in(session), outcome
        assert not list(self.scratch.iterdir()) and not list(OUT.rglob(".*")), outcome
        assert self._inputs() == self.inputs, outcome
