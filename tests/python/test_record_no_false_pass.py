"""Faults in places that a recorder could overlook."""

import copy

import pytest
import torch
from recordings import TOKENS, Computing, Net, records
from torch import nn

import opdiff


def test_a_result_that_is_a_plain_object():
    target, golden = (Computing(lambda x, k=k: torch.distributions.Normal(k * x, 1.0)) for k in (2, 1))
    assert opdiff.compare_models(target, golden, torch.ones(8), operators=False).verdict == "different"


def test_other_integers_with_the_same_extremes():
    target, golden = (Computing(lambda x, k=k: torch.tensor([0, k, 9])) for k in (2, 1))
    assert opdiff.compare_models(target, golden, torch.ones(8), tensors=False).verdict == "different"


def test_parameters_of_children_that_are_never_called():
    model = nn.MultiheadAttention(8, 2)
    x = torch.randn(4, 8)
    with opdiff.record(model, "run", operators=False):
        model(x, x, x)[0].sum().backward()
    found = records("run")
    assert "out_proj.weight" in found["Module.MultiheadAttention.forward.0"]["parameters"]
    assert "out_proj.weight" in found["Module.MultiheadAttention.parameters_grad.0"]["output"]


@pytest.mark.parametrize("size", [1e-25, 1e20])
def test_the_norm_of_tiny_and_huge_numbers(size):
    model, x = nn.Identity(), size * torch.linspace(-1, 2, 1000)
    with opdiff.record(model, "run", tensors=False):
        model(x)
    norm = records("run")["Module.Identity.forward.0"]["output"]["0"]["Norm"]
    assert norm == pytest.approx(float(x.double().norm()), rel=1e-6, abs=0)


def test_an_exception_between_steps():
    model = Net()
    for side in "target", "golden":
        with pytest.raises(KeyError), opdiff.record(model, side) as recording:
            model(TOKENS)
            recording.step()
            raise KeyError("sample 7")
    result = opdiff.compare("target", "golden")
    assert result.verdict == "incomplete" and "sample 7" in result.gaps[0]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_fused_layer_that_is_not_recorded_keeps_its_result():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    teacher, x, padding = copy.deepcopy(model), torch.randn(1, 4, 8), torch.tensor([[False, False, False, True]])
    with torch.no_grad():
        expected = teacher(x, src_key_padding_mask=padding)
        with opdiff.record(model, "run"):
            model(x)
            assert torch.equal(teacher(x, src_key_padding_mask=padding), expected)


def test_copies_on_several_devices_are_refused():
    model = nn.DataParallel(Net())
    model.device_ids = [0, 1]
    with pytest.raises(ValueError, match="on one device"):
        opdiff.record(model, "run")


@pytest.mark.parametrize("in_one_step", [False, True])
@pytest.mark.parametrize("alias", [lambda weight: weight.data, lambda weight: weight.detach().numpy()])
def test_one_element_of_a_weight_that_changes_behind_autograds_back(alias, in_one_step):
    model, x = nn.Linear(300, 300), torch.zeros(300)
    elements = alias(model.weight)
    for side in "golden", "target":
        with opdiff.record(model, side) as recording:
            model(x)
            if not in_one_step:
                recording.step()
            elements[171, 53] += side == "target"
            model(x)
    assert opdiff.compare("target", "golden").verdict == "different"
