"""Files that people type or save again. An ordinary variant gives the same result, and any other is told the cause."""

import codecs
import json
import shutil
from pathlib import Path

import openpyxl
import pytest
from ascend_nets import GRAPH, chain, msaccucmp
from dumps import call, frame, module, noise, three_ops, write_pair
from test_msprobe_merge import CONFIG, EXPECTED, cells, merge, save, sheets, write_tables
from test_recordings import FIXTURE

X = noise(4, 8)
MUL = "Torch.mul.0.forward"

SAVED = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "stray spaces": lambda text: ("\n \n" + text.replace("\n", "  \n") + "\n\n").encode(),
}
TYPED = {
    **SAVED,
    "GBK comment": lambda text: f"# 映射\uff1a聙\n{text}".encode("gbk"),
    "from a web page": lambda text: text.replace(" ", "\u00a0").encode(),
    "Chinese keyboard": lambda text: text.replace(" ", "\u3000").replace("\n", "\u3000\n").encode(),
}
saved = pytest.mark.parametrize("encode", SAVED.values(), ids=SAVED)
typed = pytest.mark.parametrize("encode", TYPED.values(), ids=TYPED)


def save_again(encode, *paths):
    for path in paths:
        path.write_bytes(encode(path.read_text(encoding="utf-8")))


def write_renamed_modules():
    write_pair(*([module(f"{path}.Mlp", [X], [X])] for path in ("mlp", "ffn")), "statistics")


@typed
def test_mapping(opdiff, encode):
    write_renamed_modules()
    Path("map.yaml").write_bytes(encode("TopLayer:\n  mlp: ffn\n"))
    table = opdiff.msprobe("target", "golden", "-lm", "map.yaml")
    assert (table.stderr, {row["Result"] for row in table.rows}) == ("", {"pass"})
    outcome = opdiff.compare("target", "golden", "--layer-mapping", "map.yaml")
    assert (outcome.verdict, outcome.summary["warnings"]) == ("identical", [])


@typed
def test_settings(opdiff, encode):
    write_pair(three_ops(fault=3), three_ops())
    Path("settings.yaml").write_bytes(encode("Ranks: 0\nTOLERANCE:\n  Torch:\n    Rel-L2: 500 %\n"))
    assert opdiff.compare("target", "golden", "--settings", "settings.yaml").verdict == "rounding"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a: b\n注意力: ffn\n".encode("gbk"), ["line 2", "not UTF-8", "save the file as UTF-8"]),
        ("mlp: ffn\n".encode("utf-16-le"), ["UTF-16 without", "save it as UTF-8"]),
        ("mlp: ffn\n".encode("utf-32"), ["UTF-32", "save it as UTF-8"]),
        ("a:\n\tb: c\n".encode("utf-16"), ["line 2", "tab"]),
        (b"a: b\rc: d\rmlp:ffn\r", ["line 3", "mlp: ffn"]),
        ("a: b\nmlp\uff1a ffn\n".encode(), ["line 2", "full-width colon"]),
        (b"a: b\nc: \x1b\n", ["line 2", "control character"]),
    ],
)
def test_yaml_that_cannot_be_read_is_told_why(opdiff, content, words):
    write_renamed_modules()
    Path("map.yaml").write_bytes(content)
    outcome = opdiff.compare("target", "golden", "--cell-mapping", "map.yaml")
    assert (outcome.status, outcome.text.count("\n")) == (2, 1) and outcome.says("map.yaml", *words), outcome.text


def test_quotes_keep_an_unusual_space(opdiff):
    write_pair(*([module(f"{path}.Mlp", [X], [X])] for path in ("a\u3000b", "ffn")), "statistics")
    Path("map.yaml").write_text('"a\u3000b": ffn\n', encoding="utf-8")
    assert {row["Result"] for row in opdiff.msprobe("target", "golden", "-cm", "map.yaml").rows} == {"pass"}


def test_our_own_words_in_any_case(opdiff):
    write_pair([call("Torch.abs", [X], [X])], [call("Torch.norm", [X], [X])], "statistics")
    Path("api.yaml").write_text("- MS_API: Torch.abs\n  Pt-Api: Torch.norm\n")
    table = opdiff.msprobe("target", "golden", "-am", "api.yaml")
    assert (table.stderr, {row["Result"] for row in table.rows}) == ("", {"pass"})
    Path("settings.yaml").write_text("Layouts: {Target: {TP: 1}}\nShards: {a: Replica, b: {Axis: 0}}\n")
    options = ["--api-mapping", "api.yaml", "--settings", "settings.yaml"]
    assert opdiff.compare("target", "golden", *options).verdict == "identical"


def test_one_setting_in_two_spellings_is_refused(opdiff):
    write_pair(three_ops(), three_ops())
    Path("settings.yaml").write_text("rel_l2: 0.1\nRel-L2: 5\n")
    outcome = opdiff.compare("target", "golden", "--settings", "settings.yaml")
    assert outcome.status == 2 and outcome.says("settings.yaml", "lines 1 and 2", "keep one")


@saved
def test_compare_json(opdiff, encode):
    write_pair(three_ops(), three_ops())
    Path("compare.json").write_bytes(encode('{\n"NPU_path": "target",\n" bench_path ": "golden"\n}\n'))
    outcome = opdiff.run("msprobe", "-f", "pytorch", "compare", "-i", "compare.json", "-o", "tables")
    assert (outcome.status, outcome.stderr) == (0, "") and outcome.says("7 pass")


@saved
def test_the_json_files_of_a_dump(opdiff, encode):
    def model(fault):
        layer = module("注意力😀.Block", [X], [X * fault], stack=[frame("model.py", 7, "f(x)")])
        return [call("Torch.mul", [X, 1], [X * fault], parent=layer.name, stack=layer.stack), layer]

    target, _ = write_pair(model(3), model(1))
    before, table = opdiff.compare(), opdiff.msprobe()
    save_again(encode, *target.glob("*.json"))
    assert before.blamed == [MUL] and opdiff.compare().summary == before.summary
    assert opdiff.msprobe().rows == table.rows
    (target / "dump.json").rename(target / "NPU.JSON")
    assert opdiff.compare().findings == before.findings


def test_a_dump_saved_as_gbk_is_told_why_its_files_are_missing(opdiff):
    ops = [module("注意力.Linear", [X], [X])]
    target, _ = write_pair(ops, ops)
    save_again(lambda text: text.encode("gbk"), target / "dump.json")
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(target / "dump.json", "not UTF-8", "save the file as")


@saved
def test_a_recordings_index(opdiff, encode):
    shutil.copytree(FIXTURE, "target")
    save_again(lambda text: encode(json.dumps(json.loads(text), indent=2)), *Path("target").rglob("*.json"))
    assert opdiff.compare("target", FIXTURE).verdict == "identical"


@saved
def test_a_graph(opdiff, encode):
    chain(pool={"error": 0.5})
    listing = opdiff.run("show", "graph.json").stdout
    save_again(encode, Path("graph.json"))
    assert opdiff.compare("target", "golden", *GRAPH).blamed == ["pool"]
    assert opdiff.run("show", "graph.json").stdout == listing


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("7,{}\r\n", "utf-8-sig"),
        ("7\t{}\r\n", "utf-16"),
        ('"7";"{}"', "utf-8"),
        (" 7 , {} ,,\n,,\n", "utf-8"),
        ("sep=;\n7;{}\n", "utf-8"),
        ("编号, 名称\n7,{}\n", "gbk"),
        ("Names, as dumped\nnumber;name\n7;{}\n", "utf-8"),
    ],
)
def test_mapping_csv(opdiff, text, encoding):
    file = chain(pool={"error": 0.5}).file("pool")
    file.rename("target/7")
    Path("target/Mapping.CSV" if encoding == "gbk" else "target/mapping.csv").write_bytes(
        text.format(file.name).encode(encoding)
    )
    outcome = opdiff.compare("target", "golden", *GRAPH)
    assert (outcome.blamed, outcome.summary["gaps"]) == (["pool"], [])
    assert "pool:output:0" in {row["TensorIndex"] for row in msaccucmp(opdiff).rows}


@typed
def test_config_of_merge_result(opdiff, encode):
    write_tables(opdiff)
    Path("merge.yaml").write_bytes(encode(CONFIG.replace("api", "API").replace("compare_index", "Compare-Index")))
    words = ["msprobe", "merge_result", "-i", "tables", "-o", "merged", "-config", "merge.yaml"]
    assert sheets(opdiff.run(*words, folder=Path("merged"))) == EXPECTED


@pytest.mark.parametrize("separator", ",;\t")
def test_table_under_a_title(opdiff, separator):
    for path in write_tables(opdiff):
        save(path, [[], *cells(path), []], delimiter=separator)
        path.write_bytes(b"Results, by rank; checked\r\n" + path.read_bytes())
    assert sheets(merge(opdiff)) == EXPECTED


def test_tables_are_known_by_content(opdiff):
    first, second = write_tables(opdiff)
    book = openpyxl.Workbook()
    for row in cells(first):
        book.active.append(row)
    book.save(first)
    second.rename(second.with_suffix(".XLSX"))
    assert sheets(merge(opdiff)) == EXPECTED


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda text: text.encode("gbk"), "CSV UTF-8"), (lambda _: b"\xd0\xcf\x11\xe0" + bytes(508), "Excel 97-2003")],
)
def test_table_that_cannot_be_read_is_told_why(opdiff, change, cause):
    path, _ = write_tables(opdiff)
    path.write_bytes(change(path.read_text(encoding="utf-8-sig")))
    outcome = merge(opdiff)
    assert outcome.status == 1 and outcome.says(path, cause)
