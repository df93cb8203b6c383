"""Saves the arrays that a user names, from any library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from opdiff._checks import filled_text
from opdiff._recorder import elements, staging
from opdiff._recorder.recording import Recording
from opdiff._recorder.sites import Stack, stack_reader
from opdiff._recorder.writer import Tap
from opdiff._tensors import as_numpy, is_tensor, is_torch
from opdiff._text import wrong_type

Array = TypeVar("Array")


def tap(name: str, array: Array) -> Array:
    """Saves `array` as it is now into the recording in progress, if there is one, and returns it.

    The array is NumPy's, JAX's, MindSpore's or PyTorch's, or a number. Its record is `<name>.<n>.debug`, where n counts
    the uses of `name` in the step. Under `jax.jit` it is saved each time that the compiled function runs.
    """
    if not is_torch(array) and (staging.is_traced(array) or staging.is_tracing()):
        _stage(name, array)
    elif Recording._current is not None:
        # torch.compile must run the saving as it is, between two of its graphs.
        (sys.modules["torch"].compiler.disable(_run) if "torch._dynamo" in sys.modules else _run)(name, array)
    return array


def _check(name: str, array: object) -> None:
    filled_text("name", name)
    if not (is_tensor(array) or staging.is_traced(array)):
        raise wrong_type(f"the array of tap {name!r}", array, "one array or number")


def _run(name: str, array: object) -> None:
    _check(name, array)
    staging.wait()
    _save(name, None, array)


def _stage(name: str, array: object) -> None:
    _check(name, array)
    save: Callable[..., None] = partial(_save, name, stack_reader().read(sys._getframe()))
    if staging.is_traced(array):
        staging.stage(save, array)
    else:  # As an argument, a constant of 64 bits would be narrowed.
        staging.stage(partial(save, array.copy() if isinstance(array, np.ndarray) else array))


def _save(name: str, stack: Stack | None, array: object) -> None:
    if (recording := Recording._current) is None:
        return
    if is_torch(array):
        from opdiff._recorder.tensors import Unobserved, local_part

        part = local_part(array)
        with Unobserved():
            recording._save(Tap(name, type(array).__name__, partial(_read_torch, part), stack))
    else:
        recording._save(Tap(name, type(array).__name__, partial(_read_other, array), stack))


def _read_torch(tensor: Any) -> elements.Elements | None:
    from opdiff._recorder import tensors

    with suppress(RuntimeError, TypeError, ValueError):
        if (
            not tensor.is_meta
            and (plain := tensors.readable(tensor)) is not None
            and str(plain.dtype) in elements.DTYPES
        ):
            return tensors.elements_of(plain)
    return None


def _read_other(array: object) -> elements.Elements | None:
    with suppress(Exception):  # This runs another library's code, which must not end the run.
        return elements.of_numpy(array if isinstance(array, np.ndarray) else as_numpy(array))
    return None
