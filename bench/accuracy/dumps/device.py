# mypy: allow-subclassing-any
"""A simulated accelerator. The dispatcher lies below msprobe's hooks, so the dump shows only healthy calls."""

from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from bench.accuracy.dumps.plan import Background, Kernel, KernelFault

MATMULS = ("mm", "addmm", "bmm", "baddbmm")
_PRODUCTS = (*MATMULS, "convolution", "convolution_backward")
_OTHER_ROUNDING = ("_softmax", "native_layer_norm", "native_group_norm", "gelu", "silu", "rsqrt")
_WIDER = {torch.bfloat16: torch.float32, torch.float16: torch.float32, torch.float32: torch.float64}


def _widened(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
    """Computes in the next wider type and rounds once."""
    narrow = args[0].dtype
    wide = _WIDER[narrow]
    args = tree_map_only(torch.Tensor, lambda tensor: tensor.to(wide), args)
    if "out" in kwargs:
        return kwargs["out"].copy_(kernel(*args, **{**kwargs, "out": kwargs["out"].to(wide)}))
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(narrow), kernel(*args, **kwargs))


class Device(TorchDispatchMode):
    def __init__(self, background: Background, fault: KernelFault | None, model: torch.nn.Module) -> None:
        super().__init__()
        self._noisy = background == "fp32-noise"
        self._fault = fault
        self._in_scope = not (fault and fault.module)
        self._step = self._calls = 0
        if fault and fault.module:
            module = model.get_submodule(fault.module)
            module.register_forward_pre_hook(lambda *_: setattr(self, "_in_scope", True))
            module.register_forward_hook(lambda *_: setattr(self, "_in_scope", False))

    def next_step(self) -> None:
        self._step += 1
        self._calls = 0

    def launch(self, op: str, kernel: Kernel, /, *args: Any, **kwargs: Any) -> Any:
        fault = self._fault
        if fault and op in fault.ops and self._in_scope and self._step >= fault.first_step:
            self._calls += 1
            if fault.call in (None, self._calls - 1):
                return fault.wrong(kernel, *args, **kwargs)
        return kernel(*args, **kwargs)

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        op = func.overloadpacket.__name__
        # Accelerators sum 16-bit products in float32. A CPU's own 16-bit kernels vary with its instruction set, and
        # may take minutes.
        sixteen_bit_product = op in _PRODUCTS and args[0].dtype != torch.float32
        noisy = self._noisy and op in _PRODUCTS + _OTHER_ROUNDING
        kernel = partial(_widened, func) if sixteen_bit_product or noisy else func
        return self.launch(op, kernel, *args, **(kwargs or {}))
