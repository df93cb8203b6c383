"""Compare two runs of a neural network, and name the operator that introduces the error."""

import typing as _typing
from importlib import import_module as _import_module
from importlib.machinery import PathFinder as _PathFinder

from opdiff import _core
from opdiff import msprobe as msprobe  # Not in __all__, where `import *` would hide the real msprobe.
from opdiff._compare import assert_close, compare
from opdiff._core import Error
from opdiff._load import load
from opdiff._recorder.recording import Recording, record
from opdiff._recorder.taps import tap
from opdiff._result import Result

if _typing.TYPE_CHECKING:
    from opdiff._models import check, compare_models
    from opdiff._recorder.references import register_reference

__all__ = [
    "Error",
    "Recording",
    "Result",
    "assert_close",
    "check",
    "compare",
    "compare_models",
    "load",
    "record",
    "register_reference",
    "tap",
]
__version__: str = _core.version

if not _typing.TYPE_CHECKING:
    # These need PyTorch, which is optional and takes seconds to import.
    _WITH_TORCH = {"register_reference": "_recorder.references", "check": "_models", "compare_models": "_models"}
    if _PathFinder.find_spec("torch") is None:
        __all__ = [name for name in __all__ if name not in _WITH_TORCH]

    def __getattr__(name):
        if name in _WITH_TORCH:
            try:
                _import_module("torch")
            except ModuleNotFoundError as error:
                raise ImportError(f"{name} needs PyTorch; run: pip install 'opdiff[torch]'") from error
            return getattr(_import_module(f"opdiff.{_WITH_TORCH[name]}"), name)
        raise AttributeError(f"module 'opdiff' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
