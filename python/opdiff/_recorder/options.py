"""What to record, checked once."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple


class Cover(NamedTuple):
    """Whether a pattern matched a record or a module around it."""

    included: bool = False
    excluded: bool = False

    @property
    def wanted(self) -> bool:
        return self.included and not self.excluded


@dataclass(frozen=True)
class Options:
    operators: bool
    tensors: bool
    backward: bool
    parameters: bool
    call_sites: bool
    steps: Collection[int] | None
    ranks: Collection[int] | None
    include: re.Pattern[str] | None
    exclude: re.Pattern[str] | None
    overwrite: bool

    def cover(self, name: str, around: Cover) -> Cover:
        return Cover(
            around.included or self.include is None or self.include.search(name) is not None,
            around.excluded or (self.exclude is not None and self.exclude.search(name) is not None),
        )


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def numbers(name: str, value: object) -> Collection[int] | None:
    if value is None or (isinstance(value, range) and value and min(value[0], value[-1]) >= 0):
        return value
    items: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(item, Integral) and not isinstance(item, bool) for item in items):
        raise TypeError(f"{name} must be a number, a list or range of numbers, or None for all; not {value!r}")
    if not items or min(items) < 0:
        raise ValueError(f"{name} must hold at least one number and none below 0, or be None for all; not {value!r}")
    return frozenset(map(int, items))


def patterns(name: str, value: object) -> re.Pattern[str] | None:
    """As for the command: a pattern spells whole parts of a name, and has the wildcards * and ?."""
    if value is None:
        return None
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) < len(items):
        raise TypeError(f"{name} must be a pattern such as 'layers.*.mlp', or a list of them; not {value!r}")
    if not all(texts):
        raise ValueError(f"{name} holds an empty pattern; give one such as 'layers.*.mlp', or None")
    choices = "|".join(re.escape(re.sub(r"\*+", "*", text)).replace(r"\*", ".*").replace(r"\?", ".") for text in texts)
    return re.compile(f"(?:^|[./])(?:{choices})(?:$|[./])") if texts else None
