"""Small models for the recorder's tests, and ways to look into what it wrote."""

import json
import os
from pathlib import Path

import torch
from safetensors import safe_open
from torch import nn

import opdiff


class Block(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.act = nn.ReLU(inplace=True)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


class Net(nn.Module):
    """It has an in-place operator on a view, residuals, a shared block and tied weights."""

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(32, 16)
        self.layers = nn.ModuleList([Block(), Block()])
        self.drop = nn.Dropout(dropout)
        self.head = nn.Linear(16, 32, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in (*self.layers, self.layers[0]):
            x = self.drop(layer(x))
        return self.head(x)


class Computing(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TOKENS = torch.arange(24).reshape(2, 12)


def train(model):
    loss = nn.functional.cross_entropy(model(TOKENS).flatten(0, 1).float(), TOKENS.flatten())
    loss.backward()
    return loss


def start_child(job):
    if (child := os.fork()) == 0:
        status = 1
        try:
            torch.set_num_threads(1)
            job()
            status = 0
        finally:
            os._exit(status)
    return child


def in_child(job):
    """Gives the wait status."""
    return os.waitpid(start_child(job), 0)[1]


def contents(root):
    return {str(path): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def record_steps(count, root="run", **options):
    model = Net()
    with opdiff.record(model, root, **options) as recording:
        for _ in range(count):
            model(TOKENS)
            recording.step()


def records(root, step=0, rank=0):
    return json.loads(Path(root, f"step{step}/rank{rank}/recording.json").read_text())["records"]


def stored(root, value, step=0, rank=0):
    """A value's elements, read by the safetensors package."""
    with safe_open(Path(root, f"step{value.get('step', step)}/rank{rank}", value["file"]), "pt") as file:
        return file.get_tensor(value["key"]).reshape(value["shape"])
