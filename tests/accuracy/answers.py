"""What a case is, and how opdiff's answer to it is classed."""

from collections.abc import Callable
from dataclasses import dataclass

RIGHT = "right"
PASSES = ("identical", "rounding")
DIFFERENT = ("different",)
DOES_NOT_PASS = ("different", "incomplete")


@dataclass(frozen=True)
class Answer:
    outcome: str  # RIGHT, or one word for what is wrong.
    particulars: str = ""


@dataclass(frozen=True)
class Case:
    name: str
    group: str  # Its row in the table of scores.
    run: Callable[[], Answer]  # It starts in an empty folder.


def classify(verdict, wanted, blame_is_right=True):
    if verdict in wanted:
        return RIGHT if blame_is_right else "wrong-culprit"
    if verdict in PASSES:
        return "false-pass" if set(wanted).isdisjoint(PASSES) else "wrong-verdict"
    return "false-alarm" if verdict == "different" else verdict
