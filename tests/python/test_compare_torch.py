"""compare and assert_close on torch tensors. PyTorch's "lazy" device stands in for an accelerator."""

import threading

import numpy as np
import pytest
import safetensors.torch
import torch
import torch._lazy.ts_backend
from dumps import noise
from torch.overrides import TorchFunctionMode

import opdiff

X = torch.from_numpy(noise(6, 8, 10))
Z = torch.complex(X, X.flip(0))


@pytest.fixture(scope="module")
def device():
    torch._lazy.ts_backend.init()
    return "lazy"


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int16", "uint32", "bool"])
def test_dtypes(name):
    tensor = (9 * X.abs()).to(getattr(torch, name)).transpose(0, 2)
    table = opdiff.compare(tensor, tensor.double().numpy()).table
    assert (table["dtype"], table["max_abs_error"][0]) == ([name], 0)


@pytest.mark.filterwarnings("ignore")
def test_views_and_layouts():
    sparse = X.relu()
    twice = torch.sparse_coo_tensor([[1, 1, 0]], [1.0, 2.0, 5.0], (4,))
    quantized = torch.quantize_per_tensor(X, 0.5, 0, torch.qint8)
    cases = {
        "slice": (X[1:, ::3, 4], X.numpy()[1:, ::3, 4]),
        "expanded": (X[0, 0].expand(3, 10), np.tile(X.numpy()[0, 0], (3, 1))),
        "parameter": (torch.nn.Parameter(X), X.numpy()),
        "computed": (X.clone().requires_grad_() * 2, X.numpy() * 2),
        "conjugate": (Z.conj().mT, Z.numpy().conj().swapaxes(1, 2)),
        "negative": (Z.conj().imag, -Z.numpy().imag),
        "scalar": (Z[0, 0, 0].conj(), Z.numpy()[0, 0, 0].conj()),
        "empty": (torch.empty(0, 3), np.empty((0, 3))),
        "coo": (sparse.to_sparse(), sparse.numpy()),
        "hybrid": (sparse.to_sparse(2), sparse.numpy()),
        "uncoalesced": (twice, np.float32([5, 3, 0, 0])),
        "no_entries": (torch.zeros(2, 3).to_sparse(), np.zeros((2, 3))),
        "csr": (sparse[0].to_sparse_csr(), sparse[0].numpy()),
        "bsc": (sparse[0].to_sparse_bsc((2, 2)), sparse[0].numpy()),
        "quantized": (quantized, np.round(X.numpy() * 2) / 2),
    }
    table = opdiff.compare(*({name: pair[side] for name, pair in cases.items()} for side in (0, 1))).table
    assert dict(zip(table["tensor"], table["state"], strict=True)) == dict.fromkeys(cases, "identical")


def test_a_tensor_on_the_cpu_is_read_in_place(monkeypatch):
    addresses, view = [], opdiff._core.view
    monkeypatch.setattr(opdiff._core, "view", lambda *layout: addresses.append(layout[1]) or view(*layout))
    sides = torch.nn.Parameter(X.bfloat16())[1:, ::2].mT, X[1:, ::2].mT
    opdiff.assert_close(*sides)
    assert addresses == [side.data_ptr() for side in sides]


class Copies(TorchFunctionMode):
    """Sees the copies to the host that its own thread makes."""

    def __init__(self, failure=None):
        super().__init__()
        self.sizes, self.failure = [], failure

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cpu:
            self.sizes.append(args[0].numel())
            if self.failure:
                raise self.failure
        return function(*args, **(kwargs or {}))


def test_a_device_is_read_in_windows_by_the_calling_thread(device):
    golden = torch.from_numpy(noise(1500, 2100))
    target = golden.to(device)
    with Copies() as copies:
        opdiff.assert_close(target, golden, threads=3)
    assert sum(copies.sizes) == golden.numel() and max(copies.sizes) == 2**20
    broken = golden.clone()
    broken[1400:] = 0
    on_device, on_host = (opdiff.compare(side.T, golden.T) for side in (broken.to(device), broken))
    assert on_device.findings == on_host.findings and on_device.findings[0]["pattern"] == "region"


def test_a_failure_of_the_device_reaches_the_caller(device):
    threads = threading.active_count()
    many = {f"weight{index}": X.to(device) for index in range(600)}
    with pytest.raises(RuntimeError, match="device lost"), Copies(RuntimeError("device lost")) as copies:
        opdiff.compare(many, many, threads=4)
    assert (len(copies.sizes), threading.active_count()) == (1, threads)


def test_a_state_dict_against_its_files():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 4))
    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
    torch.save(model.state_dict(), "model.pt")
    assert opdiff.compare(model.bfloat16().state_dict(), "model.safetensors").verdict == "rounding"
    model[0].weight.data = model[0].weight.data.T
    model[2].bias.data *= 2
    findings = opdiff.compare(model.state_dict(), "model.pt").findings
    assert [(found["op"], found["pattern"]) for found in findings] == [("0.weight", "transpose"), ("2.bias", "scale")]


def test_the_weights_of_a_state_dict_are_independent_whatever_their_names():
    target, golden = (torch.nn.ParameterList([scale * X, scale * X]).state_dict() for scale in (2, 1))
    assert len(opdiff.compare(target, golden).findings) == 2


def test_dtypes_as_values_and_options():
    with pytest.warns(UserWarning, match=r"type: is torch\.float16, against torch\.float32"):
        opdiff.assert_close({"x": X, "type": torch.float16}, {"x": X, "type": torch.float32})
    assert not opdiff.compare({"x": X, "type": torch.float16}, {"x": X, "type": None})
    assert not opdiff.compare(X.bfloat16().float(), X)
    assert opdiff.compare(X.bfloat16().float(), X, precision=torch.bfloat16)


@pytest.mark.filterwarnings("ignore")
def test_tensors_without_elements_are_refused():
    freed = X.clone()
    freed.untyped_storage().resize_(0)
    for tensor, error, message in [
        (X.to("meta"), ValueError, "target: w: is a meta"),
        (torch.nn.UninitializedParameter(), ValueError, "uninitialized"),
        (freed, ValueError, "freed"),
        (torch.nested.nested_tensor([X, X]), TypeError, "unbind"),
        (torch._subclasses.FakeTensorMode().from_tensor(X), TypeError, "is a FakeTensor"),
        (torch.empty(2, dtype=torch.bits8), TypeError, "has the dtype bits8"),
    ]:
        with pytest.raises(error, match=message):
            opdiff.compare({"w": tensor}, {"w": X})
    with pytest.raises(ValueError, match="has no storage"):
        torch.vmap(lambda row: opdiff.compare(row, row))(X)
    with pytest.raises(TypeError, match="state_dict"):
        opdiff.compare(torch.nn.ReLU(), X)
