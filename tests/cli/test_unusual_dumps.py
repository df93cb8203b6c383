"""Sound dumps that were renamed, linked, re-saved or oddly named."""

import codecs
import json
import os
from pathlib import Path

import pytest
from dumps import Op, call, edited, module, noise, three_ops, write_dump, write_pair
from tensor_files import Sparse, pt_bytes

MUL = "Torch.mul.0.forward"


def expect_fault_found(opdiff, target="target", golden="golden"):
    """For a target that holds `three_ops(fault=3)`."""
    outcome, table = opdiff.compare(target, golden), opdiff.msprobe(target, golden)
    assert (outcome.verdict, outcome.blamed, outcome.counts["compared"]) == ("different", [MUL], 6)
    assert (table.status, table.stderr) == (0, "")
    assert [row["NPU Name"] for row in table.rows if row["Result"] != "pass"] == [f"{MUL}.output.0"]
    return table


@pytest.fixture
def target(opdiff):
    """The target's rank folder. Its dump_data_dir is stale, as that of every dump here."""
    return write_pair(three_ops(fault=3), three_ops())[0]


@pytest.mark.parametrize(
    "saved",
    [lambda x: pt_bytes(x, protocol=4), lambda x: pt_bytes({"value": x, "step": 3}), lambda x: pt_bytes(Sparse(x))],
    ids=["protocol 4", "in a dict", "sparse"],
)
def test_tensor_saved_another_way(opdiff, target, saved):
    (target / "dump_tensor_data" / f"{MUL}.input.0.pt").write_bytes(saved(three_ops()[1].inputs[0]))
    assert expect_fault_found(opdiff).row(f"{MUL}.input.0")["EucDist"] == "0.0"


def test_moved_dump_ignores_what_now_lies_at_its_old_place(opdiff, target):
    with edited(target / "dump.json") as dump:
        dump["dump_data_dir"] = str(Path("golden/step0/rank0/dump_tensor_data").resolve())
    expect_fault_found(opdiff)


@pytest.mark.parametrize("name", ["npu.json", "npu.txt"])
def test_renamed_json_as_the_path(opdiff, target, name):
    expect_fault_found(opdiff, (target / "dump.json").rename(target / name))


def test_renamed_json_in_its_folder(opdiff, target):
    (target / "dump.json").rename(target / "npu.json")
    expect_fault_found(opdiff)


@pytest.mark.parametrize(
    "change", [lambda text: codecs.BOM_UTF8 + text, lambda text: text.replace(b"\n", b"\r\n")], ids=["BOM", "CRLF"]
)
def test_json_saved_on_windows(opdiff, target, change):
    for file in target.glob("*.json"):
        file.write_bytes(change(file.read_bytes()))
    expect_fault_found(opdiff)


@pytest.mark.parametrize("number", [float, str])
def test_numbers_rewritten_by_a_script(opdiff, number):
    folder, _ = write_pair(three_ops(fault=3), three_ops(), "statistics")
    with edited(folder / "dump.json") as dump:
        record = dump["data"]["Torch.relu.0.forward"]["output"][0]
        record.update(shape=[number(4), number(8)], Max=number(record["Max"]))
    assert expect_fault_found(opdiff).rows[1]["Max diff"] == "0"


def test_sorted_keys_get_a_warning(opdiff, target):
    file = target / "dump.json"
    file.write_text(json.dumps(json.loads(file.read_text()), sort_keys=True))
    assert opdiff.compare().says(file, "order of execution")


@pytest.mark.parametrize("name", ["my run", "昇腾", "lr=1e-4+bf16", "it's", os.fsdecode(b"\xd6\xd0")], ids=ascii)
def test_any_path(opdiff, target, name):
    expect_fault_found(opdiff, Path("target").rename(name))


def test_linked_folder(opdiff, target):
    Path("link").symlink_to("target")
    expect_fault_found(opdiff, "link")


def test_linked_json_looks_beside_the_link_and_then_beside_its_target(opdiff, target):
    link = Path("links/dump.json")
    link.parent.mkdir()
    link.symlink_to((target / "dump.json").resolve())
    for folder, text in ((target, "far"), (link.parent, "near")):
        (folder / "stack.json").write_text(f'{{"{MUL}": ["{text}"]}}')
        assert expect_fault_found(opdiff, link).row(f"{MUL}.input.0")["NPU_Stack_Info"] == f"['{text}']"


def test_tensors_linked_into_a_cache(opdiff, target):
    for number, file in enumerate(sorted(target.glob("*/*.pt"))):
        file.symlink_to(file.rename(f"blob{number}").resolve())
    expect_fault_found(opdiff)


def test_world_writable_inputs_are_read_and_left_alone(opdiff, target):
    def state():
        return {path: (path.stat().st_mode, path.stat().st_mtime_ns) for path in Path("target").rglob("*")}

    for path in state():
        path.chmod(0o777)
    before = state()
    expect_fault_found(opdiff)
    assert state() == before


def test_same_path_on_both_sides(opdiff, target):
    outcome, table = opdiff.compare("target", target), opdiff.msprobe("target", target)
    assert (outcome.verdict, table.status) == ("identical", 0)
    assert outcome.says("both the target and the golden") and table.says("both the target and the golden")


@pytest.mark.parametrize("tasks", [("tensor", "statistics"), ("statistics", "tensor"), ("md5", "tensor")])
def test_different_tasks_compare_by_statistics(opdiff, tasks):
    write_dump("target", three_ops(fault=3), tasks[0])
    write_dump("golden", three_ops(), tasks[1])
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert outcome.blamed == [MUL] and outcome.says("only statistics")
    assert table.status == 0 and table.says("only statistics")
    assert table.row(f"{MUL}.output.0")["NormRelativeErr"].startswith(("200.0", "199.9"))


def write_wrong_op(make, task):
    """`make` builds an operator from inputs and outputs. Returns its name."""
    x = noise(8)
    write_pair([make([x], [x * 3])], [make([x], [x])], task)
    return make([], []).name


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize("path", ["注意力.Linear", "my layer.Linear", 'a,"b".Linear'], ids=ascii)
def test_module_names(opdiff, task, path):
    name = write_wrong_op(lambda *values: module(path, *values), task)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert outcome.blamed == [name] and outcome.says(name)
    assert table.row(f"{name}.output.0")["Result"] == "error"
    for seen in (outcome, table):
        assert seen.tables[0].read_bytes().startswith(codecs.BOM_UTF8) != path.isascii()


def test_very_long_name_is_shortened_only_on_screen(opdiff):
    name = write_wrong_op(lambda *values: module("x" * 4800 + ".Linear", *values), "statistics")
    outcome = opdiff.compare()
    assert outcome.blamed == [name] and outcome.rows[0]["op"] == name
    assert len(outcome.stdout) < 4800
    assert opdiff.msprobe().rows[0]["NPU Name"] == f"{name}.input.0"


def test_record_outside_the_naming_scheme(opdiff):
    write_wrong_op(lambda *values: Op("attn_out", *values), "tensor")
    assert opdiff.compare().blamed == ["attn_out"]
    assert opdiff.msprobe().row("attn_out.output.0")["Result"] == "error"


def test_cells_that_a_spreadsheet_would_run_become_text(opdiff):
    ops = [call("=SUM.add", [noise(2), "-x", "+y", "@z", -1.5], [])]
    write_pair(ops, ops, "statistics")
    rows = opdiff.msprobe().rows
    assert [row["NPU max"] for row in rows[1:]] == ["'-x", "'+y", "'@z", "-1.5"]
    assert rows[0]["NPU Name"] == opdiff.compare().rows[0]["tensor"] == "'=SUM.add.0.forward.input.0"
