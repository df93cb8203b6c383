"""Polygraphy's answers, set up as its guide "Using debug reduce Effectively" advises.

It compares by signal-to-noise ratio, the one of its measures that is both relative and sensitive to scale, with a
limit set by hand for each form. Its reduction is given frozen shapes and the golden's value for every tensor.
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx

from bench.models.answers import Answer
from bench.models.cases import GOLDEN, INPUTS, Case
from bench.timing import Cost, measure

# Above what the faulty node reaches, and below the healthy form's output. For int8 no limit is both: the healthy output
# has 4 dB and the faulty node 6, so this one at least tells the nodes apart when they get the golden's inputs.
_LEAST_DECIBELS = {"optimized": 60, "float16": 40, "int8": 10}
_MOST_NODES = 10  # A reduced model that is larger has not named a node.
_COMPARISON = re.compile(r"Comparing Output: '([^']*)'(?:(?!Comparing Output).)*?dB\) \| (PASSED|FAILED)", re.DOTALL)
_PROGRAM = [sys.executable, str(Path(sys.executable).with_name("polygraphy"))]
_MARK_ALL = ["--onnxrt", "--onnx-outputs", "mark", "all"]

Words = Sequence[str | Path]


def _polygraphy(words: Words, good_statuses: Sequence[int] = (0,)) -> Cost:
    return measure([*_PROGRAM, *words], 1, good_statuses=good_statuses)


def _comparison(case: Case) -> Words:
    return ["--load-outputs", "golden.json", "--compare", "snr", "--snr-threshold", str(_LEAST_DECIBELS[case.form])]


def _region(folder: Path, case: Case) -> set[str]:
    """The target's nodes that stand for the culprit: those behind the next tensor that both models have."""
    golden, target = (onnx.load(path).graph.node for path in (folder / GOLDEN, case.target(folder)))
    makers = {tensor: node for node in target for tensor in node.output}
    shared = {tensor for node in golden for tensor in node.output} & makers.keys()
    (node,) = (node for node in golden if node.name == case.culprit)
    while node.output[0] not in shared:
        node = next(user for user in golden if node.output[0] in user.input)
    region, pending = set(), [makers[node.output[0]]]
    while pending:
        node = pending.pop()
        region.add(node.name)
        pending += [makers[tensor] for tensor in node.input if tensor in makers and tensor not in shared]
    return region


def _run(folder: Path, case: Case, region: set[str]) -> Answer:
    Path("loader.py").write_text(
        f"import numpy\ndef load_data():\n    yield dict(numpy.load({str(folder / INPUTS)!r}))\n"
    )
    saves = ["--save-inputs", "inputs.json", "--save-outputs", "golden.json"]
    golden = _polygraphy(["run", folder / GOLDEN, *_MARK_ALL, "--data-loader-script", "loader.py", *saves])
    words = ["run", case.target(folder), *_MARK_ALL, "--load-inputs", "inputs.json", *_comparison(case)]
    target = _polygraphy([*words, "--log-file", "run.log"], (0, 1))
    cost = Cost(golden.seconds + target.seconds, max(golden.peak_bytes, target.peak_bytes))
    results = _COMPARISON.findall(Path("run.log").read_text())
    if not results:
        return Answer("no verdict", "", False, cost)
    failed = {tensor for tensor, result in results if result == "FAILED"}
    if not failed:
        return Answer("passed", "", not case.fault, cost)
    # It names no node, so we take the first of the golden's tensors that fails, as a reader would.
    first = next(tensor for node in onnx.load(folder / GOLDEN).graph.node for tensor in node.output if tensor in failed)
    (maker,) = (node.name for node in onnx.load(case.target(folder)).graph.node if first in node.output)
    return Answer("failed", f"{maker}, the first of {len(failed)}", maker in region, cost)


def _reduce(folder: Path, case: Case, region: set[str]) -> Answer:
    """Times the reduction alone, without what prepares it."""
    shapes = [f"{name}:{json.dumps(array.shape)}".replace(" ", "") for name, array in np.load(folder / INPUTS).items()]
    frozen = ["-o", "frozen.onnx", "--fold-constants", "--override-input-shapes", *shapes]
    _polygraphy(["surgeon", "sanitize", case.target(folder), *frozen])
    # Tensors that the golden lacks, such as quantized ones, get the target's own values.
    _polygraphy(["run", "frozen.onnx", *_MARK_ALL, "--load-inputs", "inputs.json", "--save-outputs", "target.json"])
    _polygraphy(["data", "merge", "inputs.json", "target.json", "golden.json", "-o", "tensors.json"])
    check = [*_PROGRAM, "run", "polygraphy_debug.onnx", "--onnxrt", "--load-inputs", "tensors.json", *_comparison(case)]
    words = ["debug", "reduce", "frozen.onnx", "-o", "reduced.onnx", "--load-inputs", "inputs.json"]
    cost = _polygraphy([*words, "--fail-regex", r"dB\) \| FAILED", "--check", *check], (0, 1))
    if not Path("reduced.onnx").exists():
        return Answer("no verdict", "", False, cost)
    nodes = [node.name for node in onnx.load("reduced.onnx").graph.node]
    right = len(nodes) <= _MOST_NODES and not region.isdisjoint(nodes)
    return Answer("reduced", f"{len(nodes)} nodes, the last {nodes[-1] if nodes else 'none'}", right, cost)


def ask_polygraphy(folder: Path, case: Case, reduce: bool) -> dict[str, Answer]:
    os.environ["POLYGRAPHY_AUTOINSTALL_DEPS"] = "0"
    region = _region(folder, case) if case.fault else set()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        answers = {"run": _run(folder, case, region)}
        if case.fault and reduce:
            answers["debug reduce"] = _reduce(folder, case, region)
    return answers
