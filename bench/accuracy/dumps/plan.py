"""The terms in which a suite says what to run and what to break."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

Kernel = Callable[..., Any]
# Called with the healthy kernel, then that kernel's arguments.
WrongKernel = Callable[..., Any]
Background = Literal["exact", "fp32-noise", "bf16", "fp16", "autocast-bf16"]


@dataclass
class Workload:
    model: torch.nn.Module
    inputs: dict[str, Any]
    labels: torch.Tensor
    seed: int = 0  # Of the random numbers drawn while the model runs.


@dataclass(frozen=True)
class Run:
    """A healthy run. `build` takes the variation: a harmless change of structure, or "" for none."""

    build: Callable[[str], Workload]
    level: Literal["L0", "L1", "mix"]
    background: Background
    variation: str = ""
    backward: bool = False
    steps: int = 1

    @property
    def golden(self) -> "Run":
        return replace(self, background="exact", variation="")

    @property
    def name(self) -> str:
        passes = f"{self.steps}steps" if self.steps > 1 else "bwd" if self.backward else ""
        return "-".join(filter(None, [self.build.__name__, self.variation, self.level, passes, self.background]))


@dataclass(frozen=True)
class KernelFault:
    """Replaces calls of the operators `ops`: those of the dispatcher, or stand-ins for an NPU's."""

    ops: tuple[str, ...]
    wrong: WrongKernel
    module: str = ""  # Only calls made during this module's forward pass count.
    call: int | None = 0  # Which of the calls that count in a step, or None for all of them.
    first_step: int = 0


@dataclass(frozen=True)
class Fault:
    name: str
    run: Run  # Without the fault, this is the twin.
    description: str
    pattern: str
    plant: KernelFault | Callable[[Workload], None]

    @property
    def case_name(self) -> str:
        return f"{self.run.name}-{self.name}"


@dataclass(frozen=True)
class Suite:
    clean: list[Run]
    faults: list[Fault]
    rerouted: Run | None = (
        None  # A clean run in which rounding must flip a top-k choice. That is luck, so it is checked.
    )
