"""Drop-ins for the Python entry points of msprobe's comparison. They write what `opdiff msprobe compare` writes."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from opdiff import _core
from opdiff._checks import filled_text, flag
from opdiff._text import PathLike, decode, encode, encode_path, wrong_type

__all__ = ["compare", "compare_distributed", "ms_compare", "ms_compare_distributed", "pt_compare"]

# The keys of input_param: the spelling of 1.1 and 8.x, then that of 26.x.
_PATH_KEYS = {
    "target": ("npu_json_path", "npu_path"),
    "golden": ("bench_json_path", "bench_path"),
    "stack": ("stack_json_path", "stack_path"),
}
_LOG = "is_print_compare_log"
# msprobe adds the last two to a dict that it is given.
_KEYS = {*(key for keys in _PATH_KEYS.values() for key in keys), _LOG, "npu_dump_data_dir", "bench_dump_data_dir"}
_SWITCHES = (
    "stack_mode",
    "auto_analyze",
    "fuzzy_match",
    "highlight",
    "first_diff_analyze",
    "diff_analyze",
    "xlsx",
    _LOG,
)
_FILE_OPTIONAL = ("cell_mapping", "api_mapping", "layer_mapping")
_FILES = ("data_mapping", *_FILE_OPTIONAL, "config")
_NOT_BUILT = ("consistent_check", "backend")
_KEYWORDS = (*_SWITCHES, *_FILES, "suffix", "msprobe_version")


def compare(
    input_param: Mapping[str, Any],
    output_path: PathLike,
    stack_mode: bool = False,
    auto_analyze: bool = True,
    fuzzy_match: bool = False,
    **kwargs: Any,
) -> list[Path]:
    """Compares two dump.json files, writes msprobe's table into `output_path`, and returns the files written.

    `input_param` has the keys npu_json_path and bench_json_path, and may have stack_json_path and
    is_print_compare_log. With npu_path and bench_path instead, as in 26.x, the table is that of 26.x.

    The other keywords are highlight, data_mapping, cell_mapping, api_mapping, layer_mapping, suffix,
    first_diff_analyze, is_print_compare_log, and those of 26.x, xlsx and config. msprobe_version is opdiff's own, and
    chooses whose table is written: "1.1", "8" or "26".

    Raises TypeError or ValueError for a wrong argument, and opdiff.Error if any of the comparison failed.
    """
    if not isinstance(input_param, Mapping):
        raise wrong_type("input_param", input_param, "a dict with npu_json_path and bench_json_path")
    paths = {}
    for side, keys in _PATH_KEYS.items():
        key = next((key for key in keys if not _is_unset(input_param.get(key))), None)
        if key is not None:
            paths[side] = encode_path(f"input_param[{key!r}]", input_param[key])
        elif side != "stack":
            raise ValueError(f"input_param: {keys[0]!r} is missing; give the path of a dump.json")
    for unknown in (key for key in input_param if key not in _KEYS):
        warnings.warn(f"input_param: {unknown!r} is ignored", stacklevel=2)
    kwargs.update(stack_mode=stack_mode, auto_analyze=auto_analyze, fuzzy_match=fuzzy_match)
    kwargs.setdefault(_LOG, input_param.get(_LOG))
    return _run(paths, output_path, kwargs, newer_form=_is_unset(input_param.get("npu_json_path")))


def compare_distributed(
    npu_dump_dir: PathLike, bench_dump_dir: PathLike, output_path: PathLike, **kwargs: Any
) -> list[Path]:
    """Compares the ranks of two steps' folders, writes a table for each, and returns the files written.

    It takes the keywords of `compare`, but for suffix. With xlsx or config, which only 26.x has, the tables are those
    of 26.x. Where one rank fails, the others still get their tables before opdiff.Error is raised.
    """
    if not _is_unset(kwargs.get("suffix")):
        raise ValueError("suffix: is not for compare_distributed, whose files are named by rank; leave it out")
    paths = {
        "target": encode_path("npu_dump_dir", npu_dump_dir),
        "golden": encode_path("bench_dump_dir", bench_dump_dir),
    }
    return _run(paths, output_path, {"auto_analyze": True, **kwargs}, newer_form="xlsx" in kwargs or "config" in kwargs)


# The dumps say which framework wrote them.
ms_compare = pt_compare = compare
ms_compare_distributed = compare_distributed


def _is_unset(value: object) -> bool:
    """These are msprobe's defaults for what is not used."""
    return value is None or value is False or (isinstance(value, (str, Mapping)) and not value)


def _run(paths: dict[str, bytes], output_path: PathLike, keywords: dict[str, Any], newer_form: bool) -> list[Path]:
    texts = {**paths, "output_path": encode_path("output_path", output_path)}
    switches = {"newer_form"} if newer_form else set()
    with ExitStack() as stack:
        for name, value in keywords.items():
            if name not in (*_KEYWORDS, *_NOT_BUILT):
                raise TypeError(f"{name}: is no keyword of msprobe's comparison; use {', '.join(_KEYWORDS)}")
            if _is_unset(value):
                continue
            if name in _NOT_BUILT:
                raise ValueError(f"{name}: is not supported; leave it out, or use msprobe itself for this")
            if name not in _SWITCHES:
                texts[name] = _text_of(name, value, stack)
            elif flag(name, value):
                switches.add(name)
        files, doubts, failures = _core.msprobe_compare(texts, switches, lambda lines: sys.stdout.write(decode(lines)))
    for doubt in doubts:
        warnings.warn(decode(doubt), stacklevel=3)
    if failures:
        raise _core.Error("\n".join(map(decode, failures)))
    return [Path(os.fsdecode(file)) for file in files]


def _text_of(name: str, value: object, stack: ExitStack) -> bytes:
    if name in _FILE_OPTIONAL and value is True:
        return b""
    if name == "data_mapping" and isinstance(value, Mapping):
        # The core reads mappings from YAML files, and JSON is YAML.
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "data_mapping.yaml")
        file.write_text(json.dumps(dict(value), indent=0, ensure_ascii=False), encoding="utf-8")
        return os.fsencode(file)
    if name in _FILES:
        return encode_path(name, value)
    text = filled_text(name, value)
    if name == "suffix" and "/" in text:
        raise ValueError("suffix: holds a slash; give a text for the file's name, and the folder as output_path")
    return encode(text)
