"""A port of Llama in the manner of an inference engine: fused projections, flat tokens, and a cache.

It may have one bug. Each key-value head should serve neighbouring query heads, but `tile` deals them out in turn.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def fused(*parts: nn.Linear) -> nn.Linear:
    layer = nn.Linear(parts[0].in_features, sum(part.out_features for part in parts), bias=False)
    layer.weight = nn.Parameter(torch.cat([part.weight for part in parts]))
    return layer


class Attention(nn.Module):
    def __init__(self, source: Any, has_bug: bool) -> None:
        super().__init__()
        self.has_bug = has_bug
        self.wqkv, self.wo = fused(source.q_proj, source.k_proj, source.v_proj), fused(source.o_proj)
        self.size, self.group = source.head_dim, source.num_key_value_groups
        self.cache: list[Tensor] = []

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = self.wqkv(x).unflatten(1, (-1, self.size))
        count = heads.shape[1] // (self.group + 2)
        q, k, v = heads.split([count * self.group, count, count], 1)
        q, k = (t * cos + t.roll(self.size // 2, -1) * sin for t in (q, k))
        self.cache.append(torch.stack([k, v]))
        past = torch.cat(self.cache, 1).transpose(1, 2)
        keys, values = past.tile(self.group, 1, 1) if self.has_bug else past.repeat_interleave(self.group, 1)
        out = functional.scaled_dot_product_attention(q.transpose(0, 1), keys, values, is_causal=len(x) > 1)
        return self.wo(out.transpose(0, 1).flatten(1))


class Block(nn.Module):
    def __init__(self, source: Any, has_bug: bool) -> None:
        super().__init__()
        self.attn, self.norm1, self.norm2 = (
            Attention(source.self_attn, has_bug),
            source.input_layernorm,
            source.post_attention_layernorm,
        )
        self.w13, self.w2 = fused(source.mlp.gate_proj, source.mlp.up_proj), fused(source.mlp.down_proj)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attn(self.norm1(x), cos, sin)
        gate, up = self.w13(self.norm2(x)).chunk(2, -1)
        return x + self.w2(functional.silu(gate) * up)


class Engine(nn.Module):
    def __init__(self, source: Any, has_bug: bool) -> None:
        super().__init__()
        self.embed, self.norm, self.head = source.model.embed_tokens, source.model.norm, source.lm_head
        self.blocks = nn.ModuleList(Block(layer, has_bug) for layer in source.model.layers)
        self.frequencies = source.model.rotary_emb.inv_freq

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x, angles = self.embed(tokens), positions[:, None, None] * self.frequencies
        cos, sin = angles.cos().repeat(1, 1, 2), torch.cat([-angles.sin(), angles.sin()], -1)
        for block in self.blocks:
            x = block(x, cos.to(x.dtype), sin.to(x.dtype))
        return self.head(self.norm(x))
