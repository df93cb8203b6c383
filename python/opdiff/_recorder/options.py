"""What to record, checked once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from opdiff._checks import patterns, several, whole_number


@dataclass
class Cover:
    """Whether a pattern matched a record or a module around it."""

    included: bool = False
    ignored: bool = False

    def __post_init__(self) -> None:
        self.wanted = self.included and not self.ignored


UNMATCHED = Cover()
_INCLUDED = Cover(included=True)


@dataclass(frozen=True)
class Options:
    operators: bool
    tensors: bool
    backward: bool
    parameters: bool
    call_sites: bool
    steps: Sequence[int] | None
    ranks: Sequence[int] | None
    include: re.Pattern[str] | None
    ignore: re.Pattern[str] | None
    overwrite: bool
    check: bool
    checkpoint: str | None  # An absolute path.

    def cover(self, name: str, around: Cover) -> Cover:
        if self.include is None and self.ignore is None:
            return _INCLUDED
        return Cover(
            around.included or self.include is None or self.include.search(name) is not None,
            around.ignored or (self.ignore is not None and self.ignore.search(name) is not None),
        )


def numbers(name: str, value: object) -> Sequence[int] | None:
    """They come in rising order."""
    if value is None:
        return None
    if isinstance(value, range) and value and min(value[0], value[-1]) >= 0:
        return value if value.step > 0 else value[::-1]
    items = [value] if isinstance(value, Integral) else several(name, value, "an int, or a list or range of them")
    return sorted({whole_number(name, item) for item in items})


def any_pattern(name: str, value: object) -> re.Pattern[str] | None:
    """As for the command: a pattern spells whole parts of a name, and has the wildcards * and ?."""
    texts = [] if value is None else patterns(name, value)
    choices = "|".join(re.escape(re.sub(r"\*+", "*", text)).replace(r"\*", ".*").replace(r"\?", ".") for text in texts)
    return re.compile(f"(?:^|[./])(?:{choices})(?:$|[./])") if texts else None
