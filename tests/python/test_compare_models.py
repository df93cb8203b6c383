"""compare_models, and what blame makes of a recording's edges."""

import copy
import tempfile

import pytest
import torch
from recordings import TOKENS, Net
from torch import nn

import opdiff


def blamed(result):
    return [finding["op"] for finding in result.findings]


@pytest.mark.parametrize("options", [{}, {"backward": True}, {"operators": False, "tensors": False, "backward": True}])
def test_a_narrower_type_is_rounding(options):
    assert opdiff.compare_models(Net().bfloat16(), Net(), TOKENS, **options).verdict == "rounding"


def test_a_wrong_weight_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    target = Net()
    target.layers[1].up.weight.data[3] = 0
    result = opdiff.compare_models(target, Net(), kwargs={"tokens": TOKENS})
    assert blamed(result) == ["Functional.linear.2.forward"]
    assert not list(tmp_path.iterdir())
    assert opdiff.compare_models(target, Net(), TOKENS, ignore="layers.1").verdict != "different"
    assert opdiff.compare_models(target, Net(), TOKENS, ignore=iter(["layers.1"])).verdict != "different"


def test_a_wrong_gradient_is_named():
    class Wrong(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: 2 * gradient)

    target = Net()
    target.layers[1].norm.register_forward_hook(lambda _, __, output: Wrong.apply(output))
    assert opdiff.compare_models(target, Net(), TOKENS, operators=False).verdict == "identical"
    result = opdiff.compare_models(target, Net(), TOKENS, operators=False, backward=True)
    assert blamed(result) == ["Module.layers.1.norm.LayerNorm.backward.0"]


def test_models_inputs_and_random_numbers_are_left_alone():
    golden = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
    target = copy.deepcopy(golden).double()
    gradient = golden[1].weight.grad = torch.ones(8, 8)
    x = torch.randn(16, 8, requires_grad=True)
    before = copy.deepcopy([x, torch.get_rng_state(), *golden.state_dict().values()])
    assert opdiff.compare_models(target, golden, x, backward=True).verdict == "rounding"
    assert all(map(torch.equal, before, [x, torch.get_rng_state(), *golden.state_dict().values()]))
    assert golden[1].weight.grad is gradient and gradient.eq(1).all()
    assert x.grad is None and golden[1].bias.grad is None and golden.training


def test_wrong_arguments():
    with pytest.raises(TypeError, match=r"golden must be a torch\.nn\.Module"):
        opdiff.compare_models(Net(), TOKENS)
    with pytest.raises(TypeError, match="kwargs="):
        opdiff.compare_models(Net(), Net(), tokens=TOKENS)
    with pytest.raises(ValueError, match="requires a gradient"):
        opdiff.compare_models(nn.ReLU(), nn.ReLU(), torch.ones(2), backward=True)


class Kernel(nn.Module):
    """No formula replays it."""

    def __init__(self, wrong):
        super().__init__()
        self.wrong = wrong

    def forward(self, x):
        return self.wrong(x.flip(0))


class Branches(nn.Module):
    def __init__(self, first=lambda x: x, second=lambda x: x, between=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.left, self.right, self.between = Kernel(first), Kernel(second), between
        self.deep = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(12)))

    def forward(self, x):
        left = self.left(x)
        deep = self.deep(x)
        self.between(deep)
        return left + self.right(deep)


@pytest.mark.parametrize(
    ("fault", "second"),
    [
        ({}, []),
        ({"second": lambda x: x.roll(1, 1)}, ["Module.right.Kernel.forward.0"]),
        ({"between": lambda x: x.data[:4].zero_()}, ["Module.right.Kernel.forward.0"]),
    ],
    ids=["none", "kernel", "overwritten"],
)
def test_a_fault_hides_none_on_another_branch(fault, second):
    target = Branches(first=lambda x: 1.5 * x, **fault).half()
    result = opdiff.compare_models(target, Branches(), torch.randn(32, 64), operators=False)
    assert blamed(result) == ["Module.left.Kernel.forward.0", *second]
    assert [finding["cause"] for finding in result.findings[1:]] == [
        "undumped_code" if "between" in fault else "kernel"
    ] * len(second)


def test_what_both_runs_write_in_place_inherits():
    class Residual(Branches):
        def forward(self, x):
            left, deep = self.left(x), self.deep(x)
            deep += left
            return self.right(deep)

    result = opdiff.compare_models(Residual(first=lambda x: 1.5 * x), Residual(), torch.randn(32, 64), operators=False)
    assert blamed(result) == ["Module.left.Kernel.forward.0"]
