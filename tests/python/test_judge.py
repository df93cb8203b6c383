"""Verdicts on recordings that need PyTorch's own kernels."""

import copy

import pytest
import torch
import transformers
from torch import nn

import opdiff


def decoder(attention):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(vocab_size=100, initializer_range=0.1, **sizes)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def modules(result):
    assert result.verdict != "incomplete", result
    return [finding["module"] for finding in result.findings]


@pytest.mark.parametrize("operators", [True, False])
def test_rows_of_padding_are_no_fault_and_hide_none(operators):
    mask = torch.ones(2, 12, dtype=torch.long)
    mask[1, :5] = 0
    inputs = {"input_ids": torch.arange(24).view(2, 12), "attention_mask": mask}
    target, golden = decoder("sdpa"), decoder("eager")
    assert modules(opdiff.compare_models(target, golden, kwargs=inputs, operators=operators)) == []
    target.model.layers[1].self_attn.scaling *= 1.1
    (module,) = modules(opdiff.compare_models(target, golden, kwargs=inputs, operators=operators))
    assert module == "model.layers.1.self_attn"


@pytest.mark.parametrize("operators", [True, False])
@pytest.mark.parametrize("place", [(1, 0, slice(5, None), slice(5)), (0, 0, 7, slice(3))])
def test_padding_hides_no_wrong_mask_in_a_few_other_rows(place, operators):
    def flip(module, args, kwargs):
        mask = kwargs["attention_mask"].clone()
        mask[place] = ~mask[place]
        return args, kwargs | {"attention_mask": mask}

    mask = torch.ones(2, 12, dtype=torch.long)
    mask[1, :5] = 0
    inputs = {"input_ids": torch.arange(24).view(2, 12), "attention_mask": mask}
    target = decoder("sdpa")
    target.model.layers[1].register_forward_pre_hook(flip, with_kwargs=True)
    result = opdiff.compare_models(target, decoder("eager"), kwargs=inputs, operators=operators)
    assert modules(result) == ["model.layers.1.self_attn"]


def test_a_module_is_held_to_the_formula_of_the_goldens_class():
    torch.manual_seed(0)
    golden = nn.Sequential(nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 64))
    target = copy.deepcopy(golden).bfloat16()
    target[1] = nn.GELU()
    assert modules(opdiff.compare_models(target, golden, torch.randn(16, 64))) == ["1"]


@pytest.mark.parametrize("operators", [True, False])
def test_a_weight_without_its_gradient_does_not_pass(operators):
    golden = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 4))
    target = copy.deepcopy(golden)
    target[1].requires_grad_(False)
    result = opdiff.compare_models(target, golden, torch.randn(4, 8), backward=True, operators=operators)
    assert result.verdict in ("different", "incomplete") and "Module.1.Linear.parameters_grad" in result.gaps[0]


@pytest.mark.parametrize("operators", [True, False])
@pytest.mark.parametrize("factor", [1, 1.02, 8])
def test_a_weight_that_reaches_its_call_through_a_cast_is_still_a_weight(factor, operators):
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("gain", torch.rand(64) + 0.5)

        def forward(self, x):
            return x * self.gain.float().to(x.dtype)

    torch.manual_seed(0)
    golden = nn.Sequential(*(m for _ in range(12) for m in (nn.Linear(64, 64, bias=False), nn.LayerNorm(64))), Gain())
    target = copy.deepcopy(golden).bfloat16()
    target[-1].gain *= factor
    result = opdiff.compare_models(target, golden, torch.randn(16, 64), operators=operators)
    assert modules(result) == ["24"] * (factor != 1)
    assert all(finding["cause"] == "weight" for finding in result.findings)


def test_a_massive_activation_moves_no_call_to_another_module():
    class Norm(nn.Module):
        def forward(self, x):
            return x + 0.3 * x.flip(1) * torch.rsqrt(x.flip(1).float().pow(2).mean(-1, keepdim=True)).to(x.dtype)

    torch.manual_seed(0)
    x = torch.randn(1, 16, 64)
    x[0, 0, 7] = 9000
    model = nn.Sequential(*(Norm() for _ in range(24)))
    for name, dtype in ("target", torch.float16), ("golden", torch.float32):
        with opdiff.record(model, name):
            model(x.to(dtype))
    result = opdiff.compare("target", "golden")
    assert result.verdict == "rounding" and set(result.table["paired_by"]) == {"name"}
