"""Records the functions of torch.distributed, which write their results into their arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from opdiff._recorder import values
from opdiff._recorder.step import Call, Captured, Captures, Step

# The argument of each that holds nothing yet.
BUFFERS = {
    **dict.fromkeys(["all_reduce", "reduce", "broadcast", "send", "isend", "batch_isend_irecv"], ""),
    **dict.fromkeys(["recv", "irecv", "scatter"], "tensor"),
    **dict.fromkeys(["all_gather_into_tensor", "all_gather_single", "_all_gather_base"], "output_tensor"),
    **dict.fromkeys(["reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single"], "output"),
    **dict.fromkeys(["_reduce_scatter_base", "all_to_all_single"], "output"),
    "all_gather": "tensor_list",
    "gather": "gather_list",
    "all_to_all": "output_tensor_list",
}
_MOST_UNFINISHED = 1024


class Replacement:
    """Stands in for a function, and equals it, since P2POp checks its operation by comparing."""

    def __init__(self, function: Callable[..., Any], run: Callable[..., Any]) -> None:
        self.__wrapped__, self._run = function, run

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.__wrapped__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == (other.__wrapped__ if isinstance(other, Replacement) else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def unwrapping(initialize: Callable[..., None]) -> Callable[..., None]:
    """For P2POp, whose operation must be PyTorch's own function."""

    def initialize_unwrapped(transfer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(transfer, *args, **kwargs)
        if isinstance(transfer.op, Replacement):
            transfer.op = transfer.op.__wrapped__

    return initialize_unwrapped


def _describe_group(group: Any) -> dict[str, Any]:
    try:
        ranks = dist.get_process_group_ranks(group)
    except (KeyError, ValueError, RuntimeError):  # The group was made without torch.distributed.
        ranks = None
    return {"type": "torch.ProcessGroup", "group_ranks": ranks}


def _outline(tensor: torch.Tensor) -> dict[str, Any]:
    return {"type": "torch.Tensor", "dtype": str(tensor.dtype), "shape": list(tensor.shape)}


def _capture(step: Step, prefix: str, slots: values.Slots) -> Captures:
    captures: Captures = {}
    for slot, value in slots:
        if isinstance(value, dist.P2POp):
            # The description stays the same object, as its statistics may arrive later.
            description = step.describe(f"{prefix}.{slot}", value.tensor)
            transfer = {"class_type": "torch.distributed.P2POp", "op": value.op.__name__, "peer": value.peer}
            captures[slot] = Captured({**transfer, "tensor": description})
        elif isinstance(value, dist.ProcessGroup):
            captures[slot] = Captured(_describe_group(value))
        elif isinstance(value, (dist.ReduceOp, dist.ReduceOp.RedOpType)):
            operation: Any = getattr(value, "op", value)
            captures[slot] = Captured({"type": "torch.distributed.ReduceOp", "value": f"RedOpType.{operation.name}"})
        else:
            captures.update(step.capture(prefix, [(slot, value)]))
    return captures


class Collective:
    """One call. Its inputs are read at once, and its results when it has finished."""

    def __init__(self, step: Step, call: Call, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.step, self._call = step, call
        self._name = call.stem.partition(".")[2]
        # Another library's wrapper may take *args, and so name fewer than it is given.
        names = [*inspect.signature(function).parameters, *map(str, range(len(args)))]
        given = {**dict(zip(names, args)), **kwargs}
        before = [None if name == BUFFERS[self._name] else value for name, value in given.items()]
        slots = values.of_arguments(before[: len(args)], dict(zip(kwargs, before[len(args) :])))
        self._inputs = step.with_producers(_capture(step, call.name("forward") + ".input", slots))
        group = given.get("group")
        if self._name == "batch_isend_irecv":
            group = next((getattr(value, "group", None) for _, value in slots), None)
        self.group = dist.group.WORLD if group is None else group
        members = _describe_group(self.group)
        self._inputs["group"] = Captured(members)
        for end in "src", "dst":
            if given.get(end) is not None:
                self._inputs[end] = Captured(values.describe_scalar(given[end]))
            elif given.get("group_" + end) is not None and members["group_ranks"]:
                self._inputs[end] = Captured(values.describe_scalar(members["group_ranks"][given["group_" + end]]))
        self._results = [
            (slot, value)
            for slot, value in values.of_arguments(given.values(), {})
            if isinstance(value, (torch.Tensor, dist.P2POp))
        ]

    def returned(self, result: Any) -> None:
        works = result if isinstance(result, list) else [result]
        if self._name == "recv" and isinstance(result, int):  # It may have received from anyone.
            self._inputs["src"] = Captured(values.describe_scalar(result))
        _Launch(self.step, [self], [work for work in works if hasattr(work, "wait") and self._name != "isend"])

    def write(self, has_finished: bool) -> None:
        if has_finished:
            outputs = _capture(self.step, self._call.name("forward") + ".output", self._results)
        else:  # Listed without numbers, so that they cannot pass.
            outputs = {slot: Captured(_outline(getattr(value, "tensor", value))) for slot, value in self._results}
        self.step.write(self._call, "forward", self._inputs, outputs)


class _Launch:
    """Collectives that are written when their caller has waited for all their works: we never wait ourselves."""

    def __init__(self, step: Step, collectives: list[Collective], works: list[Any]) -> None:
        self._step, self._collectives, self._works = step, collectives, works
        self._has_finished = True
        with step.lock:
            for work in works:
                step.unfinished[id(work)] = partial(self._give_up, work)
            self._write_if_last()
            if works and len(step.unfinished) > _MOST_UNFINISHED:
                oldest = next(key for key in step.unfinished if isinstance(key, int))
                step.unfinished[oldest]()

    def _give_up(self, work: Any, waited: bool = False) -> None:
        del self._step.unfinished[id(work)]
        self._works = [other for other in self._works if other is not work]
        if not waited and not work.is_completed():
            self._has_finished = False
        self._write_if_last()

    def _write_if_last(self) -> None:
        for collective in () if self._works else self._collectives:
            collective.write(self._has_finished)


def waited_for(step: Step, work: object) -> None:
    with step.lock:
        finish: Any = step.unfinished.get(id(work))
        if finish:
            finish(waited=True)


class Coalescing:
    """Within _coalescing_manager, a collective is only queued, and starts with the others when the manager ends."""

    def __init__(self) -> None:
        self._queued: dict[Any, list[Collective]] = {}  # By process group.
        self._on_device: set[Any] = set()  # The backends of these groups hold back every kind of collective.

    def install(self, undo: ExitStack) -> None:
        """Callers import the manager by name, so it is the generator behind its decorator that is replaced."""
        manager: Any = dist.distributed_c10d._coalescing_manager
        for cell in manager.__closure__ or ():
            if (generator := cell.cell_contents) is manager.__wrapped__:
                undo.callback(setattr, cell, "cell_contents", generator)
                cell.cell_contents = partial(self._manage, contextmanager(generator))

    def run(self, collective: Collective, function: Callable[[], Any]) -> Any:
        """Calls its function, and sees to it that it is written when it has finished."""
        queue = dist.distributed_c10d._world.pg_coalesce_state.get(collective.group, ())
        length = len(queue)
        result = function()
        if len(queue) > length or collective.group in self._on_device:
            with collective.step.lock:
                collective.step.unfinished[collective] = partial(self._never_started, collective)
            self._queued.get(collective.group, []).append(collective)
        else:
            collective.returned(result)
        return result

    @staticmethod
    def _never_started(collective: Collective) -> None:
        del collective.step.unfinished[collective]
        collective.write(has_finished=False)

    def _manage(self, manage: Any, group: Any = None, device: Any = None, *args: Any, **kwargs: Any) -> Iterator[Any]:
        key = group or dist.group.WORLD
        queued = self._queued[key] = []
        if device:
            self._on_device.add(key)
        try:
            with manage(group, device, *args, **kwargs) as manager:
                yield manager
        finally:
            self._queued.pop(key, None)
            self._on_device.discard(key)
        # Those of a step that has ended meanwhile are written already.
        if started := [collective for collective in queued if collective.step.unfinished.pop(collective, None)]:
            _Launch(started[0].step, started, list(manager.works))
