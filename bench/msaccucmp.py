"""Run the installed msaccucmp, unmodified, on a machine without CANN."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from bench.timing import CommandError

# It exits with 2 whenever an operator has no dump, as a graph's input never has.
GOOD_STATUSES = (0, 2)


def msaccucmp_command(scratch: Path) -> list[str | Path]:
    """Compiles the stand-in for the one function that it needs of CANN into `scratch`."""
    spec = importlib.util.find_spec("msprobe")
    if spec is None or not spec.submodule_search_locations:
        raise CommandError(f"{sys.executable} lacks mindstudio-probe; install it, or pass --no-msprobe")
    source = Path(__file__).with_name("dump_parser_stand_in.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", scratch / "libascend_dump_parser.so"], check=True)
    libraries = os.pathsep.join(filter(None, [str(scratch), os.environ.get("LD_LIBRARY_PATH")]))
    script = Path(spec.submodule_search_locations[0], "msaccucmp", "msaccucmp.py")
    # It starts a process for each core itself.
    return ["env", f"LD_LIBRARY_PATH={libraries}", "OMP_NUM_THREADS=1", sys.executable, script]
