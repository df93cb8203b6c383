"""Compare converted forms of all-MiniLM-L6-v2 with the original, by opdiff and by Polygraphy.

It fails unless opdiff is right on every pair, and takes at most a fifth of the time of Polygraphy's debug reduce.
Set OPDIFF_BENCH_PYTHON to use an existing Python that has the packages of scripts/requirements/bench.txt.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from bench.models.answers import Answer, ask_opdiff
from bench.models.cases import CASES, INPUTS, Case
from bench.timing import CommandError, Cost

_ROOT = Path(__file__).resolve().parents[2]
_MOST_SHARE = 0.2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench models", description=__doc__)
    parser.add_argument("--case", default="", metavar="REGEX", help="run only the cases whose name matches")
    parser.add_argument(
        "--data", type=Path, default=_ROOT / "build/bench-data/models", metavar="DIR", help="where models are kept"
    )
    parser.add_argument(
        "--polygraphy",
        choices=("all", "no-reduce", "reuse", "none"),
        default="all",
        help="reuse takes its results from the last time, where there are any (default: all)",
    )
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="of opdiff, for the median (default: 3)")
    parser.add_argument("--opdiff", type=Path, help="the program to score; by default the release is built and used")
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    try:
        options.cases = [case for case in CASES if re.search(options.case, case.name)]
    except re.error as error:
        parser.error(f"--case is no regular expression: {error}")
    if not options.cases:
        parser.error(f"--case matches none of {', '.join(case.name for case in CASES)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.opdiff and not (options.opdiff.is_file() and os.access(options.opdiff, os.X_OK)):
        parser.error(f"{options.opdiff} is not a program")
    return options


def peer_answers(folder: Path, case: Case, mode: str) -> dict[str, Answer]:
    kept = folder / f"{case.name}.polygraphy.json"
    if mode == "none":
        return {}
    if mode == "reuse" and kept.exists():
        records = json.loads(kept.read_text())
        return {tool: Answer(**{**record, "cost": Cost(**record["cost"])}) for tool, record in records.items()}
    # Imported late, since --help must work without its packages.
    peer = importlib.import_module("bench.models.peer")
    answers: dict[str, Answer] = peer.ask_polygraphy(folder, case, reduce=mode != "no-reduce")
    if mode != "no-reduce":
        kept.write_text(json.dumps({tool: asdict(answer) for tool, answer in answers.items()}, indent=1))
    return answers


def run_case(options: argparse.Namespace, folder: Path, case: Case) -> bool:
    print(f"{case.name}: {case.fault}, at {case.culprit}" if case.fault else case.name, flush=True)
    theirs = peer_answers(folder, case, options.polygraphy)
    for tool, answer in theirs.items():
        print(f"  {'polygraphy ' + tool:<25}{answer.describe()}", flush=True)
    ours = ask_opdiff((options.opdiff or _ROOT / "build/release/opdiff").absolute(), folder, case, options.runs)
    print(f"  {'opdiff':<25}{ours.describe()}")
    if "debug reduce" not in theirs:
        return ours.right
    share = ours.cost.seconds / theirs["debug reduce"].cost.seconds
    print(f"  opdiff takes {share:.3f} of the time of debug reduce" + ("; TOO SLOW" if share > _MOST_SHARE else ""))
    return ours.right and share <= _MOST_SHARE


def main() -> int:
    options = parse_options()
    if options.list_needs:
        print("build" * (not options.opdiff), "packages")
        return 0
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    folder = options.data.resolve()
    if not (folder / INPUTS).exists():
        print(f"making the models in {folder}", flush=True)
        if subprocess.run([sys.executable, "-m", "bench.models.make", folder], cwd=_ROOT).returncode:
            return 1
    os.environ["OPDIFF_PYTHON"] = sys.executable  # So that both tools use one ONNX Runtime.
    passed = 0
    for case in options.cases:
        try:
            passed += run_case(options, folder, case)
        except CommandError as error:
            print(f"  FAILED: {error}")
    print(f"\nopdiff is right and fast enough on {passed} of {len(options.cases)} pairs")
    return 0 if passed == len(options.cases) else 1


if __name__ == "__main__":
    sys.exit(main())
