"""compare_models and check, which call the user's models themselves."""

from __future__ import annotations

import copy
import itertools
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from opdiff._checks import flag
from opdiff._compare import compare, run_with_files
from opdiff._lockstep.golden import Golden, why_unfit
from opdiff._lockstep.inputs import Arguments
from opdiff._options import Options, read_options
from opdiff._recorder import values, weights
from opdiff._recorder.recording import record, require_module
from opdiff._recorder.tensors import Unobserved, memory_of, readable
from opdiff._result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

# These options speak of the errors that two free runs build up, or of the records of both.
_OF_TWO_RECORDINGS = (
    "rel_l2",
    "rtol",
    "atol",
    "cosine",
    "exact",
    "tolerance",
    "settings",
    "healthy",
    "data_mapping",
    "api_mapping",
    "matmul",
    "pairs",
)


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


def _run_backward(result: object, insists: bool) -> None:
    """From a loss if the model returns one. Else from random gradients, as those of a sum vanish in a softmax."""
    slots = values.of_result(result)
    outputs = [value for _, value in slots if isinstance(value, torch.Tensor) and value.requires_grad]
    if not outputs and not insists:
        return
    if not outputs:
        raise ValueError("backward=True needs an output that requires a gradient; unfreeze the models' parameters")
    outputs = [output for output in outputs if output.dim() == 0][:1] or outputs
    generator = torch.Generator().manual_seed(0)
    with Unobserved():
        # Multiples of 1/8 are the same in every type of float.
        draws = [torch.randint(-8, 9, o.shape, generator=generator) / 8 if o.dim() else torch.ones(()) for o in outputs]
        gradients = [draw.to(output.device, output.dtype) for draw, output in zip(draws, outputs)]
    torch.autograd.backward(outputs, gradients)


def _kinds(model: torch.nn.Module) -> set[tuple[torch.dtype, torch.device]]:
    return {(weight.dtype, weight.device) for weight in _weights(model)}


def _digest(results: Iterable[object]) -> int:
    checksum = 0
    with Unobserved():
        for value in results:
            if isinstance(value, torch.Tensor) and not value.is_meta and (plain := readable(value)) is not None:
                host = plain.cpu().contiguous()
                checksum = zlib.crc32(memory_of(host), checksum)
    return checksum


def _call(
    model: torch.nn.Module,
    arguments: Arguments,
    backward: bool,
    scratch: str,
    recording: Any = None,
    insists: bool = True,
) -> int:
    """Calls the model within `recording`, and puts it back as it was. Returns a checksum of results and gradients."""
    with weights.restoring(model, Path(scratch, "weights")), torch.set_grad_enabled(backward):
        args, keywords = _copy_inputs(model, arguments, backward)
        with recording or nullcontext():
            result = model(*args, **keywords)
            if backward:
                _run_backward(result, insists)
        outputs = [value for _, value in values.of_result(result)]
        return _digest([*outputs, *(weight.grad for weight in model.parameters())])


def _checked(kwargs: object, options: Mapping[str, object]) -> Any:
    """Options are read twice, the first time so that a mistake shows before a model runs."""
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict of the models' keyword arguments, not {type(kwargs).__name__}")
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"{unknown[0]} is no option of compare; give the models' keyword arguments as kwargs={{...}}")
    kept = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    read_options(kept)
    return kept


def compare_models(
    target: torch.nn.Module,
    golden: torch.nn.Module,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    operators: bool = True,
    tensors: bool = True,
    lockstep: bool = True,
    **options: Unpack[Options],
) -> Result:
    """Calls each model with `inputs` and `kwargs`, and compares the two runs. The models are left as they were.

    Each gets its own copy of the inputs, on its device and in its type of float, and the same random numbers.
    `backward` adds a backward pass. `operators` and `tensors` are as for `record`, and `options` as for `compare`.
    With `lockstep`, the golden runs on the target's tensors, so that each module's own error is measured. Otherwise
    both are recorded, as they also are with limits of your own, without tensors, or if the golden cannot run so.
    """
    require_module("target", target)
    require_module("golden", golden)
    flag("backward", backward)
    kept = _checked(kwargs, options)
    arguments = inputs, dict(kwargs or {})
    lockstep = flag("lockstep", lockstep) and tensors and why_unfit(golden) is None
    lockstep = lockstep and all(kept.get(name) is None or kept[name] is False for name in _OF_TWO_RECORDINGS)
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:

        def run(side: str, model: torch.nn.Module) -> int:
            recording = record(model, Path(scratch, side), operators=operators, tensors=tensors, backward=backward)
            return _call(model, arguments, backward, scratch, recording)

        digest = run("target", target)
        # Lockstep widens the golden, so two models that give the same bits are only identical in two recordings.
        if lockstep and not (
            _kinds(target) == _kinds(golden) and digest == _call(golden, arguments, backward, scratch)
        ):
            model = Golden(golden, lambda: _copy_inputs(golden, arguments, backward))
            result = run_with_files(Path(scratch, "target"), model, kept)
            if not model.failed:
                return result
        run("golden", golden)
        return compare(Path(scratch, "target"), Path(scratch, "golden"), **kept)


def check(
    model: torch.nn.Module,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool | None = None,
    **options: Unpack[Options],
) -> Result:
    """Calls the model, runs each of its kernels again on the CPU in a wider type, and names those that are wrong.

    It needs no golden, and leaves the model as it was. The inputs are as for `compare_models`. A backward pass follows
    if gradients are enabled and a result requires one, unless `backward` says otherwise. Of the options of `compare`,
    it takes include, ignore, explain and threads.
    """
    require_module("model", model)
    kept = _checked(kwargs, options)
    wanted = torch.is_grad_enabled() if backward is None else flag("backward", backward)
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        chosen = {name: kept.pop(name, None) for name in ("include", "ignore")}
        recording = record(model, Path(scratch, "run"), tensors=False, check=True, **chosen)
        _call(model, (inputs, dict(kwargs or {})), wanted, scratch, recording, insists=backward is True)
        if not any(Path(scratch, "run").glob("step*")):
            raise ValueError("include and ignore leave nothing of the model to check; give other patterns")
        return run_with_files(Path(scratch, "run"), None, kept)
