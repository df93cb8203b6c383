"""What the builders of cases share. They write into the current folder, with the writers of opdiff's own tests."""

import re
from pathlib import Path

import dumps
import numpy as np
from dumps import noise
from packing import pack

PASS, FAIL, NO_PASS = ["identical", "rounding"], ["different"], ["different", "incomplete"]
f32 = np.float32
cases = []


def case(name, args, culprits, why, verdicts=None):
    """Without culprits a case must pass. With None for them, only the verdict counts."""
    entry = {"name": name, "args": [str(a) for a in args], "verdicts": verdicts or (FAIL if culprits else PASS)}
    cases.append(entry | ({} if culprits is None else {"culprits": culprits}) | {"why": why})


def exactly(name):
    return f"^{re.escape(name)}$"


def with_graph(name):
    return [f"{name}/target", f"{name}/golden", "--graph", f"{name}/graph.json"]


def pair(name, target, golden, culprits, why, verdicts=None):
    dumps.write_dump(Path(name, "target"), target)
    dumps.write_dump(Path(name, "golden"), golden)
    case(name, [f"{name}/target", f"{name}/golden"], culprits, why, verdicts)


def half(a):
    return a.astype(np.float16)


def short(*shape, seed=0):
    """Noise that float16 holds exactly."""
    return half(noise(*shape, seed=seed)).astype(f32)


def write(out):
    """Packs the current folder."""
    assert len({c["name"] for c in cases}) == len(cases)
    pack(cases, out)
