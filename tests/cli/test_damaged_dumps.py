"""Dumps that were cut short or copied in part. What was not compared never passes, and stops nothing else."""

import shutil

import numpy as np
import pytest
from dumps import Record, call, floats, frame, noise, three_ops, write_dump, write_pair
from tensor_files import save

MUL = "Torch.mul.0.forward"
LAST = "Torch.tanh.0.forward.output.0"


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def cut_before(path, text):
    size = path.read_bytes().index(text.encode())
    cut(path, size)
    return size


def test_same_different_and_unchecked_have_their_own_statuses(opdiff):
    write_pair(three_ops(fault=3), three_ops())
    write_dump("same", three_ops())
    write_dump("short", three_ops()[:1])
    assert [opdiff.compare(target).status for target in ("same", "target", "short")] == [0, 1, 2]
    assert [opdiff.msprobe(target).status for target in ("same", "target", "short")] == [0, 0, 0]


@pytest.mark.parametrize(("fault", "verdict"), [(1, "incomplete"), (3, "different")])
def test_cut_json_gives_its_whole_records(opdiff, fault, verdict):
    target, _ = write_pair(three_ops(fault), three_ops())
    size = cut_before(target / "dump.json", LAST)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["compared"], outcome.counts["golden_only"]) == (verdict, 4, 2)
    assert table.status == 1 and table.row(f"{MUL}.input.0")["Result"] == "pass"
    for seen in (outcome, table):
        assert seen.says(target / "dump.json", "truncated", f"byte {size}", "dump it again")
        assert seen.text.count("truncated") == 1


def test_empty_json(opdiff):
    _, golden = write_pair(three_ops(), three_ops())
    cut(golden / "dump.json", 0)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, table.status) == ("incomplete", 1)
    for seen in (outcome, table):
        assert seen.says(golden / "dump.json", "truncated", "byte 0", "dump it again")


def test_invalid_json_is_placed_by_line(opdiff):
    target, _ = write_pair(three_ops(), three_ops())
    text = (target / "dump.json").read_text()
    (target / "dump.json").write_text(text.replace(f'"{MUL}":', f'"{MUL}";'))
    outcome = opdiff.compare()
    line = text[: text.index(MUL)].count("\n") + 1
    assert outcome.verdict == "incomplete" and outcome.says("dump.json", "invalid JSON", f"line {line} ")


@pytest.mark.parametrize("broken", [0, 1])
@pytest.mark.parametrize("damage", [lambda path: cut(path, 50), lambda path: path.unlink()], ids=["cut", "missing"])
def test_one_broken_rank_of_three(opdiff, broken, damage):
    files = [write_pair(three_ops(), three_ops(), rank=rank)[0] / "dump.json" for rank in range(3)]
    damage(files[broken])
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["compared"]) == ("incomplete", 12)
    assert table.status == 1
    assert [path.name.split("_")[2] for path in table.tables] == [f"rank{r}" for r in range(3) if r != broken]
    assert outcome.says(files[broken], "again") and table.says(files[broken], "again")


def test_no_stack_json(opdiff):
    target, _ = write_pair(three_ops(), three_ops())
    (target / "stack.json").unlink()
    table = opdiff.msprobe()
    assert opdiff.compare().verdict == "identical"
    assert table.status == 0 and "NPU_Stack_Info" not in table.rows[0]


def test_cut_stack_json_is_only_a_warning(opdiff):
    ops = three_ops()
    ops[0].stack = [frame("model.py", 1, "relu(x)")]
    target, _ = write_pair(ops, ops)
    cut(target / "stack.json", -1)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, table.status) == ("identical", 0) and "NPU_Stack_Info" not in table.rows[0]
    for seen in (outcome, table):
        assert seen.says(target / "stack.json", "truncated")


def test_cut_construct_json_is_only_a_warning(opdiff):
    target, _ = write_pair(three_ops(), three_ops())
    cut(target / "construct.json", 1)
    outcome = opdiff.compare()
    assert outcome.verdict == "identical" and outcome.says(target / "construct.json", "truncated")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        pytest.param(lambda path: path.unlink(), [], id="missing"),
        pytest.param(lambda path: cut(path, 300), ["truncated"], id="cut"),
        pytest.param(lambda path: cut(path, 0), ["empty"], id="empty"),
        pytest.param(lambda path: save(path, noise(2, 16)), ["[2, 16]", "[4, 8]"], id="other shape"),
        pytest.param(lambda path: save(path, {"a": noise(4, 8), "b": noise(4, 8)}), ["2 tensors"], id="two tensors"),
    ],
)
def test_one_bad_tensor_file(opdiff, damage, words):
    ops = three_ops()
    target, _ = write_pair(ops, ops)
    file = target / "dump_tensor_data" / f"{LAST}.pt"
    damage(file)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["compared"], outcome.counts["not_compared"]) == ("incomplete", 5, 1)
    assert outcome.says(file, *words, "; ") and outcome.says("1 tensor was not compared")
    own, theirs = outcome.row(LAST), table.row(LAST)
    assert own["state"] == "not_compared" and str(file) in own["note"]
    assert float(own["max"]) == float(theirs["NPU max"]) == ops[2].outputs[0].max()
    assert table.status == 0 and table.says("1 tensor not compared")
    assert [row["Result"] for row in table.rows] == ["pass"] * 6 + ["error"]
    assert all(str(word) in theirs["Err_message"] for word in ("Not compared", file, *words))


def test_empty_tensor_folder(opdiff):
    target, _ = write_pair(three_ops(fault=3), three_ops())
    for file in (target / "dump_tensor_data").iterdir():
        file.unlink()
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["not_compared"], table.status) == ("incomplete", 6, 1)
    assert outcome.says("nothing was compared") and table.says("nothing was compared")
    assert [row["NPU Name"] for row in table.rows if row["Result"] == "pass"] == [f"{MUL}.input.1"]


@pytest.mark.parametrize(("fault", "verdict", "result"), [(1, "incomplete", "pass"), (3, "different", "error")])
def test_absent_tensor_folder_leaves_the_statistics(opdiff, fault, verdict, result):
    target, _ = write_pair(three_ops(fault), three_ops())
    shutil.rmtree(target / "dump_tensor_data")
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["compared"]) == (verdict, 6)
    assert table.status == 1 and table.row(f"{MUL}.output.0")["Result"] == result
    for seen in (outcome, table):
        assert seen.says(target, "dump_tensor_data", "statistics")


@pytest.mark.parametrize("empty", ["target", "golden"])
def test_empty_data_names_its_side(opdiff, empty):
    for side in ("target", "golden"):
        write_dump(side, [] if side == empty else three_ops())
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.status, table.status) == (2, 1)
    for seen in (outcome, table):
        assert seen.says(f"{empty}/step0/rank0/dump.json", "empty")


def test_nothing_in_common(opdiff):
    write_pair([call("Torch.relu", [noise(4)], [noise(4)])], [call("Tensor.sort", [noise(3, 5)] * 2, [noise(7)] * 3)])
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["compared"], table.status) == ("incomplete", 0, 1)
    assert {row["Result"] for row in table.rows} == {"warning"}
    for seen in (outcome, table):
        assert seen.says("Torch.relu.0.forward", "Tensor.sort.0.forward", "map")


def test_no_name_in_common_aligns_by_structure(opdiff):
    golden = three_ops()
    for op in golden:
        op.name = op.name.replace("Torch", "Tensor").replace(".0.", ".5.")
    write_pair(three_ops(fault=3), golden)
    outcome = opdiff.compare()
    assert (outcome.blamed, outcome.counts["compared"]) == ([MUL], 6)
    assert opdiff.msprobe().status == 1


def test_target_that_stopped_early(opdiff):
    write_pair(three_ops()[:1], three_ops())
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.counts["compared"], outcome.counts["golden_only"]) == ("incomplete", 2, 4)
    assert outcome.says("target", "ends at Torch.relu.0.forward")
    table = opdiff.msprobe()
    assert [row["Result"] for row in table.rows] == ["pass"] * 2 + ["warning"] * 5
    assert table.says("ends at Torch.relu.0.forward") and table.says("4 tensors not compared"), table.text


@pytest.mark.parametrize(("depth", "verdict"), [(12, "identical"), (500, "incomplete"), (200_000, "incomplete")])
def test_nested_arguments(opdiff, depth, verdict):
    ops = three_ops()
    ops[1].kwargs = {"deep": Record(nest="here")}
    for folder in write_pair(ops, ops):
        nested = "[" * depth + '{"type": "int", "value": 1}' + "]" * depth
        (folder / "dump.json").write_text((folder / "dump.json").read_text().replace('"here"', nested))
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert outcome.verdict == verdict and outcome.says(MUL, "nested") == (depth > 12)
    assert table.row(f"{MUL}.output.0")["Result"] == ("warning" if depth > 12 else "pass")
    assert table.row(LAST)["Result"] == "pass"


@pytest.mark.parametrize(
    ("bad", "column", "cell"), [(np.nan, "max", "Nan"), (np.inf, "max", " inf"), (-np.inf, "min", " -inf")]
)
def test_bare_nan_and_infinity(opdiff, bad, column, cell):
    x = floats(1, 2)
    write_pair([call("Torch.exp", [x], [floats(1, bad)])], [call("Torch.exp", [x], [x])], "statistics")
    assert opdiff.compare().blamed == ["Torch.exp.0.forward"]
    row = opdiff.msprobe().row("Torch.exp.0.forward.output.0")
    assert (row[f"NPU {column}"], row["Result"]) == (cell, "error")


def test_record_without_statistics(opdiff):
    ops = three_ops()
    ops[2].outputs = [Record(type="torch.Tensor", dtype="torch.float32", shape=[4, 8])]
    write_pair(ops, three_ops(), "statistics")
    outcome, row = opdiff.compare(), opdiff.msprobe().row(LAST)
    assert (outcome.verdict, outcome.counts["not_compared"]) == ("incomplete", 1)
    assert outcome.says(LAST, "no statistics")
    assert row["Result"] == "warning" and "Not compared" in row["Err_message"]


@pytest.mark.parametrize("shape", [[-1, 8], [4.5, 8], [2**62, 2**62], [None]])
def test_impossible_shape_is_no_finding(opdiff, shape):
    ops = three_ops()
    ops[1].outputs = [Record(type="torch.Tensor", dtype="torch.float32", shape=shape)]
    write_pair(ops, three_ops(), "statistics")
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(MUL, "malformed")
