"""What a recording holds."""

import dataclasses
import json
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from recordings import TOKENS, Net, records, stored, train
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

import opdiff
from opdiff._recorder import step, tensors
from opdiff._recorder.elements import DTYPES


def record_call(function, *args, root="run", **options):
    class Model(nn.Module):
        def forward(self, *args):
            return function(*args)

    model = Model()
    with opdiff.record(model, root, **options):
        model(*args)
    return records(root)


def record_net(root, model=None, **options):
    model = model or Net()
    with opdiff.record(model, root, **options):
        train(model)
    return records(root)


def test_records_and_slots_are_named_as_the_source_has_them():
    def function(x):
        y = F.layer_norm(x, (4,), torch.ones(4), None, 1e-3)
        y += x.add(1) @ x.t().view(4, 4)
        return F.softmax(torch.cat([y**2, y[:1]], dim=0), dim=-1).max(0)

    found = record_call(function, torch.randn(4, 4))
    assert {name: list(record["input"]) for name, record in found.items()} == {
        "Torch.ones.0.forward": ["0"],
        "Functional.layer_norm.0.forward": ["0", "1.0", "2", "3", "4"],
        "Tensor.add.0.forward": ["0", "1"],
        "Tensor.t.0.forward": ["0"],
        "Tensor.__matmul__.0.forward": ["0", "1"],
        "Tensor.__iadd__.0.forward": ["0", "1"],
        "Tensor.__pow__.0.forward": ["0", "1"],
        "Torch.cat.0.forward": ["0.0", "0.1", "dim"],
        "Functional.softmax.0.forward": ["0", "dim"],
        "Tensor.max.0.forward": ["0", "1"],
        "Module.Model.forward.0": ["0"],
    }
    assert found["Functional.layer_norm.0.forward"]["input"]["4"] == {"type": "float", "value": 1e-3}
    assert list(found["Tensor.max.0.forward"]["output"]) == ["0", "1"]
    assert found["Tensor.add.0.forward"]["parent"] == "Module.Model.forward.0"
    assert found["Tensor.add.0.forward"]["frames"][0][3] == "y += x.add(1) @ x.t().view(4, 4)"


def test_an_input_is_read_before_an_operator_overwrites_it():
    found = record_call(lambda x: x.mul_(2), torch.ones(3))
    for name in "Tensor.mul_.0.forward", "Module.Model.forward.0":
        assert stored("run", found[name]["input"]["0"]).tolist() == [1, 1, 1]
        assert stored("run", found[name]["output"]["0"]).tolist() == [2, 2, 2]


@pytest.mark.parametrize("operators", [False, True])
def test_a_modules_gradients_are_those_that_pass_through_it(operators):
    model = Net()
    found = record_net("run", model, operators=operators)
    for path, number in ("layers.0", 0), ("layers.0", 1), ("layers.1", 0), ("layers.1.norm", 0), ("layers.1.up", 0):
        module = model.get_submodule(path)
        stem = f"Module.{path}.{type(module).__name__}"
        x = stored("run", found[f"{stem}.forward.{number}"]["input"]["0"]).requires_grad_()
        backward = found[f"{stem}.backward.{number}"]
        (expected,) = torch.autograd.grad(module(x), x, stored("run", backward["input"]["0"]))
        torch.testing.assert_close(stored("run", backward["output"]["0"]), expected)
    for path in "layers.0.up", "head":
        gradient = found[f"Module.{path}.Linear.parameters_grad.0"]["output"]["weight"]
        assert torch.equal(stored("run", gradient), model.get_submodule(path).weight.grad)
    assert ("Functional.linear.1.backward" in found) == operators


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x.reshape(2, 2).T,
        lambda x: x[1:3],
        lambda x: x.chunk(2)[1].expand(3, 2),
        lambda x: x.view(2, 2).T.contiguous()[0].bfloat16().float(),
    ],
)
def test_an_input_names_its_producer_through_views_and_casts(between):
    found = record_call(lambda x: (between(x.exp()).sin(), between(x).tan()), torch.ones(4))
    assert found["Tensor.sin.0.forward"]["input"]["0"]["from"] == found["Tensor.exp.0.forward"]["output"]["0"]["id"]
    assert "from" not in found["Tensor.tan.0.forward"]["input"]["0"]


def test_each_content_is_stored_once_in_files_that_safetensors_opens():
    record_net("run")
    files = list(Path("run").rglob("*.safetensors"))
    contents = [(t.dtype, t.numpy().tobytes()) for file in files for t in load_file(file).values()]
    assert len(files) > 1 and len(contents) == len(set(contents)) > 50


@pytest.mark.parametrize("write", ["data", "numpy", "foreach"])
def test_a_weight_is_stored_again_only_if_it_changed(write, command):
    model = nn.Sequential(nn.Linear(300, 300), nn.Linear(300, 300))
    weight = model[1].weight
    with opdiff.record(model, "run", operators=False) as recording:
        for _ in range(3):
            model(torch.ones(300))
            recording.step()
            before = weight.detach().clone()
            # One element, and no sample of the tensor is likely to hold it.
            if write == "foreach":
                torch._foreach_add_([weight.data[7, 5:6]], 1)
            else:
                (weight.data if write == "data" else weight.detach().numpy())[7, 5] += 1
    assert sorted(path.name for path in Path("run").iterdir()) == ["step0", "step1", "step2"]
    same, changed = (records("run", 2)[f"Module.{i}.Linear.forward.0"]["parameters"]["weight"] for i in (0, 1))
    assert same["step"] == 0 and "step" not in changed
    assert torch.equal(stored("run", changed, 2), before)

    for place in "run", "run/step2", "run/step2/rank0", "run/step2/rank0/recording.json":
        assert opdiff.compare(place, place).verdict == "identical"
    shutil.copytree("run/step2", "away/step2")
    alone = command("away/step2", "run/step2")
    assert alone.returncode == 2 and "since step 0" in " ".join((alone.stdout + alone.stderr).split())


KINDS = {
    "bfloat16": lambda x: x.bfloat16(),
    "float8": lambda x: x.to(torch.float8_e4m3fn),
    "float64": lambda x: x.double(),
    "uint8": lambda x: x.abs().byte(),
    "bool": lambda x: x > 0,
    "complex128": lambda x: torch.complex(x, x.flip(0)).cdouble().conj(),
    "complex64": lambda x: torch.complex(x, x.flip(0)),
    "sparse": lambda x: x.to_sparse(),
    "strided": lambda x: x.T[::2],
    "expanded": lambda x: x[0].expand(5, 4),
    "scalar": lambda x: x[1, 1],
    "empty": lambda x: x[:0],
}


def test_every_kind_of_tensor_reads_back():
    values = {kind: make(torch.arange(-4.0, 8.0).reshape(3, 4)) for kind, make in KINDS.items()}
    found = record_call(lambda _: None, {**values, "meta": torch.ones(2, device="meta")})["Module.Model.forward.0"]
    loaded = opdiff.load("run")
    for kind, value in values.items():
        expected = value.to_dense().resolve_conj().to(torch.complex128).numpy()
        assert np.array_equal(loaded[f"Module.Model.forward.0.input.0.{kind}"], expected), kind
    assert found["input"]["0.meta"] == {"type": "meta", "value": [2]}
    assert all(load_file(file) for file in Path("run").rglob("*.safetensors"))


@pytest.mark.parametrize("bytes_left", [0, 8])
def test_a_tensor_that_cannot_be_read_does_not_pass(bytes_left):
    freed = torch.ones(4)
    freed.untyped_storage().resize_(bytes_left)
    record_call(lambda _: torch.ones(2), freed)
    assert opdiff.compare("run", "run").verdict == "incomplete"


def pretend_a_device(monkeypatch):
    monkeypatch.setattr(step, "_capture_plain", lambda *_: None)
    monkeypatch.setattr(tensors, "is_remote", lambda _: True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("on_device", [False, True])
def test_statistics_agree_with_numpys(dtype, on_device, monkeypatch):
    if on_device:
        pretend_a_device(monkeypatch)
    x = (torch.randn(3_000_000) + 1).to(dtype)
    cases = [x, x.view(1000, -1).T, x[::3], *(x[1 : 2 + size] for size in (0, 14, 254, 255, 256))]
    cases += [x[:300_000].index_fill(0, torch.tensor(at), odd) for at in (9, -1) for odd in (np.nan, -np.inf)]
    values = record_call(lambda *_: None, *cases, tensors=False)["Module.Model.forward.0"]["input"].values()
    for case, value in zip(cases, values, strict=True):
        exact = case.double().numpy()
        expected = exact.max(), exact.min(), exact.mean(), np.linalg.norm(exact)
        assert [value[key] for key in ("Max", "Min", "Mean", "Norm")] == pytest.approx(expected, 1e-6, nan_ok=True)
    assert [path.name for path in Path("run/step0/rank0").iterdir()] == ["recording.json"]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_the_host_and_a_device_give_the_same_statistics_of_every_type(monkeypatch):
    x = 20 * torch.randn(5000, generator=torch.Generator().manual_seed(0))
    kinds = [getattr(torch, name.removeprefix("torch."), None) for name in sorted(DTYPES)]
    cases = [x.abs().to(kind) if kind == torch.float8_e8m0fnu else x.to(kind) for kind in kinds if kind]
    cases = [case * (1 + 2j) if case.is_complex() and case.itemsize > 4 else case for case in cases]

    def statistics():
        found = record_call(lambda *_: None, *cases, tensors=False, overwrite=True)
        return found["Module.Model.forward.0"]["input"].values()

    on_host = statistics()
    pretend_a_device(monkeypatch)
    for host, device in zip(on_host, statistics(), strict=True):
        assert host.keys() == device.keys() and type(host["Max"]) is type(device["Max"])
        # PyTorch rounds a modulus to the type of the parts.
        tolerance = 1e-3 if host["dtype"] == "torch.complex32" else 1e-5
        for key in host.keys() & {"Max", "Min", "Mean", "Norm"}:
            assert float(host[key]) == pytest.approx(float(device[key]), rel=tolerance, abs=1e-6), host


def test_statistics_on_a_device_are_fetched_in_batches(monkeypatch):
    pretend_a_device(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(step, "_BATCH_RECORDS", 1)
        at_once = record_net("singly", tensors=False, call_sites=False)
    batches = []
    fetch = tensors.fetch
    monkeypatch.setattr(tensors, "fetch", lambda batch: (batches.append(len(batch)), fetch(batch)))
    assert record_net("device", tensors=False, call_sites=False) == at_once
    assert 0 < len(batches) <= len(at_once) // 64 + 1


def test_another_device_that_calls_itself_cuda_is_not_asked_for_float64(python):
    """torch_npu's transfer_to_npu makes is_cuda true of NPU tensors. The lazy device stands in for an NPU."""
    program = """
import torch, torch._lazy.ts_backend
from opdiff._recorder.tensors import Statistics
torch._lazy.ts_backend.init()
torch.Tensor.is_cuda = property(lambda tensor: not tensor.is_cpu)
def norm(x, dtype, norm=torch.linalg.vector_norm):
    assert dtype != torch.float64
    return norm(x, dtype=dtype)
torch.linalg.vector_norm = norm
print(Statistics(torch.ones(4, device="lazy")).named()["Norm"])
"""
    assert float(python(program)) == 2


def test_results_are_taken_apart():
    @dataclasses.dataclass
    class Output:
        logits: torch.Tensor
        extras: object

    class KeyCache:
        def __init__(self, x):
            self.keys = [x]
            self.itself = self

    pair = namedtuple("Pair", "first second")
    found = record_call(
        lambda x: Output(x, {"pair": pair(x, 3), "other": object(), "past": KeyCache(x)}), torch.ones(2)
    )
    slots = list(found["Module.Model.forward.0"]["output"])
    assert slots == ["0.logits", "0.extras.pair.first", "0.extras.pair.second", "0.extras.past.keys.0"]


def test_buffers_are_recorded_unless_the_call_changes_them():
    model = nn.BatchNorm1d(4)
    with opdiff.record(model, "run", operators=False):
        model.train()(torch.randn(3, 4))
        model.eval()(torch.randn(3, 4))
    training, evaluating = (list(record["parameters"]) for record in records("run").values())
    assert training == ["weight", "bias"]
    assert evaluating == ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]


def test_options_leave_things_out():
    assert not [name for name in record_net("forward", backward=False) if "forward" not in name]
    assert "frames" not in json.dumps(record_net("no_sites", call_sites=False))
    bare = record_net("bare", parameters=False)
    assert "parameters" not in json.dumps(bare).replace("parameters=False", "")
    assert list(bare["Functional.linear.0.forward"]["input"]) == ["0"]


@pytest.mark.parametrize("pattern", ["layers.1", "layers.?.up", "ers.1", "Block", "linear.2", "*.backward", "up*grad"])
def test_patterns_choose_what_the_commands_do(pattern):
    everything = record_net("all", tensors=False)
    left = set(record_net("ignore", tensors=False, ignore=pattern))
    rows = opdiff.compare("all", "all", ignore=pattern).table
    assert left == {op for op, state in zip(rows["op"], rows["state"], strict=True) if state != "ignored"}
    if left != set(everything):
        assert set(record_net("include", tensors=False, include=[pattern])) == set(everything) - left


def test_steps_and_ranks_are_chosen(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    model = Net()
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        with opdiff.record(model, "run", steps=range(1, 3), ranks=[0, 2]) as recording:
            for _ in range(4):
                model(TOKENS)
                recording.step()
    assert sorted(map(str, Path("run").glob("*/*"))) == [f"run/step{s}/rank{r}" for s in (1, 2) for r in (0, 2)]
    assert records("run", 1, 2).keys() == records("run", 2, 0).keys()
    assert opdiff.compare("run", "run", steps=2, ranks=2).verdict == "identical"


def test_wrappers_leave_no_trace_in_names():
    assert record_net("wrapped", nn.DataParallel(Net()), operators=False).keys() == (
        record_net("plain", operators=False).keys()
    )


def test_a_module_that_another_backend_compiles_is_one_record():
    model = nn.Sequential(nn.Linear(4, 4), torch.compile(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), backend="eager"))
    x = torch.ones(4)
    with opdiff.record(model, "run"):
        result = model(x)
    assert torch.equal(result, model(x))
    found = records("run")
    assert list(found)[2:] == ["Module.1.Sequential.forward.0", "Module.Sequential.forward.0"]
    assert list(found["Module.1.Sequential.forward.0"]["parameters"]) == ["0.weight", "0.bias"]


def test_the_commands_read_a_recording(command):
    model = Net()
    record_net("run", model)
    name = "Module.head.Linear.forward.0.parameters.weight"
    assert name in command("show", "run").stdout
    assert command("convert", "run", "-o", "files").returncode == 0
    (file,) = Path("files").rglob(name + ".npy")
    assert np.array_equal(np.load(file), model.head.weight.detach())
