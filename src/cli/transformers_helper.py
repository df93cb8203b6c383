"""Holds a dump to a model's folder. The Python package does the work, since the model must run beside the core."""

from __future__ import annotations

import importlib

import opdiff_helper


def compare(target: str, golden: str, output: str, threads: str, colour: str, *options: str) -> list[str]:
    """The options alternate between names and values. Returns the verdict and the screen."""
    package = importlib.import_module("opdiff")
    folders = importlib.import_module("opdiff._lockstep.folders")
    try:
        pairs = list(zip(options[::2], options[1::2]))
        return list(folders.run_command(target, golden, output, int(threads), colour == "1", pairs))
    except (package.Error, package._core.OptionError) as error:
        raise opdiff_helper.Refusal(str(error)) from None


opdiff_helper.serve(compare)
