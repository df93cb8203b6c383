"""Graphs, from .om files and from atc's JSON."""

import json
from pathlib import Path

import pytest
from om_files import write_om

from bench.ascend_files import Tensor, graph_op

AIPP = {"key": "aipp", "value": {"func": {"attr": [{"key": "input_format", "value": {"i": 3}}]}}}


def model():
    tiled = Tensor([[[[1.0]] * 2] * 3], fmt="NC1HWC0")
    image = graph_op(0, "图像", "Data", [], [(Tensor([1, 2], "i64"), None, 0)])
    image["attr"].append(AIPP)
    image["output_desc"][0]["shape"]["dim"] = [-1, 2**40]
    conv = graph_op(
        1, "a::conv", "Conv2D", ["图像:0", "", "图像:-1"], [(tiled, "relu", 0)], ["conv", "relu"], multi=True
    )
    conv["subgraph_name"] = ["branch"]
    inner = graph_op(2, "inner", "Relu", ["a::conv:0"], [(tiled, None, 0)], [])
    return {
        "name": "net",
        "attr": [{"key": "atc_cmdline", "value": {"s": "atc --dynamic_batch_size=1,2"}}],
        "graph": [{"name": "net_0", "op": [image, conv]}, {"name": "branch", "op": [inner]}],
    }


def essence(node):
    """Without what is empty, and without the type of a list."""
    if isinstance(node, list):
        return [essence(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {key: essence(value) for key, value in node.items() if key != "val_type" and value != []}


def converted(opdiff, path):
    outcome = opdiff.convert(path)
    assert outcome.status == 0, outcome.text
    (written,) = outcome.folder.iterdir()
    return json.loads(written.read_text(encoding="utf-8"))


@pytest.mark.parametrize("cann8", [False, True])
@pytest.mark.parametrize("model_per_graph", [False, True])
def test_every_form_of_om_gives_the_same_graph(opdiff, cann8, model_per_graph):
    graph = converted(opdiff, write_om("model.om", model(), cann8, model_per_graph))
    assert graph["graph"] == essence(model()["graph"])
    assert (graph["name"], graph["attr"][0]) == ("net", model()["attr"][0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_gives_that_graph_too(opdiff, encoding):
    Path("graph.json").write_text(json.dumps(model(), indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert converted(opdiff, "graph.json") == essence(model())


@pytest.mark.parametrize("cann8", [False, True])
def test_a_cut_or_damaged_om_never_crashes(opdiff, cann8):
    whole = write_om("model.om", model(), cann8).read_bytes()
    for length in [4, 255, 256, 260, 300, len(whole) - 1]:
        Path("model.om").write_bytes(whole[:length])
        outcome = opdiff.run("show", "model.om")
        assert outcome.status == 2 and outcome.says("model.om", "copy it again"), length
    refused = 0
    for at in range(256, len(whole), len(whole) // 40):
        Path("model.om").write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        refused += opdiff.run("show", "model.om").status == 2
    assert refused > 0


@pytest.mark.parametrize(("at", "patch", "cause"), [(0, b"PICO", "camera"), (80, b"\x01", "encrypted")])
def test_an_om_that_we_cannot_read_is_refused_by_name(opdiff, at, patch, cause):
    whole = write_om("model.om", model()).read_bytes()
    Path("model.om").write_bytes(whole[:at] + patch + whole[at + len(patch) :])
    outcome = opdiff.run("show", "model.om")
    assert outcome.status == 2 and outcome.says("model.om", cause)
