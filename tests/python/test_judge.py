"""Verdicts on recordings that need PyTorch's own kernels."""

import copy
import functools

import pytest
import torch
import transformers
from torch import nn

import opdiff


@pytest.fixture(autouse=True, params=[True, False], ids=["lockstep", "recordings"])
def lockstep(request, monkeypatch):
    monkeypatch.setattr(opdiff, "compare_models", functools.partial(opdiff.compare_models, lockstep=request.param))
    return request.param


def decoder(attention):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(vocab_size=100, initializer_range=0.1, **sizes)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def padded_inputs():
    mask = torch.ones(2, 12, dtype=torch.long)
    mask[1, :5] = 0
    return {"input_ids": torch.arange(24).view(2, 12), "attention_mask": mask}


def modules(result):
    assert result.verdict != "incomplete", result
    return [finding["module"] for finding in result.findings]


@pytest.mark.parametrize("operators", [True, False])
def test_rows_of_padding_are_no_fault_and_hide_none(operators):
    inputs = padded_inputs()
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

    inputs = padded_inputs()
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


@pytest.mark.parametrize("forms", [("eager", "sdpa"), ("sdpa", "eager")])
@pytest.mark.parametrize("factor", [1, 1.2])
def test_two_forms_of_attention_are_held_to_the_same_scores(forms, factor):
    target, golden = decoder(forms[0]).bfloat16(), decoder(forms[1])
    target.model.layers[2].self_attn.scaling *= factor
    result = opdiff.compare_models(target, golden, kwargs=padded_inputs())
    assert modules(result) == ["model.layers.2.self_attn"] * (factor != 1)


@pytest.mark.parametrize("factor", [1, 1.2])
def test_scores_are_held_to_the_error_of_the_run_where_no_modules_are_recorded(factor):
    target = decoder("sdpa").half()
    target.model.layers[2].self_attn.scaling *= factor
    for folder, model in ("target", target), ("golden", decoder("eager")):
        with opdiff.record(nn.Identity(), folder), torch.no_grad():
            model(torch.arange(24).view(2, 12))
    assert opdiff.compare("target", "golden").verdict == ("rounding" if factor == 1 else "different")


def test_a_narrow_type_hides_no_wrong_mask_in_a_later_layer(lockstep):
    def show_the_future(module, args, kwargs):
        mask = kwargs["attention_mask"].clone()
        mask[0, 0, :8, 8] = True
        return args, kwargs | {"attention_mask": mask}

    target = decoder("sdpa").bfloat16()
    target.model.layers[2].register_forward_pre_hook(show_the_future, with_kwargs=True)
    result = opdiff.compare_models(target, decoder("eager"), kwargs=padded_inputs())
    assert modules(result) == ["model.layers.2.self_attn"] and (lockstep or "attend to other keys" in str(result))


@pytest.mark.parametrize("in_target", [True, False])
def test_a_scale_that_only_one_side_applies_is_found_under_larger_rounding(in_target):
    target, golden = decoder("sdpa").bfloat16(), decoder("sdpa")
    (target if in_target else golden).model.layers[2].register_forward_hook(lambda _, __, hidden: hidden * 1.02)
    assert modules(opdiff.compare_models(target, golden, torch.arange(24).view(2, 12))) == ["model.layers.2"]


def test_one_mistake_in_every_layer_is_one_finding():
    target, golden = decoder("sdpa"), decoder("sdpa")
    for layer in target.model.layers:
        layer.self_attn.q_proj.weight.data = layer.self_attn.q_proj.weight.data.flip(0)
    target.model.layers[1].mlp.up_proj.weight.data *= 2
    result = opdiff.compare_models(target, golden, torch.arange(24).view(2, 12))
    assert modules(result) == ["model.layers.0.self_attn.q_proj", "model.layers.1.mlp.up_proj"]
    assert [len(finding["places"]) for finding in result.findings] == [2, 0]


def test_a_model_that_only_one_run_calls_does_not_pass():
    torch.manual_seed(0)
    models = nn.ModuleDict({"extra": nn.Linear(8, 3), "main": nn.Linear(8, 8)})
    x = torch.randn(4, 8)
    for folder, names in ("target", ["main"]), ("golden", ["extra", "main"]):
        with opdiff.record(models, folder), torch.no_grad():
            for name in names:
                models[name](x)
    result = opdiff.compare("target", "golden")
    assert result.verdict == "incomplete" and "Module.extra" in result.gaps[0]
    result = opdiff.compare("target", "golden", ignore="extra")
    assert result.verdict == "identical" and not result.warnings
    assert opdiff.compare("target", "golden", ignore="output").verdict == "incomplete"


@pytest.mark.parametrize("threshold", [-9, 0])
def test_a_head_that_nothing_reads_needs_a_partner_in_a_port(threshold):
    torch.manual_seed(0)
    side, main, x = nn.Linear(8, 6), nn.Linear(8, 8), torch.randn(4, 8)
    for folder, names in ("golden", ["side", "main"]), ("target", ["a", "b"]):
        models = nn.ModuleDict(zip(names, (side, main), strict=True))
        if folder == "target":
            models["a"] = nn.Sequential(side, nn.Threshold(threshold, 1))
        with opdiff.record(models, folder), torch.no_grad():
            for name in names:
                models[name](x)
    assert (opdiff.compare("target", "golden").verdict == "identical") == (threshold < 0)


class Gradient(torch.autograd.Function):
    """It hands its input on, and scales the gradient."""

    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient * context.factor, None


def language_loss(folder, model, inputs, **options):
    with opdiff.record(model, folder, overwrite=True, **options):
        logits = model(**inputs).logits.float()
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()


@pytest.mark.parametrize("operators", [True, False])
@pytest.mark.parametrize("factor", [1, 0, 1.2])
def test_padding_hides_no_wrong_gradient(factor, operators):
    target = decoder("sdpa").bfloat16()
    mlp = target.model.layers[1].mlp
    mlp.forward = lambda x, forward=mlp.forward: forward(Gradient.apply(x, factor))
    language_loss("target", target, padded_inputs(), operators=operators)
    language_loss("golden", decoder("eager"), padded_inputs(), operators=operators)
    assert modules(opdiff.compare("target", "golden"))[:1] == ["model.layers.1.mlp"] * (factor != 1)


def lose_a_row(module):
    def forward(*args, run=module.forward):
        output = run(*args)
        with torch._C.DisableTorchFunction():
            output.data[0, 3] = 0
        return output

    module.forward = forward


@pytest.mark.parametrize("operators", [True, False])
def test_padding_hides_no_lost_row_of_a_real_token(operators):
    target = decoder("sdpa").bfloat16()
    lose_a_row(target.model.layers[2].mlp)
    result = opdiff.compare_models(target, decoder("eager"), kwargs=padded_inputs(), operators=operators)
    assert modules(result) == ["model.layers.2.mlp"]


@pytest.mark.parametrize("operators", [True, False])
def test_tipped_routes_hide_no_lost_row(operators, lockstep):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 4}
    config = transformers.MixtralConfig(vocab_size=100, initializer_range=0.1, num_hidden_layers=3, **sizes)
    torch.manual_seed(0)
    golden = transformers.AutoModelForCausalLM.from_config(config).eval()
    target, ids = copy.deepcopy(golden).bfloat16(), torch.randint(100, (2, 128))
    healthy = opdiff.compare_models(target, golden, ids, operators=operators)
    assert modules(healthy) == [] and (lockstep or "tipped" in str(healthy))
    lose_a_row(target.model.layers[2].mlp)
    assert modules(opdiff.compare_models(target, golden, ids, operators=operators)) == ["model.layers.2.mlp"]


@pytest.mark.parametrize("operators", [True, False])
def test_a_cache_with_padding_passes_in_later_calls(operators):
    for folder, attention in ("target", "eager"), ("golden", "sdpa"):
        model = decoder(attention)
        with opdiff.record(model, folder, operators=operators):
            model.generate(**padded_inputs(), max_new_tokens=6, do_sample=False, pad_token_id=0)
    assert modules(opdiff.compare("target", "golden")) == []
