"""Compare two runs of a neural network, and name the operator that introduces the error."""

import typing as _typing
from importlib import import_module as _import_module
from importlib.machinery import PathFinder as _PathFinder

from opdiff import _core
from opdiff import msprobe as msprobe  # Not in __all__, where `import *` would hide the real msprobe.
from opdiff._compare import assert_close, compare
from opdiff._core import Error
from opdiff._load import load
from opdiff._result import Result

if _typing.TYPE_CHECKING:
    from opdiff._recorder import Recording, compare_models, record

__all__ = ["Error", "Recording", "Result", "assert_close", "compare", "compare_models", "load", "record"]
__version__: str = _core.version

if not _typing.TYPE_CHECKING:
    # These need PyTorch, which is optional and takes seconds to import.
    _RECORDER = ("Recording", "compare_models", "record")
    if _PathFinder.find_spec("torch") is None:
        __all__ = [name for name in __all__ if name not in _RECORDER]

    def __getattr__(name):
        if name in _RECORDER:
            return getattr(_import_module("opdiff._recorder"), name)
        raise AttributeError(f"module 'opdiff' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
