"""Writes parts of several kinds, and their merges, to a folder here: python tests/data/parts/make_kinds.py OPDIFF NAME.

Those of a released format are never made again. A new format gets a new folder.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "cli"))

from cluster import data_parallel, pipeline, write_runs  # noqa: E402
from dumps import call, frame, module, noise, write_dump  # noqa: E402
from jobs import write_job  # noqa: E402
from networks import times  # noqa: E402
from tensor_files import bfloat16  # noqa: E402


def replayed():
    """A call within a module is wrong in two steps. It has a call site, and is explained."""
    x, weight = noise(4, 8), noise(8, 8, seed=1)
    for step in range(2):
        for side, gain in ("target", 1.5), ("golden", 1):
            y = x @ weight.T * np.float32(gain)
            own = {"parent": "Module.fc.Linear.forward.0", "stack": [frame("net.py", 12, "y = self.fc(x)")]}
            ops = [call("Functional.linear", [x, weight], [y], **own), module("fc.Linear", [x], [y])]
            write_dump(side, ops, step=step)
    return 2, "--explain", "linear"


def replicas():
    write_runs(data_parallel, 3, cast=bfloat16, faults={(1, "weight.0"): times(1.002), (1, "weight.1"): times(1.002)})
    return (2,)


def stages():
    write_runs(pipeline, 2, faults={(1, "layers.0.act"): times(1.5)}, task="statistics", depth=2)
    return (2,)


def shards():
    x, weight = noise(4, 8), noise(16, 8, seed=5)
    write_dump("golden", [module("up.Linear", [x], [x @ weight.T], parameters={"weight": weight})])
    for rank, shard in enumerate(np.split(weight, 2)):
        y = x @ shard.T * np.float32(1 + rank)
        write_dump("target", [module("up.Linear", [x], [y], parameters={"weight": shard})], rank=rank)
    return (1,)


def rounding():
    x = noise(4, 8)
    for side, cast in ("target", bfloat16), ("golden", np.float32):
        write_dump(side, [module("act.Tanh", [cast(x)], [cast(np.tanh(x))])])
    return (1,)


def options():
    write_job(faulty=None)
    Path("target/step0/rank1/dump.json").write_text("{")
    Path("names.yaml").write_text("none: none\n")
    limits = "--rel-l2", "0.1", "--cosine", "0.9"
    return 2, "--data-mapping", "names.yaml", "--ignore", "absent", "--steps", "0-1", "--ranks", "0-1,9", *limits


def node():
    write_job(ranks=2, steps=1, faulty=(0, 1))
    return 1, "--node-local"


def loose():
    for side, gain in ("target", 2), ("golden", 1):
        Path(side).mkdir()
        np.save(f"{side}/x.npy", gain * noise(8))
    return (1,)


program = Path(sys.argv[1]).resolve()
for kind in replayed, replicas, stages, shards, rounding, options, node, loose:
    folder = HERE / sys.argv[2] / kind.__name__
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        count, *words = kind()
        for index in range(count):
            command = [program, "target", "golden", *words, "--part", f"{index}/{count}", "-o", folder]
            subprocess.run(command, check=True)
        subprocess.run([program, "merge", folder, "-o", "merged"], check=False)
        for name in "summary.json", "tensors.csv":
            shutil.copyfile(Path("merged", name), folder / name)
