"""PyTorch's calls are still replayed when they spell out the arguments that do not change their results."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import opdiff

W, B, IDS = torch.randn(8, 8), torch.randn(8), torch.tensor([1, 0, 4])
KERNEL = torch.randn(4, 2, 3)
CALLS = {
    "relu": lambda x: F.relu(x * 1, True),
    "silu": lambda x: F.silu(x, inplace=False),
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2, False),
    "elu": lambda x: F.elu(x, 0.5, False),
    "hardtanh": lambda x: F.hardtanh(x, -1.0, 2.0, False),
    "gelu": lambda x: F.gelu(x, approximate="none"),
    "add": lambda x: torch.add(x.detach(), 2, out=torch.zeros(2, 4, 8)),
    "div": lambda x: torch.div(x, 3, rounding_mode=None),
    "sum": lambda x: torch.sum(x, (0, 1), True, dtype=torch.float32),
    "mean": lambda x: x.mean(axis=1, keepdims=True),
    "dropout": lambda x: torch.dropout(x * 1, p=0.5, train=False),
    "addmm": lambda x: torch.addmm(B, x[0], W, beta=0),
    "conv1d": lambda x: F.conv1d(x, KERNEL, None, 1, "same", 1, 2),
    "conv_transpose1d": lambda x: F.conv_transpose1d(x, KERNEL, stride=2, output_padding=1, groups=2),
    "embedding": lambda x: F.embedding(IDS, x.reshape(8, 8), 0, None, 2.0, False, False),
    "layer_norm": lambda x: torch.layer_norm(x, x.shape[-1:], B, B, 1e-5, False),
    "rms_norm": lambda x: F.rms_norm(x, normalized_shape=[8], weight=B),
    "group_norm": lambda x: torch.group_norm(x, 2, B[:4], B[:4], 1e-5, False),
    "batch_norm": lambda x: F.batch_norm(x, torch.zeros(4), torch.ones(4), training=True, momentum=0.2),
    "softmax": lambda x: F.softmax(x, -1, 5, torch.float32),
    "log_softmax": lambda x: torch.log_softmax(x, 1, torch.float32),
    "scaled_dot_product_attention": lambda x: F.scaled_dot_product_attention(x, x, x, None, 0.0, True, enable_gqa=True),
    "topk": lambda x: torch.topk(x, 2, -1, True, False)[0],
    "sort": lambda x: torch.sort(x, stable=True, dim=1)[0],
    "max": lambda x: torch.max(x, 1, True)[0],
}


@pytest.mark.parametrize("api", CALLS)
def test_a_call_is_replayed(api):
    model = type("Model", (nn.Module,), {"forward": lambda self, x: CALLS[api](x)})()
    x = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0))
    for name, nudged in ("golden", x), ("target", x * (1 + 5e-4 * x.sin())):
        with opdiff.record(model, name, operators=True, tensors=True):
            model(nudged)
    table = opdiff.compare("target", "golden", precision="float16").table
    own_errors = dict(zip(table["tensor"], table["own_error"], strict=True))
    first = next(name for name in own_errors if f".{api}." in name and ".output." in name)
    assert own_errors[first] < 4e-6
