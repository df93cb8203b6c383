"""The comparisons whose results tests/data/results keeps. Each writes its inputs here, and gives the arguments."""

import shutil
from pathlib import Path

import onnx
from networks import times
from onnx_nets import mlp, with_weight
from sharded_nets import write_sharded

DATA = Path(__file__).resolve().parents[1] / "data"


def part():
    return "merge", DATA / "parts/format-1.opdiff"


def recording():
    shutil.copytree(DATA / "recording", "recording")
    return "recording/step0", "recording/step1"


def settings():
    write_sharded("target", tp=2, faults={"layers.1.mlp_norm": lambda x, _: 1.05 * x})
    write_sharded("golden")
    return "target", "golden", "--settings", shutil.copyfile(DATA / "settings/format-1.yaml", "settings.yaml")


def models():
    onnx.save(with_weight(mlp(layers=2), "fc1.weight", times(1.5)), "target.onnx")
    onnx.save(mlp(layers=2), "golden.onnx")
    return "target.onnx", "golden.onnx", "--samples", "2", "--seed", "7"


CASES = {case.__name__: case for case in (part, recording, settings, models)}
# The tables of the others are large, and have no other columns.
WITH_TABLE = ("part", "recording")
