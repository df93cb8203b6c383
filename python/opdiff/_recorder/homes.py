"""Finds the module that each kernel of a compiled graph came from.

A compiled graph keeps no names of modules, but its weights have owners. A library's kernel that takes a weight belongs
to that weight's owner, and is an anchor. What runs between two anchors runs in the module that holds both: between
`mlp.up` and `mlp.down`, in `mlp`. A fused kernel may hold code from any path through it, so all its anchors count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from opdiff._recorder import names, tensors
from opdiff._recorder.tensors import Place, Span, place_of

Path = tuple[str, ...]
_ROOT: Path = ()


@dataclass
class Flow:
    """What one kernel has touched."""

    is_fused: bool
    owners: set[Path] = field(default_factory=set)  # Those of its parameters and buffers.
    producers: set[int] = field(default_factory=set)  # Earlier kernels, by their place in the run.
    meets_outside: bool = False  # It takes an input of the graph, or makes a result that no kernel reads.


def _around(paths: Iterable[Path]) -> Path:
    return tuple(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths)))


def _is_copy(tensor: torch.Tensor, weight: torch.Tensor) -> bool:
    """Vectors do not count, since those of many modules start out equal."""
    forms = [weight, weight.detach().t()] if weight.dim() == 2 else [weight]
    return weight.dim() > 1 and any(tensor.shape == form.shape and tensor.equal(form.to(tensor)) for form in forms)


class Homes:
    """Its paths start at `module`. It must be made with our own arithmetic unobserved."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._modules = {tuple(filter(None, path.split("."))): part for path, part in names.by_path(module).items()}
        self._weights: dict[StorageWeakRef, list[tuple[Span, Path]]] = {}
        self._copies: dict[StorageWeakRef, set[Path]] = {}
        for path, part in self._modules.items():
            for weight in (*part.parameters(recurse=False), *part.buffers(recurse=False)):
                with suppress(RuntimeError, ValueError):  # A sparse, wrapped or lazy weight has no storage.
                    storage, span = place_of(tensors.local_part(weight))
                    self._weights.setdefault(storage, []).append((span, path))

    def owners(self, place: Place) -> set[Path]:
        storage, (start, end) = place
        own = {path for span, path in self._weights.get(storage, ()) if span[0] < end and start < span[1]}
        return own or self._copies.get(storage, set())

    def note_write(self, place: Place, tensor: torch.Tensor, weights: Sequence[tuple[torch.Tensor, set[Path]]]) -> None:
        """A kernel that has read `weights` may have cast one, as under autocast, or laid it out anew."""
        with tensors.Unobserved():
            self._copies[place[0]] = {path for weight, paths in weights if _is_copy(tensor, weight) for path in paths}

    def find(self, flows: Sequence[Flow]) -> list[Path]:
        anchors = {k: _around(flow.owners) for k, flow in enumerate(flows) if flow.owners and not flow.is_fused}
        # What runs between two calls of one module is not inside it.
        counts = Counter(anchors.values())
        bounds = {k: {path if counts[path] == 1 else _ROOT} for k, path in anchors.items()}
        before: list[set[Path]] = []
        for flow in flows:
            before.append({path for k in flow.producers for path in bounds.get(k, before[k] or {_ROOT})})
        after: list[set[Path]] = [set() for _ in flows]
        for k in reversed(range(len(flows))):
            for producer in flows[k].producers:
                after[producer] |= bounds.get(k, after[k] or {_ROOT})
        homes = []
        for k, flow in enumerate(flows):
            if k in anchors:
                home = anchors[k]
            elif not (before[k] and after[k]) or (flow.is_fused and flow.meets_outside):
                home = _ROOT
            elif flow.is_fused:
                home = _around(before[k] | after[k] | flow.owners)
            else:
                home = max(
                    (_around((first, last)) for first in sorted(before[k]) for last in sorted(after[k])), key=len
                )
            homes.append(self._callable(home))
        return homes

    def _callable(self, path: Path) -> Path:
        """A list of modules or of parameters runs no code."""
        while path and getattr(type(self._modules[path]), "forward", None) is torch.nn.Module.forward:
            path = path[:-1]
        return path
