"""Make the dumps that a suite's folder lacks, and write its cases.json."""

import argparse
import importlib
import os
from dataclasses import replace
from pathlib import Path

import torch

from bench.accuracy.cases import INDEX_FILES, SUITES, Case, write_cases
from bench.accuracy.dumps.labels import LabelError, find_label, flips_a_route, relative_error
from bench.accuracy.dumps.plan import Fault, KernelFault, Run, Suite
from bench.accuracy.dumps.record import record


def dump_path(name: str, run: Run, recorder: str) -> str:
    return name if run.steps > 1 else f"{name}/step0/rank0/{INDEX_FILES[recorder]}"


def clean_case(run: Run, folder: Path, recorder: str) -> Case:
    for side in (run.golden, run):
        record(side, None, folder / side.name, recorder)
    target, golden = dump_path(run.name, run, recorder), dump_path(run.golden.name, run, recorder)
    level = run.level + "+bwd" * run.backward
    return Case(f"{run.name}-clean", target, golden, run.background, level, run.variation)


def faulty_case(fault: Fault, folder: Path, recorder: str) -> Case:
    run, name = fault.run, fault.case_name
    clean = clean_case(run, folder, recorder)
    record(run, fault, folder / name, recorder)
    label = find_label(folder / name, folder / run.name, in_kernel=isinstance(fault.plant, KernelFault))
    target, twin, golden = (folder / side for side in (name, run.name, run.golden.name))
    return replace(
        clean,
        name=name,
        target=dump_path(name, run, recorder),
        twin=clean.target,
        fault=fault.description,
        pattern=fault.pattern,
        culprits=label.culprits,
        step=label.step,
        fault_error=relative_error(target, twin, label),
        # A variation shifts the call counters, so that the same name may be another tensor.
        background_error=None if run.variation else relative_error(twin, golden, label),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recorder", choices=INDEX_FILES)
    options = parser.parse_args()
    os.umask(0o022)  # msprobe refuses files that others may write.
    torch.set_num_threads(1)  # The order of a sum must not vary between a run and its twin.
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    suite: Suite = importlib.import_module(f"bench.accuracy.dumps.{options.suite}").SUITE
    cases = [clean_case(run, folder, options.recorder) for run in suite.clean]
    cases += [faulty_case(fault, folder, options.recorder) for fault in suite.faults]
    if (run := suite.rerouted) and not flips_a_route(folder / run.name, folder / run.golden.name):
        raise LabelError(f"{run.name}: rounding flips no route")
    write_cases(folder, sorted(cases, key=lambda case: case.name))


if __name__ == "__main__":
    main()
