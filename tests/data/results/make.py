"""Writes the results of tests/cli/stored_cases.py into a folder here: python tests/data/results/make.py OPDIFF NAME.

Those of a released format are never made again. A new format gets a new folder.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "cli"))

from stored_cases import CASES, WITH_TABLE  # noqa: E402

program, folder = Path(sys.argv[1]).resolve(), HERE / sys.argv[2]
folder.mkdir(exist_ok=True)
for name, case in CASES.items():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        subprocess.run([program, *case(), "-o", "out"], env={"OPDIFF_PYTHON": sys.executable}, check=False)
        shutil.copyfile("out/summary.json", folder / f"{name}.json")
        if name in WITH_TABLE:
            shutil.copyfile("out/tensors.csv", folder / f"{name}.csv")
