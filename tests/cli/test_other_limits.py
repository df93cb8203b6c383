"""Models, tables, mappings, dumps and parts that nest or expand too much are refused at once."""

import struct
import zipfile
import zlib
from pathlib import Path

import om_files
import pytest
from capped import capped
from dumps import three_ops, write_pair
from om_files import field, varint
from onnx import TensorProto
from onnx_nets import Net


def refused(outcome, *phrases):
    return outcome.status != 0 and outcome.says(*phrases)


def nested_branches(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, "If") + field(5, field(1, "then_branch") + field(6, graph)))
    return graph


def relu(shape):
    net = Net()
    return net.model(net.add("Relu", "relu", net.input("x", shape))).SerializeToString()


def weight(*sizes):
    return field(7, field(5, om_files.packed(1, sizes) + field(2, 1) + field(8, "w") + field(9, "abcd")))


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: relu([2]) + field(7, nested_branches(3000)), "nest over 25 deep"),
        (lambda: relu([2]) + weight(2**20, 2**20), "has 4 bytes"),
        (lambda: relu([2]) + weight(*[1] * 10**5), "over 64 axes"),
        (lambda: relu([1] * 65), "over 64 axes"),
        (lambda: relu([2**20, 2**20]), "more than 16 GiB"),
    ],
    ids=["deep", "huge weight", "weight's axes", "input's axes", "huge input"],
)
def test_onnx(opdiff, make, phrase):
    Path("a.onnx").write_bytes(make())
    outcome = capped(opdiff, "a.onnx", "a.onnx")
    assert refused(outcome, "a.onnx", phrase), outcome.text[:2000]


def test_a_weight_that_is_spelt_as_varints_is_read_in_pieces(opdiff):
    """It is read for its value, before the graph is found to be empty."""
    spelt = field(2, TensorProto.INT64) + field(1, 1) + field(7, bytes(10**8))
    node = field(2, "c") + field(4, "Constant") + field(5, field(1, "value") + field(5, spelt))
    Path("a.onnx").write_bytes(field(1, 10) + field(7, field(1, node)))
    assert refused(capped(opdiff, "a.onnx", "a.onnx"), "a.onnx", "no ONNX graph with outputs")


def nested_attribute(depth):
    entry = b""
    for _ in range(depth):
        entry = field(1, "a") + field(2, field(10, field(2, entry)))
    return field(11, entry)


def repeated_attribute():
    names = field(11, field(1, "attr_name_enum") + field(2, field(1, field(2, "a" * 10**5))))
    return names + field(7, field(6, field(10, field(1, b"\0\1")) * 10**5))


@pytest.mark.parametrize(
    ("make", "phrase"), [(lambda: nested_attribute(3000), "nest too deeply"), (repeated_attribute, "expand beyond")]
)
def test_om(opdiff, make, phrase):
    Path("a.om").write_bytes(b"IMOD".ljust(256, b"\0") + om_files.partitioned(make(), False, b""))
    for words in (["show", "a.om"], ["convert", "a.om", "-o", "out"]):
        assert refused(capped(opdiff, *words), "a.om", phrase)


LINKS = '<r><R Id="a" Type="/worksheet" Target="a.xml"/><R Id="b" Type="/sharedStrings" Target="b.xml"/></r>'
HEADER = "<row><c><v>NPU Name</v></c><c><v>Max diff</v></c></row>"
WORKBOOKS = {
    "bomb": (lambda: {"a.xml": "<s>" + " " * 10**8}, "unpacks to far more"),
    "one sheet often": (
        lambda: {"workbook.xml": "<w>" + '<sheet id="a"/>' * 10**5 + "</w>", "a.xml": f"<s>{HEADER}{' ' * 10**6}</s>"},
        "unpacks to far more",
    ),
    "far cells": (lambda: {"a.xml": "<s>" + HEADER + '<row><c r="XFD1"><v>1</v></c></row>' * 400_000}, "far more"),
    "many texts": (lambda: {"b.xml": "<s>" + "<si/>" * 3_000_000}, "unpacks to far more"),
    "long text": (lambda: {"b.xml": "<s><si><t>" + "a" * 10**7}, "longer than a cell"),
    "long tag": (lambda: {"a.xml": '<s a="' + "a" * 10**7}, "does not end"),
    "deep": (lambda: {"a.xml": "<s>" * 5_000_000}, "nests over 100 deep"),
    "entities": (lambda: {"a.xml": '<!DOCTYPE s [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><s>&b;</s>'}, "DOCTYPE"),
}


@pytest.mark.parametrize("case", WORKBOOKS)
def test_xlsx(opdiff, case):
    make, phrase = WORKBOOKS[case]
    members = {"workbook.xml": '<w><sheet id="a"/></w>', "_rels/workbook.xml.rels": LINKS, "b.xml": "<s/>"} | make()
    Path("tables").mkdir()
    with zipfile.ZipFile("tables/compare_result_rank0.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", "<r/>")
        for name, content in members.items():
            archive.writestr(f"xl/{name}", content)
    Path("tables/compare_result_rank1.csv").write_text("NPU Name,Max diff\n")
    Path("merge.yaml").write_text("api: [Distributed.all_reduce]\ncompare_index: [Max diff]\n")
    outcome = capped(opdiff, "msprobe", "merge_result", "-i", "tables", "-o", "merged", "-config", "merge.yaml")
    assert refused(outcome, "rank0.xlsx", phrase), outcome.text[:2000]


def doubling(levels):
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, levels))


@pytest.mark.parametrize(
    "make",
    [
        lambda: "[" * 10**5,
        lambda: doubling(60),
        lambda: f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 10**5}]",
        lambda: "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 10**4)),
        lambda: "".join(f"&a{n} [" for n in range(90)) + "x, " * 10**6 + "]" * 90,
    ],
    ids=["deep", "doubling", "long text", "deep by aliases", "anchors in anchors"],
)
def test_yaml(opdiff, make):
    write_pair(three_ops(), three_ops())
    Path("a.yaml").write_text(make())
    outcome = capped(opdiff, "target", "golden", "--data-mapping", "a.yaml")
    assert refused(outcome, "a.yaml: line", "nested or repeated too much"), outcome.text[:2000]


@pytest.mark.parametrize(
    "make",
    [lambda: "[" * 10**6 + "]" * 10**6, lambda: f'{{"{"k" * 10**6}": [{"null," * 10**5}null]}}'],
    ids=["deep", "long key"],
)
def test_a_record_of_a_dump(opdiff, make):
    target, _ = write_pair(three_ops(), three_ops())
    text = (target / "dump.json").read_text()
    (target / "dump.json").write_text(text.replace('"input_kwargs": {}', f'"input_kwargs": {{"a": {make()}}}', 1))
    outcome = capped(opdiff, "target", "golden")
    assert outcome.status == 2 and outcome.says("dump.json", "Torch.relu.0.forward"), outcome.text[:2000]


def test_a_deep_graph(opdiff):
    Path("graph.json").write_text('{"graph": ' + "[" * 10**6 + "]" * 10**6 + "}")
    assert refused(capped(opdiff, "show", "graph.json"), "graph.json", "; ")


def test_a_huge_header(opdiff):
    with open("a.safetensors", "wb") as file:
        file.write(struct.pack("<Q", 2**28 + 8) + b"{")
        file.truncate(2**28 + 16)
    assert refused(capped(opdiff, "show", "a.safetensors"), "a.safetensors", "header")


def part(head, size_bytes=None):
    packed = zlib.compress(head)
    body = b"opdiff part\n" + struct.pack("<IBQQ", 1, 0, len(packed), size_bytes or len(head)) + packed
    body += struct.pack("<Q", len(body) + 12)
    return body + struct.pack("<I", zlib.crc32(body))


# Four fields of the head: a job with no field, its index, a digest, and then the count of its units.
UNITS = b"\4\0\0\0"


@pytest.mark.parametrize(
    "make",
    [
        lambda: part(UNITS + b"\0", 2**40),
        lambda: part(UNITS + varint(2**60)),
        lambda: part(UNITS + varint(5 * 10**7) + bytes(5 * 10**7)),
    ],
    ids=["huge frame", "huge count", "many empty items"],
)
def test_part(opdiff, make):
    Path("a.opdiff").write_bytes(make())
    assert refused(capped(opdiff, "merge", "a.opdiff"), "a.opdiff", "is damaged")
