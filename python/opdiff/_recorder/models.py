"""Records two models on the same inputs, and compares them."""

from __future__ import annotations

import copy
import itertools
import random
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from opdiff._checks import flag
from opdiff._compare import compare
from opdiff._options import Options, read_options
from opdiff._recorder import values, weights
from opdiff._recorder.recording import record, require_module
from opdiff._recorder.tensors import Unobserved
from opdiff._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _weights(model: torch.nn.Module) -> Iterator[torch.Tensor]:
    return itertools.chain(model.parameters(), model.buffers())


def _copy_inputs(model: torch.nn.Module, inputs: Any, backward: bool) -> Any:
    """A deep copy whose tensors are on the device of the model's first weight, and in its type if they are floats."""
    device = next((weight.device for weight in _weights(model)), None)
    dtypes = (weight.dtype for weight in _weights(model))
    dtype = next((dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1), None)
    copies: dict[int, Any] = {}
    for _, value in values.flatten(enumerate(inputs), values.Reach.OBJECTS):
        if isinstance(value, torch.Tensor) and id(value) not in copies:
            moved = value.detach().to(device, dtype if value.is_floating_point() else None, copy=True)
            # The clone is no leaf, so the model may change it in place.
            copies[id(value)] = moved.requires_grad_().clone() if backward and value.requires_grad else moved
    return copy.deepcopy(inputs, copies)


@contextmanager
def _restoring(model: torch.nn.Module, scratch: Path) -> Iterator[None]:
    """Puts back the model, and every generator of random numbers."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        for device in {weight.device for weight in _weights(model) if not weight.is_cpu}:
            backend: Any = getattr(torch, device.type, None)
            if hasattr(backend, "get_rng_state"):
                undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        weights.preserve(model, scratch, undo)
        yield


def _run_backward(result: object) -> None:
    """From a loss if the model returns one. Else from random gradients, as those of a sum vanish in a softmax."""
    slots = values.of_result(result)
    outputs = [value for _, value in slots if isinstance(value, torch.Tensor) and value.requires_grad]
    if not outputs:
        raise ValueError("backward=True needs an output that requires a gradient; unfreeze the models' parameters")
    outputs = [output for output in outputs if output.dim() == 0][:1] or outputs
    generator = torch.Generator().manual_seed(0)
    with Unobserved():
        # Multiples of 1/8 are the same in every type of float.
        draws = [torch.randint(-8, 9, o.shape, generator=generator) / 8 if o.dim() else torch.ones(()) for o in outputs]
        gradients = [draw.to(output.device, output.dtype) for draw, output in zip(draws, outputs)]
    torch.autograd.backward(outputs, gradients)


def compare_models(
    target: torch.nn.Module,
    golden: torch.nn.Module,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    operators: bool = True,
    tensors: bool = True,
    **options: Unpack[Options],
) -> Result:
    """Calls each model with `inputs` and `kwargs`, and compares the two runs. The models are left as they were.

    Each gets its own copy of the inputs, on its device and in its type of float, and the same random numbers.
    `backward` adds a backward pass. `operators` and `tensors` are as for `record`, and `options` as for `compare`.
    """
    require_module("target", target)
    require_module("golden", golden)
    flag("backward", backward)
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict of the models' keyword arguments, not {type(kwargs).__name__}")
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"{unknown[0]} is no option of compare; give the models' keyword arguments as kwargs={{...}}")
    # They are read twice, the first time so that a mistake shows before the models run.
    kept: Any = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    read_options(kept)
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        for side, model in ("target", target), ("golden", golden):
            recording = record(model, Path(scratch, side), operators=operators, tensors=tensors, backward=backward)
            with _restoring(model, Path(scratch, "weights")), torch.set_grad_enabled(backward):
                args, keywords = _copy_inputs(model, (inputs, dict(kwargs or {})), backward)
                with recording:
                    result = model(*args, **keywords)
                    if backward:
                        _run_backward(result)
                del result
        return compare(Path(scratch, "target"), Path(scratch, "golden"), **kept)
