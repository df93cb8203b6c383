"""Memory does not grow with the passes of a step."""

import gc

import pytest
import torch
from recordings import Computing
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import opdiff

GROWTH = """
import resource, torch, opdiff
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Tanh(), torch.nn.Linear(512, 512))
def megabytes(): return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
with opdiff.record(model, "run", tensors=False):
    for count in 10, 200:
        before = megabytes()
        for _ in range(count):
            result = model(torch.randn(512, 512))
    print(megabytes() - before)
"""


def test_resident_memory_stays_flat(python):
    """The passes make 800 MB of tensors."""
    assert int(python(GROWTH)) < 60


@pytest.mark.parametrize("backward", [False, True])
def test_few_references_to_dead_storages_are_held(backward):
    def dead():
        return sum(type(item) is StorageWeakRef and item.expired() for item in gc.get_objects())

    model = nn.Sequential(nn.Linear(8, 512), Computing(lambda x: torch.empty_like(x).index_copy(0, rows, x)))
    rows, before = torch.arange(512), dead()
    with opdiff.record(model, "run", tensors=False):
        for _ in range(50):
            result = model(torch.ones(512, 8))
            if backward:
                result.sum().backward()
        assert dead() - before < 20
