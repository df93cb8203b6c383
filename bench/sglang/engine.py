"""A small decoder with SGLang's names and its tensor parallelism, whose ranks are threads. SGLang's code dumps it."""

import importlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.sglang import tools
from bench.sglang.cases import Job

torch: Any = importlib.import_module("torch")
_VOCABULARY, _HEADS = 256, 4
_thread = threading.local()


class _Rank:
    def __init__(self, job: Job, number: int, barrier: threading.Barrier, shares: list[Any], dumper: Any) -> None:
        self.job, self.number, self._barrier, self._shares, self._dumper = job, number, barrier, shares, dumper
        self._generator = torch.Generator().manual_seed(0)

    def has(self, fault: str, layer: int) -> bool:
        return self.job.fault == fault and layer == 1

    def gather(self, own: Any) -> list[Any]:
        self._shares[self.number] = own
        self._barrier.wait()
        shares = list(self._shares)
        self._barrier.wait()
        return shares

    def reduce(self, own: Any) -> Any:
        return torch.stack(self.gather(own)).float().sum(0).to(own.dtype)

    def weight(self, rows: int, columns: int, axis: int | None = None, sections: int = 1, shift: int = 0) -> Any:
        whole = (torch.randn(rows, columns, generator=self._generator) / columns**0.5).to(
            getattr(torch, self.job.dtype)
        )
        if axis is None:
            return whole
        own = (self.number + shift) % self.job.ranks
        return torch.cat([part.chunk(self.job.ranks, axis)[own] for part in whole.chunk(sections, axis)], axis)

    def tap(self, name: str, value: Any, dims: str, layer: int | None = None) -> Any:
        if self.job.form in ("dims", "taps"):
            # The comparator's report shows no tags, so the name says which layer it is.
            name = name if layer is None else f"layers.{layer}.{name}"
            self._dumper.dump(name, value, dims=dims if self.job.form == "dims" else None)
        return value


def _module(forward: Any, **children: Any) -> Any:
    module = torch.nn.Module()
    module.forward = forward
    for name, child in children.items():
        module.add_module(name, child)
    return module


def _linear(weight: Any) -> Any:
    return _module(lambda x: (x.float() @ weight.float().T).to(x.dtype))


def _norm(epsilon: float = 1e-6) -> Any:
    return _module(lambda x: torch.nn.functional.rms_norm(x.float(), x.shape[-1:], eps=epsilon).to(x.dtype))


def _attention(rank: _Rank, layer: int, rotary: Any) -> Any:
    width, heads = rank.job.width, _HEADS // rank.job.ranks
    keys, values = [], []

    def attend(q: Any, k: Any, v: Any) -> Any:
        keys.append(k)
        values.append(v)
        parts = [x.float().unflatten(1, (heads, -1)).transpose(0, 1) for x in (q, torch.cat(keys), torch.cat(values))]
        seen = parts[1].shape[1]
        mask = torch.ones(len(q), seen).tril(seen - len(q) + rank.has("mask", layer)).bool()
        result = torch.nn.functional.scaled_dot_product_attention(*parts, attn_mask=mask)
        return result.transpose(0, 1).flatten(1).to(q.dtype)

    def forward(positions: Any, x: Any) -> Any:
        q, k, v = own.qkv_proj(x).chunk(3, -1)
        mixed = rank.tap("attn", own.attn(*own.rotary_emb(positions, q, k), v), "t h[tp]", layer)
        return rank.reduce(rank.tap("o_proj", own.o_proj(mixed), "t h[tp:partial]", layer))

    own = _module(
        forward,
        qkv_proj=_linear(rank.weight(3 * width, width, 0, 3)),
        rotary_emb=rotary,
        attn=_module(attend),
        o_proj=_linear(rank.weight(width, width, 1, shift=rank.has("shard", layer) and rank.number == 1)),
    )
    return own


def _mlp(rank: _Rank, layer: int) -> Any:
    def activate(x: Any) -> Any:
        gate, up = x.float().chunk(2, -1)
        y = torch.nn.functional.silu(gate) * up * (1.03 if rank.has("scale", layer) else 1)
        if rank.has("token", layer):
            y[-1] = 0
        return y.to(x.dtype)

    def forward(x: Any) -> Any:
        y = own.down_proj(rank.tap("act_fn", own.act_fn(own.gate_up_proj(x)), "t i[tp]", layer))
        return rank.tap("mlp", y if rank.has("reduce", layer) else rank.reduce(y), "t h # tp:replicated", layer)

    width = rank.job.width
    own = _module(
        forward,
        gate_up_proj=_linear(rank.weight(4 * width, width, 0, 2)),
        act_fn=_module(activate),
        down_proj=_linear(rank.weight(width, 2 * width, 1)),
    )
    return own


def _layer(rank: _Rank, layer: int, rotary: Any) -> Any:
    def forward(positions: Any, x: Any) -> Any:
        normed = rank.tap("input_layernorm", own.input_layernorm(x), "t h # tp:replicated", layer)
        x = x + own.self_attn(positions, normed)
        return x + own.mlp(own.post_attention_layernorm(x))

    own = _module(
        forward,
        input_layernorm=_norm(1e-3 if rank.has("epsilon", layer) else 1e-6),
        self_attn=_attention(rank, layer, rotary),
        post_attention_layernorm=_norm(),
        mlp=_mlp(rank, layer),
    )
    return own


def _model(rank: _Rank) -> Any:
    width = rank.job.width
    table, half = rank.weight(_VOCABULARY, width) * width**0.5, width // _HEADS // 2

    def rotate(positions: Any, *tensors: Any) -> Any:
        angles = positions[:, None, None] * 1e-4 ** (torch.arange(half) / half)
        turn = torch.polar(torch.ones_like(angles), angles)
        pairs = (torch.view_as_complex(x.float().reshape(len(x), -1, half, 2).contiguous()) for x in tensors)
        return tuple(torch.view_as_real(x * turn).flatten(1).to(table.dtype) for x in pairs)

    def decode(input_ids: Any, positions: Any, _batch: Any) -> Any:
        x = decoder.embed_tokens(input_ids)
        for layer in decoder.layers:
            x = layer(positions, x)
        return decoder.norm(x)

    def forward(input_ids: Any, positions: Any, batch: Any) -> Any:
        logits = own.lm_head(own.model(input_ids, positions, batch))
        return rank.tap("logits", logits, "t v # tp:replicated")

    rotary = _module(rotate)
    layers = torch.nn.ModuleList(_layer(rank, layer, rotary) for layer in range(rank.job.layers))
    decoder = _module(decode, embed_tokens=_module(lambda ids: table[ids]), layers=layers, norm=_norm())
    own = _module(forward, model=decoder, lm_head=_linear(rank.weight(_VOCABULARY, width)))
    return own


def _serve(job: Job, folder: Path, number: int, barrier: threading.Barrier, shares: list[Any]) -> None:
    _thread.rank = number
    dumping = tools.load("debug_utils.dumper")
    mode = "all" if job.form == "hooks" else "core"
    config = {"dir": str(folder.parent), "exp_name": folder.name, "enable_output_console": False}
    dumper = dumping._Dumper(
        config=dumping.DumperConfig(enable=job.form != "passes", non_intrusive_mode=mode, **config)
    )
    model = _model(_Rank(job, number, barrier, shares, dumper))
    if job.form == "passes":
        hooks = tools.load("debug_utils.tensor_dump_forward_hook")
        hooks.register_forward_hook_for_model(model, str(folder), None, job.ranks, number, 0)
    else:
        dumper.register_non_intrusive_dumper(model)
    ids = torch.randint(_VOCABULARY, (sum(job.steps),), generator=torch.Generator().manual_seed(1))
    for positions in torch.arange(len(ids)).split(job.steps):
        batch = tools.load("model_executor.forward_batch_info").ForwardBatch()
        vars(batch).update(input_ids=ids[positions], positions=positions, seq_lens=positions[-1:] + 1)
        vars(batch).update(req_pool_indices=torch.tensor([0]), rids=["request"])
        model(batch.input_ids, positions, batch)
        dumper.step()


def dump(job: Job, folder: Path) -> None:
    dumping = tools.load("debug_utils.dumper")
    # The dumper would ask torch.distributed and the server for these.
    dumping._get_rank = lambda: _thread.rank
    dumping._get_world_size = lambda: job.ranks
    dumping._log = lambda _: None
    dumping._SGLangPlugin.collect_parallel_info = lambda _: {"tp_rank": _thread.rank, "tp_size": job.ranks}
    barrier, shares = threading.Barrier(job.ranks, timeout=60), [None] * job.ranks
    with ThreadPoolExecutor(job.ranks) as ranks:
        list(ranks.map(lambda number: _serve(job, folder, number, barrier, shares), range(job.ranks)))
