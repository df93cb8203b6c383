"""Kernels are held to themselves in a wider type."""

import json
from pathlib import Path

import pytest
import torch
from recordings import TOKENS, Computing, Net, train
from torch.utils._python_dispatch import TorchDispatchMode

import opdiff

aten = torch.ops.aten


class WrongKernel(TorchDispatchMode):
    """It lies below the dispatcher, and spoils the first call of a kernel in bfloat16, as a device's kernel would."""

    def __init__(self, kernel, spoil):
        super().__init__()
        self.kernel, self.spoil = kernel, spoil

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple) else result
        if func.overloadpacket is self.kernel and first.dtype == torch.bfloat16:
            self.kernel = None
            self.spoil(first)
        return result


def modules(result):
    return [finding["module"] for finding in result.findings]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_sound_kernels_pass(dtype):
    model = Net().to(dtype)
    result = opdiff.check(model, TOKENS)
    assert result and result.checked["share"] == 1 and result.checked["calls"] > 40
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("kernel", "module"),
    [
        (aten.addmm, "layers.0.up"),
        (aten.native_layer_norm, "layers.0.norm"),
        (aten.native_layer_norm_backward, "layers.0.norm"),
        (aten.threshold_backward, "layers.0.act"),
        (aten.embedding_dense_backward, "embed"),
    ],
    ids=str,
)
@pytest.mark.parametrize("spoil", [lambda y: y.mul_(1.03), lambda y: y.view(-1)[y.argmax()].zero_()], ids=["3%", "one"])
def test_a_wrong_kernel_is_named(kernel, module, spoil):
    model = Net().bfloat16()
    with WrongKernel(kernel, spoil):
        result = opdiff.check(model, TOKENS)
    assert modules(result) == [module] and str(kernel) in str(result)


def test_stored_checks_serve_the_command(command):
    model = Net().bfloat16()
    kernel = WrongKernel(aten.embedding_dense_backward, lambda y: y.mul_(1.03))
    with kernel, opdiff.record(model, "target", tensors=False, check=True):
        train(model)
    with opdiff.record(golden := Net(), "golden", tensors=False):
        train(golden)
    for words in ["check", "target"], ["target", "golden"]:
        assert command(*words, "-o", "out").returncode == 1
        assert [f["module"] for f in json.loads(Path("out/summary.json").read_text())["findings"]] == ["embed"]


def test_repeated_calls_are_sampled(command):
    model = Net()
    with torch.no_grad(), opdiff.record(model, "run", tensors=False, check=True):
        for _ in range(16):
            model(TOKENS)
    assert command("check", "run", "-o", "out").returncode == 0
    assert 0.2 < json.loads(Path("out/summary.json").read_text())["checked"]["share"] < 0.5


def test_an_operator_without_a_reference_is_counted():
    @torch.library.custom_op("tests::narrow_only", mutates_args=())
    def narrow_only(x: torch.Tensor) -> torch.Tensor:
        if x.dtype != torch.bfloat16:
            raise NotImplementedError
        return 2.1 * x

    model, x = Computing(lambda x: narrow_only(x.tanh())), torch.randn(64).bfloat16()
    assert opdiff.check(model, x).checked["unchecked"] == {"tests.narrow_only": 1}
    opdiff.register_reference(narrow_only, lambda x: 2 * x)
    assert opdiff.check(model, x).verdict == "different"
    opdiff.register_reference(narrow_only, lambda x: 2.1 * x)
    assert opdiff.check(model, x).checked["share"] == 1 and opdiff.check(model, x)


def test_the_first_nan_is_named():
    model = Net()
    model.layers[1].act.forward = torch.log
    assert modules(opdiff.check(model, TOKENS)) == ["layers.1.act"]


@pytest.mark.parametrize("share", [1, 5])
def test_an_argument_that_a_kernel_writes_is_checked(share):
    @torch.library.custom_op(f"primary::set_residual{share}", mutates_args=["residual"])
    def fused(x: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        residual.add_(x, alpha=share)
        return 2 * x

    opdiff.register_reference(fused, lambda x, residual: (residual.add_(x), 2 * x)[1])
    result = opdiff.check(Computing(lambda x: fused(x, torch.ones(64))), torch.randn(64))
    assert result.verdict == ("rounding" if share == 1 else "different")


@pytest.mark.parametrize("reference", [lambda x: None, lambda x: x.numpy(), lambda x: x[1:], lambda x: x.missing])
def test_a_reference_that_does_not_work_checks_nothing(reference):
    name = f"tests::sevenfold{id(reference)}"
    operator = torch.library.custom_op(name, lambda x: 7 * x, mutates_args=(), schema="(Tensor x) -> Tensor")
    opdiff.register_reference(operator, reference)
    with pytest.warns(RuntimeWarning, match="reference of tests.sevenfold"):
        assert opdiff.check(Computing(operator), torch.randn(64)).verdict == "incomplete"


def test_the_cpus_layer_norm_sums_its_gradients_in_16_bits():
    norm, gradients = torch.nn.LayerNorm(64).bfloat16(), []
    x = torch.randn(4096, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    (y := norm(x)).register_hook(gradients.append)
    y.backward(x.flip(0))
    exact = gradients[0].double().sum(0)
    assert (norm.bias.grad - exact).norm() > 10 * (exact.bfloat16() - exact).norm()
    (finding,) = opdiff.check(norm, x).findings
    assert finding["cause"] == finding["pattern"] == "precision"


def test_a_kernel_with_an_opaque_buffer_is_not_run_again():
    result = opdiff.check(torch.nn.LSTM(32, 64, 2), torch.randn(20, 4, 32))
    assert not result.findings and all("backward" in kernel for kernel in result.checked["unchecked"])


def test_tied_weights_are_no_fault_in_a_dump(command):
    with opdiff.record(model := Net(), "run", operators=False):
        train(model)
    assert command("check", "run").returncode == 0


def test_a_gradient_that_is_zero_in_theory_is_no_fault_in_a_dump(command):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.LayerNorm(6))
    with opdiff.record(model, "run"):
        model(torch.randn(4, 2, 8, 8)).sum().backward()
    assert command("check", "run").returncode == 0


def test_a_wrong_mean_is_not_taken_for_terms_that_cancel(command):
    model, x = Computing(torch.mean), torch.linspace(1, 2, 16384).bfloat16()
    with WrongKernel(aten.mean, lambda y: y.mul_(1.5)), opdiff.record(model, "run"):
        model(x)
    assert command("check", "run").returncode == 1


def test_an_attention_that_runs_in_steps_is_no_fault_in_a_dump(command):
    model = Computing(lambda x: torch.nn.functional.scaled_dot_product_attention(x, 2 * x, x.tanh()))
    x = torch.randn(2, 2, 8, 8, requires_grad=True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), opdiff.record(model, "run"):
        model(x).square().sum().backward()
    assert command("check", "run").returncode == 0


def test_patterns_that_leave_nothing_are_refused():
    with pytest.raises(ValueError, match="leave nothing"), pytest.warns(RuntimeWarning):
        opdiff.check(Net(), TOKENS, include="absent")
