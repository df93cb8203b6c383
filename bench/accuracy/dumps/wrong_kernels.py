"""The mistakes of a kernel port. Each wrong kernel takes the healthy one, then the dispatcher's arguments."""

from collections.abc import Callable
from typing import Any

import torch

from bench.accuracy.dumps.plan import Kernel, WrongKernel

_FLOAT32_MANTISSA_BITS = 23


def _changing_result(change: Callable[[torch.Tensor], object], output: int = 0) -> WrongKernel:
    def wrong(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
        result = kernel(*args, **kwargs)
        change(result[output] if isinstance(result, tuple) else result)
        return result

    return wrong


def scaled(factor: float, output: int = 0) -> WrongKernel:
    # msprobe would record a method of Tensor that runs during a backward pass, but it does not see this operator.
    return _changing_result(lambda result: torch.ops.aten.mul_(result, factor), output)


def shifted(offset: float) -> WrongKernel:
    return _changing_result(lambda result: result.add_(offset))


def zeroed(region: Any) -> WrongKernel:
    return _changing_result(lambda result: result[region].zero_())


def swapped(axis: int, first: int, second: int) -> WrongKernel:
    def swap(result: torch.Tensor) -> None:
        slices = result.movedim(axis, 0)
        slices[[first, second]] = slices[[second, first]]

    return _changing_result(swap)


def transposed(output: int = 0) -> WrongKernel:
    """Swaps the last two axes, which must be equally long."""
    return _changing_result(lambda result: result.copy_(result.mT.clone()), output)


def with_outlier(position: tuple[int, ...], value: float) -> WrongKernel:
    return _changing_result(lambda result: result[position].fill_(value))


def with_argument(which: int | str, change: Callable[[Any], object]) -> WrongKernel:
    """The kernel misreads one argument, given by position or keyword."""

    def wrong(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
        if isinstance(which, str):
            return kernel(*args, **{**kwargs, which: change(kwargs.get(which))})
        return kernel(*args[:which], change(args[which]), *args[which + 1 :], **kwargs)

    return wrong


def dropping_tail(operand: int, count: int) -> WrongKernel:
    """The sum misses its last terms. They lie along axis 1 of a left matrix and of a convolution's input alike."""

    def drop(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.clone()
        tensor[:, -count:] = 0
        return tensor

    return with_argument(operand, drop)


def rounding_operands(mantissa_bits: int) -> WrongKernel:
    """Rounds the two factors of a matrix product, and not its bias."""
    unit = 1 << (_FLOAT32_MANTISSA_BITS - mantissa_bits)

    def narrow(tensor: torch.Tensor) -> torch.Tensor:
        bits = tensor.float().view(torch.int32)
        return ((bits + unit // 2) & -unit).view(torch.float32).to(tensor.dtype)

    return lambda kernel, *args, **kwargs: kernel(*args[:-2], *map(narrow, args[-2:]), **kwargs)


def replicating_padding(kernel: Kernel, x: torch.Tensor, *args: Any) -> Any:
    weight, bias, stride, (rows, columns), *rest = args
    padded = torch.nn.functional.pad(x, (columns, columns, rows, rows), mode="replicate")
    return kernel(padded, weight, bias, stride, [0, 0], *rest)


def overflowing_variance(kernel: Kernel, x: torch.Tensor, shape: Any, weight: Any, bias: Any, epsilon: float) -> Any:
    """A layer norm that squares in its input's type: where that overflows, only the bias is left."""
    result, *statistics = kernel(x, shape, weight, bias, epsilon)
    result[x.square().isinf().any(-1)] = bias
    return result, *statistics
