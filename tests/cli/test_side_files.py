"""Whatever a folder or a file holds is compared, or keeps the run from passing."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from dumps import call, noise, write_pair
from tensor_files import pt_bytes, safetensors_bytes, save

X = noise(8, 16)
WEIGHTS = {f"layers.{n}.weight": noise(8, 8, seed=n) for n in range(4)}


def npy_bytes(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def beside(first, name, content):
    for side in "target", "golden":
        save(f"{side}/{first}", X if first.endswith(".npy") else WEIGHTS)
        Path(side, name).parent.mkdir(exist_ok=True)
        Path(side, name).write_bytes(content)


@pytest.mark.parametrize("first", ["input.npy", "model.safetensors"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("logits.bin", X.tobytes()),
        ("output", X.tobytes()),
        ("out/tokens.raw", b"printable"),
        ("empty.bin", b""),
        ("log_probs.txt", b"-0.5\n-1.25\n"),
        ("wide.txt", "-0.5 -1.25".encode("utf-16")),
        ("scores.csv", b"a,b\n1,2\n3,4\n5,6\n"),
        ("logits.json", json.dumps(X.tolist()).encode()),
        ("logits.index.json", json.dumps({"logits": X.tolist()}).encode()),
        ("out.txt", X.tobytes()),
        ("late.txt", b"words " * 20000 + b"0.25 " * 20000),
        ("mixer.A_log.f32", X.tobytes()),
        ("logits-1-of-1.bin", X.tobytes()),
        ("dcp/__0_0.distcp", pt_bytes(X)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_could_hold_results_is_named(opdiff, first, name, content):
    beside(first, name, content)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(f"target/{name}") and outcome.says(f"golden/{name}")
    ignoring = opdiff.compare("target", "golden", "--ignore", name)
    assert (ignoring.verdict, ignoring.summary["warnings"]) == ("identical", [])
    assert opdiff.run("show", "target").status == 0


@pytest.mark.parametrize("content", [b'{"loss": 9.1}', b'{"loss": NaN}', b'{"ids": [5, 9, 2], "model": "a small one"}'])
def test_json_with_computed_numbers_could_hold_results(opdiff, content):
    beside("input.npy", "results.json", content)
    assert opdiff.compare().verdict == "incomplete"


@pytest.mark.parametrize("first", ["input.npy", "model.safetensors"])
def test_descriptions_tokenizers_and_logs_hold_no_results(opdiff, first):
    for name, content in {
        "README.md": b"0.1 0.2 0.3",
        "LICENSE": b"Version 2.0",
        "notes.txt": "说明".encode("gbk"),
        "tokenizer.model": X.tobytes(),
        "tokenizer.json": b"[1, 2, 3]",
        "vocab.txt": b"1\n2\n3\n",
        "generation_config.json": b'{"eos": [1, 2, 3]}',
        "args.json": b'{"lr": 0.001, "steps": 10}',
        "train.log": b"0.693147 0.682011",
        "log_0.txt": b"0.693147 0.682011",
        "runs/events.out.tfevents.1.host": X.tobytes(),
        "training_args.bin": pickle.dumps({"lr": 1}),
        "_SUCCESS": b"",
    }.items():
        beside(first, name, content)
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.summary["warnings"]) == ("identical", [])


@pytest.mark.parametrize("name", ["out.pkl", "out.dat", "out.pth.tar", "logits_vocab.pkl", "A_log"])
def test_a_tensor_file_is_compared_whatever_its_suffix(opdiff, name):
    beside("input.npy", name, pickle.dumps(X))
    Path("target", name).write_bytes(pickle.dumps(2 * X))
    assert opdiff.compare().blamed == [Path(name).stem]


@pytest.mark.parametrize("name", ["mtp.safetensors", "adapter_model.safetensors", "optimizer.pt"])
def test_a_second_weight_file_is_compared(opdiff, name):
    for side, factor in ("target", 2), ("golden", 1):
        save(f"{side}/model.safetensors", WEIGHTS)
        save(f"{side}/{name}", {"w": X * factor})
    assert opdiff.compare().blamed == [f"{Path(name).stem}.w"]
    Path("golden", name).unlink()
    assert opdiff.compare().verdict == "incomplete"


WRITERS = [pt_bytes, npy_bytes, pickle.dumps, lambda values: safetensors_bytes({"x": values})]


@pytest.mark.parametrize("first", WRITERS, ids=["pt", "npy", "pickle", "safetensors"])
@pytest.mark.parametrize("second", WRITERS[:2], ids=["pt", "npy"])
@pytest.mark.parametrize("wrong", [0, 1])
def test_saves_end_to_end_never_pass(opdiff, first, second, wrong):
    Path("golden.pt").write_bytes(first(X) + second(X))
    Path("target.pt").write_bytes(first(X * (wrong == 1)) + second(X * (wrong == 0)))
    outcome = opdiff.compare("target.pt", "golden.pt")
    assert outcome.status != 0 and outcome.says("target.pt", "save each" if first is second is pt_bytes else "save")


def test_numpy_archives_end_to_end_are_refused(opdiff):
    with open("twice.npz", "wb") as file:
        np.savez(file, first=X)
        np.savez(file, last=X)
    outcome = opdiff.compare("twice.npz", save("once.npz", {"last": X}))
    assert outcome.status == 2 and outcome.says("twice.npz", "several archives")


def test_results_beside_a_dump_are_a_gap(opdiff):
    write_pair(*[[call("Torch.f", [X], [X])]] * 2)
    save("target/logits.npy", X)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("logits.npy", "beside its dump")


def test_links_that_multiply_a_folder_are_refused_at_once(opdiff):
    for level in range(30):
        save(f"levels/{level}/x.npy", X)
        for name in "ab":
            Path(f"levels/{level}/{name}").symlink_to(f"../{level + 1}")
    outcome = opdiff.compare("levels/0", "levels/0")
    assert outcome.status == 2 and outcome.says("links")


@pytest.mark.parametrize("write", WRITERS, ids=["pt", "npy", "pickle", "safetensors"])
def test_padding_is_no_data(opdiff, write):
    Path("padded.pt").write_bytes(write(X) + bytes(300))
    assert opdiff.compare("padded.pt", save("x.npy", X)).verdict == "identical"


@pytest.mark.parametrize(("member", "verdict"), [("logits.bin", "incomplete"), ("README.md", "identical")])
def test_other_members_of_an_archive(opdiff, member, verdict):
    with zipfile.ZipFile(save("x.npz", {"x": X}), "a") as archive:
        archive.writestr(member, X.tobytes())
    assert opdiff.compare("x.npz", "x.npz").verdict == verdict


def write_indexed(folder, files, index="model.safetensors.index.json"):
    for name, tensors in files.items():
        save(f"{folder}/{name}", tensors)
    weight_map = {key: name for name, tensors in files.items() for key in tensors}
    Path(folder, index).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def shards(weights):
    return {f"model-{n:05}-of-00004.safetensors": {key: weights[key]} for n, key in enumerate(weights, 1)}


@pytest.mark.parametrize("target", ["target", "target/", "./target/../target", "target/model.safetensors.index.json"])
def test_a_checkpoint_is_what_its_index_names(opdiff, target):
    write_indexed("target", shards(WEIGHTS) | {"extra/mtp.safetensors": {"mtp.weight": 2 * X}})
    save("target/model-00001-of-00002.safetensors", {"layers.0.weight": X})
    save(
        "target/model-00002-of-00004.safetensors", {"layers.1.weight": WEIGHTS["layers.1.weight"], "layers.2.weight": X}
    )
    outcome = opdiff.compare(target, save("golden.pt", WEIGHTS | {"mtp.weight": X}))
    assert (outcome.blamed, outcome.counts["compared"], outcome.summary["gaps"]) == (["mtp.weight"], 5, [])


def test_a_second_copy_that_a_loader_would_take_is_a_gap(opdiff):
    write_indexed("target", shards(WEIGHTS))
    save(
        "target/model-00004-of-00004.safetensors", {"layers.3.weight": WEIGHTS["layers.3.weight"], "layers.0.weight": X}
    )
    outcome = opdiff.compare("target", save("golden.pt", WEIGHTS))
    assert outcome.verdict == "incomplete" and outcome.says("holds layers.0.weight again")


def test_a_part_of_a_pipeline_has_its_own_index(opdiff):
    write_indexed("target/unet", shards(WEIGHTS))
    save("golden/unet/model.safetensors", WEIGHTS)
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.counts["compared"]) == ("identical", 4)


def test_safetensors_go_before_the_same_weights_in_other_formats(opdiff):
    write_indexed("target", {"pytorch_model-00001-of-00001.bin": {"old.weight": X}}, "pytorch_model.bin.index.json")
    Path("target/tf_model.h5").write_bytes(X.tobytes())
    save("target/model.safetensors", WEIGHTS)
    outcome = opdiff.compare("target", save("golden.pt", WEIGHTS))
    assert outcome.verdict == "identical" and outcome.says("tf_model.h5")


@pytest.mark.parametrize("lost", ["file", "key"])
def test_what_an_index_names_and_both_sides_lack_is_a_gap(opdiff, lost):
    for side in "target", "golden":
        write_indexed(side, shards(WEIGHTS) | {"mtp.safetensors": {"mtp.weight": X, "mtp.bias": X}})
        Path(side, "mtp.safetensors").unlink()
        if lost == "key":
            save(f"{side}/mtp.safetensors", {"mtp.weight": X})
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("index.json", "mtp.bias" if lost == "key" else "mtp.safe")


@pytest.mark.parametrize("text", ['{"weight_map": {"a": "../golden.pt"}}', '{"weight_map": {"a": 1}}', '{"weight_ma'])
def test_a_damaged_index_is_refused(opdiff, text):
    write_indexed("target", shards(WEIGHTS))
    Path("target/model.safetensors.index.json").write_text(text)
    outcome = opdiff.compare("target", save("golden.pt", WEIGHTS))
    assert outcome.status == 2 and outcome.says("model.safetensors.index.json", "save the checkpoint again")


def test_results_in_a_folder_beside_a_dump_are_a_gap(opdiff):
    write_pair(*[[call("Torch.f", [X], [X])]] * 2)
    save("elsewhere/logits.npy", X)
    Path("elsewhere/again").symlink_to(".")
    Path("target/out").symlink_to("../elsewhere")
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("has out/logits.npy beside its dump")


def test_a_weight_that_the_index_omits_is_a_gap(opdiff):
    write_indexed("target", shards(WEIGHTS))
    save("target/model-00004-of-00004.safetensors", {"layers.3.weight": WEIGHTS["layers.3.weight"], "norm.weight": X})
    outcome = opdiff.compare("target", save("golden.pt", WEIGHTS | {"norm.weight": X}))
    assert outcome.verdict == "incomplete" and outcome.says("norm.weight", "index.json omits")
