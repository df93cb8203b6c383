"""Recording changes no result, destroys nothing, and survives what ends a run."""

import copy
import gc
import os
import resource
import signal
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from recordings import TOKENS, Net, in_child, records, train
from safetensors.torch import load_file
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import opdiff


def plain(model):
    return train(model)


def autocast(model):
    with torch.autocast("cpu", torch.bfloat16):
        return train(model)


def inference(model):
    with torch.inference_mode():
        return model(TOKENS)


def checkpointed(model, reentrant=False):
    loss = checkpoint(lambda x: model.drop(model.layers[0](x)), model.embed(TOKENS), use_reentrant=reentrant).sum()
    loss.backward()
    return loss


def reentrant(model):
    return checkpointed(model, reentrant=True)


def second_order(model):
    (gradient,) = torch.autograd.grad(model(TOKENS).square().mean(), model.embed.weight, create_graph=True)
    gradient.norm().backward()
    return gradient


def adam(model):
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    for _ in range(2):
        train(model)
        optimizer.step()
    return model.head.weight


def on_a_thread(model):
    results = []
    thread = threading.Thread(target=lambda: results.append(train(model)))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("options", [{}, {"operators": False, "tensors": False}], ids=["all", "least"])
@pytest.mark.parametrize("run", [plain, autocast, inference, checkpointed, reentrant, second_order, adam, on_a_thread])
def test_results_are_the_same_to_the_bit(run, options):
    outcomes = []
    for root in None, "first", "second":
        model = Net(dropout=0.2)
        with opdiff.record(model, root, **options) if root else nullcontext():
            result = run(model)
        outcomes.append([result, torch.get_rng_state(), *(p.grad for p in model.parameters() if p.grad is not None)])
    assert all(torch.equal(*pair) for pair in zip(outcomes[0], outcomes[1], strict=True))
    assert "Module.layers.0.up.Linear.forward.0" in records("first")
    assert opdiff.compare("first", "second").verdict == "identical"


def test_fused_layers_stay_fused(monkeypatch):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    fused, calls = torch._transformer_encoder_layer_fwd, []
    monkeypatch.setattr(torch, "_transformer_encoder_layer_fwd", lambda *args: (calls.append(1), fused(*args))[1])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        with opdiff.record(model, "run"):
            assert torch.equal(model(x, src_key_padding_mask=padding), expected)
    assert len(calls) == 4
    assert records("run")["Module.layers.1.TransformerEncoderLayer.forward.0"]["output"]["0"]["shape"] == [2, 5, 16]


def test_an_argument_that_pytorch_hides_from_modes_is_kept():
    def scaled(x, factor=1):
        if torch.overrides.has_torch_function_unary(x):
            return torch.overrides.handle_torch_function(scaled, (x,), x)
        return x * factor

    with opdiff.record(Net(), "run"):
        assert scaled(torch.ones(()), factor=3) == 3


def test_no_tensor_is_kept_alive_or_pinned():
    model, seen = Net(), []
    model.layers[0].register_forward_hook(lambda _, __, output: seen.append(StorageWeakRef(output.untyped_storage())))
    gc.disable()
    try:
        with opdiff.record(model, "run"):
            train(model)
            model(TOKENS)
            assert len(seen) == 4 and all(storage.expired() for storage in seen)
    finally:
        gc.enable()
    model.head.weight.untyped_storage().resize_(0)


def test_an_exception_removes_everything_and_the_recording_says_so():
    def state():
        modes = torch.overrides._get_current_function_mode_stack()
        return nn.Module.__call__, id(dist.all_reduce), dist.Work.wait, modes, len(os.listdir("/proc/self/fd"))

    model = Net()
    before = state()
    model.layers[1].register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), opdiff.record(model, "run"):
        train(model)
    assert state() == before
    assert not any(parameter._backward_hooks for parameter in model.parameters())
    result = opdiff.compare("run", "run")
    assert result.verdict == "incomplete" and "ZeroDivisionError" in str(result)
    assert list(records("run"))[-1] == "Tensor.__add__.1.forward"


def test_a_copy_made_in_the_block_is_not_tied_to_it():
    model = Net()
    with opdiff.record(model, "run", operators=False):
        model(TOKENS)
        copy.deepcopy(model)(TOKENS)
    assert "Module.Net.forward.1" not in records("run")


def test_a_killed_run_opens_up_to_its_last_operator():
    def job():
        model = Net()
        model.layers[1].act.register_forward_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        with opdiff.record(model, "run"):
            model(TOKENS)

    assert os.WIFSIGNALED(in_child(job))
    result = opdiff.compare("run", "run")
    assert result.verdict == "incomplete" and result.counts["not_compared"] == 0
    assert "up to Functional.relu.1.forward" in " ".join(str(result).split())
    assert all(load_file(file) for file in Path("run").rglob("*.safetensors"))


@pytest.mark.parametrize("limit", [13_000, 20_001, 50_000])
@pytest.mark.parametrize("tensors", [False, True])
def test_a_full_disk_ends_the_recording_and_not_the_run(limit, tensors):
    def job():
        model = Net()
        expected = model(TOKENS)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.warns(RuntimeWarning, match="File too large"), opdiff.record(model, "run", tensors=tensors) as run:
            for _ in range(2):
                assert all(torch.equal(model(TOKENS), expected) for _ in range(3))
                run.step()

    assert in_child(job) == 0
    result = opdiff.compare("run", "run")
    assert result.verdict == "incomplete" and "cut short" in str(result)
    assert result.counts["compared"] > 0 == result.counts["not_compared"]
    assert all(load_file(file) for file in Path("run").rglob("*.safetensors"))


def test_a_forked_worker_writes_nothing():
    model = Net()
    with opdiff.record(model, "run"):
        model(TOKENS)
        assert in_child(lambda: [model(TOKENS + 1).sum() for _ in range(3)]) == 0
    assert list(records("run"))[-1] == "Module.Net.forward.0"
    assert opdiff.compare("run", "run").verdict == "identical"


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"model": len}, TypeError, "torch.nn.Module"),
        ({"path": 3}, TypeError, "str or a Path"),
        ({"path": ""}, ValueError, "folder"),
        ({"path": __file__}, ValueError, "folder"),
        ({"tensors": "statistics"}, TypeError, "True or False"),
        ({"steps": "0"}, TypeError, "steps: is of type str; give an int"),
        ({"steps": []}, ValueError, "steps: is empty"),
        ({"ranks": -1}, ValueError, "ranks: is -1; give a number from 0"),
        ({"include": [nn.Linear]}, TypeError, "include: is of type type; give a str"),
        ({"include": []}, ValueError, "include: is empty"),
        ({"ignore": ""}, ValueError, "ignore: is empty"),
    ],
)
def test_a_wrong_argument_says_what_is_accepted(arguments, error, words):
    with pytest.raises(error, match=words):
        opdiff.record(**{"model": nn.ReLU(), "path": "run", **arguments})
    assert not Path("run").exists()


def test_misuse_is_told():
    model = Net()
    with (
        pytest.warns(RuntimeWarning, match="nothing was recorded"),
        opdiff.record(model, "run") as recording,
        pytest.raises(ValueError, match="in progress"),
    ):
        opdiff.record(model, "other").__enter__()
    with pytest.raises(ValueError, match="inside the block"):
        recording.step()
