"""The keyword arguments of a comparison. Their types are checked here, and their values by the command's own parser."""

from __future__ import annotations

import difflib
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

import numpy as np

from opdiff import _core
from opdiff._checks import filled_text, flag, patterns, several, whole_number
from opdiff._text import PATH_TYPES, PathLike, encode, encode_path, wrong_type


class Options(TypedDict, total=False):
    """This is for type checkers. The table in the core decides which options there are."""

    include: str | Iterable[str] | None
    ignore: str | Iterable[str] | None
    explain: str | Iterable[str] | None
    steps: int | str | Iterable[int] | None
    ranks: int | str | Iterable[int] | None
    precision: object
    quantized: str | None
    exact: bool | None
    rel_l2: float | None
    rtol: float | None
    atol: float | None
    cosine: float | None
    tolerance: Mapping[str, Mapping[str, float] | str] | None
    settings: PathLike | None
    data_mapping: PathLike | None
    cell_mapping: PathLike | None
    api_mapping: PathLike | None
    layer_mapping: PathLike | None
    matmul: PathLike | None
    pairs: PathLike | None
    graph: PathLike | None
    quant_graph: PathLike | None
    golden_graph: PathLike | None
    input_data: PathLike | Iterable[PathLike] | None
    input_shape: str | None
    shape_range: str | None
    samples: int | None
    seed: int | None
    target_provider: str | None
    golden_provider: str | None
    optimization: str | None
    extract: PathLike | None
    output_size: str | None
    device: int | None
    healthy: object
    error_budget: float | None
    threads: int | None


# Gives the texts that the argument's flag would be given, one for each time.
_Reader = Callable[[str, Any], list[bytes]]


def _text(name: str, value: object) -> list[bytes]:
    return [encode(filled_text(name, value))]


def _patterns(name: str, value: object) -> list[bytes]:
    return [encode(pattern) for pattern in patterns(name, value)]


def _path(name: str, value: object) -> list[bytes]:
    return [encode_path(name, value)]


def _run(name: str, value: object) -> list[bytes]:
    """A run that lies in memory is handed over apart, and only named here."""
    return _path(name, value) if isinstance(value, PATH_TYPES) else [name.encode()]


def _paths(name: str, value: object) -> list[bytes]:
    items = [value] if isinstance(value, PATH_TYPES) else several(name, value, "a path, or a list of one a sample")
    return [encode_path(name, item) for item in items]


def _whole(name: str, value: object) -> list[bytes]:
    return [b"%d" % whole_number(name, value, most=2**64 - 1)]


def _ranges(name: str, value: object) -> list[bytes]:
    if isinstance(value, str):
        return _text(name, value)
    if isinstance(value, range) and value.step == 1 and value:
        return [b"%d-%d" % (whole_number(name, value[0]), whole_number(name, value[-1]))]
    accepted = 'an int, a list of them, or a str such as "0,2-5"'
    items = [value] if isinstance(value, numbers.Integral) else several(name, value, accepted)
    return [b",".join(b"%d" % whole_number(name, item) for item in items)]


def _limit(name: str, value: object) -> list[bytes]:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise wrong_type(name, value, "a number")
    return [repr(float(value)).encode()]


def _flag(name: str, value: object) -> list[bytes]:
    return [b"true" if flag(name, value) else b"false"]


def _precision(name: str, value: object) -> list[bytes]:
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = np.dtype(value).name
    elif type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        value = str(value).rpartition(".")[2]
    elif not isinstance(value, str):
        raise wrong_type(name, value, 'a dtype, or its name, such as "bfloat16"')
    return _text(name, value)


def _tolerance(name: str, value: object) -> list[bytes]:
    accepted = 'a dict from patterns to limits, such as {"mlp": {"rel_l2": 0.05}, "ids": "exact"}'
    if not isinstance(value, Mapping):
        raise wrong_type(name, value, accepted)
    rules = []
    for pattern, given in value.items():
        limits = {"exact": True} if isinstance(given, str) and given == "exact" else given
        if not isinstance(limits, Mapping):
            raise wrong_type(f"{name}[{pattern!r}]", limits, accepted)
        if not limits or not all(key in _LIMITS for key in limits):
            raise ValueError(f"{name}[{pattern!r}]: is {given!r}; give one or more of {', '.join(_LIMITS)}")
        for key, limit in limits.items():
            (text,) = _LIMITS[key](f"{name}[{pattern!r}][{key!r}]", limit)
            rules.append(b"%s:%s=%s" % (_text(name, pattern)[0], key.encode(), text))
    return rules


_BY_KIND: dict[str, _Reader] = {
    "switch": _flag,
    "text": _text,
    "whole": _whole,
    "real": _limit,
    "dtype": _precision,
    "path": _path,
    "run": _run,
    "paths": _paths,
    "patterns": _patterns,
    "rules": _tolerance,
    "ranges": _ranges,
}
_READERS = {name: _BY_KIND[kind] for name, kind in _core.option_kinds.items()}
_LIMITS = {name: _READERS[name] for name in ("exact", "rel_l2", "rtol", "atol", "cosine")}
_NAMES = [*_READERS, "threads"]


def read_options(options: Mapping[str, object]) -> tuple[list[tuple[str, bytes]], int]:
    """The options as texts, and the number of threads, which is 0 for all cores."""
    for name in options:
        if name not in _NAMES:
            close = difflib.get_close_matches(name, _NAMES, 1)
            hint = f"did you mean {close[0]}? The options are" if close else "the options are"
            raise TypeError(f"{name}: is no option; {hint} {', '.join(_NAMES)}")
    given = {name: value for name, value in options.items() if value is not None}
    threads = whole_number("threads", given.pop("threads"), 1, _core.max_threads) if "threads" in given else 0
    return [(name, text) for name, value in given.items() for text in _READERS[name](name, value)], threads


_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9_-]*)(?![\w/]|\.\w)(?:(:)| (bfloat16|none|DIR|\d+)\b)?")


def in_python_terms(message: str) -> str:
    """Spells each flag that the core names as a keyword argument."""

    def argument(found: re.Match[str]) -> str:
        name, colon, value = found[1].replace("-", "_"), found[2], found[3]
        if name not in _NAMES:
            return found[0]
        if colon:
            return f"{name}:"
        if value is None:
            return f"{name}=True" if _READERS.get(name) is _flag else f"{name}="
        return f"{name}={value}" if value == "DIR" or value.isdigit() else f'{name}="{value}"'

    return _FLAG.sub(argument, message)
