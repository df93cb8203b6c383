"""The main command on tensor files, folders of them and checkpoints."""

import argparse
import pickle
from pathlib import Path

import numpy as np
import pytest
from dumps import call, noise, write_pair
from tensor_files import bfloat16, save

X = noise(8, 16)
WEIGHTS = {f"layers.{n}.weight": noise(8, 8, seed=n) for n in (1, 2, 10)}


@pytest.mark.parametrize(
    ("values", "verdict"), [(X, "identical"), (bfloat16(X), "rounding"), (X * 3, "different"), (X[:4], "different")]
)
def test_two_bare_tensors_pair_whatever_their_files_are_called(opdiff, values, verdict):
    assert opdiff.compare(save("mine.pt", values), save("theirs.npy", X)).verdict == verdict


@pytest.mark.parametrize("suffix", [".pt", ".npz", ".safetensors"])
def test_each_wrong_weight_is_a_finding(opdiff, suffix):
    wrong = {key: WEIGHTS[key] * 3 for key in ("layers.10.weight", "layers.2.weight")}
    outcome = opdiff.compare(save("target" + suffix, WEIGHTS | wrong), save("golden.safetensors", WEIGHTS))
    assert (outcome.verdict, outcome.blamed) == ("different", ["layers.2.weight", "layers.10.weight"])


def test_missing_key_is_not_a_pass(opdiff):
    outcome = opdiff.compare(save("target.pt", WEIGHTS), save("golden.pt", WEIGHTS | {"head.bias": noise(3)}))
    assert (outcome.verdict, outcome.counts["golden_only"]) == ("incomplete", 1) and outcome.says("head.bias")


def test_folders_pair_by_stem_in_natural_order(opdiff):
    for n in (1, 2, 10):
        save(f"target/run/layer{n}.pt", X * (1 if n == 1 else 3))
        save(f"golden/run/layer{n}.npy", X)
    Path("target/notes.txt").write_text("not a tensor")
    outcome = opdiff.compare()
    assert [row["op"] for row in outcome.rows] == ["run/layer1", "run/layer2", "run/layer10"]
    assert outcome.blamed == ["run/layer2"]


def test_damaged_file_in_a_folder_stops_no_other(opdiff):
    for path in ("target/a.npy", "target/b.npy", "golden/a.npy", "golden/b.npy"):
        save(path, X)
    Path("target/a.npy").write_bytes(Path("golden/a.npy").read_bytes()[:-1])
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.counts["compared"]) == ("incomplete", 1)
    assert outcome.says("target/a.npy", "truncated")


def test_link_back_to_an_enclosing_folder(opdiff):
    for path in ("target/sub/a.npy", "golden/sub/a.npy"):
        save(path, X)
    Path("target/sub/up").symlink_to("..")
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.counts["compared"]) == ("identical", 1)


@pytest.mark.parametrize("golden", ["golden", "golden/pytorch_model.bin"])
def test_shards_pair_by_key_alone(opdiff, golden):
    for number, (key, values) in enumerate(WEIGHTS.items(), 1):
        save(f"target/model-{number:05}-of-00003.safetensors", {key: values * (3 if number == 2 else 1)})
    save("target/optimizer.pt", {"momentum": X})
    save("golden/pytorch_model.bin", WEIGHTS)
    outcome = opdiff.compare("target", golden)
    assert (outcome.blamed, outcome.counts["compared"]) == (["layers.2.weight"], 3) and outcome.says(
        "optimizer.momentum"
    )


def test_shard_missing_on_both_sides_is_not_a_pass(opdiff):
    for side in ("target", "golden"):
        save(f"{side}/model-00001-of-00002.safetensors", WEIGHTS)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("target", "1 of the 2 shards")


def test_file_that_is_no_tensor_file(opdiff):
    Path("notes.txt").write_text("not a tensor")
    outcome = opdiff.compare("notes.txt", save("x.npy", X))
    assert outcome.status == 2 and outcome.says("notes.txt")


def test_array_that_cannot_be_read_is_not_a_pass(opdiff):
    paths = [save(f"{n}.npz", {"x": X, "wide": np.full(3, n, np.longdouble)}) for n in (1, 2)]
    outcome = opdiff.compare(*paths)
    assert outcome.verdict == "incomplete" and outcome.says("1.npz", "wide")


def test_an_object_that_holds_an_array_is_not_a_pass(opdiff):
    content = {"x": X, "out": pickle.dumps(argparse.Namespace(inner=[{"logits": X}]), 2)[2:-1]}
    outcome = opdiff.compare(save("target.pt", content), save("golden.pt", content))
    assert outcome.verdict == "incomplete" and outcome.says("cannot read out", "argparse.Namespace")


def test_the_weights_in_a_checkpoints_subfolder_are_compared(opdiff):
    for side, factor in ("target", 2), ("golden", 1):
        for folder, value in (".", X), ("2_Dense", X * factor), ("checkpoint-500", X * factor):
            Path(side, folder).mkdir(exist_ok=True)
            save(Path(side, folder, "model.safetensors"), {"weight": value})
    outcome = opdiff.compare()
    assert (outcome.blamed, outcome.counts["compared"]) == (["2_Dense.weight"], 2)
    assert outcome.says("not checkpoint-500")


def test_other_files_make_a_folder_neither_a_checkpoint_nor_a_dump(opdiff):
    for side, factor in ("target", 2), ("golden", 1):
        Path(side).mkdir()
        Path(side, "args.json").write_text('{"task": "sst2", "data": "glue"}')
        for name, value in ("batch-1-of-2", X), ("batch-2-of-2", X), ("logits", X * factor):
            np.save(f"{side}/{name}.npy", value)
    assert opdiff.compare().blamed == ["logits"]


@pytest.mark.parametrize("last", [np.full_like(X, np.nan), X[:1]], ids=["NaN", "size"])
def test_an_ignored_tensor_accounts_only_for_its_own_kind_of_error(opdiff, last):
    def write(folder, *values):
        Path(folder).mkdir()
        for number, value in enumerate(values):
            np.save(f"{folder}/{number}.npy", value)
        return folder

    write("golden", X, X, X)
    assert opdiff.compare(write("finite", X, X * 9, last), "golden", "--ignore", "1").blamed == ["2"]
    assert opdiff.compare(write("alike", X, last, last), "golden", "--ignore", "1").blamed == []


def test_tensor_folder_of_a_dump_is_refused_only_for_comparing(opdiff):
    ranks = write_pair(*[[call("Torch.f", [X], [X])]] * 2)
    target, golden = (f"{rank}/dump_tensor_data/" for rank in ranks)
    outcome = opdiff.compare(target, golden)
    assert outcome.status == 2 and outcome.says("give its parent", ranks[0])
    assert (opdiff.run("show", target).status, opdiff.convert(target).status) == (0, 0)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model.", "module._orig_mod."])
def test_prefix_of_one_side_is_dropped(opdiff, prefix):
    paths = save("wrapped.pt", {prefix + key: value for key, value in WEIGHTS.items()}), save("plain.pt", WEIGHTS)
    for outcome in (opdiff.compare(*paths), opdiff.compare(*reversed(paths))):
        assert (outcome.verdict, outcome.counts["compared"]) == ("identical", 3)


def test_a_cell_mapping_renames_parts_of_keys(opdiff):
    save("target.pt", {key.replace("layers", "blocks"): value for key, value in WEIGHTS.items()})
    save("golden.pt", WEIGHTS)
    Path("cells.yaml").write_text("blocks.: layers.\n")
    outcome = opdiff.compare("target.pt", "golden.pt", "--cell-mapping", "cells.yaml")
    assert (outcome.verdict, outcome.counts["compared"], outcome.summary["warnings"]) == ("identical", 3, [])
    # Contents pair nothing that a mapping has left out.
    Path("cells.yaml").write_text("blocks.: others.\n")
    assert opdiff.compare("target.pt", "golden.pt", "--cell-mapping", "cells.yaml").verdict == "incomplete"


def test_folder_pairs_with_its_conversion(opdiff):
    for n in (1, 2):
        save(f"golden/layer{n}.npy", X * n)
    outcome = opdiff.compare(opdiff.convert("golden", "--format", "safetensors").folder, "golden")
    assert (outcome.verdict, outcome.counts["compared"]) == ("identical", 2)


def test_data_mapping_goes_by_key_though_the_file_has_that_name(opdiff):
    Path("map.yaml").write_text("b: c\n")
    paths = save("b.npz", {"a": X, "b": X * 2}), save("c.npz", {"a": X, "c": X * 2})
    outcome = opdiff.compare(*paths, "--data-mapping", "map.yaml")
    assert (outcome.verdict, outcome.row("b")["paired_by"]) == ("identical", "mapping")
