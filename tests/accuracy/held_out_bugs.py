"""Public bugs, re-created for held_out.json, which has the report of each. Each function breaks the target."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from transformers.integrations import sdpa_attention
from transformers.models.gpt_oss import modeling_gpt_oss
from transformers.models.phi3 import modeling_phi3


def rope_pairs_neighbours(model: Any) -> AbstractContextManager[Any]:
    """Each channel turns with its neighbour, where the model pairs it with the one that is half a head away."""

    def turn(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack((even * cos - odd * sin, odd * cos + even * sin), dim=-1).flatten(-2)

    def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = (table[:, None, :, : q.shape[-1] // 2] for table in (cos, sin))
        return turn(q, cos, sin), turn(k, cos, sin)

    return mock.patch.object(modeling_phi3, "apply_rotary_pos_emb", rope)


def norm_squares_overflow(model: Any) -> None:
    """The norm squares its input in float16, so a token with an element above 256 becomes zero."""

    def forward(norm: Any, x: Tensor) -> Tensor:
        return norm.weight * (x * (x.square().mean(-1, keepdim=True) + norm.variance_epsilon).rsqrt())

    for module in model.modules():
        if isinstance(module, modeling_phi3.Phi3RMSNorm):
            module.forward = partial(forward, module)


def rope_scaling_dropped(model: Any) -> None:
    """The layers with full attention ignore the factor that should slow their rotation."""
    model.model.rotary_emb.full_attention_inv_freq.mul_(model.config.rope_parameters["full_attention"]["factor"])


def geometric_alibi_slopes(model: Any) -> None:
    """The slopes form one geometric series, which is right only if the number of heads is a power of two."""

    def biases(mask: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
        slopes = torch.logspace(-8 / heads, -8, heads, base=2)
        positions = (mask.cumsum(-1) - 1) * mask
        return (slopes.view(1, -1, 1, 1) * positions[:, None, None]).flatten(0, 1).to(dtype)

    model.transformer.build_alibi_tensor = biases


def shared_heads_tiled(model: Any) -> AbstractContextManager[Any]:
    """The shared heads of keys and values are laid out as 0, 1, 0, 1, where the queries expect 0, 0, 1, 1."""
    return mock.patch.object(sdpa_attention, "repeat_kv", lambda heads, times: heads.repeat(1, times, 1, 1))


def top_k_not_renormalized(model: Any) -> None:
    """A setting is lost in conversion, so the weights of the chosen experts no longer sum to one."""
    for layer in model.model.layers:
        layer.mlp.gate.norm_topk_prob = False


def sinks_dropped(model: Any) -> AbstractContextManager[Any]:
    """Attention moves to a backend that leaves each head's sink out of the softmax."""

    def attend(_: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scaling: float, **__: Any) -> tuple[Tensor, None]:
        k, v = (shared.repeat_interleave(q.shape[1] // shared.shape[1], dim=1) for shared in (k, v))
        weights = (q @ k.mT * scaling + mask).softmax(-1)
        return (weights @ v).transpose(1, 2).contiguous(), None

    return mock.patch.object(modeling_gpt_oss, "eager_attention_forward", attend)


def embedding_scale_lost(model: Any) -> None:
    """Resizing the vocabulary leaves plain embeddings in the place of the scaled ones."""
    for stack in model.model.encoder, model.model.decoder:
        table = stack.embed_tokens
        table.forward = partial(functional.embedding, weight=table.weight, padding_idx=table.padding_idx)


def padding_enters_state(model: Any) -> None:
    """The mixer ignores the mask, so padding on the left flows through the convolution and the scan."""

    def forward(mixer: Any, *args: Any, **kwargs: Any) -> Any:
        return type(mixer).forward(mixer, *args, **{**kwargs, "attention_mask": None})

    for layer in model.backbone.layers:
        layer.mixer.forward = partial(forward, layer.mixer)


def pool_counts_padding(model: Any) -> None:
    """An average at the border is divided by the whole window, padding included."""
    for module in model.modules():
        if isinstance(module, torch.nn.AvgPool2d):
            module.count_include_pad = True
