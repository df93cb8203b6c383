"""Recording a model, and comparing two recordings of the same code."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import opdiff
from bench.paths.rows import Baseline, Row, Rows, both_ways, command, cpu, sized

_VOCABULARY = 8000


def record(model: Any, folder: str, job: Callable[[Any], object]) -> None:
    with opdiff.record(model, folder, overwrite=True):
        job(model)


def _gpt() -> Any:
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 256, "n_head": 4, "vocab_size": _VOCABULARY, "n_positions": 2600}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()


def _without_replay() -> Baseline:
    return Baseline("no replay (--rel-l2)", command("target", "golden", "--rel-l2", "1"))


@sized(200)
def generate(tokens: int) -> Rows:
    def job(model: Any) -> None:
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        model.generate(torch.arange(8)[None], **lengths, do_sample=False, pad_token_id=0)

    golden = _gpt()
    plain = Baseline("plain generate", cpu(partial(job, golden)))
    yield Row(f"record generate, {tokens} tokens", cpu(partial(record, golden, "golden", job)), plain, 4)
    record(copy.deepcopy(golden).double(), "target", job)
    yield from both_ways("  compare", "target", "golden", plain, 1.5)


@sized(2_500)
def forward(tokens: int) -> Rows:
    golden, ids = _gpt(), torch.randint(_VOCABULARY, (1, tokens))

    def job(model: Any) -> None:
        with torch.no_grad():
            model(ids)

    plain = Baseline("a plain pass", cpu(partial(job, golden)))
    yield Row(f"record a forward pass, {tokens:,} tokens", cpu(partial(record, golden, "golden", job)), plain, 2)
    record(copy.deepcopy(golden).bfloat16(), "target", job)
    yield Row("  compare bfloat16 with it", command("target", "golden"), _without_replay(), 2)


@sized(10)
def convolutions(batch: int) -> Rows:
    torch.manual_seed(0)
    x = torch.randn(batch, 64, 56, 56)
    golden = nn.Sequential(
        nn.Conv2d(64, 64, 3, padding=1),
        nn.Conv2d(64, 64, 7, padding=3, groups=64),
        nn.ConvTranspose2d(64, 32, 4, 2, 1),
        nn.Conv2d(32, 32, 3, dilation=2),
    )
    for folder, dtype in ("golden", torch.float32), ("target", torch.bfloat16):
        model = copy.deepcopy(golden).to(dtype)
        with opdiff.record(model, folder):
            model(x.to(dtype)).float().square().mean().backward()
    yield Row(f"4 convolutions with backward, batch {batch}", command("target", "golden"), _without_replay(), 4)


@sized(500)
def steps(count: int) -> Rows:
    def loop(dtype: Any, folder: str | None = None) -> None:
        torch.manual_seed(0)
        model, x = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 4)).to(dtype), torch.randn(8, 16).to(dtype)
        if folder is None:
            for _ in range(count):
                model(x).sum().backward()
            return
        with opdiff.record(model, folder, overwrite=True) as recording:
            for _ in range(count):
                model(x).sum().backward()
                recording.step()

    plain = Baseline("the plain loop", cpu(partial(loop, torch.float32)))
    yield Row(f"record {count} tiny steps", cpu(partial(loop, torch.float32, "golden")), plain, 10)
    loop(torch.bfloat16, "target")
    yield from both_ways("  compare", "target", "golden", plain, 3)
