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
    threads: int | None


# Gives the texts that the argument's flag would be given, one for each time.
_Reader = Callable[[str, Any], list[bytes]]


def _text(name: str, value: object) -> list[bytes]:
    return [encode(filled_text(name, value))]


def _patterns(name: str, value: object) -> list[bytes]:
    return [encode(pattern) for pattern in patterns(name, value)]


def _path(name: str, value: object) -> list[bytes]:
    return [encode_path(name, value)]


def _paths(name: str, value: object) -> list[bytes]:
    items = [value] if isinstance(value, PATH_TYPES) else several(name, value, "a path, or a list of one a sample")
    return [encode_path(name, item) for item in items]


def _count(least: int, most: int) -> _Reader:
    return lambda name, value: [b"%d" % whole_number(name, value, least, most)]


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


_LIMITS: dict[str, _Reader] = {"exact": _flag, "rel_l2": _limit, "rtol": _limit, "atol": _limit, "cosine": _limit}
# In the order in which they are applied, so that the others override the settings file.
_READERS: dict[str, _Reader] = {
    "settings": _path,
    **dict.fromkeys(["include", "ignore", "explain"], _patterns),
    **dict.fromkeys(["steps", "ranks"], _ranges),
    "precision": _precision,
    "quantized": _text,
    **_LIMITS,
    "tolerance": _tolerance,
    **dict.fromkeys(["data_mapping", "cell_mapping", "api_mapping", "layer_mapping", "matmul"], _path),
    **dict.fromkeys(["graph", "quant_graph", "golden_graph", "extract"], _path),
    "input_data": _paths,
    **dict.fromkeys(["input_shape", "shape_range", "output_size"], _text),
    **dict.fromkeys(["target_provider", "golden_provider", "optimization"], _text),
    "samples": _count(1, 10_000),
    "seed": _count(0, 2**64 - 1),
    "device": _count(0, 255),
    "threads": _count(1, _core.max_threads),
}


def read_options(options: Mapping[str, object]) -> tuple[list[tuple[str, bytes]], int]:
    """The options as texts, and the number of threads, which is 0 for all cores."""
    for name in options:
        if name not in _READERS:
            close = difflib.get_close_matches(name, _READERS, 1)
            hint = f"did you mean {close[0]}? The options are" if close else "the options are"
            raise TypeError(f"{name}: is no option; {hint} {', '.join(_READERS)}")
    given = [name for name in _READERS if options.get(name) is not None]
    texts = [(name, text) for name in given for text in _READERS[name](name, options[name])]
    return [pair for pair in texts if pair[0] != "threads"], int(dict(texts).get("threads", 0))


_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9_-]*)(?![\w/]|\.\w)(?: (bfloat16|none|DIR|\d+)\b)?")


def in_python_terms(message: str) -> str:
    """The core's advice names the command's flags."""

    def argument(found: re.Match[str]) -> str:
        name, value = found[1].replace("-", "_"), found[2]
        if name not in _READERS:
            return found[0]
        if value is None:
            return "exact=True" if name == "exact" else f"{name}="
        return f"{name}={value}" if value == "DIR" or value.isdigit() else f'{name}="{value}"'

    for phrase, own in (
        ("with -o DIR, summary.json lists them all", "the result of opdiff.compare holds them all"),
        ('the options that --help lists under "Two models"', "the options for two models"),
    ):
        message = message.replace(phrase, own)
    return _FLAG.sub(argument, message)
