"""opdiff.msprobe writes what the command writes."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest
from dumps import call, noise, three_ops, write_json, write_pair

import opdiff
from opdiff.msprobe import compare, compare_distributed, ms_compare, ms_compare_distributed, pt_compare

TARGET, GOLDEN = "target/step0/rank0/dump.json", "golden/step0/rank0/dump.json"
OLDER = {"npu_json_path": TARGET, "bench_json_path": GOLDEN}
NEWER = {"npu_path": TARGET, "bench_path": GOLDEN}
STACK = {"stack_json_path": "target/step0/rank0/stack.json"}


@pytest.fixture(autouse=True)
def pair(own_folder):
    for rank in 0, 1:
        write_pair(three_ops(fault=3), three_ops(), rank=rank)


def content(path):
    if path.suffix != ".xlsx":
        return path.read_bytes()
    with zipfile.ZipFile(path) as workbook:
        return {name: workbook.read(name) for name in workbook.namelist()}


def contents(paths):
    """By name, without the time."""
    return {re.sub(r"\d{14,}", "TIME", path.name): content(path) for path in paths}


def same_as(files, done):
    assert done.returncode == 0, done.stderr
    return sorted(files) == sorted(Path("ours").iterdir()) and contents(files) == contents(Path("output").iterdir())


@pytest.mark.parametrize(
    ("keys", "positional", "keywords", "flags"),
    [
        ({}, [], {}, []),
        (STACK, [], {}, []),
        (STACK, [True, False, True], {}, ["-s", "-c", "-f"]),
        ({}, [], {"highlight": True, "data_mapping": None, "cell_mapping": {}, "suffix": ""}, ["-hl"]),
        ({}, [], {"api_mapping": True, "cell_mapping": True, "layer_mapping": True}, ["-am", "-cm", "-lm"]),
        ({}, [], {"first_diff_analyze": True}, ["-da"]),
        (STACK, [], {"msprobe_version": "1.1"}, ["--msprobe_version", "1.1"]),
    ],
)
@pytest.mark.parametrize("function", [compare, ms_compare])
@pytest.mark.filterwarnings("ignore:.*(gives no operator a stack|construct.json is absent)")
def test_the_older_form(command, function, keys, positional, keywords, flags):
    write_json("compare.json", OLDER | keys)
    files = function(OLDER | keys, "ours", *positional, **keywords)
    assert same_as(files, command("msprobe", "-f", "pytorch", "compare", "-i", "compare.json", *flags))


@pytest.mark.parametrize("xlsx", [False, True])
def test_the_newer_form(command, xlsx):
    files = pt_compare(input_param=NEWER, output_path=Path("ours"), xlsx=xlsx, consistent_check=False, backend="")
    assert same_as(files, command("msprobe", "compare", "-tp", TARGET, "-gp", GOLDEN, *["--xlsx"] * xlsx))


@pytest.mark.parametrize("version", ["", "1.1"])
@pytest.mark.parametrize("function", [compare_distributed, ms_compare_distributed])
def test_ranks(command, monkeypatch, function, version):
    monkeypatch.setenv("OPDIFF_MSPROBE_VERSION", version)
    write_json("compare.json", {"npu_path": "target/step0", "bench_path": "golden/step0"})
    files = function(npu_dump_dir="target/step0", bench_dump_dir="golden/step0", output_path="ours", stack_mode=True)
    assert len(files) == 4 and same_as(files, command("msprobe", "compare", "-i", "compare.json", "-s"))


def test_ranks_with_a_keyword_of_the_newer_form(command):
    files = compare_distributed("target/step0", "golden/step0", "ours", xlsx=False)
    assert same_as(files, command("msprobe", "compare", "-tp", "target/step0", "-gp", "golden/step0"))


def test_suffix_and_log(capsys):
    assert compare(OLDER, "quiet") and capsys.readouterr().out == ""
    files = compare(OLDER | {"is_print_compare_log": True}, "ours", suffix="_mine")
    assert list(contents(files)) == ["compare_result_mine_TIME.xlsx", "advisor_mine_TIME.txt"]
    assert "Torch.mul.0.forward.output.0" in capsys.readouterr().out


def test_a_data_mapping_as_a_dict():
    folders = write_pair([call("Torch.f", [], [noise(4)])], [call("Torch.g", [], [noise(4)])], step=1)
    names = [f"Torch.{name}.0.forward.output.0" for name in "fg"]
    (table,) = compare(dict(zip(NEWER, folders, strict=True)), "ours", data_mapping=dict([names]))
    assert table.read_text().splitlines()[1].startswith(",".join(names))


def test_a_rank_that_fails_raises_after_the_others_are_written():
    shutil.rmtree("golden/step0/rank1")
    with pytest.raises(opdiff.Error, match=r"rank ?1"):
        compare_distributed("target/step0", "golden/step0", "ours")
    assert len(list(Path("ours").glob("compare_result_rank0_*"))) == 1


@pytest.mark.parametrize(
    ("input_param", "keywords", "kind", "phrase"),
    [
        ("compare.json", {}, TypeError, "input_param: is of type str"),
        ({"npu_json_path": TARGET}, {}, ValueError, "'bench_json_path' is missing"),
        (OLDER | {"bench_json_path": "absent"}, {}, opdiff.Error, "absent: no such file"),
        (OLDER, {"fuzzy": True}, TypeError, "fuzzy: is no keyword"),
        (OLDER, {"stack_mode": "no"}, TypeError, "True or False"),
        (OLDER, {"suffix": "/../x"}, ValueError, "suffix: holds a slash"),
        (OLDER, {"consistent_check": True}, ValueError, "is not supported"),
        (OLDER, {"msprobe_version": "8.1"}, opdiff.Error, "msprobe_version=8.1 names no version"),
    ],
)
def test_mistakes(input_param, keywords, kind, phrase):
    with pytest.raises(kind, match=phrase):
        compare(input_param, "ours", **keywords)
    assert not list(Path().glob("ours/*"))


def test_ranks_take_no_suffix_and_an_unknown_key_gets_a_warning():
    with pytest.raises(ValueError, match="suffix"):
        compare_distributed("target/step0", "golden/step0", "ours", suffix="_mine")
    with pytest.warns(UserWarning, match="'note' is ignored"):
        compare(OLDER | {"note": 1}, "ours")
