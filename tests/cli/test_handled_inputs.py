"""Every kind of input, after what people do to files: moved, renamed, linked, copied in part and cut short."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest
from ascend_nets import Net, chain
from dumps import noise, three_ops, write_dump
from jobs import write_job
from om_files import write_om
from onnx_nets import mlp
from tensor_files import save
from test_recordings import FIXTURE

ODD = Path("昇腾 run/lr=1e-4+bf16, it's")


@dataclass
class Input:
    """A healthy comparison. `words` name paths under {}, and the verdict needs all of each file in `needed`."""

    words: str
    needed: list[str]
    renamed: dict[str, str]

    def run(self, opdiff, root="data"):
        out = Path(f"result{len(list(Path().glob('result*')))}")
        return opdiff.run(*(word.format(root) for word in self.words.split()), "-o", out, folder=out)


def framework_dump(_):
    for side in ("target", "golden"):
        write_dump(f"data/{side}", three_ops())
    return Input("{}/target {}/golden", ["target/*/*/dump.json", "target/*/*/*/*mul*output*"], {"dump.json": "a.json"})


def recording(_):
    for side in ("target", "golden"):
        shutil.copytree(FIXTURE, f"data/{side}")
    needed = ["target/step0/*/*.json", "target/step1/*/*.safetensors", "golden/step0/*/*.safetensors"]
    return Input("{}/target {}/golden", needed, {"recording.json": "npu.json"})


def checkpoint(_):
    for side in ("target", "golden"):
        Path("data", side).mkdir(parents=True)
        for shard in (1, 2):
            save(Path(f"data/{side}/model-0000{shard}-of-00002.pt"), {f"w{shard}": noise(64, seed=shard)})
    return Input("{}/target {}/golden", ["target/model-00002*"], {})


def ascend_dump(_):
    chain(Net("target/2024/0/net/1/0", root="data"))
    needed = ["target/*/*/*/*/*/Relu.*", "golden/relu.*", "graph.json"]
    return Input("{}/target {}/golden --graph {}/graph.json", needed, {"graph.json": "图.txt"})


def two_devices(_):
    for side in ("target", "golden"):
        chain(Net(side, None, root="data"))
    return Input("{}/target {}/golden", ["target/MaxPool.*", "golden/Conv2D.*"], {})


def om_as_graph(_):
    chain(Net(root="data"))
    write_om("data/net.om", json.loads(Path("data/graph.json").read_text()))
    return Input("{}/target {}/golden --graph {}/net.om", ["net.om"], {"net.om": "net"})


def onnx_models(_):
    Path("data").mkdir()
    onnx.save(mlp(1), "data/a.onnx")
    onnx.save(mlp(1), "data/b.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return Input("{}/a.onnx {}/b.onnx", ["a.onnx", "weights"], {"a.onnx": "a.bak"})


def parts(opdiff):
    write_job(faulty=None)
    for index in range(2):
        opdiff.run("target", "golden", "--part", f"{index}/2", "-o", "data")
    return Input("merge {}", ["part-1-*"], {"part-1-of-2.opdiff": "from node 7.opdiff"})


@pytest.fixture(
    params=[framework_dump, recording, checkpoint, ascend_dump, two_devices, om_as_graph, onnx_models, parts]
)
def given(request, opdiff):
    return request.param(opdiff)


def files():
    return sorted(path for path in Path("data").rglob("*") if path.is_file())


def result(outcome):
    assert outcome.verdict in ("identical", "rounding"), outcome.text
    return outcome.verdict, outcome.counts


def test_moved_into_an_odd_folder_and_linked_from_there(opdiff, given):
    expected = result(given.run(opdiff))
    ODD.parent.mkdir()
    Path("data").rename(ODD)
    assert result(given.run(opdiff, ODD)) == expected
    Path("link").symlink_to(ODD)
    assert result(given.run(opdiff, "link")) == expected


def test_each_file_linked_into_a_cache(opdiff, given):
    expected = result(given.run(opdiff))
    Path("blobs").mkdir()
    for number, file in enumerate(files()):
        file.symlink_to(file.rename(f"blobs/{number:x}").resolve())
    assert result(given.run(opdiff)) == expected


def test_renamed_among_what_a_desktop_leaves(opdiff, given):
    expected = result(given.run(opdiff))
    for file in files():
        (file.parent / f"._{file.name}").write_bytes(b"\0\5\26\7")
        (file.parent / "Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
        file.rename(file.with_name(given.renamed.get(file.name, file.name)))
    for old, new in given.renamed.items():
        given.words = given.words.replace(old, new)
    assert result(given.run(opdiff)) == expected


@pytest.mark.parametrize("share", [0, 0.5], ids=["empty", "cut"])
def test_a_damaged_file_is_named_with_a_remedy(opdiff, given, share):
    for pattern in given.needed:
        (file,) = Path("data").glob(pattern)
        whole = file.read_bytes()
        os.truncate(file, int(share * len(whole)))
        outcome = given.run(opdiff)
        assert outcome.status == 2 and outcome.says(file, "; "), outcome.text
        file.write_bytes(whole)


@pytest.mark.parametrize("link", [False, True], ids=["missing", "dangling"])
def test_a_lost_file_never_passes(opdiff, given, link):
    for pattern in given.needed:
        (file,) = Path("data").glob(pattern)
        kept = file.rename("aside")
        if link:
            file.symlink_to("nowhere")
        outcome = given.run(opdiff)
        assert outcome.status == 2 and outcome.says("; "), outcome.text
        kept.replace(file)


@pytest.mark.parametrize("lost", ["step0/rank1", "step1"])
def test_a_folder_whose_link_dangles_on_both_sides_is_missed(opdiff, lost):
    for side in ("target", "golden"):
        write_dump(side, three_ops())
        Path(side, lost).symlink_to("/unmounted/disk")
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.counts["compared"]) == ("incomplete", 6) and outcome.says(lost, "missing")
    assert opdiff.msprobe().status == 1
    assert opdiff.run(f"target/{lost}", "golden").says("is a link to /unmounted/disk")


def test_a_link_to_a_recordings_index_alone(opdiff):
    Path("run.json").symlink_to(FIXTURE / "step1/rank0/recording.json")
    assert opdiff.compare("run.json", FIXTURE / "step1/rank0").verdict == "identical"
