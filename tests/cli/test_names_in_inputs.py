"""A name inside an input is only a name: it leads to no other folder, runs nothing, and is shown as text."""

import codecs
import csv
import re
import unicodedata
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import openpyxl
import pytest
from ascend_nets import GRAPH, Net, msaccucmp
from dumps import call, edited, frame, module, noise, three_ops, write_pair
from om_models import Network, stand_in  # noqa: F401
from onnx_nets import Net as OnnxNet
from onnx_nets import mlp
from raw_dumps import write_atb
from tensor_files import save
from test_msaccucmp_hdf5 import GPU, NPU, write

X = noise(4, 8)
# Clears the screen in seven and in eight bits, rings, goes to the line's start, and turns the text around.
CONTROLS = "\x1b[2J\x9b2J\x07\r\u202e"
UPWARDS = "../../../escaped"
ODD_NAMES = [UPWARDS, "=cmd|'x'!A1", "$(touch ran);`touch ran`", f"a{CONTROLS}", "-注意"]
odd_names = pytest.mark.parametrize("name", ODD_NAMES, ids=["upwards", "formula", "shell", "controls", "Chinese"])
OUT = Path("a/b/c/out")


@contextmanager
def writing_only_to(folder):
    """`folder` lies deep enough that whatever left it would be seen."""

    def state():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}

    before = state()
    yield
    changed = {path for path, time in state().items() if before.get(path) != time and path.suffix != ".calls"}
    assert changed and all(folder in path.parents and not path.name.startswith(".") for path in changed), changed


def assert_cells_are_text(folder):
    for path in folder.rglob("*.csv"):
        content = path.read_bytes()
        assert path.name == "mapping.csv" or content.startswith(codecs.BOM_UTF8) != content.isascii(), path
        with path.open(newline="", encoding="utf-8-sig") as file:
            for cell in (cell for row in csv.reader(file, strict=True) for cell in row):
                assert not re.match(r"[=+@\t\r]|-[^\di]", cell), (path, cell)
    for path in folder.rglob("*.xlsx"):
        assert all(cell.data_type != "f" for sheet in openpyxl.load_workbook(path) for row in sheet for cell in row)


def run_all(opdiff, *commands):
    """Each is a list of words, with the status that it must give first."""
    with writing_only_to(OUT):
        for status, *words in commands:
            outcome = opdiff.run(*words)
            assert outcome.status == status, (words, outcome.text)
            assert {c for c in outcome.text if unicodedata.category(c) in ("Cc", "Cf")} <= {"\n"}, (words, outcome.text)
    assert_cells_are_text(OUT)


@odd_names
@pytest.mark.parametrize("task", ["statistics", "md5"])
def test_framework_dumps(opdiff, name, task):
    def model(fault):
        layer = module(f"{name}.{name}", [X], [X * fault], parameters={name: X}, stack=[frame(name, 1, name)])
        return [call(f"{name}.f", [X, name], [X * fault], kwargs={name: name * fault}, parent=layer.name), layer]

    for rank in (0, 1):
        write_pair(model(3), model(1), task, rank=rank)
    Path("map.yaml").write_text('"absent\\e[2J": b\n')
    Path("merge.yaml").write_text('api: [f, "absent\\e[2J"]\n')
    table = ["msprobe", "compare", "-tp", "target/step0", "-gp", "golden/step0"]
    run_all(
        opdiff,
        [1, "target", "golden", "--explain", "forward", "--cell-mapping", "map.yaml", "-o", OUT / "main"],
        [0, "show", "target"],
        [0, "show", "target", "--json"],
        [0, *table, "-cm", "map.yaml", "-tensor_log", "-o", OUT / "csv"],
        [0, *table, "--xlsx", "-o", OUT / "xlsx"],
        [0, *table, "-da", "-o", OUT / "first"],
        [0, "msprobe", "merge_result", "-i", OUT / "csv", "-config", "merge.yaml", "-o", OUT / "merged"],
        [0, "target", "golden", "--part", "0/1", "-o", OUT / "parts"],
        [1, "merge", OUT / "parts", "-o", OUT / "whole"],
    )


@odd_names
def test_keys_and_zip_members(opdiff, name):
    save(Path("target.pt"), {name: X * 3, f"/{name}": X})
    with zipfile.ZipFile("golden.npz", "w") as archive:
        for key in (name, f"/{name}"):
            with archive.open(f"{key}.npy", "w") as member:
                np.save(member, X)
    run_all(
        opdiff,
        [1, "target.pt", "golden.npz", "-o", OUT],
        [0, "show", "golden.npz", "--values"],
        [0, "convert", "target.pt", "-o", OUT / "pt"],
        [0, "convert", "golden.npz", "-o", OUT / "npz"],
    )
    assert len(list(OUT.rglob("*.npy"))) == 4
    assert [listed["key"] for listed in opdiff.run("show", "target.pt", "--json").json["tensors"]] == [name, f"/{name}"]


@odd_names
def test_ascend_dumps_and_graphs(opdiff, name):
    Net().add("x", "Data").add(name, "Relu", "x", error=0.5).end(name, name=name)
    table = ["msaccucmp", "compare", "-m", "target", "-g", "golden", "-f", "graph.json"]
    run_all(
        opdiff,
        [1, "target", "golden", *GRAPH, "--explain", "*", "-o", OUT / "main"],
        [0, "show", "target"],
        [0, "show", "graph.json"],
        [0, "show", "graph.json", "--json"],
        [0, "convert", "target", "-o", OUT / "arrays"],
        [0, *table, "-advisor", "-out", OUT / "table"],
        [0, *table, "-map", "-out", OUT / "map"],
        [0, *table, f"--op_name={name}", "-out", OUT / "one"],
        [0, "msaccucmp", "convert", "-d", "target", "-t", "msnpy", "-out", OUT / "msnpy"],
    )


@odd_names
def test_models(opdiff, name):
    def model(kind):
        net = OnnxNet()
        return net.model(net.add(kind, name, net.input(name, [4, 8])))

    onnx.save(model("Relu"), "target.onnx")
    onnx.save(model("Neg"), "golden.onnx")
    network = Network(names={"pool": name})
    offline = ["msprobe", "compare", "-m", "offline_model", "-tp", network.om(), "-gp", network.onnx()]
    run_all(
        opdiff,
        [1, "target.onnx", "golden.onnx", "--explain", "*", "--extract", OUT / "small", "-o", OUT / "main"],
        [0, *offline, "-o", OUT / "offline"],
        [0, "net.om", "net.onnx", "-o", OUT / "om"],
    )


def test_a_swept_input_in_a_findings_title(opdiff):
    def model(kind):
        net = OnnxNet()
        return net.model(net.add(kind, "act", net.input("x\x07", ["n", 8])))

    onnx.save(model("Relu"), "target.onnx")
    onnx.save(model("Neg"), "golden.onnx")
    run_all(opdiff, [1, "target.onnx", "golden.onnx", "--shape-range", "x\x07:2~3,8", "-o", OUT])


def test_hdf5_paths(opdiff):
    for file, device, fault in [("t.h5", NPU, -1), ("g.h5", GPU, 1)]:
        write(file, device, {f"/=a{CONTROLS}/0/output/..": X * fault})
    run_all(
        opdiff,
        [1, "t.h5", "g.h5", "-o", OUT / "main"],
        [0, "convert", "t.h5", "-o", OUT / "arrays"],
        [0, "msaccucmp", "compare", "-m", "t.h5", "-g", "g.h5", "-p", "1", "-out", OUT / "table"],
    )


@pytest.mark.parametrize("name", ["../outside.pt", "a/../../outside.pt", "{}/outside.pt", "..", "outside.pt\0"])
def test_a_data_name_cannot_leave_the_dump(opdiff, name):
    ops = three_ops()
    target, _ = write_pair(ops, ops)
    (target / "dump_tensor_data/a").mkdir()
    save(target / "outside.pt", ops[0].inputs[0])
    with edited(target / "dump.json") as dump:
        dump["data"][ops[0].name]["input_args"][0]["data_name"] = name.format(target.resolve())
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("data_name", "leads out")
    assert "leads out" in opdiff.msprobe().rows[0]["Err_message"]
    assert opdiff.convert("target").says("leads out")


@pytest.mark.parametrize("location", ["../weights", "x/../../weights", "{}/weights", "own\0"])
def test_external_data_cannot_leave_the_models_folder(opdiff, location):
    onnx.save(mlp(1), "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    model = onnx.load("model.onnx", load_external_data=False)
    for weight in model.graph.initializer:
        weight.external_data[0].value = location.format(Path.cwd())
    Path("inner/x").mkdir(parents=True)
    Path("inner/own").write_bytes(Path("weights").read_bytes())
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    outcome = opdiff.run("inner/model.onnx", "model.onnx")
    assert outcome.status == 2 and outcome.says("inner/model.onnx", "not inside its folder")


def test_an_atb_link_cannot_leave_the_dump(opdiff):
    write_atb("outside.bin", 0, [1], bytes(4))
    file = write_atb("round/0_op/after/outtensor0.bin", 0, [1], link="0_../../../outside.bin")
    outcome = opdiff.run("show", file)
    assert outcome.status == 2 and outcome.says(file, "is not there")


def test_mapping_csv_only_names_the_files_beside_it(opdiff):
    file = Net().add("x", "Data").add("relu", "Relu", "x").end("relu").file("relu")
    file.rename("7")
    Path("target/8").write_bytes(Path("7").read_bytes())
    Path("target/mapping.csv").write_text(f"../7,{file.name}\n")
    assert opdiff.run("show", "target").status == 2
    Path("target/mapping.csv").write_text(f"8,/{file.name}\n")
    run_all(
        opdiff,
        [0, "convert", "target", "-o", OUT / "arrays"],
        [0, "msaccucmp", "convert", "-d", "target", "-out", OUT / "unpacked"],
    )
    assert msaccucmp(opdiff).status == 0


def test_mapping_csv_gives_back_a_name_that_looks_like_a_formula(opdiff):
    Net().add("x", "Data").add("=relu", "Relu", "x").end("=relu")
    (file,) = Path("golden").glob("=relu.*")
    file.rename("golden/7.npy")
    Path("golden/mapping.csv").write_text(f"7.npy,'{file.name}\n")
    assert opdiff.compare("target", "golden", *GRAPH).verdict == "rounding"


def test_paths_reach_child_processes_without_a_shell(opdiff):
    folder = Path("$(touch ran); `touch ran` | x")
    folder.mkdir()
    assert opdiff.compare(Network().om(folder / "net.om"), Network().onnx(folder / "net.onnx")).verdict == "rounding"
    assert not list(Path().rglob("ran"))
