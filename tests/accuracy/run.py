"""Scores opdiff on cases with known answers. It fails unless the wrong ones are just those of still_wrong.txt."""

import argparse
import contextlib
import multiprocessing
import os
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Kernels round differently from one instruction set to the next, which could tip a case from machine to machine.
os.environ |= {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_CBWR": "COMPATIBLE"}
os.environ |= {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import field_cases
import file_cases
import port_cases
import scripted
import torch
import verdict_cases
import zoo
from answers import RIGHT, Answer

HERE = Path(__file__).resolve().parent
LIST = HERE / "still_wrong.txt"
MANUAL = HERE.parents[1] / "docs/accuracy.md"
README = HERE.parents[1] / "README.md"
ROWS = {
    "held-out: healthy": "Held out: healthy runs of other models",
    "held-out: debatable": "Held out: healthy runs that really lose accuracy",
    "held-out: planted faults": "Held out: planted faults",
    "held-out: public bugs": "Held out: public bugs, re-created",
    "zoo: healthy": "Healthy runs of models from transformers and timm",
    "zoo: debatable": "Healthy runs that really lose accuracy",
    "zoo: planted faults": "Faults planted in those models",
    "zoo: public bugs": "Public bugs, re-created in them",
    "lockstep: healthy": "In lockstep: the healthy runs of both sets",
    "lockstep: debatable": "In lockstep: those that really lose accuracy",
    "lockstep: faults": "In lockstep: the faults and bugs of both sets",
    "check: healthy": "Checked alone: the healthy runs of both sets",
    "check: debatable": "Checked alone: those that really lose accuracy",
    "check: faults": "Checked alone: their faults in kernels, below the dispatcher",
    "ports: healthy": "Healthy ports: other libraries, engines, layouts of tokens and exports",
    "ports: bugs": "Bugs planted in those ports",
    "verdict": "Runs that are plainly wrong, and controls",
    "field": "Small inputs after public reports",
    "dumps": "The vendors' rules, the judge, and other tools' dumps",
    "checkpoints": "Checkpoints from real converters and quantizers",
}


def all_cases(scratch):
    yield from zoo.cases("zoo", "zoo.json")
    yield from zoo.cases("held-out", "held_out.json")
    yield from port_cases.cases()
    yield from scripted.cases("verdict", verdict_cases)
    yield from scripted.cases("field", field_cases)
    for suite in "dumps", "checkpoints":
        yield from file_cases.cases(suite, scratch)


def attempt(case):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            return case.run()
        except Exception:
            return Answer("crash", traceback.format_exc())


def read_list():
    lines = [line.split() for line in LIST.read_text().splitlines() if line and not line.startswith("#")]
    return dict(lines)


def write_list(outcomes):
    comments = [line for line in LIST.read_text().splitlines() if line.startswith("#")]
    wrong = [f"{name} {outcome}" for name, outcome in outcomes.items() if outcome != RIGHT]
    LIST.write_text("\n".join([*comments, *wrong, ""]))


def table(scores):
    lines = ["| Cases | Right | Wrong runs that pass | Healthy runs blamed |", "|---|---|---|---|"]
    for group, title in ROWS.items():
        if n := scores.get(group):
            lines.append(f"| {title} | {n[RIGHT]} of {n.total()} | {n['false-pass']} | {n['false-alarm']} |")
    return "\n".join(lines)


def headline(scores):
    healthy, bugs, faults = (scores[f"held-out: {row}"] for row in ("healthy", "public bugs", "planted faults"))
    return (
        f"it passes {healthy[RIGHT]} of {healthy.total()} healthy runs, and names {faults[RIGHT]} of {faults.total()} "
        f"planted faults and {bugs[RIGHT]} of {bugs.total()} re-created public bugs. "
        f"{(faults + bugs)['false-pass']} of those faults and bugs pass"
    )


def stale_figures(scores):
    for path, text in (MANUAL, table(scores)), (README, headline(scores)):
        if " ".join(text.split()) not in " ".join(path.read_text().split()):
            yield f"{path.name} must say:\n{text}"


def main():
    parser = argparse.ArgumentParser("./dev test accuracy", description=__doc__)
    parser.add_argument("--case", default="", metavar="REGEX", help="run only the cases whose names have a match")
    parser.add_argument("--update", action="store_true", help="write the outcomes to still_wrong.txt")
    parser.add_argument("-v", "--verbose", action="store_true", help="show opdiff's words for listed cases too")
    options = parser.parse_args()
    listed, outcomes, scores, problems = read_list(), {}, defaultdict(Counter), []
    workers = min(len(os.sched_getaffinity(0)), 8)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool,
    ):
        known = list(all_cases(scratch))
        problems += [f"{LIST.name} names {name}, which is no case" for name in listed.keys() - {c.name for c in known}]
        chosen = [case for case in known if re.search(options.case, case.name)]
        if not chosen:
            parser.error(f"no case matches {options.case}")
        for case, answer in zip(chosen, pool.map(attempt, chosen), strict=True):
            outcomes[case.name] = answer.outcome
            scores[case.group][answer.outcome] += 1
            expected = listed.get(case.name, RIGHT)
            if answer.outcome != expected:
                problems.append(f"{case.name}: is {answer.outcome}, but was {expected}")
            if answer.outcome != RIGHT and (options.verbose or answer.outcome != expected):
                print(f"---- {case.name}: {answer.outcome}\n{answer.particulars}", flush=True)
    print(table(scores))
    if options.update:
        write_list({case.name: (listed | outcomes).get(case.name, RIGHT) for case in known})
        problems.clear()
    elif problems:
        problems.append(f"Mend what has gone wrong. If a case has become right, run {parser.prog} --update.")
    if len(chosen) == len(known):
        problems += stale_figures(scores)
    print(*problems, sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
