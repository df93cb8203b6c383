"""compare and assert_close."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opdiff import _core
from opdiff._options import Options, in_python_terms, read_options
from opdiff._result import PASSING, Result, Verdict
from opdiff._sides import GoldenModel, make_sides, named_side
from opdiff._text import PATH_TYPES, decode, encode_path, wrong_type

if TYPE_CHECKING:
    from typing_extensions import Unpack

_core.set_python(os.fsencode(sys.executable or ""))


def compare(target: object, golden: object, **options: Unpack[Options]) -> Result:
    """Compares `target`, the run under test, with `golden`, the one that is trusted.

    Each is a path that the opdiff command takes, a NumPy array, a torch tensor on any device, a number, or dicts,
    lists and tuples of those tensors. No option is needed: the limits follow from the dtypes.

    If the target is a recording or a dump with tensors, the golden may also be a torch.nn.Module, or the folder of a
    model of transformers. It then runs in lockstep, on the target's own tensors, and is left as it was.

    The options are the command's flags, with underscores:
      include, ignore, explain: a pattern, or a list of them, such as "layers.3" or "*_proj".
      steps, ranks: an int, a list of them, or a str such as "0,2-5".
      precision: what the target ran in, if it is stored wider. quantized: "int8", "int4", "fp8" or "none".
      rel_l2, rtol, atol, cosine, exact: limits of your own.
      tolerance: limits by pattern, such as {"mlp": {"rel_l2": 0.05}, "ids": "exact"}.
      settings, data_mapping, cell_mapping, api_mapping, layer_mapping, matmul, pairs: paths of YAML files.
      graph, quant_graph, golden_graph: paths, for Ascend operator dumps.
      input_data, input_shape, shape_range, samples, seed, target_provider, golden_provider, optimization,
      extract, output_size, device: how to run two models.
      healthy: a third run, known to be sound in the target's precision, whose errors set the limits.
      error_budget: for a golden model, the error of its outputs for which `keep_wide` names layers.
      threads: all cores by default.

    Raises TypeError or ValueError for a wrong argument, and opdiff.Error for a bad file.
    """
    return run_with_files(target, _as_golden(target, golden), options)


def assert_close(target: object, golden: object, **options: Unpack[Options]) -> None:
    """Raises AssertionError, with the diagnosis, unless the two are identical or differ by rounding alone.

    It takes what `compare` takes. What was not compared never passes, so a key that only one side has fails, unless
    it is left out with `ignore` or `include`. So do shapes that differ by more than axes of size 1. The warnings of a
    comparison that passes are issued as UserWarning.
    """
    __tracebackhide__ = True
    verdict, text, doubts, _, reshaped = _run(target, _as_golden(target, golden), options, with_files=False)
    if verdict not in PASSING:
        raise AssertionError(text)
    if reshaped:
        more = f" (and {len(reshaped) - 1:,} more)" if len(reshaped) > 1 else ""
        raise AssertionError(f"{decode(reshaped[0])}{more}; the elements agree in flat order, so reshape one side")
    for doubt in doubts:
        warnings.warn(in_python_terms(decode(doubt)), stacklevel=2)


def _as_golden(target: object, golden: object) -> object:
    """What runs a model in lockstep, if the golden is one. The modules that do so import PyTorch."""
    if golden is None:
        raise wrong_type("golden", golden, "a path, tensors or a model; to do without a golden, use opdiff.check")
    if not isinstance(target, PATH_TYPES):
        return golden
    if isinstance(golden, getattr(sys.modules.get("torch.nn"), "Module", ())):
        lockstep = import_module("opdiff._lockstep.golden")
        if (reason := lockstep.why_unfit(golden)) is not None:
            raise ValueError(f"golden: cannot run in lockstep, since {reason}; record it, and give that recording")
        return lockstep.Golden(golden)
    if isinstance(golden, PATH_TYPES) and _core.needs_transformers(
        encode_path("target", target), encode_path("golden", golden)
    ):
        return import_module("opdiff._lockstep.folders").FolderGolden(os.fsdecode(golden))
    return golden


def run_with_files(target: object, golden: object, options: Mapping[str, object]) -> Result:
    """The golden may be what runs a model in lockstep, or None."""
    verdict, text, _, files, _ = _run(target, golden, options, with_files=True)
    return Result(verdict, text, files)


def _run(
    target: object, golden: Any, options: Mapping[str, object], with_files: bool
) -> tuple[Verdict, str, list[bytes], dict[str, bytes], list[bytes]]:
    texts, threads = read_options(options)
    try:
        if isinstance(golden, GoldenModel):
            compare_with = import_module("opdiff._lockstep.ports").compare_with
            found = compare_with(golden, encode_path("target", target), texts, threads, with_files)
        elif golden is None:
            found = _core.compare(
                named_side(encode_path("target", target)), named_side(b""), texts, threads, with_files
            )
        else:
            sides = make_sides(target, golden)
            healthy = options.get("healthy")
            third = None if healthy is None else make_sides(healthy, golden, "healthy")[0]
            found = _core.compare(*sides, texts, threads, with_files, third)
    except _core.OptionError as error:
        raise ValueError(in_python_terms(str(error))) from None
    except _core.Error as error:
        raise _core.Error(in_python_terms(str(error))) from None
    verdict, screen, doubts, files, reshaped = found
    return verdict, in_python_terms(decode(screen)).rstrip("\n"), doubts, files, reshaped
