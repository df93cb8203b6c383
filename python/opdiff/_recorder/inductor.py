"""Records the kernels that a graph of `torch.compile` launches, and leaves the compiler alone.

While a graph runs, the functions of its Python wrapper have a copy of their code with one more call before and after
each launch. So it makes no difference when the graph was compiled, or whether it came from a cache.
"""

from __future__ import annotations

import ast
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff._recorder import homes, launches, tensors, values
from opdiff._recorder.homes import Flow, Homes
from opdiff._recorder.launches import Launch
from opdiff._recorder.step import Call, Captured, Captures, Step
from opdiff._recorder.tensors import Place, place_of

_GRAPHS = "torch._inductor.output_code"
_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_CALLS_EMPTY = re.compile(r"torch\.ops\.\w+\.(new_)?empty")
_PLACEHOLDER = "the recorder"


@dataclass
class _Kernel:
    """One launch that has begun."""

    launch: Launch
    call: Call
    flow: Flow
    inputs: Captures = field(default_factory=dict)
    outputs: Captures = field(default_factory=dict)
    written: list[Captured] = field(default_factory=list)
    weights: list[tuple[torch.Tensor, set[homes.Path]]] = field(default_factory=list)  # Those that it may copy.


def _place(value: object) -> Place | None:
    if isinstance(value, torch.Tensor):
        with tensors.Unobserved(), suppress(RuntimeError):  # Some layouts have no storage.
            return place_of(value) if value.numel() else None
    return None


class _Run:
    """One run of a graph. Tensors are stored at once, but the records wait, as later kernels tell a kernel's module."""

    def __init__(self, step: Step, parent: Call, module: torch.nn.Module) -> None:
        self._step, self._parent = step, parent
        with tensors.Unobserved():
            self._homes = Homes(module)
        self._kernels: list[_Kernel] = []
        self._open: list[tuple[_Kernel, Sequence[Any]]] = []
        # By storage, the buffer that lies in it and the kernels that have written to that.
        self._writers: dict[StorageWeakRef, tuple[str, set[int]]] = {}
        self._unread: set[StorageWeakRef] = set()

    def before(self, launch: Launch, given: Sequence[Any]) -> None:
        step = self._step
        kernel = _Kernel(launch, step.begin("Inductor." + launch.name, self._parent), Flow(launch.is_fused))
        self._open.append((kernel, given))
        for operand, value in zip(launch.operands, given):
            place = _place(value)
            owners = self._homes.owners(place) if place and operand.reads else set()
            kernel.flow.owners |= owners
            if owners and launch.is_fused:
                kernel.weights.append((value, owners))
            if place and operand.reads and place[0] in self._writers:
                kernel.flow.producers |= self._writers[place[0]][1]
                self._unread.discard(place[0])
            elif place and operand.reads and not owners:
                kernel.flow.meets_outside = True
            is_shown = isinstance(value, torch.Tensor) or not launch.is_fused
            if kernel.call.forward.wanted and operand.is_input and is_shown and (step.options.parameters or not owners):
                prefix = kernel.call.name("forward") + ".input"
                slots = [(launch.slot_prefix + operand.slot, value)]
                kernel.inputs.update(step.capture(prefix, slots, weights=bool(owners)))

    def after(self, wholes: dict[str, torch.Tensor], result: object) -> None:
        kernel, given = self._open.pop()
        launch = kernel.launch
        outputs: dict[str, Any] = {}
        pieces: dict[str, list[str]] = {}
        for operand, value in zip(launch.operands, given):
            if operand.writes:
                self._note_write(kernel, operand.whole or operand.buffer, value)
            if operand.is_output and isinstance(value, torch.Tensor):
                outputs[operand.buffer] = value
                pieces.setdefault(operand.whole or "", []).append(operand.buffer)
        with tensors.Unobserved():
            for name, whole in wholes.items():
                if name in pieces and sum(outputs[piece].numel() for piece in pieces[name]) == whole.numel():
                    outputs = {key: value for key, value in outputs.items() if key not in pieces[name]}
                    outputs[name] = whole
        returned = [result[place] for place in sorted(launch.taken)] if isinstance(result, (tuple, list)) else [result]
        returned = tensors.tensors_in(returned)
        for value in returned:
            self._note_write(kernel, launch.result or "", value)
        if kernel.call.forward.wanted:
            slots = [
                (f"{launch.slot_prefix}{place}", value) for place, value in enumerate([*returned, *outputs.values()])
            ]
            kernel.outputs = self._step.capture(kernel.call.name("forward") + ".output", slots)
        kernel.weights.clear()
        self._kernels.append(kernel)

    def _note_write(self, kernel: _Kernel, buffer: str, value: Any) -> None:
        if (place := _place(value)) is not None:
            self._homes.note_write(place, value, kernel.weights)
            earlier, writers = self._writers.get(place[0], ("", set()))
            self._writers[place[0]] = buffer, {len(self._kernels), *(writers if earlier == buffer else ())}
            self._unread.add(place[0])
            kernel.written.append(self._step.locate(value))

    def finish(self, results: object) -> None:
        step = self._step
        for _, value in values.of_result(results):
            if (place := _place(value)) and place[0] in self._unread:
                for writer in self._writers[place[0]][1]:
                    self._kernels[writer].flow.meets_outside = True
        start = self._parent.stem.split(".")[1:-1]
        for kernel, home in zip(self._kernels, self._homes.find([kernel.flow for kernel in self._kernels])):
            call = kernel.call
            call.module = ".".join([*start, *home])
            if call.site is not None:
                frames = [(file, int(line), name) for file, line, name in _FRAME.findall(kernel.launch.stack)]
                call.site = step.site_within(self._parent.site, frames[::-1])
            step.with_producers(kernel.inputs)
            for written in kernel.written:
                step.overwrites({"out": written})
            if call.forward.wanted:
                step.write(call, "forward", kernel.inputs, kernel.outputs)


class _Running(threading.local):
    run: _Run | None = None


class _Probe:
    """What the copied code calls. Another thread that runs the same graph meanwhile passes through."""

    def __init__(self, found: list[Launch], running: _Running) -> None:
        self._launches, self._running = found, running

    def before(self, number: int, *given: Any) -> None:
        if self._running.run is not None:
            self._running.run.before(self._launches[number], given)

    def after(self, wholes: dict[str, torch.Tensor], result: object) -> None:
        if self._running.run is not None:
            self._running.run.after(wholes, result)


class _Probing(ast.NodeTransformer):
    def __init__(self, found: list[Launch]) -> None:
        self._launches = {launch.statement: (number, launch) for number, launch in enumerate(found)}

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt) or node not in self._launches:
            return self.generic_visit(node)
        number, launch = self._launches[node]
        given = ", ".join(ast.unparse(operand.code) for operand in launch.operands)
        wholes = ", ".join(f"{operand.whole!r}: {operand.whole}" for operand in launch.operands if operand.whole)
        before, after = ast.parse(
            f"{_PLACEHOLDER!r}.before({number}, {given})\n{_PLACEHOLDER!r}.after({{{wholes}}}, {launch.result})"
        ).body
        for part in (*ast.walk(before), *ast.walk(after)):
            ast.copy_location(part, node)
        return [before, node, after]


def _codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes(constant)


def _probed_codes(graph: Any, path: str, running: _Running) -> dict[CodeType, CodeType]:
    """The copy of each function that launches kernels, by its code. So one that differs from the file has none."""
    source = Path(path).read_text(encoding="utf-8")
    tree, lines = ast.parse(source), source.split("\n")
    kernels = launches.fused_kernels(tree)
    has_empty = _CALLS_EMPTY.search(getattr(graph, "inductor_post_grad_graph_str", "torch.ops.aten.empty")) is not None
    members = [member for node in tree.body for member in (node.body if isinstance(node, ast.ClassDef) else [node])]
    functions = [node for node in members if isinstance(node, ast.FunctionDef) and not node.decorator_list]
    found = [launch for node in functions for launch in launches.Reader(kernels, lines, has_empty).read(node)]
    launches.add_stacks(found, graph.cache_linemap or [])
    plain = compile(tree, path, "exec", dont_inherit=True)
    probed = compile(_Probing(found).visit(tree), path, "exec", dont_inherit=True)
    probe = _Probe(found, running)
    # As a constant, the probe needs no name among the wrapper's globals.
    return {
        old: new.replace(co_consts=tuple(probe if value == _PLACEHOLDER else value for value in new.co_consts))
        for old, new in zip(_codes(plain), _codes(probed))
        if _PLACEHOLDER in new.co_consts
    }


def _wrappers(graph: Any) -> list[dict[str, Any]]:
    """The globals of the graph's wrapper, which is loaded once for each set of constants."""
    own = getattr(graph.current_callable, "__globals__", {})
    if own.get("key") == graph.cache_key:
        return [own]
    loaded = sys.modules["torch._inductor.codecache"].PyCodeCache.modules
    return [vars(module) for module in loaded if module.key == graph.cache_key]


class Surroundings(NamedTuple):
    """The module in which a graph runs."""

    step: Step
    call: Call
    module: torch.nn.Module
    hidden: AbstractContextManager[None]  # Within it, the tracer records no calls.


class Graphs:
    def __init__(self, surroundings: Callable[[], Surroundings | None]) -> None:
        self._surroundings = surroundings
        self._running = _Running()
        self._codes: dict[str, dict[CodeType, CodeType]] = {}
        self._is_watching = False
        self._undo = ExitStack()

    def close(self) -> None:
        self._is_watching = True  # A call that is still running on another thread must not begin to watch.
        self._undo.close()

    def watch(self) -> None:
        """Inductor takes seconds to import, so this waits until `torch.compile` has imported it."""
        if self._is_watching or _GRAPHS not in sys.modules:
            return
        self._is_watching = True
        with suppress(AttributeError, KeyError):
            kind = sys.modules[_GRAPHS].CompiledFxGraph
            call = vars(kind)["__call__"]
            self._undo.callback(setattr, kind, "__call__", call)
            kind.__call__ = lambda graph, *args, **kwargs: self._run(graph, lambda: call(graph, *args, **kwargs))

    def _swaps(self, graph: Any) -> list[tuple[FunctionType, CodeType]]:
        # A CUDA graph replays its kernels without Python, and nothing may be read while it is captured.
        if graph.fx_kwargs.get("is_backward") or graph.cudagraph_info is not None:
            return []
        swaps = []
        for wrapper in _wrappers(graph):
            if graph.cache_key not in self._codes:
                self._codes[graph.cache_key] = {}
                self._codes[graph.cache_key] = _probed_codes(graph, wrapper["__file__"], self._running)
            codes = self._codes[graph.cache_key]
            functions = [getattr(wrapper["call"], "__func__", None), *wrapper.values()]
            swaps += [(f, codes[f.__code__]) for f in functions if type(f) is FunctionType and f.__code__ in codes]
        return swaps

    def _run(self, graph: Any, call: Callable[[], Any]) -> Any:
        swaps = []
        around = self._surroundings() if self._running.run is None else None
        if around is not None:
            with suppress(Exception):  # These are PyTorch's internals. If they have changed, the module is one record.
                swaps = self._swaps(graph)
        if not swaps or around is None:
            return call()
        run, results = _Run(around.step, around.call, around.module), None
        with around.hidden, ExitStack() as undo:
            for function, code in swaps:
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
            self._running.run = run
            try:
                results = call()
            finally:
                self._running.run = None
                run.finish(results)
        return results
