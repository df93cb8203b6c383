"""compare_models, and what blame makes of a recording's edges."""

import copy
import tempfile
from contextlib import nullcontext

import pytest
import torch
from recordings import TOKENS, Net
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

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
    assert blamed(result) == ["Module.layers.1.up.Linear.forward.0"]
    assert blamed(opdiff.compare_models(target, Net(), TOKENS, lockstep=False)) == ["Functional.linear.2.forward"]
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
    result = opdiff.compare_models(target, Branches(), torch.randn(32, 64), operators=False, lockstep=False)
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


class Writing(nn.Linear):
    def __init__(self, write):
        torch.manual_seed(0)
        super().__init__(4, 4)
        self.register_buffer("table", torch.tensor([0.0, torch.nan]))
        self.plain, self.length, self.write = torch.zeros(2), 2, write

    def forward(self, x):
        with torch.no_grad():
            self.write(self)
        return super().forward(x)


def state_of(model):
    tensors = {**model.state_dict(keep_vars=True), "plain": model.plain}
    described = {
        name: (
            id(t),
            StorageWeakRef(t.untyped_storage()),
            t.dtype,
            t.shape,
            t.requires_grad,
            id(t.grad),
            repr(t.tolist()),
        )
        for name, t in tensors.items()
    }
    return list(described.items()), list(vars(model)), model.length, model.training


WRITES = {
    "in place": lambda m: m.weight.mul_(2),
    "through data": lambda m: m.weight.data.clamp_(0),
    "through numpy": lambda m: m.bias.detach().numpy().fill(1),
    "new data": lambda m: setattr(m.weight, "data", m.weight.data * 2),
    "new parameter": lambda m: setattr(m, "weight", nn.Parameter(m.weight * 2)),
    "no parameter": lambda m: setattr(m, "bias", None),
    "frozen": lambda m: m.weight.requires_grad_(False),
    "sign of zero": lambda m: m.table[:1].neg_(),
    "resized": lambda m: m.table.resize_(9).fill_(1),
    "longer table": lambda m: (setattr(m, "table", torch.ones(9)), setattr(m, "length", 9)),
    "new members": lambda m: (m.register_buffer("more", torch.ones(1)), m.add_module("child", nn.PReLU()), m.eval()),
    "unregistered": lambda m: m.plain.add_(1),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("fails", [False, True])
def test_what_a_model_writes_is_put_back(write, fails):
    model = Writing(lambda module: (WRITES[write](module), 1 / (not fails)))
    model.weight.grad = torch.ones(4, 4)
    before = state_of(model)
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        assert opdiff.compare_models(model, model, torch.ones(2, 4), backward=True).verdict == "identical"
    assert state_of(model) == before


def test_an_embedding_keeps_its_long_rows():
    golden = nn.Sequential(nn.Embedding(32, 12, max_norm=0.5), nn.BatchNorm1d(12))
    target = copy.deepcopy(golden)
    before = copy.deepcopy(golden.state_dict())
    assert opdiff.compare_models(target, golden, TOKENS).verdict == "identical"
    for model in target, golden:
        assert all(map(torch.equal, model.state_dict().values(), before.values()))


@pytest.mark.parametrize("backward", [False, True])
def test_lazy_modules_stay_lazy(backward):
    def make():
        return nn.Sequential(nn.LazyConv1d(8, 3), nn.LazyBatchNorm1d(), nn.LazyLinear(64))

    target, golden, x = make(), make(), torch.randn(4, 64, 66)
    assert opdiff.compare_models(target, golden, x, backward=backward).verdict == "identical"
    assert repr(target) == repr(make()) and all(layer.has_uninitialized_params() for layer in target)
    golden(x[:, :5, :9])
    target.load_state_dict(golden.state_dict())
    assert opdiff.compare_models(target, golden, x[:, :5, :9], backward=backward).verdict == "identical"
    assert torch.equal(target(x[:, :5, :9]), golden(x[:, :5, :9]))


def test_every_kind_of_weight_is_kept():
    with torch.inference_mode():
        model = nn.Linear(4, 4)
    kinds = {"sparse": torch.eye(3).to_sparse(), "expanded": torch.ones(1).expand(3), "empty": torch.ones(0)}
    for name, buffer in {**kinds, "meta": torch.ones(2, device="meta")}.items():
        model.register_buffer(name, buffer)
    model.register_forward_hook(lambda module, *_: (module.sparse.mul_(2), None)[1])
    assert opdiff.compare_models(model, model, torch.ones(4)).verdict == "identical"
    assert torch.equal(model.sparse.to_dense(), torch.eye(3))
