"""Writes cases.npz beside it: what PyTorch computes, forward and backward, for each operator that opdiff replays.

Run it from the repository's root as `python -m tests.data.replay.torch_cases`. Each case is computed twice, the second
time on nudged tensors. tests/cli/test_replay.py turns the two into a golden and a target.

The archive has two members, since thousands of tiny ones would be mostly headers: "numbers" holds all elements, and
"cases" is JSON in which a tensor is {"dtype", "shape", "start"}.
"""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.accuracy.dumps import npu

NUDGE = 6e-4  # About one float16 rounding.
FAMILIES = {"Torch": torch, "Tensor": torch.Tensor, "Functional": nn.functional, "NPU": npu}

cases: dict[str, list[dict[str, Any]]] = {}
numbers: list[float] = []


def pack(value: Any) -> Any:
    if isinstance(value, slice):
        return {"type": "slice", "value": [value.start, value.stop, value.step]}
    if value is Ellipsis:
        return {"type": "ellipsis", "value": "..."}
    start = len(numbers)
    numbers.extend(value.detach().float().flatten().tolist())
    return {"dtype": str(value.dtype).removeprefix("torch."), "shape": list(value.shape), "start": start}


def prepared(value: Any, nudge: float) -> Any:
    if isinstance(value, list):
        return [prepared(item, nudge) for item in value]
    if not torch.is_tensor(value) or not value.is_floating_point():
        return value
    signs = torch.randint(2, value.shape) * 2 - 1
    return (value.detach() * (1 + nudge * signs)).requires_grad_(value.requires_grad)


def run(name: str, compute: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], nudge: float) -> Any:
    args = [prepared(value, nudge) for value in args]
    parameters = dict(compute.named_parameters()) if isinstance(compute, nn.Module) else {}
    for parameter in parameters.values():
        parameter.data = prepared(parameter.data, nudge)
    in_place = name.endswith("_") and not name.endswith("__")
    result = compute(args[0].clone(), *args[1:], **kwargs) if in_place else compute(*args, **kwargs)
    outputs = list(result) if isinstance(result, tuple) else [result]
    record = {"name": name, "args": args, "kwargs": kwargs, "parameters": parameters}
    record["outputs"] = outputs[:1] if name.startswith("NPU") else outputs
    if not outputs[0].requires_grad:
        return record
    incoming = prepared(torch.randn(outputs[0].shape, generator=torch.Generator().manual_seed(1)), nudge)
    # msprobe records a call's last autograd node. For these two that is a transposed product, or a mere reshape.
    of_last_node: list[Any] = []
    if name in ("Functional.linear", "Torch.matmul"):
        outputs[0].grad_fn.register_hook(lambda gradients, _: of_last_node.extend(gradients))
    outputs[0].backward(incoming)
    gradients = of_last_node or [value.grad for value in args if torch.is_tensor(value) and value.requires_grad]
    of_parameters = {key: [parameter.grad] for key, parameter in parameters.items()}
    return record | {"incoming": incoming, "gradients": gradients, "parameter_gradients": of_parameters}


def add(name: str, compute: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> None:
    count = sum(key.startswith(f"{name}-") for key in cases)
    golden = target = run(name, copy.deepcopy(compute), args, kwargs, 0)
    # opdiff does not replay what is identical, and a nudge may leave an index as it is.
    while torch.equal(target["outputs"][-1], golden["outputs"][-1]):
        target = run(name, copy.deepcopy(compute), args, kwargs, NUDGE)
    cases[f"{name}-{count}"] = [golden, target]


def call(name: str, *args: Any, **kwargs: Any) -> None:
    family, api = name.split(".")
    add(name, getattr(FAMILIES[family], api), list(args), kwargs)


def module(layer: Any, x: Any) -> None:
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    add(type(layer).__name__, layer, [x], {})


def custom(name: str, formula: Callable[..., Any], x: Any, **shapes: tuple[int, ...]) -> None:
    """A module as Hugging Face's models define their own."""
    layer = type(name, (nn.Module,), {"forward": lambda self, x: formula(x, *self.parameters())})()
    for key, shape in shapes.items():
        layer.register_parameter(key, nn.Parameter(torch.empty(shape)))
    module(layer, x)


def fixed(*shape: int) -> Any:
    return torch.randn(shape)


def free(*shape: int, scale: float = 1) -> Any:
    """A tensor whose gradient is wanted."""
    return (scale * torch.randn(shape)).requires_grad_()


def positive(*shape: int) -> Any:
    return (torch.rand(shape) + 0.5).requires_grad_()


def activations() -> None:
    for api in ("gelu", "silu", "relu", "relu6", "hardsigmoid", "hardswish", "softplus", "mish", "elu", "leaky_relu"):
        call(f"Functional.{api}", free(2, 8, scale=3))
    for api in ("neg", "square", "exp", "sin", "cos", "erf", "sigmoid", "tanh", "abs"):
        call(f"Torch.{api}", free(2, 8))
    for api in ("log", "sqrt", "rsqrt", "reciprocal"):
        call(f"Torch.{api}", positive(2, 8))
    call("Functional.gelu", free(2, 8), approximate="tanh")
    call("Functional.leaky_relu", free(2, 8), 0.37)
    call("Functional.elu", free(2, 8), alpha=0.5)
    call("Functional.hardtanh", free(2, 8), -0.5, 0.75)
    call("Functional.softplus", free(2, 8), 2.0, 3.0)
    call("NPU.npu_swiglu", free(2, 8))
    call("NPU.npu_swiglu", free(4, 3), dim=0)
    for name in ("GELU", "SiLU", "ReLU", "ReLU6", "Hardswish", "Hardsigmoid", "Mish", "ELU", "Sigmoid", "Tanh"):
        module(getattr(nn, name)(), free(2, 8, scale=3))
    for layer in (nn.GELU("tanh"), nn.LeakyReLU(0.2), nn.Hardtanh(), nn.Softplus()):
        module(layer, free(2, 8))
    for name in ("NewGELUActivation", "PytorchGELUTanh"):
        custom(name, nn.GELU("tanh"), free(2, 8))
    custom("QuickGELUActivation", lambda x: x * torch.sigmoid(1.702 * x), free(2, 8))


def arithmetic() -> None:
    for api in ("add", "sub", "mul", "div"):
        call(f"Torch.{api}", free(2, 3), positive(2, 3))
        call(f"Torch.{api}", free(2, 1, 3), positive(4, 1))
        call(f"Tensor.{api}", free(2, 3), 0.3)
    for api in ("add", "sub", "rsub"):
        call(f"Torch.{api}", free(2, 3), free(3), alpha=0.25)
    call("Tensor.__rsub__", free(2, 3), 1.0)
    for exponent in (2, 3, -0.5):
        call("Torch.pow", positive(2, 3), exponent)
    for api in ("sum", "mean"):
        call(f"Torch.{api}", positive(3))
        call(f"Torch.{api}", positive(2, 3, 4), -1, keepdim=True)
        call(f"Tensor.{api}", positive(2, 3, 4), dim=[0, 2])
        call(f"Tensor.{api}", positive(3, 2, 3), axis=(0, 1))
    call("Functional.adaptive_avg_pool2d", fixed(2, 2, 3, 3), 1)
    call("Functional.dropout", free(2, 3), 0.5, False)
    call("Torch.clone", free(2, 3))
    call("Tensor.contiguous", fixed(2, 3))
    module(nn.AdaptiveAvgPool2d(1), fixed(2, 2, 3, 3))
    module(nn.Flatten(), free(2, 2, 3))
    module(nn.Identity(), fixed(2, 3))


def products() -> None:
    call("Functional.linear", free(2, 5), free(3, 5), free(3))
    call("Functional.linear", free(3, 3), free(3, 3))
    call("Functional.linear", free(2, 2, 5), free(3, 5), bias=fixed(3))
    call("Torch.addmm", free(3), free(2, 5), free(5, 3))
    call("Torch.addmm", free(2, 3), free(2, 5), free(5, 3), beta=0.5, alpha=2.0)
    call("Torch.mm", free(3, 3), free(3, 3))
    call("Torch.bmm", free(2, 2, 5), free(2, 5, 3))
    call("Torch.matmul", free(2, 5), free(5, 3))
    call("Torch.matmul", free(2, 1, 2, 5), free(3, 5, 2))
    call("Torch.baddbmm", fixed(1, 3), fixed(2, 2, 5), fixed(2, 5, 3), beta=0.5, alpha=2.0)
    module(nn.Linear(5, 3), free(2, 2, 5))
    module(nn.Linear(3, 3, bias=False), free(3, 3))
    custom("Conv1D", lambda x, weight, bias: x @ weight + bias, free(2, 2, 5), weight=(5, 3), bias=(3,))
    tokens = torch.tensor([[1, 0, 4], [4, 2, 0]])
    call("Functional.embedding", tokens, free(5, 3))
    call("Functional.embedding", tokens, free(5, 3), 0)
    call("Torch.embedding", free(5, 3), tokens)
    module(nn.Embedding(5, 3), tokens)
    module(nn.Embedding(5, 3, padding_idx=0), tokens)


def convolutions() -> None:
    call("Functional.conv1d", free(2, 2, 9), free(3, 2, 3), free(3), 2, 3, 2)
    call("Functional.conv2d", free(2, 2, 4, 4), free(3, 2, 3, 3))
    call("Functional.conv2d", free(1, 2, 6, 5), free(2, 2, 3, 2), free(2), (2, 1), (1, 2), (1, 3))
    call("Functional.conv2d", free(1, 4, 4, 4), free(6, 2, 2, 2), stride=2, groups=2)
    call("Functional.conv2d", free(1, 2, 4, 4), free(2, 2, 3, 3), padding="same")
    call("Functional.conv3d", free(1, 2, 4, 3, 5), free(2, 2, 2, 3, 2), free(2), (2, 1, 3), (0, 1, 1))
    call("Functional.conv_transpose2d", free(2, 2, 3, 3), free(2, 3, 3, 2), free(3), (2, 1), (1, 0), (1, 0), 1, (1, 2))
    call("Functional.conv_transpose1d", free(1, 4, 5), free(4, 3, 2), stride=2, groups=2)
    module(nn.ConvTranspose2d(3, 2, 4, stride=2, padding=1), free(1, 3, 3, 3))
    module(nn.Conv1d(2, 2, 4, padding=3, groups=2), free(2, 2, 6))
    module(nn.Conv2d(2, 3, 3, stride=2, padding=1), free(1, 2, 6, 6))
    module(nn.Conv2d(2, 2, 3, padding=2, dilation=2, groups=2), free(1, 2, 5, 5))
    module(nn.Conv2d(3, 2, 1, bias=False), free(2, 3, 3, 3))
    module(nn.Conv3d(1, 2, 2, stride=2), free(1, 1, 4, 4, 4))
    module(nn.Conv3d(1, 2, (2, 3, 3), stride=(2, 3, 3)), free(1, 1, 4, 3, 6))


def norms() -> None:
    # Small inputs make the epsilon matter.
    def faint(*shape: int) -> Any:
        return free(*shape, scale=3e-3)

    def rms(x: Any, weight: Any) -> Any:
        return nn.functional.rms_norm(x, weight.shape, weight, 1e-6)

    def on_channels(x: Any, weight: Any, bias: Any) -> Any:
        return nn.functional.layer_norm(x.movedim(1, -1), weight.shape, weight, bias, 1e-6).movedim(-1, 1)

    call("Functional.layer_norm", faint(3, 6), (6,), free(6), free(6))
    call("Functional.layer_norm", faint(2, 3, 4), (3, 4), free(3, 4), None, 1e-4)
    call("Functional.layer_norm", faint(2, 3, 4), (3, 4))
    call("Functional.rms_norm", faint(3, 6), (6,), free(6))
    call("Functional.rms_norm", faint(2, 3, 4), (3, 4), eps=1e-5)
    call("NPU.npu_rms_norm", faint(3, 6), free(6))
    call("NPU.npu_rms_norm", faint(3, 6), free(6), epsilon=1e-5)
    call("Functional.group_norm", faint(2, 4, 3), 2, free(4), free(4), 1e-6)
    for training in (False, True):
        statistics = fixed(3), positive(3).detach()
        call("Functional.batch_norm", free(2, 3, 4), *statistics, free(3), free(3), training, 0.0, 1e-2)
        call("Torch.batch_norm", free(2, 3, 4), free(3), free(3), *statistics, training, 0.0, 1e-2, False)
    for layer in (nn.LayerNorm(6), nn.LayerNorm(6, 1e-12), nn.LayerNorm(6, elementwise_affine=False), nn.RMSNorm(6)):
        module(layer, faint(3, 6))
    for name in ("LlamaRMSNorm", "T5LayerNorm"):
        custom(name, rms, faint(3, 6), weight=(6,))
    custom("GemmaRMSNorm", lambda x, weight: rms(x, 1 + weight), faint(3, 6), weight=(6,))
    custom("LayerNorm2d", on_channels, faint(1, 4, 2, 4), weight=(4,), bias=(4,))
    module(nn.GroupNorm(2, 4), faint(2, 4, 3))
    module(nn.BatchNorm1d(3), faint(6, 3))
    module(nn.BatchNorm2d(3, 1e-3), faint(2, 3, 2, 2))
    module(nn.BatchNorm3d(2), faint(2, 2, 2, 1, 2))
    for api, layer in (("softmax", nn.Softmax), ("log_softmax", nn.LogSoftmax)):
        for axis in (-1, 1):
            call(f"Functional.{api}", free(2, 3, 4), dim=axis)
            module(layer(axis), free(2, 3, 4))


def fusion_attention(query: Any, key: Any, value: Any, heads: int, layout: str, **options: Any) -> Any:
    """Brings the packed layouts and the sparse modes to the form that the stand-in has."""
    if layout == "SBH":
        q, k, v = (x.transpose(0, 1) for x in (query, key, value))
        return fusion_attention(q, k, v, heads, "BSH", **options).transpose(0, 1)
    if layout == "BSH":
        q, k, v = (x.unflatten(-1, (-1, query.shape[-1] // heads)) for x in (query, key, value))
        return fusion_attention(q, k, v, heads, "BSND", **options).flatten(-2)
    if mode := options.pop("sparse_mode", 0):
        queries, keys = (x.shape[layout.index("S")] for x in (query, key))
        diagonal = 0 if mode == 2 else keys - queries
        seen = torch.ones(queries, keys).tril(diagonal + options.pop("next_tockens", 0))
        options["atten_mask"] = seen.triu(diagonal - options.pop("pre_tockens", keys)) == 0
    return npu.npu_fusion_attention(query, key, value, heads, layout, **options)[0]


def attention() -> None:
    def operands(heads: int = 2, key_heads: int = 2) -> list[Any]:
        return [free(1, heads, 3, 2), free(1, key_heads, 4, 2), free(1, key_heads, 4, 2)]

    name = "Functional.scaled_dot_product_attention"
    hidden = torch.tensor([[0, 1, 0, 1], [0, 0, 1, 0], [1, 0, 0, 0]]).bool()
    call(name, free(2, 2, 3, 2), free(2, 2, 3, 2), free(2, 2, 3, 2))
    call(name, free(2, 3, 2), free(2, 4, 2), free(2, 4, 3), scale=0.3)
    call(name, *operands(), is_causal=True)
    call(name, *operands(), ~hidden)
    call(name, *operands(), attn_mask=fixed(2, 1, 4))
    call(name, *operands(4), is_causal=True, enable_gqa=True)
    name = "NPU.npu_fusion_attention"
    layouts = {
        "BNSD": ((2, 4, 3, 2), (2, 2, 4, 2)),
        "BSND": ((2, 3, 4, 2), (2, 4, 2, 2)),
        "BSH": ((2, 3, 8), (2, 4, 4)),
        "SBH": ((3, 2, 8), (4, 2, 4)),
    }
    for layout, (query, key) in layouts.items():
        add(name, fusion_attention, [free(*query), free(*key), free(*key), 4, layout], {"atten_mask": hidden})
    for mode in ({"sparse_mode": 2}, {"sparse_mode": 3}, {"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 1}):
        options = {"scale": 0.5, "atten_mask": torch.ones(8, 8).triu(1).bool(), **mode}
        add(name, fusion_attention, [*operands(), 2, "BNSD"], options)
    for rotary_mode in ("half", "interleave"):
        call("NPU.npu_rotary_mul", free(1, 2, 3, 4), free(1, 1, 3, 4), free(1, 1, 3, 4), rotary_mode)


def selections() -> None:
    # Each value has near twins, so the nudge tips the choice.
    def tied() -> Any:
        return (torch.randperm(48) % 3 + 1).reshape(6, 8) + 1e-5 * fixed(6, 8)

    for api in ("argmax", "argmin", "max", "min"):
        call(f"Torch.{api}", tied())
        call(f"Torch.{api}", tied(), 1)
    call("Tensor.argmax", tied(), dim=0, keepdim=True)
    call("Torch.topk", tied(), 3)
    call("Torch.topk", tied(), k=2, dim=0, largest=False, sorted=False)
    call("Torch.sort", tied())
    call("Torch.sort", tied(), 0, True)
    call("Torch.sort", tied(), axis=0)
    call("Torch.argsort", tied(), descending=True)


def movers() -> None:
    call("Torch.cat", [fixed(2, 3), fixed(1, 3)])
    call("Torch.cat", [fixed(0), fixed(2, 1, 3), fixed(2, 0, 3), fixed(2, 4, 3)], dim=-2)
    call("Torch.cat", [fixed(2, 1) for _ in range(20)], 1)
    call("Torch.concat", [fixed(2, 3), torch.tensor([[7], [2**24 + 1]])], 1)
    call("Torch.concatenate", [fixed(2, 3), fixed(2, 2)], axis=1)
    call("Torch.stack", [fixed(), fixed()])
    for axis in (0, 1, -1):
        call("Torch.stack", [fixed(2, 3), fixed(2, 3)], axis)
    mask = torch.tensor([[True, False, False], [False, True, True]])
    call("Torch.where", mask, fixed(2, 1, 3), fixed(3))
    call("Torch.where", mask, fixed(2, 3), other=0.1)
    call("Tensor.where", fixed(2, 3), mask, fixed(2, 3))
    call("Tensor.masked_fill", fixed(2, 2, 3), mask, -torch.inf)
    call("Tensor.masked_fill_", fixed(2, 3), mask[0], value=0.3)
    call("Torch.masked_fill", fixed(2, 3), mask, fixed())
    call("Torch.flip", fixed(2, 3, 4), (0, -1))
    call("Tensor.flip", fixed(2, 3, 4), 1, 2)
    call("Torch.roll", fixed(2, 3), 8)
    call("Torch.roll", fixed(3, 4, 5), shifts=(-1, 2, 1), dims=(1, 2, 2))
    distinct, repeated = torch.tensor([[2, 0], [1, 2]]), torch.tensor([[2, 2], [0, 2]])
    for axis in (0, -1):
        call("Torch.gather", fixed(3, 4), axis, repeated)
        call("Torch.index_select", fixed(3, 4), axis, repeated.flatten())
        call("Torch.scatter", fixed(3, 4), axis, distinct, fixed(3, 3))
        call("Tensor.scatter_add_", fixed(3, 4), axis, repeated, fixed(2, 2))
    call("Tensor.gather", fixed(2, 3, 2), dim=1, index=torch.randint(3, (2, 5, 2)))
    call("Tensor.scatter_", fixed(2, 3), 1, repeated, 0.1)
    call("Tensor.scatter", fixed(2, 3), dim=1, index=repeated, value=-1)
    call("Tensor.index_copy_", fixed(2, 3, 2), 1, distinct[0], fixed(2, 2, 2))
    call("Tensor.index_add_", fixed(3, 4), 0, repeated.flatten(), fixed(4, 4))
    call("Torch.index_add", fixed(2, 3), 1, distinct[0], source=fixed(2, 2), alpha=0.3)
    call("Tensor.index_add_", fixed(3, 4), 0, torch.zeros(0).long(), fixed(0, 4))


def indexing() -> None:
    row, column, every = torch.tensor([2, -1, 0]), torch.tensor([[1], [0]]), slice(None)
    mask = torch.arange(12).reshape(3, 4) % 5 == 1
    for index in (
        row,
        mask,
        torch.tensor(1),
        (None, row),
        (column, row),
        (every, column, row),
        (column, every, row),
        (every, column, None, row),
        (1, every, row),
        (torch.tensor(1), every, row),
        (..., row, None),
        (slice(-2, 9), row, slice(None, -1, 2)),
        (every, mask[0] | mask[1], -2),
        (mask, row),
    ):
        call("Tensor.__getitem__", fixed(3, 4, 5), index)


def main() -> None:
    torch.set_num_threads(1)
    for group in (activations, arithmetic, products, convolutions, norms, attention, selections, movers, indexing):
        torch.manual_seed(0)
        group()
    text = json.dumps(cases, default=pack).encode()
    np.savez_compressed(Path(__file__).with_name("cases.npz"), cases=text, numbers=np.array(numbers, np.float32))


if __name__ == "__main__":
    main()
