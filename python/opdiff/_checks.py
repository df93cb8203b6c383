"""Checks of the kinds of argument that comparing, loading and recording share. Each returns the value."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from opdiff._text import wrong_type


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise wrong_type(name, value, "True or False")
    return bool(value)


def whole_number(name: str, value: object, least: int = 0, most: int = 2**63 - 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise wrong_type(name, value, "an int")
    if not least <= int(value) <= most:
        raise ValueError(f"{name}: is {value}; give a number from {least} to {most}")
    return int(value)


def filled_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, value, "a str")
    if not value or "\0" in value:
        raise ValueError(f"{name}: is empty, or holds a null byte; give a text, or None")
    return value


def several(name: str, value: object, accepted: str) -> list[Any]:
    if not isinstance(value, Iterable) or isinstance(value, (bytes, Mapping)):
        raise wrong_type(name, value, accepted)
    items = list(value)
    # An empty list of what to take would otherwise mean everything.
    if not items and name not in ("ignore", "explain"):
        raise ValueError(f"{name}: is empty; give {accepted}, or None")
    return items


def patterns(name: str, value: object) -> list[str]:
    items = [value] if isinstance(value, str) else several(name, value, "a pattern, or a list of them")
    return [filled_text(name, item) for item in items]
