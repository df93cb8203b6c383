"""Healthy runs that look faulty, each beside the fault that it resembles."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import opdiff


def cnn(seed):
    torch.manual_seed(seed)
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(8, 4))


@pytest.mark.parametrize("seed", range(6))
def test_a_flipped_gate_is_not_blamed_on_the_next_module(seed):
    models = cnn(seed).eval().bfloat16(), cnn(seed).eval()
    result = opdiff.compare_models(*models, torch.randn(4, 3, 16, 16), backward=True, operators=False)
    assert result.verdict == "rounding"


def test_a_narrow_sum_over_the_batch_is_named():
    def convolution(dtype):
        torch.manual_seed(0)
        return nn.Conv2d(2, 4, 3, bias=False).to(dtype)

    def narrow_sum(_):
        total = torch.zeros(4, 2, 3, 3)
        for image, gradient in zip(images.float().split(1), gradients[0].float().split(1), strict=True):
            total = (total + torch.nn.grad.conv2d_weight(image, total.shape, gradient)).bfloat16().float()
        return total.bfloat16()

    def keep_gradient(_, __, output):
        output.register_hook(gradients.append)

    target, gradients = convolution(torch.bfloat16), []
    images = torch.randn(256, 2, 6, 6).bfloat16()
    target.register_forward_hook(keep_gradient)
    target.weight.register_hook(narrow_sum)
    options = {"backward": True, "operators": False}
    assert opdiff.compare_models(target, convolution(torch.float32), images, **options).verdict == "different"
    result = opdiff.compare_models(target, convolution(torch.float32), images, lockstep=False, **options)
    assert [finding["pattern"] for finding in result.findings] == ["precision"]
    assert "sum over the batch" in repr(result)


def test_a_gradient_that_is_off_as_a_narrow_sum_would_be_is_called_imprecise():
    class Noisy(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if function is torch.ops.aten.native_layer_norm_backward.default and args[0].dtype == torch.bfloat16:
                result[2].mul_(1 + 0.22 * torch.tensor([1, -1]).repeat(32))
            return result

    for folder, dtype in ("golden", torch.float32), ("target", torch.bfloat16):
        torch.manual_seed(0)
        norm = nn.LayerNorm(64).to(dtype)
        with opdiff.record(norm, folder), Noisy():
            norm(torch.randn(4096, 64).to(dtype)).backward(torch.randn(4096, 64).to(dtype))
    result = opdiff.compare("target", "golden")
    assert [finding["pattern"] for finding in result.findings] == ["precision"]
    assert "long sum" in repr(result)


@pytest.mark.parametrize("factor", [1, 1.02])
@pytest.mark.parametrize(
    ("kind", "shape", "operators"),
    [
        (nn.Conv2d, (8, 16, 16), False),
        (nn.ConvTranspose2d, (8, 16, 16), False),
        (nn.ConvTranspose2d, (2, 8, 16, 16), True),
    ],
)
def test_the_gradient_of_any_convolution_is_held_to_one_rounding(kind, shape, operators, factor):
    class Scaled(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            is_faulty = function is torch.ops.aten.convolution_backward.default and args[0].dtype == torch.bfloat16
            return (result[0] * factor, *result[1:]) if is_faulty else result

    for folder, dtype in ("golden", torch.float32), ("target", torch.bfloat16):
        torch.manual_seed(0)
        model = nn.Sequential(kind(8, 8, 3, padding=1)).to(dtype)
        with opdiff.record(model, folder, operators=operators), Scaled():
            model(torch.randn(shape).to(dtype).requires_grad_()).backward(torch.randn(shape).to(dtype))
    assert opdiff.compare("target", "golden").verdict == ("rounding" if factor == 1 else "different")


def test_one_wrong_element_of_a_transposed_convolutions_gradient_is_found():
    class Bumped(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if function is torch.ops.aten.convolution_backward.default and args[0].dtype == torch.bfloat16:
                result[0][0, 3, 5, 5] += result[0].std() / 2
            return result

    for folder, dtype in ("golden", torch.float32), ("target", torch.bfloat16):
        torch.manual_seed(0)
        model, shape = nn.Sequential(nn.ConvTranspose2d(64, 64, 3, padding=1)).to(dtype), (2, 64, 32, 32)
        with opdiff.record(model, folder), Bumped():
            model(torch.randn(shape).to(dtype).requires_grad_()).backward(torch.randn(shape).to(dtype))
    assert opdiff.compare("target", "golden").verdict == "different"


def train(folder, seed, *, narrow, operators, rate=1e-2, damage=0.0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))
    batches = torch.randn(3, 32, 16)
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    with opdiff.record(model, folder, operators=operators) as recording:
        for batch in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
                loss = model(batch).float().square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            model[0].weight.detach().numpy()[3, 3] += damage
            recording.step()
    return folder


@pytest.mark.parametrize("operators", [True, False])
@pytest.mark.parametrize("seed", [0, 1, 4])
def test_a_flipped_step_of_adam_is_rounding(tmp_path, seed, operators):
    runs = [train(tmp_path / str(narrow), seed, narrow=narrow, operators=operators) for narrow in (True, False)]
    assert opdiff.compare(*runs).verdict == "rounding"


@pytest.mark.parametrize("fault", [{"rate": 2e-2}, {"rate": 0.0}, {"damage": 0.2}])
def test_a_wrong_step_is_no_flipped_one(tmp_path, fault):
    target = train(tmp_path / "target", 0, narrow=True, operators=False, **fault)
    assert opdiff.compare(target, train(tmp_path / "golden", 0, narrow=False, operators=False)).verdict == "different"
