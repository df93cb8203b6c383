"""Writes this folder's part: python tests/data/parts/make.py OPDIFF NAME.

A part of a released format is never made again, since it stands for what users have kept. A new format gets a new file.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "cli"))

from jobs import write_reduced  # noqa: E402

program, name = Path(sys.argv[1]).resolve(), sys.argv[2]
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    write_reduced("target", 3, "statistics")
    write_reduced("golden", 1, "statistics")
    subprocess.run([program, "target", "golden", "--explain", "Scale", "--part", "0/1", "-o", "."], check=True)
    shutil.copyfile("part-0-of-1.opdiff", HERE / name)
