"""Training is judged by what each step does to the weights."""

import copy

import pytest
import torch
from torch import nn

import opdiff

OPTIMIZERS = {"adam": (torch.optim.AdamW, 1e-5), "sgd": (torch.optim.SGD, 1e-2)}


def train(folder, kind, rate=1, narrow=None, skipped=None, only=None, record=None, **settings):
    """`rate` is a factor on the learning rate: of every layer, or of the layer `only`."""
    torch.manual_seed(0)
    model = nn.Sequential(*[part for _ in range(12) for part in (nn.Linear(32, 32), nn.LayerNorm(32), nn.GELU())])
    x, y = torch.randn(2, 64, 32)
    if narrow == "weights":
        model, x = model.bfloat16(), x.bfloat16()
    make, base = OPTIMIZERS[kind]
    groups = [
        {"params": part.parameters(), "lr": base * (rate if only in (None, at) else 1)} for at, part in enumerate(model)
    ]
    optimizer = make(groups, **settings)
    with opdiff.record(model, folder, **{"operators": False} | (record or {})) as recording:
        for step in range(3):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=narrow == "products"):
                output = model(x)
            nn.functional.mse_loss(output.float(), y).backward()
            if step != skipped:
                optimizer.step()
            recording.step()


def compared(kind, record=None, **target):
    train("target", kind, record=record, **target)
    train("golden", kind, record=record)
    return opdiff.compare("target", "golden")


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("narrow", ["products", "weights"])
@pytest.mark.parametrize("tensors", [True, False])
def test_rounding_is_no_other_step(kind, narrow, tensors):
    assert compared(kind, {"tensors": tensors}, narrow=narrow).verdict == "rounding"


@pytest.mark.parametrize("narrow", [None, "products"])
@pytest.mark.parametrize(
    ("target", "step", "words"),
    [
        ({"maximize": True}, 1, "-1 times as much"),
        ({"rate": 1.5}, 1, "1.5 times as much"),
        ({"skipped": 1}, 2, "has not changed it"),
    ],
)
def test_another_step_is_one_finding_however_small_it_is(target, step, words, narrow):
    (finding,) = compared("adam", narrow=narrow, **target).findings
    assert (finding["cause"], finding["step"]) == ("weight", step) and words in finding["explanation"]


def test_statistics_show_a_step_that_goes_the_wrong_way():
    (finding,) = compared("adam", {"tensors": False}, narrow="products", maximize=True).findings
    assert "-1 times as much" in finding["explanation"]


def test_one_layer_with_another_learning_rate_is_named():
    assert compared("adam", rate=2, only=6).findings[0]["module"] == "6"


@pytest.mark.parametrize("operators", [True, False])
@pytest.mark.parametrize("frozen_in_target", [True, False])
def test_a_weight_without_its_gradient_is_a_finding(operators, frozen_in_target):
    golden = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 4))
    target = copy.deepcopy(golden)
    (target if frozen_in_target else golden)[1].requires_grad_(False)
    (finding,) = opdiff.compare_models(target, golden, torch.randn(4, 8), backward=True, operators=operators).findings
    assert (finding["module"], finding["cause"]) == ("1", "weight")


def test_a_step_is_judged_without_a_recorded_backward_pass():
    assert compared("adam", {"backward": False}, narrow="products", maximize=True).verdict == "different"


def test_a_norms_gain_with_another_learning_rate_is_named():
    assert compared("adam", rate=2, only=7).findings[0]["module"] == "7"


@pytest.mark.parametrize("settings", [{"foreach": True}, {"fused": True}, {"narrow": "products"}])
def test_an_optimizers_own_calls_are_judged_by_the_next_weights(settings):
    assert compared("adam", {"operators": True}, **settings).verdict in ("identical", "rounding")


@pytest.mark.parametrize("gain", [1, 1.2])
def test_the_noise_that_adam_makes_of_a_key_bias_is_no_fault_and_hides_none(gain):
    for folder, narrow in ("target", True), ("golden", False):
        torch.manual_seed(0)
        model = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
        optimizer, (x, y) = torch.optim.Adam(model.parameters(), 1e-3), torch.randn(2, 4, 16, 32)
        attend = model.self_attn.forward
        with opdiff.record(model, folder, operators=gain == 1) as recording:
            for step in range(4):
                if narrow and step == 2 and gain != 1:
                    model.self_attn.forward = lambda *a, f=attend, **k: (gain * f(*a, **k)[0], None)
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
                    output = model(x)
                nn.functional.mse_loss(output.float(), y).backward()
                optimizer.step()
                recording.step()
    result = opdiff.compare("target", "golden")
    assert ["self_attn" in finding["op"] for finding in result.findings] == ([] if gain == 1 else [True])
    assert result.verdict == ("rounding" if gain == 1 else "different")
