"""What the real libraries save gives the verdict that the same values give in memory."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import opdiff

X = torch.randn(8, 16, generator=torch.Generator().manual_seed(0))


def blamed(target, golden):
    return [finding["op"] for finding in opdiff.compare(target, golden).findings]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (0.5, 0.25),
        (X[0].tolist(), X[1].tolist()),
        (np.float32(2), np.float32(3)),
        ("cat", "dog"),
        (None, X),
        (b"a", b"b"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_file_stands_for_its_values(wrong, right):
    sides = {}
    for name, value in ("wrong", wrong), ("right", right):
        sides[name] = [{"x": X, "size": X.shape, "type": X.dtype, "v": value}, f"{name}.pt"]
        torch.save(*sides[name])
    for golden in sides["right"]:
        assert [blamed(target, golden) for target in sides["wrong"]] == [["v"], ["v"]]
        assert [opdiff.compare(target, golden).verdict for target in sides["right"]] == ["identical", "identical"]


def test_the_learning_rate_of_a_saved_optimizer():
    for name, rate in ("target.pt", 1e-3), ("golden.pt", 1e-4):
        weight = nn.Parameter(X.clone())
        weight.grad = X
        optimizer = torch.optim.Adam([weight], rate)
        optimizer.step()
        torch.save(optimizer.state_dict(), name)
    assert blamed("target.pt", "golden.pt") == ["param_groups.0.lr"]


def test_legacy_saves_end_to_end_do_not_pass():
    for name, last in ("target.pt", -X), ("golden.pt", X):
        with open(name, "wb") as file:
            for tensor in X, last:
                torch.save(tensor, file, _use_new_zipfile_serialization=False)
    assert opdiff.compare("target.pt", "golden.pt").verdict == "incomplete"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("through", ["cpu_tensor", "numpy"])
def test_a_tensor_of_a_device_without_storages(dtype, through):
    class OnDevice:
        def __reduce_ex__(self, _):
            data = X.to(dtype) if through == "cpu_tensor" else X.to(dtype).float().numpy()
            return getattr(torch._utils, f"_rebuild_device_tensor_from_{through}"), (data, dtype, "xla:0", False)

    torch.save(OnDevice(), "xla.pt")
    assert opdiff.compare("xla.pt", X.to(dtype), exact=True).verdict == "identical"


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OnlyArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("wrap", [jnp.asarray, OnlyDlpack, OnlyArray])
def test_any_array_is_a_tensor(wrap):
    assert opdiff.compare(wrap(X.numpy()), X).verdict == "identical"
    assert blamed({"a": [wrap(X.numpy()), wrap(-X.numpy())]}, {"a": [X, X]}) == ["a.1"]


def test_a_jax_array_keeps_its_type():
    assert opdiff.compare(jnp.asarray(X.numpy(), jnp.bfloat16), X.bfloat16(), exact=True).verdict == "identical"


def test_weights_that_share_storage_need_one_name():
    model = nn.ModuleDict({"embed": nn.Linear(4, 4), "layers": nn.ModuleList([nn.Linear(4, 4)] * 2)})
    safetensors.torch.save_model(model, "noted.safetensors")
    once = safetensors.torch.load_file("noted.safetensors")
    torch.save(model.state_dict(), "shared.pt")
    for both in model.state_dict(), "shared.pt", "noted.safetensors":
        assert opdiff.compare(once, both).verdict == opdiff.compare(both, once).verdict == "identical"
    other_name = {key.replace(".0.", ".1."): tensor for key, tensor in once.items()}
    assert opdiff.compare("noted.safetensors", other_name).verdict == "identical"
    copies = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    assert opdiff.compare(once, copies).verdict == "incomplete"


def test_a_dict_has_an_order_and_a_class_has_none():
    @dataclasses.dataclass
    class Output:
        logits: torch.Tensor
        hidden: list

    assert blamed({"z": X, "y": -X, "a": -X}, {"z": X, "y": X, "a": X}) == ["y"]
    assert blamed(Output(-X, [-X, -X]), Output(X, [X, X])) == ["hidden.0", "logits"]


@pytest.mark.parametrize("left_out", [{}, {"include": "mul"}])
def test_a_finding_names_its_innermost_module(left_out):
    class Scale(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def forward(self, x):
            return torch.mul(x, self.factor)

    def modules(build):
        for name, factor in ("target", 2.0), ("golden", 3.0):
            model, run = build(factor)
            with opdiff.record(model, name, overwrite=True, **left_out):
                run(X)
        return [finding["module"] for finding in opdiff.compare("target", "golden").findings]

    assert modules(lambda factor: [nn.Sequential(nn.Tanh(), nn.Sequential(Scale(factor)))] * 2) == ["1.0"]
    assert modules(lambda factor: [Scale(factor)] * 2) == [""]
    tanh = nn.Tanh()
    assert modules(lambda factor: (tanh, lambda x: torch.mul(tanh(x), factor))) == [None]


@pytest.mark.parametrize("extra", [0.3, X], ids=["number", "tensor"])
def test_a_result_that_only_one_model_returns(extra):
    for name, more in ("target", {"loss": extra}), ("golden", {}):
        model = nn.Identity()
        model.forward = lambda x, more=more: {"logits": x} | more
        with opdiff.record(model, name):
            model(X)["logits"].sum()
    assert opdiff.compare("target", "golden").verdict == opdiff.compare("golden", "target").verdict == "incomplete"
