"""Inputs large enough that threads share the work. One thread and several must give the same bytes.

./dev test tsan runs these, so each loop that the pool shares belongs in one of them.
"""

import os
import pty
import select
import shutil
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from ascend_nets import Net
from cluster import tensor_parallel, write_runs
from dumps import call, noise, write_pair
from mishaps import OUT, Job, contents
from networks import times
from onnx_nets import halved, mlp
from sharded_nets import write_sharded
from tensor_files import bfloat16


def write_long_dumps():
    """The JSON is parsed in pieces, and the tables and the page are made in pieces."""
    x = noise(2)
    sides = ([call("Torch.addcmul", [x] * 4, [x * gain], number=n) for n in range(4200)] for gain in (1.5, 1))
    target, _ = write_pair(*sides, "statistics")
    assert (target / "dump.json").stat().st_size > 4 << 20


def write_tensor_dumps():
    """Many small tensors and a large one, with replays and patterns."""

    def ops(gain):
        arrays = [noise(1_200_000), *(noise(8, 50, seed=seed) for seed in range(60))]
        return [call("Torch.tanh", [x], [np.tanh(x) * np.float32(gain)], number=n) for n, x in enumerate(arrays)]

    write_pair(ops(1.25), ops(1))


def write_ranks():
    write_runs(tensor_parallel, cast=bfloat16, faults={(2, "layers.0.act"): times(1.5)})


def write_shards():
    write_sharded("target", tp=2, dp=2, cast=bfloat16)
    write_sharded("golden")


def write_arrays():
    for side, factor in ("target", 2), ("golden", 1):
        Path(side).mkdir()
        for number in range(40):
            np.save(f"{side}/a{number}.npy", np.asfortranarray(noise(200, 200, seed=number) * factor))
        np.savez_compressed(f"{side}/packed.npz", **{f"x{n}": noise(100_000, seed=n) for n in range(6)})


def write_ascend():
    net = Net().add("op0", "Data", fmt="NCHW")
    for number in range(1, 40):
        net.add(f"op{number}", "Relu", f"op{number - 1}", shape=(1, 20, 16, 16))
    net.end("op39")


def write_models():
    golden = mlp(layers=6)
    onnx.save(golden, "golden.onnx")
    onnx.save(halved(golden), "target.onnx")


MSPROBE = "msprobe compare -tp target -gp golden -o out"
CASES = {
    "long": (write_long_dumps, ["target golden -o out", MSPROBE, f"{MSPROBE} --xlsx"]),
    "tensors": (write_tensor_dumps, ["target golden -o out", "target golden -o out --rtol 0.1", MSPROBE]),
    "ranks": (write_ranks, ["target golden -o out", "target golden -o out --part 0/2", f"{MSPROBE} -da"]),
    "shards": (write_shards, ["target golden -o out"]),
    "arrays": (write_arrays, ["target golden -o out"]),
    "ascend": (
        write_ascend,
        [
            "target golden --graph graph.json -o out",
            "msaccucmp compare -m target -g golden -f graph.json -out out",
            "msaccucmp convert -d target -f NCHW -out out",
        ],
    ),
    "models": (write_models, ["target.onnx golden.onnx -o out"]),
}


def take_files():
    files = contents(OUT)
    shutil.rmtree(OUT)
    return files


@pytest.mark.parametrize("name", CASES)
def test_one_thread_and_five_agree(opdiff, name):
    write, commands = CASES[name]
    write()
    for command in commands:
        results = [(opdiff.run(*command.split(), "--threads", count).status, take_files()) for count in (1, 5)]
        assert results[0][0] != 2 and results[0][1] and results[0] == results[1], command


def test_parts_and_tables_are_merged_on_several_threads(opdiff):
    write_ranks()
    opdiff.run("target", "golden", "-o", OUT, "--threads", 1)
    whole = take_files()
    for part in range(4):
        opdiff.run("target", "golden", "--part", f"{part}/4", "-o", "parts", "--threads", 5)
    assert opdiff.run("merge", "parts", "-o", OUT, "--threads", 5).status == 1 and take_files() == whole
    opdiff.run("msprobe", "compare", "-tp", "target", "-gp", "golden", "-o", "tables")
    Path("merge.yaml").write_text("api: [Distributed.all_reduce]\ncompare_index: [Cosine]\n")
    assert opdiff.run("msprobe", "merge_result", "-i", "tables", "-config", "merge.yaml", "-o", OUT).says("4 ranks")


def test_spare_readers_and_the_progress_bar_change_nothing(opdiff, file_calls, monkeypatch):
    """Slow reads bring in the former, and are slower still until the bar is drawn."""
    monkeypatch.setenv("TERM", "xterm")
    job = Job(opdiff, file_calls, lambda _: write_arrays(), "target golden -o out --threads 2").rehearse()
    ours, theirs = pty.openpty()
    drawn = []

    def slowly(_, kind, path):
        if kind == "read" and not drawn and select.select([ours], [], [], 0.02)[0]:
            drawn.append(os.read(ours, 4096))
        time.sleep(0.002)

    with open(ours), open(theirs, "w") as terminal:
        assert job.run(slowly, stderr=terminal).status == job.sound.status
    assert b"%" in drawn[0] and job.take_files() == job.files
