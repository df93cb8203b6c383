"""ATB's dumps, for the main command and for `msprobe compare -m atb`. All are synthetic."""

import shutil

import numpy as np
import pytest
from kernel_dumps import Atb, one
from raw_dumps import write_atb
from tensor_files import save
from workbooks import titles, workbook

LINEAR = "1_Prefill_layer/1_LinearOperation"
TASKS = ["tensor", "statistics", "all"]


def scaled(values):
    return 1.1 * values


def rows_of(outcome):
    sheet = workbook(outcome).active
    return [dict(zip(titles(sheet), row, strict=True)) for row in sheet.iter_rows(min_row=2, values_only=True)]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("children", [True, False])
def test_float16_against_float32_is_rounding(opdiff, task, children):
    Atb("target", "float16", task, children, layers=12), Atb("golden", "float32", task, children, layers=12)
    outcome = opdiff.compare()
    assert outcome.verdict == "rounding" and not outcome.summary["warnings"], outcome.text


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("fault", ["0_WordEmbedding", LINEAR, "2_Prefill_layer/0_RmsNormOperation", "3_LmHead"])
def test_wrong_operation_is_named_and_not_its_layer(opdiff, task, fault):
    Atb("target", "float16", task, faults={fault: scaled}), Atb("golden", "float32", task)
    first, *later = opdiff.compare().blamed
    # The statistics of a tanh hide the error that passes through it, so the product after one may be named too.
    assert first == fault and all(task == "statistics" and op.endswith("/3_LinearOperation") for op in later)


def test_layer_is_named_where_its_operations_were_not_dumped(opdiff):
    Atb("target", children=False, faults={LINEAR: scaled}), Atb("golden", "float32", children=False)
    assert opdiff.compare().blamed == ["1_Prefill_layer"]


def test_wrong_weight_is_named_as_such(opdiff):
    Atb("target", faults={"2_Prefill_layer.2": lambda weight: 1.01 * weight}), Atb("golden", "float32")
    findings = opdiff.compare().findings
    assert [(found["op"], found["cause"]) for found in findings] == [("2_Prefill_layer/1_LinearOperation", "weight")]


def test_edges_tell_an_overwritten_tensor_from_an_inherited_error(opdiff):
    faults = {
        "1_Prefill_layer/0_RmsNormOperation": lambda x: x * 1.02,
        "1_Prefill_layer/2_ActivationOperation": np.sign,
    }
    faults["1_Prefill_layer/3_LinearOperation.0"] = np.zeros_like
    Atb("target", task="all", faults=faults), Atb("golden", task="all")
    assert opdiff.compare().verdict == "different"
    one("target", "Prefill_layer_1.json").write_text('{"nodes": [')
    assert opdiff.compare().says("Prefill_layer_1.json", "truncated", "without its edges")


def test_six_decimals_of_a_small_tensor_are_no_fault(opdiff):
    for side, dtype in ("target", "float16"), ("golden", "float32"):
        Atb(side, dtype, "statistics")
        with one(side, "statistic.csv").open("a") as file:
            digit = "4" if side == "target" else "5"
            file.write(f"0_1,0,Tail,Tail,9,output,0,float32,nd,10000,0.00000{digit},0.000000,0.000001,0.000201,N/A\n")
    assert opdiff.compare().verdict == "rounding"


def test_devices_are_ranks_and_executions_steps(opdiff):
    for device in 0, 1:
        for step in 0, 1:
            Atb("target", device=device, step=step, faults={LINEAR: scaled} if device == step == 1 else {})
            Atb("golden", device=device, step=step)
    assert [(found["step"], found["rank"]) for found in opdiff.compare().findings] == [(1, 1)]
    for level in "", "/data", "/data/0_1006", "/data/1_1006/0", "/data/1_1006/0/statistic.csv":
        options = ["--steps", "0"] if level in ("", "/data") else []
        outcome = opdiff.compare(f"target/atb_dump_data{level}", f"golden/atb_dump_data{level}", *options)
        assert outcome.verdict == "identical"
    assert len(list(opdiff.msprobe("target", "golden", "-m", "atb").folder.glob("step?/rank?/*.xlsx"))) == 4
    shutil.copytree("target/atb_dump_data/data/0_1006", "target/atb_dump_data/data/0_7")
    assert opdiff.run("target", "golden").says("two dumps of one device", "0_7")


def test_table_that_is_cut_anywhere_never_passes(opdiff):
    Atb("target", layers=1), Atb("golden", layers=1)
    path = one("target", "statistic.csv")
    text = path.read_text()
    ends = [at + 1 for at, character in enumerate(text[:-1]) if character == "\n"]
    for size in [*ends, *range(0, ends[-1] + 40, 211)]:
        path.write_text(text[:size])
        assert opdiff.run(path.parent, one("golden", "statistic.csv").parent).status == 2, size


def test_runs_that_both_end_within_a_layer_are_incomplete(opdiff):
    for side in "target", "golden":
        path = Atb(side).folder / "statistic.csv"
        path.write_text("".join(path.read_text().splitlines(True)[:11]))
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("no output of its last operation, 1_Prefill_layer")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",1_1,output,0,", ",1_x,output,0,", "is damaged in row 14"),
        (",1_1,output,0,float16,nd,16x128", ",1_1,output,0,float16,nd,99999999x99999999", "is damaged in row 14"),
        (",1_1,output,0,float16,nd,16x128", ",1_1,output,0,float16,nd,128x16", "its dump lists one tensor of shape"),
        (",1_1,input,1,float16,nd,128x64", ",1_1,input,0,float16,nd,16x64", "more than once"),
        ("Op Id", "Id", 'has no column "Op Id"'),
    ],
)
def test_damaged_row_is_a_gap(opdiff, old, new, message):
    path = Atb("target").folder / "statistic.csv"
    Atb("golden")
    path.write_text(path.read_text().replace(old, new))
    outcome = opdiff.run("target", "golden")
    assert outcome.status == 2 and outcome.says(message), outcome.text


@pytest.mark.parametrize("damage", ["lost", "cut", "filtered"])
def test_damaged_tensor_is_a_gap(opdiff, damage):
    path = Atb("target").folder / LINEAR / "after/outtensor0.bin"
    Atb("golden")
    if damage == "filtered":
        write_atb(path, 1, (16, 128), link="unknown")
    else:
        path.unlink() if damage == "lost" else path.write_bytes(path.read_bytes()[:-2])
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(path)
    table = opdiff.msprobe("target", "golden", "-m", "atb")
    assert table.status == 0 and table.says(path) and table.says("1 not")


def test_workbook_of_tensors_follows_links_and_shows_unpaired_rows(opdiff):
    Atb("target", layers=1, faults={LINEAR: scaled}), Atb("golden", layers=2)
    rows = rows_of(opdiff.msprobe("target", "golden", "-m", "atb"))
    assert all(isinstance(cell, str) for row in rows for cell in row.values())
    by_name = {row["Target Data Name"]: row for row in rows}
    assert float(by_name[f"{LINEAR}/output.0"]["Max Relative Err"]) == pytest.approx(0.1, abs=2e-3)
    assert 0.9 < float(by_name["1_Prefill_layer/output.0"]["Cosine"]) < 1
    assert by_name["2_LmHead/output.0"]["Golden Data Name"] == by_name["2_LmHead/output.0"]["Cosine"] == "N/A"
    assert (rows[-1]["Target Data Name"], rows[-1]["Golden Data Name"]) == ("N/A", "3_LmHead/output.0")


def test_workbook_of_statistics(opdiff):
    Atb("target", task="all", faults={LINEAR: scaled}), Atb("golden", task="statistics")
    outcome = opdiff.msprobe("target", "golden", "-m", "atb")
    (row,) = (row for row in rows_of(outcome) if row["Target Data Name"] == f"{LINEAR}/output.0")
    assert one(outcome.folder, "*.xlsx").name.startswith("atb_stats_compare_result_")
    assert float(row["Min Diff"]) == float(row["Target Min"]) - float(row["Golden Min"]) < 0
    assert float(row["Relative Err of Norm(%)"]) == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-m atb --xlsx", "--xlsx is not supported in this mode"),
        ("-m atb --rank 0", "--rank is not supported in this mode"),
        ("-m torchair", "give msprobe_ge_dump as -tp"),
        ("--rank 0", "holds no kernel dump of MindSpore's static graph"),
        ("", "add -m offline_data, torchair or atb"),
    ],
)
def test_wrong_mode_or_flag_is_refused(opdiff, flags, message):
    Atb("target"), Atb("golden")
    outcome = opdiff.msprobe("target", "golden", *flags.split())
    assert outcome.status == 1 and outcome.says(message)


@pytest.mark.parametrize("task", ["tensor", "all"])
def test_tables_that_both_lack_an_operation_with_files_are_a_gap(opdiff, task):
    Atb("target", task=task, faults={"3_LmHead": scaled}), Atb("golden", task=task)
    for path in one("target", "statistic.csv"), one("golden", "statistic.csv"):
        path.write_text("".join(line for line in path.read_text().splitlines(True) if "LmHead" not in line))
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("does not list", "3_LmHead/")


@pytest.mark.parametrize("folder", ["out", "atb_dump_data/data/out"])
def test_results_in_a_folder_beside_the_dump_are_a_gap(opdiff, folder):
    Atb("target"), Atb("golden")
    save(f"target/{folder}/logits.npy", np.ones(3))
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(f"{folder}/logits.npy beside its dump")
