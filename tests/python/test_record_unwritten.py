"""Buffers from `empty`, which hold anything until they are filled."""

import pytest
import torch
from torch import nn

import opdiff


class Shuffle(nn.Module):
    """`junk` stands for what the memory held, and is written where no recorder sees it."""

    def __init__(self, fill, junk):
        super().__init__()
        self.first = nn.Tanh()
        self.fill, self.junk = fill, junk

    def forward(self, x):
        rows = self.first(x)
        buffer = torch.empty_like(rows)
        buffer.numpy().fill(self.junk)
        return self.fill(buffer, rows) + 1


def by_rows(buffer, rows, count=4):
    for row in range(count):
        buffer[row] = rows[row]
    return buffer


ORDER = torch.tensor([2, 0, 3, 1])
FILLS = {
    "rows": by_rows,
    "a copy": lambda buffer, rows: by_rows(buffer.double(), rows),
    "a view": lambda buffer, rows: by_rows(buffer.view(4, 2, 4), rows.view(4, 2, 4)),
    "at once": lambda buffer, rows: buffer.index_copy_(0, ORDER, rows),
    "halves": lambda buffer, rows: buffer.index_copy(0, ORDER[:2], rows[:2]).index_copy_(0, ORDER[2:], rows[2:]),
}
ROWS = torch.linspace(-1, 1, 32).reshape(4, 8)


@pytest.mark.parametrize("junk", [7.0, float("nan")])
@pytest.mark.parametrize("fill", FILLS)
def test_unwritten_memory_is_not_compared(fill, junk):
    assert opdiff.compare_models(Shuffle(FILLS[fill], junk), Shuffle(FILLS[fill], 0), ROWS).verdict == "identical"


@pytest.mark.parametrize(
    "fill",
    [lambda buffer, rows: by_rows(buffer, rows, 3), lambda buffer, rows: buffer.index_add_(0, ORDER, rows)],
)
def test_reading_unwritten_memory_is_a_fault(fill):
    assert opdiff.compare_models(Shuffle(fill, 7), Shuffle(fill, 0), ROWS).verdict == "different"
