"""Time each path that users take beside a baseline, at one size and at ten times that.

A figure is CPU time, with that of children, and the least of up to three runs. Each row has a goal for its ratio to
the baseline, and ten times the size may take twelve times as long. The status is 1 if a row misses either.
"""

import argparse
import contextlib
import importlib
import os
import sys
import tempfile
import warnings

from bench.commands import BUILD, ROOT
from bench.paths.rows import Row

# The options are read before any package is installed, so a group's module is imported only when it runs.
_GROUPS = {
    "arrays": ("startup", "memory"),
    "files": ("keys", "weights", "compressed"),
    "recordings": ("generate", "forward", "convolutions", "steps"),
    "models": ("onnx_models", "lockstep", "ports", "taps"),
    "dumps": ("unaligned", "atb", "torchair", "mindspore", "sglang", "polygraphy", "quantized", "distributed"),
}
_MOST_GROWTH = 12


def show(row: Row, smaller: Row) -> bool:
    """Returns whether the row meets its goals."""
    ratio = row.seconds / row.baseline.seconds
    growth = row.seconds / smaller.seconds
    misses = ["SLOW"] * (ratio > row.goal) + ["GROWS"] * (growth > _MOST_GROWTH)
    grown = f"{growth:.1f}" if row is not smaller else ""
    figures = f"{row.seconds:10.5f}{row.baseline.seconds:10.5f}{ratio:8.2f}{row.goal:6}{grown:>7}"
    print(f"{row.name:56}{figures}  {row.baseline.name}", *misses, sep="  ", flush=True)
    return not misses


def main() -> int:
    known = [group for groups in _GROUPS.values() for group in groups]
    parser = argparse.ArgumentParser("./dev bench paths", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(known)}; all by default")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in known]:
        parser.error(f"there is no group {unknown[0]}; choose from {', '.join(known)}")
    if options.list_needs:
        print("build module packages")
        return 0
    os.environ.setdefault("OPDIFF", str(BUILD / "release/opdiff"))
    os.environ.setdefault("OPDIFF_PYTHON", sys.executable)
    sys.path += [
        str(ROOT),
        str(ROOT / "examples"),
        str(ROOT / "tests/cli"),
    ]  # The tests have writers for the dumps of other tools.
    warnings.simplefilter("ignore")
    importlib.import_module("torch").set_num_threads(1)
    print(f"{'path':56}{'ours, s':>10}{'baseline':>10}{'ratio':>8}{'goal':>6}{'at 10x':>7}  baseline")
    met = []
    for module, groups in _GROUPS.items():
        for name in (name for name in groups if name in (options.groups or known)):
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                group = getattr(importlib.import_module(f"bench.paths.{module}"), name)
                met += [show(row, smaller) for row, smaller in group()]
    print(f"{sum(met)} of {len(met)} paths meet their goals")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
