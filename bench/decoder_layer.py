"""The calls of one decoder layer of a 7B language model, as shapes and scalar arguments."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str = "bfloat16"


@dataclass(frozen=True)
class Call:
    name: str  # In a module's name, "{}" stands for the layer's number.
    args: list[Any]
    outputs: list[Tensor | None]
    kwargs: dict[str, Any] = field(default_factory=dict)
    parameters: dict[str, Tensor] | None = None  # None for an API call.


_BATCH, _TOKENS, _WIDTH, _HEADS, _MLP_WIDTH = 2, 2048, 4096, 32, 11008
_HEAD_WIDTH = _WIDTH // _HEADS
_X = Tensor((_BATCH, _TOKENS, _WIDTH))


def layer_calls() -> list[Call]:
    residual = Call("Tensor.__add__", [_X, _X], [_X])
    return [
        *_norm("input_layernorm"),
        *_attention(),
        residual,
        *_norm("post_attention_layernorm"),
        *_mlp(),
        residual,
        _module("DecoderLayer", _X, [_X]),
    ]


def _module(name: str, arg: Tensor, outputs: list[Tensor | None], **parameters: Tensor) -> Call:
    return Call("Module.model.layers.{}." + name, [arg], outputs, parameters=parameters)


def _norm(name: str) -> list[Call]:
    x32, rms = Tensor(_X.shape, "float32"), Tensor((_BATCH, _TOKENS, 1), "float32")
    return [
        Call("Tensor.to", [_X, "torch.float32"], [x32]),
        Call("Tensor.pow", [x32, 2], [x32]),
        Call("Tensor.mean", [x32, -1], [rms], {"keepdim": True}),
        Call("Tensor.__add__", [rms, 1e-06], [rms]),
        Call("Torch.rsqrt", [rms], [rms]),
        Call("Tensor.__mul__", [x32, rms], [x32]),
        _module(name + ".RMSNorm", _X, [_X], weight=Tensor((_WIDTH,))),
    ]


def _linear(name: str, source: Tensor, result: Tensor) -> list[Call]:
    weight = Tensor((result.shape[-1], source.shape[-1]))
    return [
        Call("Functional.linear", [source, weight, None], [result]),
        _module(name + ".Linear", source, [result], weight=weight),
    ]


def _attention() -> list[Call]:
    heads = Tensor((_BATCH, _HEADS, _TOKENS, _HEAD_WIDTH))
    half = Tensor((_BATCH, _HEADS, _TOKENS, _HEAD_WIDTH // 2))
    transpose = Call("Tensor.transpose", [Tensor((_BATCH, _TOKENS, _HEADS, _HEAD_WIDTH)), 1, 2], [heads])
    table, positions = Tensor((8192, _HEAD_WIDTH)), Tensor((_BATCH, _TOKENS), "int64")
    options = {"attn_mask": Tensor((_BATCH, 1, _TOKENS, _TOKENS), "bool"), "dropout_p": 0.0, "is_causal": False}
    return [
        *(call for name in "qkv" for call in (*_linear(f"self_attn.{name}_proj", _X, _X), transpose)),
        Call("Tensor.__getitem__", [table, positions], [Tensor((_BATCH, _TOKENS, _HEAD_WIDTH))]),
        Call("Torch.chunk", [heads, 2], [half, half], {"dim": -1}),
        Call("Torch.cat", [[half, half]], [heads], {"dim": -1}),
        Call("Functional.scaled_dot_product_attention", [heads, heads, heads], [heads], options),
        Call("Tensor.reshape", [heads, list(_X.shape)], [_X]),
        *_linear("self_attn.o_proj", _X, _X),
        _module("self_attn.Attention", _X, [_X, None]),
    ]


def _mlp() -> list[Call]:
    wide = Tensor((_BATCH, _TOKENS, _MLP_WIDTH))
    return [
        *_linear("mlp.gate_proj", _X, wide),
        *_linear("mlp.up_proj", _X, wide),
        Call("Functional.gelu", [wide], [wide], {"approximate": "tanh"}),
        Call("Tensor.__mul__", [wide, wide], [wide]),
        *_linear("mlp.down_proj", wide, _X),
    ]
