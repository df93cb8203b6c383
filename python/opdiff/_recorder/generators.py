"""Keeps the state of PyTorch's generators as text, so that a golden can draw the numbers that the target drew."""

from __future__ import annotations

import base64
from contextlib import suppress
from typing import Any

import torch

from opdiff._recorder.tensors import Unobserved, memory_of


def _backend(device: torch.device) -> Any:
    backend = getattr(torch, device.type, None) if device.type != "cpu" else None
    return backend if hasattr(backend, "get_rng_state") else None


class Draws:
    """Notices whether a model draws random numbers, on the CPU or on the device of its first weight."""

    def __init__(self, module: torch.nn.Module) -> None:
        with Unobserved():
            self._device = next((weight.device for weight in module.parameters()), torch.device("cpu"))
        self._before = self._states()

    def _states(self) -> dict[str, bytes]:
        with Unobserved():
            states = {"cpu": torch.get_rng_state()}
            if (backend := _backend(self._device)) is not None:
                states[self._device.type] = backend.get_rng_state(self._device)
            return {name: bytes(memory_of(tensor)) for name, tensor in states.items()}

    def text(self) -> str:
        """The earlier state of those that have drawn numbers since. It is empty if none has."""
        now = self._states()
        return " ".join(
            f"{name}:{base64.b64encode(old).decode()}" for name, old in self._before.items() if old != now[name]
        )


def restore(text: str | None, device: torch.device) -> None:
    for name, _, encoded in (item.partition(":") for item in (text or "").split()):
        # A state of another version of PyTorch leaves other numbers, which the comparison then names.
        with suppress(RuntimeError, ValueError):
            tensor = torch.frombuffer(bytearray(base64.b64decode(encoded)), dtype=torch.uint8)
            if name == "cpu":
                torch.set_rng_state(tensor)
            elif name == device.type and (backend := _backend(device)) is not None:
                backend.set_rng_state(tensor, device)
