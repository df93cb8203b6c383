"""Runs the program that OPDIFF names."""

import json
import os
import subprocess
import sys
from pathlib import Path

from answers import Answer, classify

PROGRAM = os.path.abspath(os.environ["OPDIFF"])
STATUS = {"identical": 0, "rounding": 0, "different": 1, "incomplete": 2}


def ask(wanted, arguments, blame_is_right, folder="."):
    """`blame_is_right` is given the operators of the findings."""
    out = Path("out").absolute()
    environment = {"OPDIFF_PYTHON": sys.executable} | dict(os.environ)
    run = subprocess.run(
        [PROGRAM, *arguments, "-o", out], cwd=folder, capture_output=True, text=True, env=environment, timeout=300
    )
    screen = f"$ opdiff {' '.join(arguments)}\n{run.stdout}{run.stderr}"
    if not (out / "summary.json").exists():
        return Answer("refused" if run.returncode == 2 and "internal error" not in screen else "crash", screen)
    summary = json.loads((out / "summary.json").read_text(encoding="utf-8"))
    if run.returncode != STATUS[summary["verdict"]]:
        return Answer("wrong-status", screen)
    blamed = [finding["op"] for finding in summary["findings"]]
    return Answer(classify(summary["verdict"], wanted, blame_is_right(blamed)), screen)
