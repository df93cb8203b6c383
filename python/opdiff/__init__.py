"""Compare two runs of a neural network, and name the operator that introduces the error."""

import importlib
from typing import TYPE_CHECKING

from opdiff import _core
from opdiff._core import Error

if TYPE_CHECKING:
    from opdiff._recorder import compare_models, record

__all__ = ["Error", "compare_models", "record"]
__version__: str = _core.version


def __getattr__(name: str) -> object:
    # The recorder needs PyTorch, which is optional and takes seconds to import.
    if name in ("compare_models", "record"):
        return getattr(importlib.import_module("opdiff._recorder"), name)
    raise AttributeError(f"module 'opdiff' has no attribute {name!r}")
