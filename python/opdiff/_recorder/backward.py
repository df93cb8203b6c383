"""Records gradients through hooks on the nodes of the graph as it is.

A module's backward hook would add nodes, which forbids some in-place operators and changes the order of sums. No hook
here holds a node, since the collector cannot see a cycle through one.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch

from opdiff._recorder.step import Call, Captures, Step
from opdiff._recorder.tensors import AttributesUnobserved, Unobserved
from opdiff._recorder.values import Slots

Gradients = Sequence["torch.Tensor | None"]
# A node and which of its outputs; or the id of a leaf, and 0.
Edge = tuple[Any, int]


def _differentiable(slots: Slots) -> Slots:
    return [(slot, value) for slot, value in slots if isinstance(value, torch.Tensor) and value.requires_grad]


def _edge_of(tensor: torch.Tensor) -> Edge:
    try:
        node = tensor.grad_fn
    except RuntimeError:  # A view whose base has changed in a way that autograd forbids.
        node = None
    return (id(tensor), 0) if node is None else (node, tensor.output_nr)


def watch_call(step: Step, call: Call, outputs: Slots, earlier_nodes: list[Any]) -> None:
    """As in msprobe's dumps, a call's backward record is that of the last node that it added."""
    with AttributesUnobserved():
        node = next((tensor.grad_fn for _, tensor in _differentiable(outputs)), None)
    if node is not None and node not in earlier_nodes:
        step.own_hook(node.register_hook(partial(_record_node, step, call)))


def nodes_of(inputs: Slots) -> list[Any]:
    with AttributesUnobserved():
        return [_edge_of(tensor)[0] for _, tensor in _differentiable(inputs)]


def _record_node(step: Step, call: Call, outgoing: Gradients, incoming: Gradients) -> None:
    name = call.name("backward")
    inputs = step.capture_inputs(name, [(str(i), g) for i, g in enumerate(incoming)])
    outputs = step.capture(name + ".output", [(str(i), g) for i, g in enumerate(outgoing)])
    step.write(call, "backward", inputs, outputs)


def _keep_share(shares: list[torch.Tensor], operand: int, outgoing: Gradients, _incoming: Gradients) -> None:
    if (gradient := outgoing[operand]) is not None:
        shares.append(gradient)


class ModuleInputs:
    """Where a module's inputs hang in the graph, noted before it can change them in place."""

    def __init__(self, inputs: Slots) -> None:
        self.slots: dict[Edge, str] = {}
        with AttributesUnobserved():
            for position, (slot, tensor) in enumerate(_differentiable(inputs)):
                edge, name = _edge_of(tensor), str(position) if slot[:1].isdigit() else slot
                # One tensor given twice has one gradient, the sum.
                self.slots[edge] = f"{self.slots[edge]}+{name}" if edge in self.slots else name
        self._first_number: int = getattr(torch._C._autograd, "_get_sequence_nr", int)()
        self._nodes = {node for node, _ in self.slots}

    def is_inside(self, node: Any) -> bool:
        if node is None or isinstance(node, int) or node in self._nodes:
            return False
        return not hasattr(node, "_sequence_nr") or node._sequence_nr() >= self._first_number

    def edge_of_output(self, tensor: torch.Tensor) -> Edge:
        """If a view is later changed in place, its node is bypassed. That of its base is not."""
        base = tensor._base
        reshaped = base is not None and base.numel() == tensor.numel() and base.dtype == tensor.dtype
        if base is not None and reshaped and base.is_contiguous() and tensor.is_contiguous():
            node = _edge_of(tensor)[0]
            if self.is_inside(node) and self.is_inside(base.grad_fn) and node.next_functions[0][0] is base.grad_fn:
                return _edge_of(base)
        return _edge_of(tensor)

    def uses(self, outputs: list[Edge]) -> dict[Edge, list[tuple[Any, int]]]:
        """For each input and output, the nodes in the module that take it, and as which of their operands."""
        uses: dict[Edge, list[tuple[Any, int]]] = {edge: [] for edge in [*self.slots, *outputs]}
        waiting = list(dict.fromkeys(node for node, _ in outputs if self.is_inside(node)))
        seen = set(waiting)
        while waiting and len(uses) > 1:
            node = waiting.pop()
            for position, (source, number) in enumerate(node.next_functions):
                is_leaf = type(source).__name__ == "AccumulateGrad"
                edge = (id(source.variable), 0) if is_leaf else (source, number)
                if edge in uses:
                    uses[edge].append((node, position))
                if not is_leaf and source not in seen and self.is_inside(source):
                    seen.add(source)
                    waiting.append(source)
        return uses


class ModuleGradients:
    """The gradients that enter a module from outside, and the share of its inputs' gradients that passes through it."""

    def __init__(self, step: Step, call: Call) -> None:
        self._step, self._call = step, call
        self._use_counts: dict[str, int] = {}
        self._missing: dict[str, int] = {}
        self._incoming: Captures = {}
        self._sums: dict[str, torch.Tensor] = {}

    def watch(self, inputs: ModuleInputs, outputs: Slots) -> None:
        own = self._step.own_hook
        with AttributesUnobserved():
            results = [tensor for _, tensor in _differentiable(outputs)]
            shapes = [None if tensor._base is None else tensor.shape for tensor in results]
            edges = [inputs.edge_of_output(tensor) for tensor in results]
        uses = inputs.uses(edges)
        # Where a tensor is used on both sides of the module's boundary, the outer share arrives only within a sum.
        shared = {}
        for position, edge in enumerate(edges):
            if inputs.is_inside(edge[0]) and not uses[edge] and edges.count(edge) == 1:
                own(edge[0].register_prehook(partial(self._enter, str(position), edge[1], shapes[position])))
            elif inputs.is_inside(edge[0]) and self._call.parent is None and self._step.options.tensors:
                # Both sides' shares reach a view's base through the view's one node, so they are told apart before it.
                with AttributesUnobserved():
                    shared[position] = _edge_of(results[position])
        if shared:
            self._watch_shared(shared, inputs.uses([*edges, *shared.values()]))
        for edge, slot in inputs.slots.items():
            if uses[edge] and edge not in edges:
                self._use_counts[slot] = len(uses[edge])
                for node, position in uses[edge]:
                    own(node.register_hook(partial(self._leave, slot, position)))
                if not isinstance(edge[0], int):
                    own(edge[0].register_prehook(partial(self._passed, slot)))

    def _watch_shared(self, edges: dict[int, Edge], uses: dict[Edge, list[tuple[Any, int]]]) -> None:
        """A tensor that is returned twice has one gradient, which goes by its first position."""
        own = self._step.own_hook
        for edge, position in {edge: position for position, edge in reversed(edges.items())}.items():
            shares: list[torch.Tensor] = []
            for node, operand in uses[edge]:
                own(node.register_hook(partial(_keep_share, shares, operand)))
            own(edge[0].register_prehook(partial(self._enter_shared, str(position), edge[1], shares)))

    def _has_all(self) -> bool:
        return max(self._missing.values(), default=0) <= 0

    def _start(self) -> None:
        if self not in self._step.unfinished:
            self._step.unfinished[self] = self._finish
            self._missing = self._use_counts.copy()

    def _enter(self, slot: str, number: int, shape: torch.Size | None, gradients: Gradients) -> None:
        gradient = gradients[number]
        if gradient is None:
            return
        with self._step.lock:
            if slot in self._incoming:  # Another backward pass over a retained graph.
                self._finish()
            self._start()
            shaped = gradient if shape is None else gradient.detach().reshape(shape)
            self._incoming.update(self._step.capture_inputs(self._call.name("backward"), [(slot, shaped)]))
            if not self._use_counts:
                self._finish()

    def _enter_shared(self, slot: str, number: int, shares: list[torch.Tensor], gradients: Gradients) -> None:
        """A golden in lockstep needs the gradient that a result gets from outside, if the model also uses it itself.

        That is the total less the inner share. Both are kept, since a small difference is mostly rounding, in which
        two healthy recordings would disagree.
        """
        total, own = gradients[number], shares.copy()
        shares.clear()
        with Unobserved():
            # The engine adds the shares in the order of their arrival, as this does.
            inner = reduce(torch.add, own).to(total.dtype) if own and total is not None else None
            if total is None or (inner is not None and inner.equal(total)):
                return
        parts: Slots = [(slot, "unknown"), (slot + ".total", total)]
        if inner is not None:
            parts.append((slot + ".inner", inner))
        with self._step.lock:
            self._start()
            self._incoming.update(self._step.capture_inputs(self._call.name("backward"), parts))
            if not self._use_counts:
                self._finish()

    def _leave(self, slot: str, position: int, outgoing: Gradients, _incoming: Gradients) -> None:
        with self._step.lock:
            self._start()
            self._missing[slot] -= 1
            done = self._has_all()
            if (gradient := outgoing[position]) is not None:
                gradient = gradient.detach()
                if slot in self._sums:
                    self._sums[slot] = self._sums[slot] + gradient
                else:  # A later node may write to it.
                    self._sums[slot] = gradient if done else gradient.clone()
            if done:
                self._finish()

    def _passed(self, slot: str, _gradients: Gradients) -> None:
        """The input's own node runs, so the uses that have not reported lead to outputs that nothing needed."""
        with self._step.lock:
            self._missing[slot] = 0
            if self in self._step.unfinished and self._has_all():
                self._finish()

    def _finish(self) -> None:
        del self._step.unfinished[self]
        incoming, sums, self._incoming, self._sums = self._incoming, self._sums, {}, {}
        outputs = self._step.capture(self._call.name("backward") + ".output", sorted(sums.items()))
        if incoming or outputs:
            self._step.write(self._call, "backward", dict(sorted(incoming.items())), outputs)


class ParameterGradients:
    """One record for each backward pass, of what it brings to a module's own parameters."""

    def __init__(self, step: Step, call: Call) -> None:
        self._step = step
        self._call = Call(call.stem, 0, None, call.site)
        self._names: list[str] = []
        self._gradients: Captures = {}

    def watch(self, parameters: Slots) -> None:
        with AttributesUnobserved():
            for name, parameter in _differentiable(parameters):
                hook = partial(self._arrive, name)
                hook.__dict__["__torch_unserializable__"] = True  # Else saving the parameter would warn of it.
                self._names.append(name)
                self._step.own_hook(parameter.register_hook(hook))

    def _arrive(self, name: str, gradient: torch.Tensor | None) -> None:
        with self._step.lock:
            self._step.compute()
            if name in self._gradients:
                self._finish()
            self._step.unfinished[self] = self._finish
            self._gradients.update(self._step.capture(self._call.name("parameters_grad"), [(name, gradient)]))
            if len(self._gradients) == len(self._names):
                self._finish()

    def _finish(self) -> None:
        del self._step.unfinished[self]
        gradients = {name: self._gradients.pop(name) for name in self._names if name in self._gradients}
        self._step.write(self._call, "parameters_grad", {}, gradients)
        self._call = Call(self._call.stem, self._call.number + 1, None, self._call.site)
