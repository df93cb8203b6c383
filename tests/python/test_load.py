"""opdiff.load."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest
import torch
from dumps import noise, three_ops, write_dump
from test_msaccucmp_hdf5 import NPU
from test_msaccucmp_hdf5 import write as write_hdf5

import opdiff
from bench import ascend_files

X = noise(5, 7)


def test_a_file_in_every_kind_of_dtype():
    x = torch.from_numpy(X)
    saved = {name: x.to(getattr(torch, name)).T for name in ("bfloat16", "float8_e5m2", "float16", "int64", "bool")}
    torch.save({**saved, "nested": [x[0, 0], x[:0]], "large": torch.arange(5_000_000)}, "file.pt")
    tensors = opdiff.load(Path("file.pt"))
    assert isinstance(tensors, Mapping) and list(tensors) == [*saved, "nested.0", "nested.1", "large"]
    assert [tensors[name].dtype.name for name in saved] == ["float32", "float32", "float16", "int64", "bool"]
    assert all(np.array_equal(tensors[name], saved[name].double()) for name in saved)
    assert (tensors["nested.0"].shape, tensors["nested.0"], tensors["nested.1"].shape) == ((), X[0, 0], (0, 7))
    assert np.array_equal(tensors["large"], np.arange(5_000_000))
    assert repr(tensors) == "<8 tensors in 'file.pt'>" and tensors.get("other") is None and 3 not in tensors
    with pytest.raises(TypeError):
        tensors["bool"] = X


def test_a_dump_has_the_names_of_show_and_is_read_lazily(command):
    ops = three_ops()
    write_dump("dump", ops)
    tensors = opdiff.load("dump")
    assert list(tensors) == [
        tensor["key"] for tensor in json.loads(command("show", "dump", "--json").stdout)["tensors"]
    ]
    next(Path("dump").rglob("Torch.relu.0.forward.input.0.*")).unlink()
    os.chdir("dump")
    assert np.array_equal(tensors["Torch.tanh.0.forward.output.0"], ops[2].outputs[0])
    assert "Torch.relu.0.forward.input.0" in tensors
    with pytest.raises(opdiff.Error, match=r"Torch\.relu\.0\.forward\.input\.0"):
        tensors["Torch.relu.0.forward.input.0"]


def test_steps_and_ranks():
    for step in range(4):
        for rank in range(3):
            write_dump("dump", three_ops(fault=1 + 10 * step + rank), step=step, rank=rank)
    name, expected = "Torch.mul.0.forward.output.0", three_ops(fault=22)[1].outputs[0]
    tensors = opdiff.load("dump")
    assert len(tensors) == len(set(tensors)) == 12 * 6 and name not in tensors
    assert np.array_equal(tensors[f"step2/rank1/{name}"], expected)
    assert np.array_equal(opdiff.load("dump", step=2, rank=1)[name], expected)
    assert len(opdiff.load("dump", rank=0)) == 4 * 6
    with pytest.raises(ValueError, match="dump: has no step9; it has step0/rank0, "):
        opdiff.load("dump", step=9)


@pytest.mark.parametrize("broken", [0, 2])
def test_a_broken_rank_stops_no_other(broken):
    folders = [write_dump("dump", three_ops(), rank=rank) for rank in range(3)]
    (folders[broken] / "dump.json").write_text("")
    with pytest.warns(UserWarning, match=f"rank{broken}/dump.json") as caught:
        tensors = opdiff.load("dump")
        assert len(tensors) == len(list(tensors)) == 2 * 6
    assert len(caught) == 1


def test_an_ascend_dump_is_given_in_its_logical_layout():
    image = np.arange(60).reshape(1, 4, 3, 5)
    ascend_files.write_dump(Path("op"), "net/conv", [], [ascend_files.Tensor(image, fmt="NC1HWC0", origin="NHWC")])
    assert np.array_equal(opdiff.load("op")["net/conv.output.0"], image)


def test_an_hdf5_dump():
    write_hdf5("dump.h5", NPU, {"/Neg/0/input/x": X, "/Neg/0/output/y": -X})
    assert np.array_equal(opdiff.load("dump.h5")["Neg.0.output.y"], -X)


def test_a_folder_keeps_odd_names_and_tells_of_a_damaged_file():
    os.mkdir("folder")
    np.save("folder/1caf\udce9.npy", X.astype(">f4"))
    assert list(opdiff.load("folder/1caf\udce9.npy")) == ["tensor"]
    Path("folder/2.npy").write_bytes(b"\x93NUMPY")
    with pytest.warns(UserWarning, match=r"2\.npy"):
        tensors = opdiff.load("folder")
    assert list(tensors) == ["1caf\udce9"] and np.array_equal(tensors["1caf\udce9"], X)


def test_what_has_no_tensors_says_so():
    write_dump("dump", three_ops(), task="statistics")
    Path("model.onnx").touch()
    Path("notes.txt").write_text("Nothing here.")
    for path, message in [
        ("dump", "statistics but no"),
        ("model.onnx", "is a model"),
        ("notes.txt", "notes"),
        ("x", "no such"),
    ]:
        with pytest.raises(opdiff.Error, match=message):
            opdiff.load(path)
    with pytest.raises(TypeError, match="path: is of type ndarray; give a path"):
        opdiff.load(X)
