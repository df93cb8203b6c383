"""opdiff convert."""

import os
from pathlib import Path

import numpy as np
import pytest
from dumps import floats, noise, three_ops, write_dump
from tensor_files import DTYPES, bfloat16, save

ARRAYS = {dtype: (abs(noise(3, 4)) * 9).astype(dtype) for dtype in DTYPES if dtype != "bfloat16"}
ARRAYS |= {"scalar": np.float32(2), "empty": floats()}


def loaded(folder):
    return {str(path.relative_to(folder).with_suffix("")): np.load(path) for path in folder.rglob("*.npy")}


def expect_arrays(folder, expected):
    found = loaded(folder)
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array, strict=True)


def test_round_trip_through_safetensors(opdiff):
    packed = opdiff.convert(save("model.pt", ARRAYS), "--format", "safetensors")
    unpacked = opdiff.convert(packed.folder / "model.safetensors")
    assert (packed.status, unpacked.status) == (0, 0) and unpacked.says(f"{len(ARRAYS)} tensors")
    expect_arrays(unpacked.folder, ARRAYS)


def test_bfloat16_is_widened_only_for_numpy(opdiff):
    low = bfloat16(noise(5))
    outcome = opdiff.convert(save("low.pt", low))
    assert outcome.says("bfloat16 as float32")
    expect_arrays(outcome.folder, {"low": low.values})
    packed = opdiff.convert("low.pt", "--format", "safetensors").folder / "low.safetensors"
    assert opdiff.run("show", packed).says("low", "bfloat16")


def test_dump_keeps_its_steps_and_ranks_and_survives_a_missing_file(opdiff):
    relu = three_ops()[0]
    write_dump("dump", [relu], rank=0)
    (write_dump("dump", [relu], rank=1) / "dump_tensor_data" / f"{relu.name}.input.0.pt").unlink()
    outcome = opdiff.convert("dump")
    assert outcome.status == 2 and outcome.says("rank1", "input.0.pt")
    outputs = {f"step0/rank{rank}/{relu.name}.output.0": relu.outputs[0] for rank in (0, 1)}
    expect_arrays(outcome.folder, outputs | {f"step0/rank0/{relu.name}.input.0": relu.inputs[0]})


def test_damage_deep_in_one_array_stops_no_other(opdiff):
    np.savez_compressed("a.npz", big=np.random.default_rng(0).random(500_000), small=np.ones(2))
    data = bytearray(Path("a.npz").read_bytes())
    data[len(data) // 2] ^= 0xFF
    Path("a.npz").write_bytes(data)
    outcome = opdiff.convert("a.npz")
    assert outcome.status == 2 and outcome.says("a.npz", "big") and outcome.says("Wrote 1 tensor")
    assert [path.name for path in outcome.folder.iterdir()] == ["small.npy"]


def test_statistics_dump_is_refused(opdiff):
    outcome = opdiff.convert(write_dump("dump", three_ops(), "statistics"))
    assert outcome.status == 2 and outcome.says("statistics", '"tensor"') and not outcome.folder.exists()


def test_file_without_tensors_is_refused(opdiff):
    outcome = opdiff.convert(save("config.pt", {"epoch": 3}))
    assert outcome.status == 2 and outcome.says("config.pt", "no readable tensor")


def test_hostile_keys_stay_in_the_folder_and_apart(opdiff):
    keys = ["../up", str(Path("absolute").absolute()), "..", ".hidden", "a/b", "a_b", "a\0b", "é" * 200, "é" * 201]
    outcome = opdiff.convert(save("model.safetensors", {key: floats(n) for n, key in enumerate(keys)}))
    assert outcome.status == 0 and sorted(os.listdir()) == ["model.safetensors", outcome.folder.name]
    found = loaded(outcome.folder)
    assert sorted(array[0] for array in found.values()) == list(range(len(keys)))
    assert all(name.isprintable() and "/" not in name and not name.startswith(".") for name in found)


def test_key_used_twice_is_refused_for_safetensors(opdiff):
    save("folder/a.npy", floats(1))
    save("folder/a.pt", floats(2))
    outcome = opdiff.convert("folder", "--format", "safetensors")
    assert outcome.status == 2 and outcome.says('"a"', "used twice") and not outcome.folder.exists()


@pytest.mark.parametrize(
    ("path", "output"),
    [
        ("arrays/x.npy", "arrays"),
        ("arrays", "arrays/."),
        ("links", "arrays"),
        ("dump/step0/rank0", "dump/step0/rank0/dump_tensor_data"),
        ("dump/step0/rank0/dump.json", "dump/step0/rank0/dump_tensor_data"),
    ],
)
def test_an_input_is_never_replaced(opdiff, path, output):
    def inodes():
        return {file: file.stat().st_ino for file in Path().rglob("*")}

    Path("links").mkdir()
    Path("links/x.npy").symlink_to(save("arrays/x.npy", floats(1)).resolve())
    write_dump("dump", three_ops(), framework="mindspore")
    before = inodes()
    outcome = opdiff.run("convert", path, "-o", output)
    assert outcome.status == 2 and outcome.says("part of the input") and inodes() == before


def test_earlier_output_inside_a_dump_is_replaced(opdiff):
    write_dump("dump", three_ops())
    assert [opdiff.run("convert", "dump", "-o", "dump/arrays").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("output", ["y.safetensors", "y.npy"])
def test_output_that_looks_like_a_file_is_refused(opdiff, output):
    outcome = opdiff.run("convert", save("x.pt", noise(3)), "-o", output)
    assert outcome.status == 2 and outcome.says("-o names a folder") and not Path(output).exists()
