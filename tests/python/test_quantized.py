"""Quantized PyTorch layers: what they cost, and when they are wrong."""

import copy

import pytest
import torch
from torch import nn
from torchao import quantization as ao
from torchao.quantization.qat import QATConfig

import opdiff

X = torch.randn(64, 128, generator=torch.Generator().manual_seed(1))


class Layer(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.fc = nn.Linear(128, 128)
        self.gain = gain

    def forward(self, x):
        return x + self.gain * self.fc(x).tanh()


def net():
    torch.manual_seed(0)
    return nn.Sequential(*map(Layer, [0.1, 0.1, 0.8, 0.1, 0.4, 0.1]))


def by_torchao(config):
    def quantize(model):
        ao.quantize_(model, config)
        return model

    return quantize


def by_hand(model):
    for layer in model:
        groups = layer.fc.weight.data.view(-1, 32)
        step = groups.abs().amax(1, keepdim=True) / 7
        groups.copy_((groups / step).round() * step)
    return model


INT4 = by_torchao(ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)))
SCHEMES = {
    "int8": by_torchao(ao.Int8WeightOnlyConfig()),
    "int8 with activations": by_torchao(ao.Int8DynamicActivationInt8WeightConfig()),
    "fp8": by_torchao(ao.Float8WeightOnlyConfig()),
    "int4": INT4,
    "int8, dynamic": torch.ao.quantization.quantize_dynamic,
    "quantized form, in training": by_torchao(
        QATConfig(ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), step="prepare")
    ),
    "quantized form, by hand": by_hand,
}


def error_of(model):
    return float(((model(X) - net()(X)).norm() / net()(X).norm()).detach())


def modules(result):
    assert result.verdict != "incomplete", result
    return [finding["module"] for finding in result.findings]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_layers_are_ranked_by_what_they_do_to_the_output(scheme):
    target = SCHEMES[scheme](net())
    result = opdiff.compare_models(target, net(), X, error_budget=error_of(target) / 3)
    assert result.verdict == "rounding" and result.outputs[0]["error"] == pytest.approx(error_of(target), rel=1e-3)
    assert result.keep_wide == [layer["golden_op"] for layer in result.costliest[:2]] == ["2.fc", "4.fc"]
    assert scheme.startswith(result.costliest[0]["precision"])
    alone, widened = net(), copy.copy(target)
    alone[2] = target[2]
    assert result.costliest[0]["output_error"] == pytest.approx(error_of(alone), rel=0.3)
    widened[2], widened[4] = net()[2], net()[4]
    assert result.costliest[1]["remaining_error"] == pytest.approx(error_of(widened), rel=0.3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_noise_hides_no_wrong_factor(scheme):
    target = SCHEMES[scheme](net())
    target[3].fc.register_forward_hook(lambda _, __, output: 1.12 * output)
    assert modules(opdiff.compare_models(target, net(), X)) == ["3.fc"]


@pytest.mark.parametrize("lockstep", [True, False])
@pytest.mark.parametrize("shift", [lambda scale: scale.roll(1, 1), lambda scale: 1.08 * scale], ids=["place", "size"])
def test_a_shifted_scale_in_one_int4_layer_is_a_finding(shift, lockstep):
    golden = net()
    for layer in golden:
        layer.fc.weight.data.normal_(0, 0.05)
    target = INT4(copy.deepcopy(golden))
    assert modules(opdiff.compare_models(target, golden, X, lockstep=lockstep)) == []
    target[3].fc.weight.scale.copy_(shift(target[3].fc.weight.scale))
    assert modules(opdiff.compare_models(target, golden, X, lockstep=lockstep)) == ["3.fc"]


@pytest.mark.parametrize("scheme", ["int4", "int8, dynamic"])
def test_one_quantized_layer_excuses_no_other(scheme):
    target = net()
    target[2] = SCHEMES[scheme](target[2])
    assert modules(opdiff.compare_models(target, net(), X)) == []
    target[4].fc.weight.data += 1e-4 * torch.randn(128, 128)
    assert modules(opdiff.compare_models(target, net(), X)) == ["4.fc"]


def test_one_quantized_layer_does_not_vouch_for_itself():
    target = net()
    target[2] = INT4(target[2])
    target[2].fc.weight.qdata.copy_(target[2].fc.weight.qdata.flip(0))
    assert modules(opdiff.compare_models(target, net(), X)) == ["2.fc"]


def test_two_recordings_give_the_outputs():
    target = INT4(net())
    (output,) = opdiff.compare_models(target, net(), X, lockstep=False).outputs
    assert output["error"] == pytest.approx(error_of(target), rel=1e-3)


def test_quantized_weights_alone_excuse_no_error_of_the_product():
    target = SCHEMES["int8"](net())
    for layer in target:
        layer.fc.forward = lambda x, fc=layer.fc: nn.functional.linear(x + 0.01 * x.roll(1, 0), fc.weight, fc.bias)
    assert opdiff.compare_models(target, net(), X).verdict == "different"


class FakeQuantizer(nn.Module):
    levels = 127

    def forward(self, x):
        step = x.abs().max() / self.levels
        return (x / step).round() * step


def test_a_fake_quantizer_is_held_to_its_siblings():
    target = net()
    for layer in target:
        layer.fc.rounding = FakeQuantizer()
        layer.fc.forward = lambda x, fc=layer.fc: nn.functional.linear(fc.rounding(x), fc.weight, fc.bias)
    assert modules(opdiff.compare_models(target, net(), X)) == []
    target[3].fc.rounding.levels = 10
    assert modules(opdiff.compare_models(target, net(), X)) == ["3.fc"]
