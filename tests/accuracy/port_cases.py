"""Scores the cases of ports.py. A sound port must pass, and a bug's findings must lie in the modules that it names."""

import re
from functools import partial

import onnx
import ports
import torch
from answers import DIFFERENT, PASSES, Answer, Case, classify

import opdiff


def store(side, name):
    if isinstance(side.model, onnx.ModelProto):
        onnx.save(side.model, f"{name}.onnx")
        return f"{name}.onnx"
    with opdiff.record(side.model, name):
        for (_, first), *rest in (call.items() for call in side.calls):
            side.model(first, **dict(rest))
    return name


def is_named(patterns, blamed):
    """The first finding is where the bug begins, and no module is blamed twice."""
    right = {path for path in blamed if re.fullmatch("|".join(patterns), path)}
    return bool(blamed and re.fullmatch(patterns[0], blamed[0])) and len(right) == len(blamed)


@torch.no_grad()
def run(name):
    family, pair, precision, bug, *_ = f"{name}/".split("/")
    target, golden = ports.PAIRS[f"{family}/{pair}"][0](getattr(torch, precision), bug)
    result = opdiff.compare(store(target, "target"), store(golden, "golden"))
    if not bug:
        return Answer(classify(result.verdict, PASSES), repr(result))
    where = ports.BUGS[name]
    blamed = [target.origins.get(f["op"], "") if target.origins else f["module"] or "" for f in result.findings]
    named = is_named((where,) if isinstance(where, str) else where, blamed)
    return Answer(classify(result.verdict, DIFFERENT, named), repr(result))


def cases():
    for pair, (_, *dtypes) in ports.PAIRS.items():
        for dtype in dtypes:
            yield Case(f"ports/{pair}/{dtype}", "ports: healthy", partial(run, f"{pair}/{dtype}"))
    for name in ports.BUGS:
        yield Case(f"ports/{name}", "ports: bugs", partial(run, name))
