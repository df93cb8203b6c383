"""Runs a user's convert_<FROM>_to_<TO>.py on a tensor."""

from __future__ import annotations

import functools
import inspect
import json
import runpy
from collections.abc import Callable
from typing import Any

import numpy as np
from opdiff_helper import Refusal, serve


@functools.cache
def function_of(script: str) -> Callable[..., Any]:
    function: Callable[..., Any] = runpy.run_path(script)["convert"]
    return function


def convert(script: str, tensor: str, stored_path: str, shape: str, groups: str, result_path: str) -> None:
    """`groups` is empty unless one of the layouts is FRACTAL_Z."""
    stored = np.load(stored_path)
    arguments = [list(stored.shape), json.loads(shape), stored.reshape(-1)]
    try:
        function = function_of(script)
        if groups and len(inspect.signature(function).parameters) > len(arguments):
            arguments.append(int(groups))
        np.save(result_path, function(*arguments), allow_pickle=False)
    except (Exception, SystemExit) as error:
        raise Refusal(
            f"{tensor}: {script} failed with {type(error).__name__}: {error}; it must define "
            "convert(shape_from, shape_to, array), and return an array"
        ) from error


serve(convert)
