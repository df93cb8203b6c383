"""Reads the Python wrapper that Inductor generates, for the kernels that it launches and what they read and write.

    buf0 = empty_strided_cpu((24, 160), (160, 1), torch.float32)
    extern_kernels.mm(arg0_1, arg1_1, out=buf0)
    buf1 = buf0; del buf0  # reuse
    cpp_fused_silu_0(buf1)

Only the text tells a buffer that holds a result from one that merely took over a dead buffer's memory, since both are
the same tensor. Here `buf1` is an input as well as an output, because the kernel calls its parameter `in_out_ptr0`.
"""

from __future__ import annotations

import ast
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from opdiff._recorder import names

# These make views or constants, so it changes nothing to evaluate them twice.
_PURE = ("reinterpret_tensor", "device", "min", "max", "math.floor", "math.ceil", "math.trunc", "int", "float")
_ALLOCATES = re.compile(r"empty|alloc")
_SCATTERS = re.compile(r"index_put|index_copy|scatter")
_SCRATCH = ("workspace", "semaphores")
# The later results of these are seeds, padded sums and workspaces, which they need not fill.
_FILLED_RESULTS = {"attention": 1, "rnn": 3, "embedding_bag": 1}


class _Holds(Enum):
    NOTHING = auto()
    EARLIER = auto()  # The result of the buffer that it replaces, which only a kernel that works in place reads.
    PIECES = auto()  # It comes from the user's `empty`, and may be filled only in part.
    RESULT = auto()


class _Use(Enum):
    READ = auto()
    WRITE = auto()
    UPDATE = auto()
    UNTOLD = auto()  # A Triton kernel of the user's own does not say.


@dataclass
class Operand:
    """One argument of a kernel."""

    slot: str
    code: ast.expr
    buffer: str  # The variable that it is or is a view of, if any.
    use: _Use
    whole: str | None = None  # The concatenation that it is a piece of.
    reads: bool = False
    writes: bool = False
    # Whether all its elements have a meaning before and after the call.
    is_input: bool = False
    is_output: bool = False


@dataclass
class Launch:
    name: str
    statement: ast.stmt
    is_fused: bool
    operands: list[Operand]
    result: str | None  # The variable that gets what it returns.
    taken: set[int]  # If that is a tuple, the members that the wrapper uses.
    slot_prefix: str = ""
    stack: str = ""  # Where the user's code made its last node, as Python prints a traceback.


def _buffer_of(code: ast.expr) -> str:
    while isinstance(code, ast.Call) and ast.unparse(code.func) == "reinterpret_tensor":
        code = code.args[0]
    return code.id if isinstance(code, ast.Name) else ""


def _is_pure(code: ast.expr) -> bool:
    return all(ast.unparse(node.func) in _PURE for node in ast.walk(code) if isinstance(node, ast.Call))


def _triton_use(parameter: str) -> _Use:
    return {"in_out_ptr": _Use.UPDATE, "out_ptr": _Use.WRITE}.get(parameter.rstrip("0123456789"), _Use.READ)


def _cpp_use(parameter: str) -> _Use:
    if "*" not in parameter or parameter.split()[0] == "const":
        return _Use.READ
    return _Use.UPDATE if "in_out_ptr" in parameter else _Use.WRITE


def fused_kernels(tree: ast.Module) -> dict[str, list[_Use]]:
    """What each kernel that the wrapper defines does with each of its parameters."""
    kernels: dict[str, list[_Use]] = {}
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef) and statement.decorator_list:
            name, triton = statement.name, [argument.arg for argument in statement.args.args]
        elif isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call):
            name = ast.unparse(statement.targets[0])
            texts = [part.value for part in statement.value.args if isinstance(part, ast.Constant)]
            text = "\n".join(part for part in texts if isinstance(part, str))
            if found := re.search(r'extern "C"[^(;]*\bvoid\s+\w+\(([^)]*)\)', text):
                kernels[name] = [_cpp_use(parameter) for parameter in found[1].split(",")]
            if not (found := re.search(r"@triton_heuristics.*?^def \w+\(([^)]*)\)", text, re.DOTALL | re.MULTILINE)):
                continue
            triton = [parameter.partition(":")[0].strip() for parameter in found[1].split(",")]
        else:
            continue
        tells = any("out_ptr" in parameter for parameter in triton)
        kernels[name] = [_triton_use(parameter) if tells else _Use.UNTOLD for parameter in triton]
    return kernels


def _operator(callee: str) -> tuple[str, set[str]] | None:
    """The name of a library's kernel, and the positions and keywords of the arguments that it writes to."""
    if callee.startswith("extern_kernels."):
        return callee, {"out"}
    path = callee.removeprefix("torch.ops.").split(".")
    if not callee.startswith(("torch.ops.", "aten.")) or len(path) < 2:
        return None
    function: Any = torch.ops
    for part in path:
        function = getattr(function, part)
    if names.of_function(function) is None:
        return None
    written = {"out", "0"} if path[1].endswith("_") else {"out"}
    if isinstance(function, torch._ops.OpOverload):
        arguments = enumerate(function._schema.arguments)
        changed = [(str(place), taken.name) for place, taken in arguments if taken.is_write]
        written = {slot for slots in changed for slot in slots}
    return f"{path[0]}.{path[1]}", written


def _leaves(slot: str, code: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(code, (ast.List, ast.Tuple)):
        for place, item in enumerate(code.elts):
            yield from _leaves(f"{slot}.{place}", item)
    elif _is_pure(code) and not isinstance(code, ast.Starred):
        yield slot, code


def _statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, (ast.With, ast.If, ast.While, ast.For)):
            yield from _statements([*statement.body, *getattr(statement, "orelse", [])])
        else:
            yield statement


class Reader:
    """Follows the buffers through one function of the wrapper. `has_empty` says that the user's code calls `empty`."""

    def __init__(self, kernels: Mapping[str, list[_Use]], lines: Sequence[str], has_empty: bool) -> None:
        self._kernels, self._lines, self._has_empty = kernels, lines, has_empty
        self._holds: dict[str, _Holds] = {}  # Arguments and constants are absent.
        self._wholes: dict[str, str] = {}
        self._deleted: set[str] = set()
        self._tuples: dict[str, Launch] = {}

    def read(self, function: ast.FunctionDef) -> list[Launch]:
        launches = []
        for statement in _statements(function.body):
            if isinstance(statement, ast.Delete):
                self._deleted.update(map(_buffer_of, statement.targets))
            elif isinstance(statement, (ast.Assign, ast.Expr)):
                target = _buffer_of(statement.targets[0]) if isinstance(statement, ast.Assign) else ""
                if isinstance(statement.value, ast.Call) and (
                    launch := self._launch(statement, statement.value, target)
                ):
                    self._follow(launch)
                    launches.append(launch)
                elif target:
                    self._assign(target, statement.value, self._lines[statement.lineno - 1])
        # Another compilation gives the same names to kernels that keep other values, which must not pair by position.
        digest = zlib.crc32(ast.dump(function).encode())
        for launch in launches:
            launch.slot_prefix = f"g{digest:08x}." if launch.is_fused else ""
        return launches

    def _held_by(self, buffer: str) -> _Holds:
        return self._holds.get(buffer, _Holds.RESULT)

    def _assign(self, target: str, value: ast.expr, line: str) -> None:
        source = _buffer_of(value)
        if source and line.endswith("# reuse"):
            earlier = {_Holds.RESULT: _Holds.EARLIER, _Holds.PIECES: _Holds.PIECES}
            self._holds[target] = earlier.get(self._held_by(source), _Holds.NOTHING)
        elif source and line.endswith("# alias"):
            self._holds[target], self._wholes[target] = _Holds.NOTHING, self._wholes.get(source, source)
        elif source:
            self._holds[target] = self._held_by(source)
        elif isinstance(value, ast.Call) and _ALLOCATES.search(ast.unparse(value.func)):
            self._holds[target] = _Holds.NOTHING
        elif isinstance(value, ast.Subscript) and (launch := self._tuples.get(_buffer_of(value.value))):
            most = min((count for word, count in _FILLED_RESULTS.items() if word in launch.name), default=None)
            place = ast.literal_eval(value.slice)
            if most is None or place < most:
                launch.taken.add(place)
            else:
                self._holds[target] = _Holds.NOTHING

    def _launch(self, statement: ast.stmt, call: ast.Call, target: str) -> Launch | None:
        callee = ast.unparse(call.func)
        name = callee.removesuffix(".run")
        given = [(str(place), code) for place, code in enumerate(call.args)]
        if is_fused := name in self._kernels:
            uses = {str(place): use for place, use in enumerate(self._kernels[name])}
        elif known := _operator(callee):
            name, uses = known[0], dict.fromkeys(known[1], _Use.WRITE)
            given += [(keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg]
        else:
            return None
        operands = [
            Operand(slot, leaf, _buffer_of(leaf), uses.get(head, _Use.READ))
            for head, code in given
            for slot, leaf in _leaves(head, code)
            if not _buffer_of(leaf).startswith(_SCRATCH)
        ]
        return Launch(name, statement, is_fused, operands, target or None, set())

    def _note_reading(self, operand: Operand, is_fused: bool, made: set[str]) -> None:
        held = self._held_by(operand.buffer)
        operand.reads = held in (_Holds.RESULT, _Holds.PIECES)
        if operand.use is _Use.UPDATE:
            operand.reads = held is not _Holds.NOTHING
            operand.is_input = held in (_Holds.EARLIER, _Holds.RESULT)
        elif operand.writes:  # It may change a part of an earlier kernel's result, as a scatter does.
            operand.is_input = self._holds.get(operand.buffer) is _Holds.RESULT
        elif operand.buffer not in made or operand.buffer not in self._wholes.values():
            # That leaves out a concatenation whose pieces the same kernel writes before it reads the whole.
            operand.is_input = held is _Holds.RESULT or (held is _Holds.PIECES and not is_fused)

    def _may_leave_holes(self, launch: Launch, made: set[str]) -> bool:
        """A library's kernel computes with all that it is given, but others may pass unwritten elements on."""
        scatters = _SCATTERS.search(launch.name) is not None
        for operand in launch.operands if launch.is_fused or scatters else ():
            held = self._held_by(operand.buffer)
            if held is _Holds.PIECES or (not operand.reads and (scatters or operand.buffer not in made)):
                return True
        return False

    def _follow(self, launch: Launch) -> None:
        for operand in launch.operands:
            is_blank = self._held_by(operand.buffer) is not _Holds.RESULT
            operand.writes = operand.use in (_Use.WRITE, _Use.UPDATE) or (operand.use is _Use.UNTOLD and is_blank)
        written = [operand for operand in launch.operands if operand.writes]
        made = {self._wholes.get(operand.buffer, operand.buffer) for operand in written}
        made.update(operand.buffer for operand in written)
        for operand in launch.operands:
            self._note_reading(operand, launch.is_fused, made)
        has_holes = self._has_empty and self._may_leave_holes(launch, made)
        for operand in written:
            operand.is_output = not has_holes
            self._holds[operand.buffer] = _Holds.PIECES if has_holes else _Holds.RESULT
            if whole := self._wholes.get(operand.buffer):
                if self._holds.get(whole) is not _Holds.PIECES:
                    self._holds[whole] = self._holds[operand.buffer]
                operand.whole = None if whole in self._deleted else whole
        if launch.result:
            self._tuples[launch.result] = launch


def add_stacks(launches: Sequence[Launch], stacks: Sequence[tuple[int, str | None]]) -> None:
    """Inductor notes a stack at the line where it begins each node, in the order of the lines.

    It holds C++ loops back to join them, and emits their kernel only after it has begun the node that ends the group.
    """
    waiting, own = list(reversed(stacks)), []
    for launch in launches:
        found = []
        while waiting and waiting[-1][0] <= launch.statement.lineno:
            found.append(waiting.pop()[1] or "")
        own.append(found)
    for place, launch in enumerate(launches):
        if place + 1 < len(own) and not own[place + 1] and len(own[place]) > 1:
            own[place + 1].append(own[place].pop())
        launch.stack = next(filter(None, reversed(own[place])), "")
