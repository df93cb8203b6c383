"""A result says what the command says, and options mean what its flags mean."""

import inspect
import json
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx_nets
import pandas
import pytest
from dumps import noise, three_ops, write_dump

import opdiff
from opdiff._options import _NAMES, Options

X = noise(4, 8)


@pytest.fixture
def dumps():
    for rank in range(2):
        write_dump("target", three_ops(fault=1 + rank), rank=rank)
        write_dump("golden", three_ops(), rank=rank)


def test_it_is_the_commands_even_after_the_inputs_are_gone(dumps, command):
    printed = command("target", "golden", "-o", "expected").stdout
    result = opdiff.compare("target", Path("golden"))
    shutil.rmtree("target")
    shutil.rmtree("golden")
    pickle.loads(pickle.dumps(result)).save(Path("new/out"))
    assert {path.name: path.read_bytes() for path in Path("new/out").iterdir()} == {
        path.name: path.read_bytes() for path in Path("expected").iterdir()
    }
    assert printed.startswith(repr(result) + "\n") and not result
    summary = json.loads(Path("expected/summary.json").read_text())
    for key in ("verdict", "findings", "counts", "warnings", "gaps"):
        assert getattr(result, key) == summary[key]


def test_the_table_is_what_pandas_reads_from_the_file(dumps):
    result = opdiff.compare("target", "golden")
    result.save("out")
    table, expected = pandas.DataFrame(result.table), pandas.read_csv("out/tensors.csv", float_precision="round_trip")
    texts = [name for name in table if table[name].dtype.kind not in "if"]
    assert {"op", "state", "shape"} <= set(texts) and table["rank"].dtype == np.int64
    assert all(expected[name].dtype.kind not in "if" or expected[name].isna().all() for name in texts)
    pandas.testing.assert_frame_equal(
        table, expected.astype(dict.fromkeys(texts, object)).fillna(dict.fromkeys(texts, "")), check_dtype=False
    )


def test_only_a_pass_is_true():
    results = [opdiff.compare(target, {"a": X}) for target in ({"a": X}, {"a": X.astype("f2")}, {"a": -X}, {"b": X})]
    assert {result.verdict: bool(result) for result in results} == {
        "identical": True,
        "rounding": True,
        "different": False,
        "incomplete": False,
    }


def test_odd_names_survive_and_are_escaped():
    names = ["<script>&", "=1+2", 'a,"b"\nc', "caf\udce9", "层"]
    names = [f"{name}.weight" for name in names]
    result = opdiff.compare(dict.fromkeys(names, -X), dict.fromkeys(names, X))
    assert sorted(result.table["tensor"]) == sorted(names)
    assert "&lt;script&gt;&amp;" in result._repr_html_() and "<script" not in result._repr_html_()
    assert rb"caf\xe9" in repr(result).encode()


def test_paths_need_not_be_utf8():
    path = os.fsdecode(b"caf\xe9.npy")
    with pytest.raises(opdiff.Error, match=f"^{path}: no such file"):
        opdiff.compare(path, X)
    np.save(path, X)
    opdiff.compare(path, os.fsencode(path)).save(b"\xff")
    assert sorted(os.listdir(b"\xff")) == [b"report.html", b"summary.json", b"tensors.csv"]


def test_a_damaged_rank_among_others_is_a_gap(dumps):
    Path("target/step0/rank1/dump.json").write_text("{")
    result = opdiff.compare("target", "golden")
    assert result.verdict == "incomplete" and "rank1/dump.json" in result.gaps[0]


def test_bad_files_raise_one_error():
    Path("cut.npy").write_bytes(b"\x93NUMPY")
    Path("settings.yaml").write_text("rtol: much\n")
    with pytest.raises(opdiff.Error, match=r"settings\.yaml: line 1"):
        opdiff.compare(X, X, settings="settings.yaml")
    with pytest.raises(opdiff.Error, match=r"cut\.npy"):
        opdiff.compare(X, X).save("cut.npy")
    for function in (opdiff.compare, opdiff.assert_close):
        with pytest.raises(opdiff.Error, match=r"^cut\.npy: "):
            function("cut.npy", X)


@pytest.mark.parametrize(
    ("options", "flags", "verdict"),
    [
        ({"ranks": 0, "steps": range(1), "threads": 1}, "--ranks 0 --steps 0", "identical"),
        ({"ranks": [0, np.int8(5)]}, "--ranks 0,5", "incomplete"),
        ({"include": "relu", "rtol": None}, "--include relu", "identical"),
        ({"ignore": ["mul", "tanh"]}, "--ignore mul --ignore tanh", "identical"),
        ({"rtol": 1, "atol": 1e-3}, "--rtol 1 --atol 1e-3", "rounding"),
        ({"settings": "loose.yaml"}, "--settings loose.yaml", "rounding"),
        ({"rel_l2": 0.5, "settings": "loose.yaml"}, "--settings loose.yaml --rel-l2 0.5", "different"),
        ({"cosine": 0.9, "tolerance": {"mul": "exact"}}, "--cosine 0.9 --tolerance mul:exact", "different"),
        ({"tolerance": {"*": {"rel_l2": 2, "cosine": 0.5}}}, "--tolerance *:rel_l2=2,cosine=0.5", "rounding"),
        ({"precision": np.float16, "quantized": "none"}, "--precision float16 --quantized none", "different"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_are_the_flags(dumps, command, options, flags, verdict):
    Path("loose.yaml").write_text("rel_l2: 2\n")
    command("target", "golden", "-o", "expected", *flags.split())
    result = opdiff.compare("target", "golden", **options)
    result.save("out")
    assert result.verdict == verdict
    assert Path("out/report.html").read_bytes() == Path("expected/report.html").read_bytes()


def test_every_flag_is_a_typed_and_documented_option(command):
    flags = {flag.replace("-", "_") for flag in re.findall(r"^  (?:-\w,)?--([\w-]+)", command("--help").stdout, re.M)}
    of_the_command_alone = {"help", "version", "output", "part", "ray_tasks", "node_local", "ray"}
    assert flags - of_the_command_alone == set(_NAMES)
    assert set(Options.__annotations__) == set(_NAMES)
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    assert [name for name in _NAMES if f"`{name}`" not in manual or name not in inspect.getdoc(opdiff.compare)] == []


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rtoll": 1}, TypeError, "rtoll: is no option; did you mean rtol?"),
        ({"rtol": "1"}, TypeError, "rtol: is of type str; give a number"),
        ({"rtol": -1}, ValueError, "rtol: '-1.0' is not a number of 0 or more"),
        ({"atol": float("nan")}, ValueError, "atol: 'nan' is not a number"),
        ({"exact": 1}, TypeError, "exact: is of type int; give True or False"),
        ({"exact": True, "rel_l2": 0.1}, ValueError, "rel_l2: exact leaves no room"),
        ({"precision": "int8"}, ValueError, "precision: 'int8' is not one of bfloat16"),
        ({"include": []}, ValueError, "include: is empty"),
        ({"ignore": [3]}, TypeError, "ignore: is of type int; give a str"),
        ({"steps": "3-1"}, ValueError, "steps: '3-1' is not a number or a rising range"),
        ({"ranks": 1.5}, TypeError, "ranks: is of type float; give an int, a list"),
        ({"threads": 0}, ValueError, "threads: is 0; give a number from 1 to 4096"),
        ({"tolerance": {"a": 0.1}}, TypeError, "tolerance['a']: is of type float; give a dict"),
        ({"tolerance": {"a": {"l2": 1}}}, ValueError, "give one or more of exact, rel_l2"),
        ({"graph": 3}, TypeError, "graph: is of type int; give a path"),
        ({"seed": 3}, opdiff.Error, "is not a model, so there is nothing to run, and seed= has no use"),
        ({"samples": 0}, ValueError, "samples: '0' is not a whole number from 1 to 10000"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_wrong_option_is_named(options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        opdiff.compare(X, X, **options)


def test_advice_names_arguments_and_not_flags():
    rounded = X.astype(np.float16).astype(X.dtype)
    assert "with healthy=, or set a limit with rel_l2=" in repr(opdiff.compare(rounded, X))


def test_a_file_named_like_a_flag_is_still_a_file():
    with pytest.raises(opdiff.Error):
        opdiff.compare("--seed", X)
    Path("bad.yaml").write_text("rtol: -1\n")
    with pytest.raises(opdiff.Error, match=r"^bad\.yaml: line 1: '-1' is not a number"):
        opdiff.compare(X, X, settings="bad.yaml")


def test_two_models_run_in_this_python(monkeypatch):
    monkeypatch.delenv("OPDIFF_PYTHON", raising=False)
    monkeypatch.setenv("PATH", "")
    model = onnx_nets.mlp()
    onnx.save(model, "golden.onnx")
    next(node for node in model.graph.node if node.name == "act1").attribute[0].f = 0.5
    onnx.save(model, "target.onnx")
    np.save("x.npy", noise(8, 64))
    result = opdiff.compare("target.onnx", "golden.onnx", input_data=Path("x.npy"))
    assert [finding["op"] for finding in result.findings] == ["act1"] and "OPDIFF_PYTHON" not in os.environ
    with pytest.raises(ValueError, match=r"^optimization: 'most' is no level"):
        opdiff.compare("target.onnx", "golden.onnx", optimization="most")
    for name, value in {"input_shape": "absent:1", "shape_range": "x:", "input_data": "x.npy,x.npy"}.items():
        with pytest.raises(ValueError, match=f"^{name}: "):
            opdiff.compare("target.onnx", "golden.onnx", **{name: value})
