"""A small decoder, whole or cut as Megatron-LM cuts it. Every layout has the same weights, paths and class names."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, HIDDEN, LAYERS = 24, 16, 4, 32, 4
BATCH, TOKENS = 4, 6


class EnterShards(torch.autograd.Function):
    """Each rank has a part of the gradient of what all are given."""

    @staticmethod
    def forward(context, x, group):
        context.group = group
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.clone()
        dist.all_reduce(gradient, group=context.group)
        return gradient, None


class LeaveShards(torch.autograd.Function):
    @staticmethod
    def forward(context, x, group):
        x = x.clone()
        dist.all_reduce(x, group=group)
        return x

    @staticmethod
    def backward(context, gradient):
        return gradient, None


class Linear(nn.Linear):
    """Its output has `blocks` fused parts, each of which is cut by itself. With none, its input is cut."""

    group = None

    def __init__(self, inputs, outputs, blocks=0):
        super().__init__(inputs, outputs * max(blocks, 1), bias=False)
        self.blocks = blocks

    def cut(self, group, index, count):
        weight = self.weight.detach()
        if self.blocks:
            weight = torch.cat([block.chunk(count)[index] for block in weight.chunk(self.blocks)])
        else:
            weight = weight.chunk(count, dim=1)[index]
        self.weight, self.group = nn.Parameter(weight.clone()), group

    def forward(self, x):
        if self.group is None:
            return super().forward(x)
        if self.blocks:
            return super().forward(EnterShards.apply(x, self.group))
        return LeaveShards.apply(super().forward(x), self.group)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = Linear(WIDTH, WIDTH, blocks=3), Linear(WIDTH, WIDTH)

    def forward(self, x):
        parts = self.qkv(x).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_up, self.act, self.down = Linear(WIDTH, HIDDEN, blocks=2), nn.SiLU(), Linear(HIDDEN, WIDTH)

    def forward(self, x):
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(self.act(gate) * up)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attn, self.norm2, self.mlp = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH), Mlp()

    def forward(self, x):
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        for module in self.modules():
            if isinstance(module, nn.LayerNorm):
                nn.init.normal_(module.weight, 1, 0.1)
                nn.init.normal_(module.bias, 0, 0.1)

    def keep_stage(self, index, count):
        """Its layers are numbered from 0."""
        self.layers = self.layers[index * LAYERS // count : (index + 1) * LAYERS // count]
        if index > 0:
            self.embed = None
        if index < count - 1:
            self.norm = self.head = None

    def forward(self, x):
        if self.embed is not None:
            x = self.embed(x)
        for layer in self.layers:
            x = layer(x)
        return x if self.head is None else self.head(self.norm(x))
