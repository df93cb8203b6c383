"""Time opdiff at ten times the size, on more and more cores, and on cold or slow storage."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench.commands import add_common_options
from bench.scale import cores, growth, storage
from bench.timing import CommandError

TRIALS = {"growth": growth.run, "cores": cores.run, "storage": storage.run}


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench scale", description=__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"{', '.join(TRIALS)}; all by default")
    add_common_options(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.trials if name not in TRIALS]:
        parser.error(f"there is no trial {unknown[0]}; choose from {', '.join(TRIALS)}")
    if options.runs < 1:
        parser.error("--runs must be positive")
    if options.check_options:
        return 0
    options.data = options.data.resolve()
    options.data.mkdir(parents=True, exist_ok=True)
    for name in options.trials or TRIALS:
        with tempfile.TemporaryDirectory(dir=options.data) as scratch:
            try:
                TRIALS[name](options, Path(scratch, "table"))
            except CommandError as error:
                print(f"  FAILED: {error}")
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
