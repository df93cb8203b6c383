"""Tells how the caller wrote a call.

PyTorch hands a mode `a + b` as `add`, and a Python function's optional arguments as keywords. Dumps name a record and
its slots as the source has them, so the calling instruction is consulted. Where it tells nothing, PyTorch's form stays.
"""

from __future__ import annotations

import dis
import inspect
import os
from functools import cache, lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "matmul", "pow", "eq", "ne", "lt", "le", "gt", "ge")},
    **{"div": "truediv", "remainder": "mod", "floor_divide": "floordiv"},
}
_SYMBOLS = {
    **{name: f"__{symbol}__" for name, symbol in _OPERATORS.items()},
    **{f"{name}_": f"__i{symbol}__" for name, symbol in _OPERATORS.items()},
}
_RELAY_FILES = tuple(os.path.join("torch", name) for name in ("overrides.py", "_tensor.py", "_jit_internal.py"))


class _Instruction(NamedTuple):
    is_operator: bool = False
    positional: int | None = None
    keywords: tuple[str, ...] = ()


@lru_cache(maxsize=1 << 14)
def _instruction(code: CodeType, offset: int) -> _Instruction:
    before: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if instruction.offset > offset:
            break
        if instruction.opname != "EXTENDED_ARG" and not (instruction.opname == "CALL" and _ends(before, "PRECALL")):
            before.append(instruction)
    name, count = before[-1].opname, before[-1].arg or 0
    if name.startswith(("BINARY_", "INPLACE_", "COMPARE_OP")):
        return _Instruction(is_operator=True)
    if name not in ("CALL", "PRECALL", "CALL_FUNCTION", "CALL_METHOD", "CALL_FUNCTION_KW", "CALL_KW"):
        return _Instruction()
    named = name.endswith("_KW") or _ends(before[:-1], "KW_NAMES")
    keywords = code.co_consts[before[-2].arg or 0] if named else ()
    return _Instruction(False, count - len(keywords), keywords) if isinstance(keywords, tuple) else _Instruction()


def _ends(instructions: list[dis.Instruction], name: str) -> bool:
    return bool(instructions) and instructions[-1].opname == name


def _calling_instruction(frame: FrameType | None, own: CodeType | None = None) -> _Instruction:
    while frame is not None:
        code = frame.f_code
        if code is not own and code.co_name != "__torch_function__" and not code.co_filename.endswith(_RELAY_FILES):
            return _instruction(code, frame.f_lasti)
        frame = frame.f_back
    return _Instruction()


def method_name(name: str, caller: FrameType) -> str:
    return _SYMBOLS[name] if name in _SYMBOLS and _calling_instruction(caller).is_operator else name


def _python_frame(caller: FrameType) -> FrameType | None:
    """That of the Python function that handed its call over, if one did."""
    return caller.f_back if caller.f_code is torch.overrides.handle_torch_function.__code__ else None


def with_lost_keywords(
    function: Any, caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Some of PyTorch's functions forget an argument when they hand a call to a mode, which would change the result."""
    frame = _python_frame(caller)
    if frame is None or frame.f_code is not getattr(function, "__code__", None):
        return kwargs
    code = frame.f_code
    names = code.co_varnames[min(len(args), code.co_argcount) : code.co_argcount + code.co_kwonlyargcount]
    return {**kwargs, **{name: frame.f_locals[name] for name in names if name not in kwargs}}


@cache
def _defaults(function: Any) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


def as_written(function: Any, caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    frame = _python_frame(caller)
    if frame is None or frame.f_code.co_flags & inspect.CO_VARARGS or not inspect.isfunction(function):
        return args, kwargs
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    _, count, keywords = _calling_instruction(frame, frame.f_code)
    values = {**dict(zip(names, args)), **kwargs}
    if count is None or len(args) > len(names) or count > len(names):
        return args, kwargs
    if names[:1] == ("self",):
        count += 1
    if not all(name in values for name in (*names[:count], *keywords)):
        return args, kwargs
    positional = tuple(values.pop(name) for name in names[:count])
    defaults = _defaults(function)
    return positional, {
        name: value for name, value in values.items() if name in keywords or value is not defaults.get(name, values)
    }
