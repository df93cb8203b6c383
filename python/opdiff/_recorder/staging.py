"""Runs a tap when JAX runs the function around it, and not when JAX traces that function.

The callback is staged whether or not a recording is in progress. JAX keeps what it has compiled, so a function that
was first called outside a recording would otherwise lack its taps in every later one.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

_has_staged = False


def is_traced(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def is_tracing() -> bool:
    """Whether this thread is within a transformation, such as jit. JAX has no public way to ask."""
    is_clean = getattr(sys.modules.get("jax._src.core"), "trace_state_clean", None)
    return is_clean is not None and not is_clean()


def _spans_devices(tracer: Any) -> bool:
    mesh = getattr(getattr(tracer.aval, "sharding", None), "mesh", None)
    return getattr(mesh, "size", 1) > 1


def stage(callback: Callable[..., None], *arrays: object) -> None:
    global _has_staged
    _has_staged = True
    jax = sys.modules["jax"]
    # Only io_callback keeps an order across devices, and only debug.callback works under vmap and checkpoint.
    if any(map(_spans_devices, arrays)):
        import_module("jax.experimental").io_callback(callback, None, *jax.lax.stop_gradient(arrays), ordered=True)
    else:
        jax.debug.callback(callback, *arrays, ordered=True)


def wait() -> None:
    """Returns once the taps of all that this thread has dispatched have run. They take the recording's lock."""
    if _has_staged:
        sys.modules["jax"].effects_barrier()


def _forget() -> None:
    """A forked process has none of JAX's threads, and would wait for ever."""
    global _has_staged
    _has_staged = False


os.register_at_fork(after_in_child=_forget)
