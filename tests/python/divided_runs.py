"""The runs that divided_worker.py records: ranks that divide the sequence, the experts or the stored weights.

float32, bfloat16  Healthy, in that type.
mixed       Healthy: FSDP keeps float32 and computes in bfloat16.
activation  On rank 1, the first SiLU of layers.1 gives 1.1 times too much.
mask        The mask of layers.1 takes a zigzag for contiguous parts, or the reverse.
unshared    In layers.1, each rank attends to its own tokens alone.
offset      Each rank counts its positions from 0.
positions   Each rank has the positions of a contiguous part, though its tokens zigzag.
labels      Likewise its labels, in bfloat16.
dropped     In layers.0, each rank's buffer is too short for its last two rows, in bfloat16.
misplaced   In layers.1, each rank has loaded the experts of the one before it.
repeated    In every layer, each rank has loaded the experts of rank 0.
unsorted    In layers.1, the experts' results are sent back in the wrong order.
stale       Rank 1 never loaded its shard of layers.1.mlp.down.
summed      The gradients of layers.1 are added up over the ranks, and not averaged.
"""

from dataclasses import dataclass
from pathlib import Path

import pytest
from parallel_runs import recorded

NARROW = ("bfloat16", "dropped", "labels")
HEALTHY = ("float32", "bfloat16")


@dataclass(frozen=True)
class Run:
    ranks: int = 1
    variants: tuple[str, ...] = ("float32",)
    exchange: str | None = None  # With one, the ranks divide the sequence. Otherwise they divide the batch.
    zigzag: bool = False
    experts: str | None = None  # "stacked", "listed" or "renumbered".
    fsdp: str | None = None  # "blocks", or "leaves" to shard the embedding and the head by themselves too.
    steps: int = 1
    groups: int = 1  # So many groups of neighbours divide the batch, and each divides the rest among its ranks.

    @property
    def peers(self):
        return self.ranks // self.groups


RUNS = {
    "one": Run(),
    "one-trained": Run(steps=2),
    "one-stacked": Run(experts="stacked"),
    "one-listed": Run(experts="listed"),
    "one-listed-trained": Run(experts="listed", steps=2),
    "dp2": Run(2),
    "dp2-trained": Run(2, steps=2),
    "gather2": Run(2, (*HEALTHY, "unshared", "offset"), "gather"),
    "heads2": Run(2, HEALTHY, "heads"),
    "ring2": Run(2, (*HEALTHY, "mask"), "ring"),
    "zigzag2": Run(2, (*HEALTHY, "activation", "mask", "positions", "labels"), "gather", zigzag=True),
    "zigzag4": Run(4, (*HEALTHY, "mask"), "ring", zigzag=True),
    "stacked2": Run(2, (*HEALTHY, "activation", "misplaced", "unsorted", "dropped"), experts="stacked"),
    "listed2": Run(2, (*HEALTHY, "activation", "unsorted", "dropped"), experts="listed"),
    "renumbered2": Run(2, (*HEALTHY, "activation", "misplaced", "repeated"), experts="renumbered"),
    "renumbered2-trained": Run(2, HEALTHY, experts="renumbered", steps=2),
    "renumbered4": Run(4, HEALTHY, experts="renumbered"),
    "renumbered2x2": Run(4, HEALTHY, experts="renumbered", groups=2),
    "zigzag-listed2": Run(2, (*HEALTHY, "activation"), "gather", zigzag=True, experts="listed"),
    "fsdp2": Run(2, (*HEALTHY, "mixed", "activation", "stale", "summed"), fsdp="blocks", steps=2),
    "fsdp4": Run(4, (*HEALTHY, "mixed", "stale"), fsdp="leaves", steps=2),
    "fsdp2x2": Run(4, fsdp="blocks", steps=2, groups=2),
    "fsdp-listed2": Run(2, experts="listed", fsdp="blocks"),
    "zigzag2x2": Run(4, ("float32", "mask"), "gather", zigzag=True, groups=2),
    "stacked2x2": Run(4, ("float32", "unsorted"), experts="stacked", groups=2),
}


def golden_of(name):
    """The run of one process that computes the same."""
    run = RUNS[name]
    whole = Run(experts="listed" if run.experts == "renumbered" else run.experts, steps=run.steps)
    return next(other for other in RUNS if RUNS[other] == whole)


def path_of(folder, name, level, variant="float32"):
    return folder / f"{name}-{level}-{variant}"


@pytest.fixture(scope="session")
def divided():
    return Path(recorded("divided_worker.py").name)
