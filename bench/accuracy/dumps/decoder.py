# mypy: allow-subclassing-any
"""A tiny Llama-style decoder that can be written in several ways with the same weights and the same result.

The variations: `npu` and `npu-bsnd` call fused operators, `reordered` computes v, k, q and up before gate, and
`checkpoint` and `reentrant` recompute each block in the backward pass.
"""

import random

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from bench.accuracy.dumps import npu

VOCABULARY = 96
_WIDTH, _HIDDEN, _HEADS, _KV_HEADS, _HEAD_WIDTH, _LAYERS = 64, 112, 4, 2, 16, 3
_EPSILON = 1e-5
_SPARE_TOKENS = 8


def _uninitialised(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Arbitrary bits, NaNs among them. They differ between types, but a run and its twin must see the same."""
    buffer = torch.empty(shape, dtype=dtype)
    bits = bytearray(random.Random(str(dtype)).randbytes(buffer.nbytes))
    return buffer.copy_(torch.frombuffer(bits, dtype=dtype).view(shape))


class CacheWrite(nn.Module):
    def forward(self, cache: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
        cache[:, :, : states.shape[2]].copy_(states)
        return cache


class RMSNorm(nn.Module):
    def __init__(self, variation: str) -> None:
        super().__init__()
        self.fused = variation.startswith("npu")
        self.weight = nn.Parameter(torch.ones(_WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.fused:
            return npu.npu_rms_norm(x, self.weight, epsilon=_EPSILON)[0]
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + _EPSILON)).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, variation: str, cached: bool) -> None:
        super().__init__()
        self.variation = variation
        self.q_proj = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.k_proj = nn.Linear(_WIDTH, _KV_HEADS * _HEAD_WIDTH, bias=False)
        self.v_proj = nn.Linear(_WIDTH, _KV_HEADS * _HEAD_WIDTH, bias=False)
        self.o_proj = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.cache = CacheWrite() if cached else None

    def forward(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        order = "vkq" if self.variation == "reordered" else "qkv"
        states = {name: getattr(self, f"{name}_proj")(x).view(*x.shape[:2], -1, _HEAD_WIDTH) for name in order}
        if self.variation == "npu-bsnd":
            cos, sin = cos.transpose(1, 2), sin.transpose(1, 2)
        else:
            states = {name: tensor.transpose(1, 2) for name, tensor in states.items()}
        states |= {name: self._rotate(states[name], cos, sin) for name in order if name != "v"}
        return self.o_proj(self._attend(states["q"], states["k"], states["v"], future).reshape(x.shape))

    def _rotate(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        if self.variation.startswith("npu"):
            return npu.npu_rotary_mul(x, cos, sin)
        half = _HEAD_WIDTH // 2
        return x * cos + torch.cat((-x[..., half:], x[..., :half]), dim=-1) * sin

    def _attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, future: torch.Tensor) -> torch.Tensor:
        """The result is laid out as batch, token, head, channel."""
        scale = _HEAD_WIDTH**-0.5
        if self.variation == "npu-bsnd":
            return npu.npu_fusion_attention(
                q, k, v, head_num=_HEADS, input_layout="BSND", atten_mask=future, scale=scale
            )[0]
        if self.variation == "npu":
            return npu.npu_fusion_attention(
                q, k, v, _HEADS, "BNSD", pse=None, atten_mask=future, scale=scale, keep_prob=1.0, sparse_mode=0
            )[0].transpose(1, 2)
        out = {}
        if self.cache:
            batch, heads, tokens, width = k.shape
            shape = (batch, heads, tokens + _SPARE_TOKENS, width)
            k, v = (self.cache(_uninitialised(shape, q.dtype), states)[:, :, :tokens] for states in (k, v))
            out["out"] = _uninitialised(q.shape, q.dtype)
        k, v = (states.repeat_interleave(_HEADS // _KV_HEADS, dim=1) for states in (k, v))
        scores = (torch.matmul(q, k.transpose(2, 3)) * scale).masked_fill(future, -torch.inf)
        weights = nn.functional.softmax(scores, dim=-1, dtype=torch.float32).to(q.dtype)
        return torch.matmul(weights, v, **out).transpose(1, 2)


class MLP(nn.Module):
    def __init__(self, variation: str) -> None:
        super().__init__()
        self.variation = variation
        self.gate_proj = nn.Linear(_WIDTH, _HIDDEN, bias=False)
        self.up_proj = nn.Linear(_WIDTH, _HIDDEN, bias=False)
        self.down_proj = nn.Linear(_HIDDEN, _WIDTH, bias=False)
        self.act_fn = nn.SiLU()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.variation.startswith("npu"):
            return self.down_proj(npu.npu_swiglu(torch.cat((self.gate_proj(x), self.up_proj(x)), dim=-1), dim=-1))
        if self.variation == "reordered":
            return self.down_proj(self.up_proj(x) * self.act_fn(self.gate_proj(x)))
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, variation: str, cached: bool) -> None:
        super().__init__()
        self.attn_norm, self.attn = RMSNorm(variation), Attention(variation, cached)
        self.mlp_norm, self.mlp = RMSNorm(variation), MLP(variation)

    def forward(self, x: torch.Tensor, *tables: torch.Tensor) -> torch.Tensor:
        x = x + self.attn(self.attn_norm(x), *tables)
        return x + self.mlp(self.mlp_norm(x))


class Decoder(nn.Module):
    def __init__(self, variation: str, tokens: int, cached: bool = False) -> None:
        super().__init__()
        self.variation = variation
        self.embed = nn.Embedding(VOCABULARY, _WIDTH)
        self.layers = nn.ModuleList(Block(variation, cached) for _ in range(_LAYERS))
        self.norm = RMSNorm(variation)
        self.head = nn.Linear(_WIDTH, VOCABULARY, bias=False)
        angles = torch.outer(torch.arange(tokens), 1e4 ** (-torch.arange(0, _HEAD_WIDTH, 2) / _HEAD_WIDTH))
        self.cos = nn.Buffer(angles.cos().repeat(1, 1, 1, 2))
        self.sin = nn.Buffer(angles.sin().repeat(1, 1, 1, 2))
        self.future = nn.Buffer(torch.ones(tokens, tokens, dtype=torch.bool).triu(1))
        for module in self.modules():
            if isinstance(module, nn.Linear):  # The default is so small that attention would be nearly uniform.
                nn.init.normal_(module.weight, std=module.in_features**-0.5)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        x, tables = self.embed(input_ids), (self.cos, self.sin, self.future)
        for layer in self.layers:
            if self.variation in ("checkpoint", "reentrant"):
                x = checkpoint(layer, x, *tables, use_reentrant=self.variation == "reentrant")
            else:
                x = layer(x, *tables)
        return self.head(self.norm(x))
