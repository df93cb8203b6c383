# mypy: allow-subclassing-any
"""Sees the calls of modules and functions, and hands them to the step in progress."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache, partial, wraps
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode_temporarily

from opdiff._recorder import backward, collectives, generators, names, quantized, spelling, threads, unwritten, values
from opdiff._recorder.inductor import Graphs, Surroundings
from opdiff._recorder.kernels import Kernels
from opdiff._recorder.options import UNMATCHED
from opdiff._recorder.step import Call, Captures, Step
from opdiff._recorder.tensors import AttributesUnobserved, Unobserved, is_parameter
from opdiff._recorder.writer import Enclosure, Shared, Watcher

_FUSED = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer, torch.nn.TransformerEncoder)
_NOTHING = nullcontext()
_is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", None) or getattr(
    torch._utils, "is_compiling", bool
)


class _Thread(threading.local):
    module: Call | None = None  # The innermost that is running.
    function: Call | None = None  # The call that is running in it.
    blind = False  # Within something that is recorded as a whole.


class _Mode(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        if _is_compiling():
            return func(*args, **(kwargs or {}))
        if _is_ignored(func):
            return func(*args, **kwargs) if kwargs else func(*args)
        return self._tracer.call_function(func, sys._getframe(1), args, kwargs or {})


@lru_cache(maxsize=4096)
def _is_ignored(function: Any) -> bool:
    """Half of all calls only ask for a size or make a view. One written in Python may still have lost a keyword."""
    name = getattr(function, "__name__", "")
    is_noted = name in names.COPIES or unwritten.concerns(name)
    return names.of_function(function) is None and not is_noted and not hasattr(function, "__code__")


def _may_fuse(module: torch.nn.Module) -> bool:
    """These take another kernel, with another result, while any mode is active."""
    if not isinstance(module, _FUSED) or module.training:
        return False
    with AttributesUnobserved():
        return not (torch.is_grad_enabled() and any(weight.requires_grad for weight in module.parameters()))


def _compiles_forward(module: torch.nn.Module) -> bool:
    """Such a method would be compiled once more, for the mode that is active."""
    forward = module.forward
    return hasattr(forward, "_torchdynamo_orig_callable") and not getattr(forward, "_torchdynamo_disable", False)


def _own_parameters(module: torch.nn.Module, compiled: bool) -> values.Slots:
    """Also those of the children that hold parameters for it, and are never called."""
    whole = compiled or isinstance(module, torch.nn.MultiheadAttention)
    named = list(module.named_parameters(recurse=whole))
    if not named and ("_packed_params" in module._modules or "_packed_params" in vars(module)):
        with Unobserved():
            return quantized.packed_weights(module)
    for name, child in () if whole else module._modules.items():
        if isinstance(child, (torch.nn.ParameterList, torch.nn.ParameterDict)):
            named += child.named_parameters(prefix=name)
    return [(key.removeprefix("_orig_mod."), parameter) for key, parameter in named]


def _buffer_versions(module: torch.nn.Module) -> list[tuple[int, int]]:
    with AttributesUnobserved():
        buffers = [buffer for buffer in module._buffers.values() if buffer is not None]
        return [(id(b), 0 if b.is_inference() else b._version) for b in buffers]


class Tracer(Watcher):
    """Module.__call__ is replaced, since hooks would be copied with a model and turn off PyTorch's fused layers."""

    def __init__(self, model: torch.nn.Module, operators: bool, check: bool) -> None:
        self.step: Step | None = None
        self._stems = names.of_modules(model)
        self._mode = _Mode(self) if operators else None
        self._kernels = Kernels(self._place) if check else None
        self._graphs = Graphs(self._surroundings) if operators else None
        self._modules = {stem: module for module, stem in self._stems.values()}
        self._thread = _Thread()
        self._unwritten = unwritten.Unwritten()
        self._coalescing = collectives.Coalescing()

    def open_step(self, number: int, shared: Shared) -> Step:
        return Step(number, shared)

    def enclosure(self) -> Enclosure:
        module = self._thread.module
        return Enclosure(module.forward_name, module.forward) if module else Enclosure()

    def switch_to(self, step: Step | None) -> None:
        self.step = step
        if self._kernels is not None:
            self._kernels.end_step()
        if step is not None and threads.others_run_forward(self._stems):
            step.refuse(threads.UNFINISHED)

    def install(self, undo: ExitStack) -> None:
        def replace(owner: Any, name: str, replacement: Any) -> None:
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, replacement)

        call = torch.nn.Module.__call__

        @wraps(call)
        def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling():
                return call(module, *args, **kwargs)
            # Another thread may end the step while this one waits to enter it.
            while (step := self._watching()) is not None and id(module) in self._stems:
                if step.enter(self._stems[id(module)][1]):
                    try:
                        return self._call_module(step, call, module, args, kwargs)
                    finally:
                        step.leave()
            with self._mode_for(True) if _may_fuse(module) else _NOTHING:
                return call(module, *args, **kwargs)

        replicate = torch.nn.Module._replicate_for_data_parallel

        def replicate_module(module: torch.nn.Module) -> Any:
            if (step := self._watching()) is not None and id(module) in self._stems:
                step.refuse(threads.REPLICATED)
            return replicate(module)

        replace(torch.nn.Module, "__call__", call_module)
        replace(torch.nn.Module, "_replicate_for_data_parallel", replicate_module)
        if self._kernels is not None:
            undo.enter_context(self._kernels)
        if self._graphs is not None:
            undo.callback(self._graphs.close)
        if self._mode is None:
            return
        undo.enter_context(self._mode)
        if dist.is_available():
            for name in collectives.BUFFERS.keys() & vars(dist).keys():
                replace(dist, name, collectives.Replacement(getattr(dist, name), partial(self._call_collective, name)))
            replace(dist.P2POp, "__init__", collectives.unwrapping(dist.P2POp.__init__))
            work = dist.distributed_c10d.Work
            replace(work, "wait", self._noting_wait(work.wait))
            self._coalescing.install(undo)

    def _place(self) -> tuple[Step | None, Call | None]:
        return self.step if self.step and self.step.active else None, self._thread.function or self._thread.module

    def _surroundings(self) -> Surroundings | None:
        step, call = self.step, self._thread.module
        if not (step and step.active and call and call.stem in self._modules) or torch._C._is_tracing():
            return None
        return Surroundings(step, call, self._modules[call.stem], self._hidden(call))

    def _watching(self) -> Step | None:
        step = self.step
        return step if step and step.active and not self._thread.blind and not torch._C._is_tracing() else None

    @contextmanager
    def _hidden(self, module: Call) -> Iterator[None]:
        """Nothing that runs within it is recorded."""
        thread = self._thread
        before = thread.module, thread.blind
        thread.module, thread.blind = module, True
        try:
            yield
        finally:
            thread.module, thread.blind = before

    def _mode_for(self, unwatched: bool) -> Any:
        """The mode is absent from other threads, and from a forward pass that is repeated during the backward one."""
        if not unwatched:
            return self._mode if self._lacks_mode() else _NOTHING
        is_innermost = self._mode is not None and _get_current_function_mode_stack()[-1:] == [self._mode]
        return _pop_mode_temporarily() if is_innermost else _NOTHING

    def _lacks_mode(self) -> bool:
        return self._mode is not None and self._mode not in _get_current_function_mode_stack()

    def _call_module(self, step: Step, run: Any, module: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        thread = self._thread
        call = step.begin(self._stems[id(module)][1], thread.module)
        if call.parent is None and self._lacks_mode() and threads.bypassed_call(self._stems):
            step.refuse(threads.BYPASSED)
        name = call.forward_name
        slots = values.of_arguments(args, kwargs)
        inputs = step.capture_inputs(name, slots) if call.forward.wanted else {}
        graph_inputs = backward.ModuleInputs(slots) if call.backward.wanted and torch.is_grad_enabled() else None
        versions = _buffer_versions(module) if module._buffers else []
        compiled = names.is_compiled(module)
        if self._graphs is not None:
            self._graphs.watch()
        del slots
        draws = generators.Draws(module) if call.parent is None and step.options.tensors else None
        gathered: values.Slots = []
        keeping = self._keep_gathered(step, call, module, gathered) if names.is_fully_sharded(module) else _NOTHING
        unwatched = compiled or _may_fuse(module) or _compiles_forward(module)
        thread.module, thread.blind = call, compiled
        try:
            with keeping, self._mode_for(unwatched):
                result = run(module, *args, **kwargs)
        finally:
            thread.module, thread.blind = call.parent, False
        call.generators = draws.text() if draws else ""
        results = values.of_result(result, values.Reach.CONTAINERS if call.parent else values.Reach.ALL)
        parameters: values.Slots = []
        if step.options.parameters:
            parameters = gathered or _own_parameters(module, compiled)
        if call.forward.wanted:
            # Buffers that the call changes are its state, which is no more exact than an activation.
            constant = step.options.parameters and versions and versions == _buffer_versions(module)
            buffers = list(module.named_buffers(recurse=False)) if constant else []
            weights = self._capture_weights(step, call, [*parameters, *buffers])
            step.write(call, "forward", inputs, step.capture(name + ".output", results), weights)
        call.weights.clear()
        if graph_inputs:
            backward.ModuleGradients(step, call).watch(graph_inputs, results)
        if parameters and step.options.backward and torch.is_grad_enabled() and call.stem not in step.hooked_modules:
            self._watch_parameters(step, call, parameters)
        return result

    def _keep_gathered(self, step: Step, call: Call, module: torch.nn.Module, gathered: values.Slots) -> Any:
        """FSDP's own hook puts the shards back, which are not what the module computes with or gets gradients for."""

        def keep(*_: Any) -> None:
            if not step.options.parameters:
                return
            gathered.extend(_own_parameters(module, names.is_compiled(module)))
            captures = self._capture_weights(step, call, gathered) if call.forward.wanted else {}
            call.weights.update({id(weight): (weight, captures[slot]) for slot, weight in gathered if slot in captures})

        return module.register_forward_hook(keep, prepend=True)

    @staticmethod
    def _capture_weights(step: Step, call: Call, weights: values.Slots) -> Captures:
        captures: Captures = {}
        for slot, weight in weights:
            if id(weight) in call.weights:
                captures[slot] = call.weights[id(weight)][1]
            else:
                captures.update(step.capture(call.forward_name + ".parameters", [(slot, weight)], weights=True))
        return captures

    @staticmethod
    def _watch_parameters(step: Step, call: Call, parameters: values.Slots) -> None:
        step.hooked_modules.add(call.stem)
        if step.options.cover(f"{call.stem}.parameters_grad.0", UNMATCHED).wanted:
            backward.ParameterGradients(step, call).watch(parameters)

    def call_function(self, function: Any, caller: FrameType, args: Any, kwargs: dict[str, Any]) -> Any:
        kwargs = spelling.with_lost_keywords(function, caller, args, kwargs)
        result = self._record_function(function, caller, args, kwargs)
        name = getattr(function, "__name__", "")
        self._unwritten.note(name, args, kwargs, result)
        if name in names.COPIES and args and (step := self._watching()) is not None:
            step.copied(args[0], result)
        return result

    def _record_function(self, function: Any, caller: FrameType, args: Any, kwargs: dict[str, Any]) -> Any:
        known = names.of_function(function)
        if known is None or (step := self._watching()) is None:
            return function(*args, **kwargs)
        family, name = known
        if family == "Distributed":
            if name not in collectives.BUFFERS:
                return function(*args, **kwargs)
            return self._call_collective(name, function, *spelling.as_written(function, caller, args, kwargs))
        slots = values.of_arguments(*spelling.as_written(function, caller, args, kwargs))
        if name == "__getitem__" and not any(isinstance(index, torch.Tensor) for _, index in slots[1:]):
            return function(*args, **kwargs)
        if family == "Tensor":
            name = spelling.method_name(name, caller)
        step.compute()
        call = step.begin(f"{family}.{name}", self._thread.module)
        fills = self._unwritten.is_filled_by(name, args, kwargs)
        read = slots[1:] if fills else slots
        if family == "Torch" and name.endswith("_") and getattr(function, "__module__", "") == "torch.nn.init":
            # What it overwrites may be anything, as in the weights that a lazy module has just allocated.
            read = [(slot, value) for slot, value in slots if not isinstance(value, torch.Tensor)]
        inputs = self._capture_arguments(step, call, read) if call.forward.wanted else {}
        nodes = backward.nodes_of(slots) if call.backward.wanted and torch.is_grad_enabled() else None
        self._thread.function = call
        try:
            result = function(*args, **kwargs)
        finally:
            self._thread.function = None
        in_place = names.writes_in_place(name, kwargs)
        if in_place:
            step.overwrites(inputs)
        results = values.of_result(
            args[0] if result is None and in_place and name != "__setitem__" and args else result
        )
        if in_place or isinstance(result, torch.Tensor) or any(isinstance(part, torch.Tensor) for _, part in results):
            if call.forward.wanted:
                outputs = {} if fills else step.capture(call.forward_name + ".output", results)
                step.write(call, "forward", inputs, outputs)
            if nodes:
                backward.watch_call(step, call, results, nodes)
        return result

    @staticmethod
    def _capture_arguments(step: Step, call: Call, slots: values.Slots) -> Captures:
        if not step.options.parameters:
            slots = [(slot, value) for slot, value in slots if not is_parameter(value)]
        inputs = step.capture_inputs(call.forward_name, slots)
        if call.parent:
            for slot, value in slots:
                if is_parameter(value) and slot in inputs:
                    call.parent.weights[id(value)] = value, inputs[slot]
        return inputs

    def _call_collective(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if _is_compiling() or (step := self._watching()) is None or not dist.is_initialized():
            return function(*args, **kwargs)
        call = step.begin("Distributed." + name, self._thread.module)
        # A rank that is not in a group holds a number in its place.
        takes_part = not isinstance(kwargs.get("group"), int)
        with self._hidden(call):
            if not (call.forward.wanted and takes_part):
                return function(*args, **kwargs)
            collective = collectives.Collective(step, call, function, args, kwargs)
            return self._coalescing.run(collective, partial(function, *args, **kwargs))

    def _noting_wait(self, wait: Any) -> Any:
        def noting_wait(work: object, *args: Any, **kwargs: Any) -> Any:
            result = wait(work, *args, **kwargs)
            if self.step:
                collectives.waited_for(self.step, work)
            return result

        return noting_wait
