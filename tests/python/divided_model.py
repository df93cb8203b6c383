"""A small decoder whose ranks may divide its sequence, or its experts. Whole, it makes no call to another rank."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, HEADS, HIDDEN, LAYERS, EXPERTS, ROUTES = 40, 32, 4, 48, 2, 4, 2
BATCH, TOKENS = 4, 24


class Peers:
    group = None  # The ranks that divide one sequence, or one set of experts.


class AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(context, x, sent, received):
        context.counts = received, sent
        result = x.new_empty(sum(received), *x.shape[1:])
        dist.all_to_all_single(result, x.contiguous(), received, sent, group=Peers.group)
        return result

    @staticmethod
    def backward(context, gradient):
        return AllToAll.forward(context, gradient, *context.counts), None, None


class AllGather(torch.autograd.Function):
    """It stacks the ranks' tensors."""

    @staticmethod
    def forward(context, x):
        parts = [torch.empty_like(x, memory_format=torch.contiguous_format) for _ in range(Peers.group.size())]
        dist.all_gather(parts, x.contiguous(), group=Peers.group)
        return torch.stack(parts)

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(gradient, group=Peers.group)
        return gradient[Peers.group.rank()]


class PassOn(torch.autograd.Function):
    """Each rank gets the tensor of the one before it."""

    @staticmethod
    def forward(context, x, step=1):
        rank, ranks = Peers.group.rank(), Peers.group.size()
        result = torch.empty_like(x, memory_format=torch.contiguous_format)
        sending = dist.isend(x.contiguous(), group=Peers.group, group_dst=(rank + step) % ranks)
        dist.recv(result, group=Peers.group, group_src=(rank - step) % ranks)
        sending.wait()
        return result

    @staticmethod
    def backward(context, gradient):
        return PassOn.forward(context, gradient, -1)


class Rotary(nn.Module):
    def forward(self, x, positions):
        angles = positions[:, None] * 100 ** -torch.linspace(0, 1, x.shape[-1] // 2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Attention(nn.Module):
    exchange = None  # How it gets the other ranks' keys: "gather", "ring" or "heads".
    held = None  # The positions of each rank's tokens, as its mask takes them.

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.rotary = Rotary()

    def forward(self, x, positions):
        query, key, value = (
            layer(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        attend = getattr(self, self.exchange or "whole")
        mixed = attend(self.rotary(query, positions), self.rotary(key, positions), value)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def whole(self, query, key, value):
        return functional.scaled_dot_product_attention(query, key, value, is_causal=True)

    def gather(self, query, key, value):
        key, value = (AllGather.apply(x).movedim(0, 2).flatten(2, 3) for x in (key, value))
        mask = self.held[Peers.group.rank(), :, None] >= self.held.flatten()
        return functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)

    def ring(self, query, key, value):
        rank, block, results, totals = Peers.group.rank(), torch.stack([key, value]), [], []
        for turn in range(len(self.held)):
            block = PassOn.apply(block) if turn else block
            scores = query.float() @ block[0].float().transpose(-1, -2) * query.shape[-1] ** -0.5
            scores = scores.masked_fill(self.held[rank, :, None] < self.held[rank - turn], -1e30)
            results.append(scores.softmax(-1) @ block[1].float())
            totals.append(scores.logsumexp(-1, keepdim=True))
        return (torch.stack(totals).softmax(0) * torch.stack(results)).sum(0).to(query.dtype)

    def heads(self, query, key, value):
        """As in DeepSpeed-Ulysses, each rank attends with some of the heads to the whole sequence."""
        ones = [1] * len(self.held)

        def swap(x, cut, joined):
            parts = AllToAll.apply(x.unflatten(cut, (len(ones), -1)).movedim(cut, 0), ones, ones)
            return parts.movedim(0, joined).flatten(joined, joined + 1)

        return swap(self.whole(*(swap(x, 1, 2) for x in (query, key, value))), 2, 1)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(WIDTH, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        return self.down(self.act(self.up(x)))


class Listed(nn.ModuleDict):
    """Each expert is a module. A rank numbers its own from 0, or keeps their numbers."""

    def __init__(self):
        super().__init__({str(number): Mlp() for number in range(EXPERTS)})

    def keep(self, numbers, renumber):
        kept = [self[str(number)] for number in numbers]
        self.clear()
        self.update(zip(map(str, range(len(kept)) if renumber else sorted(numbers)), kept, strict=True))

    def forward(self, x, counts):
        return torch.cat([expert(rows) for expert, rows in zip(self.values(), x.split(counts.tolist()), strict=True)])


class Stacked(nn.Module):
    """One weight holds all experts' matrices."""

    def __init__(self):
        super().__init__()
        self.up = nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) * WIDTH**-0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, WIDTH, HIDDEN) * HIDDEN**-0.5)

    def keep(self, numbers, renumber):
        self.up, self.down = (nn.Parameter(weight.detach()[numbers]) for weight in (self.up, self.down))

    def forward(self, x, counts):
        parts = zip(x.split(counts.tolist()), self.up.unbind(), self.down.unbind(), strict=True)
        return torch.cat([functional.linear(functional.silu(functional.linear(x, up)), down) for x, up, down in parts])


class Mixture(nn.Module):
    divided = False
    restores_order = True
    capacity = None  # Only so many of a rank's rows reach the experts.

    def __init__(self, experts):
        super().__init__()
        self.router, self.experts = nn.Linear(WIDTH, EXPERTS, bias=False), experts()

    def forward(self, x):
        tokens = x.flatten(0, 1)
        shares, routes = self.router(tokens).softmax(-1).topk(ROUTES)
        order = routes.flatten().argsort(stable=True)
        counts = routes.flatten().bincount(minlength=EXPERTS)
        rows = tokens[order // ROUTES]
        if self.capacity is not None:
            rows = functional.pad(rows[: self.capacity], (0, 0, 0, len(rows) - self.capacity))
        rows = (self.dispatch if self.divided else self.experts)(rows, counts)
        return (rows[order.argsort()].unflatten(0, (-1, ROUTES)) * shares[..., None]).sum(1).view_as(x)

    def dispatch(self, rows, counts):
        ranks = Peers.group.size()
        arriving = torch.empty_like(counts)
        dist.all_to_all_single(arriving, counts, group=Peers.group)
        sent, received = (of.view(ranks, -1).sum(1).tolist() for of in (counts, arriving))
        rows = AllToAll.apply(rows, sent, received)
        order = torch.arange(EXPERTS // ranks).repeat(ranks).repeat_interleave(arriving).argsort(stable=True)
        rows = self.experts(rows[order], arriving.view(ranks, -1).sum(0))
        return AllToAll.apply(rows[order.argsort() if self.restores_order else order], received, sent)


class Block(nn.Module):
    def __init__(self, experts):
        super().__init__()
        self.norm1, self.attn, self.norm2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.mlp = Mixture(experts) if experts else Mlp()

    def forward(self, x, positions):
        x = x + self.attn(self.norm1(x), positions)
        return x + self.mlp(self.norm2(x))


class Decoder(nn.Module):
    def __init__(self, experts=None):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Block(experts) for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        for module in self.modules():
            if isinstance(module, nn.LayerNorm):
                nn.init.normal_(module.weight, 1, 0.1)
                nn.init.normal_(module.bias, 0, 0.1)

    def forward(self, tokens, positions):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, positions)
        return self.head(self.norm(x))
