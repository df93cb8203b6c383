"""Values that are not PyTorch's tensors are recorded too, or keep the run from passing."""

import array
import enum
import functools
from collections import deque
from types import SimpleNamespace

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from recordings import Computing, records
from torch import nn

import opdiff

X = torch.linspace(1, 2, 600)


class OnlyArray:
    def __init__(self, x):
        self.__array = lambda: x

    def __array__(self, dtype=None, copy=None):
        return self.__array()


class OnlyDlpack:
    def __init__(self, x):
        self.get = lambda: x

    def __dlpack__(self, **options):
        return self.get().__dlpack__(**options)

    def __dlpack_device__(self):
        return self.get().__dlpack_device__()


class Slotted:
    __slots__ = ("__score",)

    def __init__(self, score):
        self.__score = score


Label = enum.Enum("Label", "CAT DOG")

ARRAYS = {
    "numpy": lambda a: a,
    "reversed": lambda a: a.reshape(20, 30).T[::-1],
    "big-endian": lambda a: a.astype(">f8"),
    "read-only": lambda a: np.broadcast_to(a, (2, 600)),
    "rank 0": lambda a: np.array(a[-1]),
    "bfloat16": lambda a: a.astype(ml_dtypes.bfloat16),
    "int4": lambda a: a.astype(ml_dtypes.int4),
    "uint16": lambda a: a.astype(np.uint16),
    "bool": lambda a: a > 3,
    "complex": lambda a: a * 1j,
    "jax": jnp.asarray,
    "jax bfloat16": lambda a: jnp.asarray(a, jnp.bfloat16),
    "__array__": OnlyArray,
    "dlpack": OnlyDlpack,
    "long list": lambda a: a.tolist(),
    "nested list": lambda a: a.reshape(30, 20).tolist(),
}
OTHERS = {
    "long tuple": lambda a: tuple(a.tolist()),
    "short list": lambda a: [1e9, float(a[-1])],
    "longer list": lambda a: [7] * int(a[-1]),
    "longer tuple": lambda a: (7,) * int(a[-1]),
    "mixed list": lambda a: [*[0] * 300, None, float(a[-1])],
    "float": lambda a: float(a[-1]),
    "large negative float": lambda a: -1e5 * float(a[-1]),
    "int": lambda a: int(a[-1]),
    "numpy float": lambda a: a[-1],
    "numpy bool": lambda a: a[-1] > 3,
    "numpy complex": lambda a: np.complex64(a[-1]),
    "bfloat16 number": lambda a: ml_dtypes.bfloat16(a[-1]),
    "masked": lambda a: np.ma.masked_greater(np.ones(600), 3 - a),
    "records": lambda a: np.rec.fromarrays([a, a], names="x,y"),
    "objects": lambda a: np.array([a, None], object),
    "texts": lambda a: a.astype(str),
    "times": lambda a: a.astype(np.int64).astype("datetime64[s]"),
    "long text": lambda a: "x" * 2000 + str(a[-1]),
    "bytes": lambda a: a.tobytes(),
    "buffer": lambda a: array.array("f", a),
    "deque": lambda a: deque([a]),
    "set": lambda a: {int(a[-1])},
    "enum": lambda a: Label.CAT if a[-1] > 3 else Label.DOG,
    "tuple key": lambda a: {(0, 1): a},
    "keys that print alike": lambda a: {1: a, "1": np.ones(2)},
    "attribute": lambda a: SimpleNamespace(score=float(a[-1])),
    "slot": lambda a: Slotted(float(a[-1])),
    "module": lambda a: nn.ParameterList([torch.from_numpy(a)]),
}


def returning(make, fault):
    """No operator shows the fault, which is in the last element."""

    def function(x):
        a = x.numpy().copy()
        a[-1] += fault
        return make(a)

    return Computing(function)


@pytest.mark.parametrize("kind", [*ARRAYS, *OTHERS])
@pytest.mark.parametrize("tensors", [True, False])
def test_what_a_model_returns_is_compared(kind, tensors):
    make = {**ARRAYS, **OTHERS}[kind]
    for fault, verdict in (0, "identical"), (3, "different"):
        assert opdiff.compare_models(returning(make, fault), returning(make, 0), X, tensors=tensors).verdict == verdict


# A golden in a wider type has other bytes and digits, and the masks here sit on their threshold.
@pytest.mark.parametrize("kind", sorted({*ARRAYS, *OTHERS} - {"bytes", "texts", "long text", "masked"}))
def test_what_a_model_returns_is_compared_in_lockstep(kind):
    make = {**ARRAYS, **OTHERS}[kind]
    for fault in 0, 3:
        with opdiff.record(target := returning(make, fault), f"run{fault}"):
            target(X)
        assert bool(opdiff.compare(f"run{fault}", returning(make, 0))) == (fault == 0)


@pytest.mark.parametrize("kind", ARRAYS)
def test_what_an_inner_module_takes_and_returns_reads_back(kind):
    value = ARRAYS[kind](X.numpy())
    model = Computing(lambda x: (model.inner(value), x)[1])
    model.inner = nn.Identity()
    with opdiff.record(model, "run"):
        model(X)
    loaded = opdiff.load("run")
    for role in "input", "output":
        expected = np.asarray(X if kind == "dlpack" else value).astype(np.complex128)
        assert np.array_equal(loaded[f"Module.inner.Identity.forward.0.{role}.0"], expected)


def test_an_array_is_read_before_the_module_changes_it():
    model = Computing(lambda a: a.fill(0))
    with opdiff.record(model, "run"):
        model(np.ones(3))
    assert records("run")["Module.Computing.forward.0"]["input"]["0"]["Min"] == 1


class Ending(nn.Sequential):
    def __init__(self, end):
        torch.manual_seed(0)
        super().__init__(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32))
        self.end = end

    def forward(self, x):
        return self.end(super().forward(x).float())


@pytest.mark.parametrize("end", [torch.Tensor.numpy, torch.Tensor.tolist, lambda y: y.square().mean().item()])
def test_rounding_stays_rounding_outside_pytorch(end):
    assert opdiff.compare_models(Ending(end).bfloat16(), Ending(end), torch.randn(16, 32)).verdict == "rounding"


@pytest.mark.parametrize("end", [lambda k: k, lambda k: [k, 1], lambda k: [1] * k, lambda k: k * 0.1])
def test_rounding_excuses_no_other_number(end):
    target, golden = Ending(lambda _: end(3)).bfloat16(), Ending(lambda _: end(2))
    assert opdiff.compare_models(target, golden, torch.randn(16, 32)).verdict == "different"


class Refusing:
    def __array__(self, dtype=None, copy=None):
        raise OSError("no")


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda x: (row for row in x), "generator"),
        (lambda x: iter([x]), "list_iterator"),
        (lambda x: lambda: x, "function"),
        (lambda x: x.sum, "builtin_function_or_method"),
        (lambda x: functools.partial(torch.add, x), "partial"),
        (lambda x: torch.futures.Future(), "Future"),
        (lambda x: {x}, "set"),
        (lambda x: Refusing(), "Refusing"),
        (lambda x: x.numpy().astype(np.longdouble), "ndarray"),
        (lambda x: functools.reduce(lambda inner, _: [inner], range(20), x), "list that is nested"),
    ],
)
def test_a_result_that_cannot_be_recorded_is_named(make, kind):
    model = Computing(lambda x: {"logits": x.exp(), "more": make(x)})
    result = opdiff.compare_models(model, model, X)
    assert result.verdict == "incomplete"
    assert all("output.0.more" in gap and f"of type {kind}" in gap for gap in result.gaps)


def test_what_holds_no_result_is_no_gap():
    normal = torch.distributions.Normal(X, 1.0)
    squashed = torch.distributions.TransformedDistribution(normal, [torch.distributions.TanhTransform()])
    model = Computing(lambda x: (x, squashed, nn.Linear, torch.relu, np, object(), x.dtype, x.device, x.layout, []))
    assert opdiff.compare_models(model, model, X).verdict == "identical"
