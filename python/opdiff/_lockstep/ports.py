"""A golden model whose target is of other code, and which is therefore recorded on the target's inputs."""

from __future__ import annotations

import inspect
import os
import tempfile
from pathlib import Path
from typing import Any

import torch

from opdiff import _core
from opdiff._recorder import names, weights
from opdiff._recorder.recording import record
from opdiff._sides import named_side

Texts = list[tuple[str, bytes]]
Feed = tuple[str, str, list[int], bytes]  # A name, a dtype, a shape and the elements.

# These say what to run an ONNX model on, which the golden's recording then holds.
_OF_INPUTS = ("input_data", "input_shape", "shape_range", "samples", "seed")


def _outline(model: torch.nn.Module) -> list[tuple[str, str, bool, list[int]]]:
    return [
        (
            path,
            names.class_name(module),
            type(module).__module__.startswith("torch."),
            [weight.numel() for weight in module.parameters(recurse=False)],
        )
        for path, module in names.by_path(model).items()
    ]


def _call(model: torch.nn.Module, feeds: list[Feed]) -> None:
    """A tensor goes by its name if the model has such an argument, and otherwise by its place."""
    like = next((weight for weight in model.parameters() if weight.is_floating_point()), torch.empty(0))
    known = inspect.signature(model.forward).parameters
    args, kwargs = [], {}
    for name, dtype, shape, elements in feeds:
        tensor = torch.frombuffer(bytearray(elements), dtype=getattr(torch, dtype)).reshape(shape)
        tensor = tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)
        if name in known:
            kwargs[name] = tensor
        else:
            args.append(tensor)
    model(*args, **kwargs)


def compare_with(
    golden: Any, target: bytes, texts: Texts, threads: int, with_files: bool, colour: bool | None = None
) -> tuple[Any, ...]:
    """Runs the golden in lockstep if it can follow the target, and records it otherwise. Returns what the core does."""
    calls = _core.calls_for_golden(target, texts, _outline(golden.outline()))
    if calls is None:
        sides = named_side(target), named_side(os.fsencode(golden.name))
        return _core.compare(*sides, texts, threads, with_files, None, (golden, names.UNRECORDED), colour)
    model = golden.to_record()
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        folder = Path(scratch, "golden")
        try:
            with weights.restoring(model, Path(scratch, "weights")), torch.no_grad(), record(model, folder):
                for feeds in calls:
                    _call(model, feeds)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            reason = str(error).strip().partition("\n")[0][:300]
            raise _core.Error(
                f"{golden.name}: cannot run on the inputs of {os.fsdecode(target)} ({reason}); record it yourself with "
                "opdiff.record, and give that recording"
            ) from error
        texts = [text for text in texts if not (os.path.isfile(target) and text[0] in _OF_INPUTS)]
        sides = named_side(target), named_side(os.fsencode(folder))
        return _core.compare(*sides, texts, threads, with_files, None, None, colour)
