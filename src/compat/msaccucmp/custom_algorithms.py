"""Runs users' alg_NAME.py scripts, each of which defines compare(target, golden, args)."""

from __future__ import annotations

import enum
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import opdiff_helper

ALGORITHMS: dict[str, tuple[Callable[..., Any], dict[str, str]]] = {}


class ShapeType(enum.Enum):
    Scalar = 0
    Tensor = 3


def load(name: str, script: str, *options: str) -> None:
    """`options` are keys and values in turn."""
    spec = importlib.util.spec_from_file_location(f"alg_{name}", script)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(os.path.dirname(os.path.abspath(script)))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        message = f"{script}: raised {type(error).__name__}: {error}; mend it, or leave it out of -alg"
        raise opdiff_helper.Refusal(message) from error
    if not callable(getattr(module, "compare", None)):
        raise opdiff_helper.Refusal(f"{script}: has no function compare; define compare(target, golden, args)")
    ALGORITHMS[name] = module.compare, {options[i]: options[i + 1] for i in range(0, len(options), 2)}


def flat(file: str, count: str) -> Any:
    """A copy, as a script may change it."""
    with np.errstate(over="ignore"):
        return np.array(np.load(file, mmap_mode="r").reshape(-1)[: int(count)].real, np.float32)


def run(name: str, target: str, golden: str, count: str, target_file: str, golden_file: str, shape: str) -> list[str]:
    """Gives the cell and the reason."""
    compare, options = ALGORITHMS[name]
    known = {"my_output_dump_file": target_file, "ground_truth_dump_file": golden_file, "shape_type": ShapeType[shape]}
    args = types.SimpleNamespace(**{**options, **known})
    try:
        result = compare(flat(target, count), flat(golden, count), args)
    except (Exception, SystemExit) as error:
        raise opdiff_helper.Refusal(str(error) or type(error).__name__) from error
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise opdiff_helper.Refusal("It must return two texts: the cell and the reason.")
    return [str(result[0]), str(result[1] or "")]


opdiff_helper.serve(load, run)
