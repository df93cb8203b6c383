"""Measures what each layer's loss does to a model's output, in one backward pass.

A layer's loss is its result in the target, less what the golden's layer makes of the same input with its own weights.
If the output's gradient has random signs, then a layer's gradient times its loss has the size that the loss has there.
"""

from __future__ import annotations

from typing import Any

import torch

from opdiff._lockstep.boundaries import Boundaries
from opdiff._lockstep.target import OUTPUT, Target
from opdiff._lockstep.widening import replace_tensors
from opdiff._recorder import values


def run_backward(results: list[torch.Tensor], draws: int) -> None:
    """Starts from the largest output. The squares of what the draws give add up to their mean."""
    generator = torch.Generator().manual_seed(0)
    for output in sorted(results, key=torch.numel)[-1:] * draws:
        signs = (2 * torch.randint(2, output.shape, generator=generator) - 1).to(output)
        output.backward(signs / output.detach().nan_to_num(0, 0, 0).norm() / draws**0.5, retain_graph=True)


def cross_layer(target: Target, boundaries: Boundaries, module: torch.nn.Module, op: int, result: Any) -> Any:
    floats = (
        (name, t) for name, t in values.of_result(result) if isinstance(t, torch.Tensor) and t.is_floating_point()
    )
    name, own = next(floats, ("", None))
    slot = target.slots(op, OUTPUT).get(name)
    if slot is None or own is None or not own.dim() or not own.numel():
        return result
    axis = 1 if isinstance(module, torch.nn.modules.conv._ConvNd) else -1

    def add_cost(gradient: torch.Tensor) -> torch.Tensor:
        # The channels of a layer lose independently, while each loses much the same for all tokens.
        by_channel = (gradient * loss).movedim(axis, 0).reshape(loss.shape[axis], -1).sum(1)
        target.core.add_cost(slot.id, own_error, float(by_channel.norm()))
        return gradient

    _, new = boundaries.cross(slot, own if own.requires_grad else own.detach().requires_grad_(), add_cost)
    loss = new.detach() - own.detach()
    own_error = float(loss.norm() / own.detach().norm())
    return replace_tensors(result, lambda tensor: new if tensor is own else tensor)
