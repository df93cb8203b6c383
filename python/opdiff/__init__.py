"""Compare two runs of a neural network, and name the operator that introduces the error."""

import importlib as _importlib
import typing as _typing

from opdiff import _core
from opdiff._compare import assert_close, compare
from opdiff._core import Error
from opdiff._load import load
from opdiff._result import Result

if _typing.TYPE_CHECKING:
    from opdiff._recorder import compare_models, record

__all__ = ["Error", "Result", "assert_close", "compare", "compare_models", "load", "record"]
__version__: str = _core.version


def __getattr__(name: str) -> object:
    # The recorder needs PyTorch, which is optional and takes seconds to import.
    if name in ("compare_models", "record"):
        return getattr(_importlib.import_module("opdiff._recorder"), name)
    raise AttributeError(f"module 'opdiff' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
