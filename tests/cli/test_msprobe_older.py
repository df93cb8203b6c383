"""The command line of msprobe 1.1 and 8.x: compare.json, the verdicts, the advisor and the colours."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from dumps import call, floats, frame, module, noise, three_ops, write_json, write_pair
from workbooks import rows_by_name, titles, workbook

OUTPUT = "Torch.f.0.forward.output.0"
FILES = {"npu_path": "target/step0/rank0/dump.json", "bench_path": "golden/step0/rank0/dump.json"}
X = noise(200)


def run(opdiff, *options):
    return opdiff.run("msprobe", "-f", "pytorch", "compare", "-i", "compare.json", *options, folder=Path("output"))


def older(opdiff, *options, **keys):
    write_json("compare.json", FILES | keys)
    outcome = run(opdiff, *options)
    assert outcome.status == 0, outcome.text
    return outcome


def table(outcome):
    return rows_by_name(workbook(outcome).active)


def advice(outcome):
    (path,) = outcome.folder.glob("advisor_*.txt")
    return dict(line.split(": ", 1) for line in path.read_text(encoding="utf-8").splitlines())


def write_outputs(target, golden, task="tensor"):
    """One operator whose input agrees."""
    return write_pair([call("Torch.f", [X], [target])], [call("Torch.f", [X], [golden])], task)


@pytest.mark.parametrize(
    ("version", "task", "count", "last"),
    [
        ("8", "statistics", 28, "Requires_grad Consistent,Result,Err_message,NPU_Stack_Info"),
        ("8", "md5", 13, "BENCH MD5,Requires_grad Consistent,Result,NPU_Stack_Info"),
        ("8.3.3", "tensor", 27, "Consistent,Accuracy Reached or Not,Err_message,NPU_Stack_Info,Data_name"),
        ("1.1", "statistics", 24, "Bench l2norm,Result,Err_message"),
        ("1.1", "md5", 9, "Bench Tensor Shape,NPU MD5,BENCH MD5,Result"),
        ("1.1.0", "tensor", 22, "Bench l2norm,Accuracy Reached or Not,Err_message,Data_name"),
    ],
)
def test_columns(opdiff, version, task, count, last):
    write_pair(three_ops(), three_ops(), task)
    sheet = workbook(older(opdiff, "--msprobe_version", version)).active
    assert (sheet.max_column, sheet.max_row) == (count, 8) and ",".join(titles(sheet)).endswith(last)


@pytest.mark.parametrize(
    ("target", "golden", "verdict"),
    [
        (X * 1.001, X, "Yes"),
        (-X * 1e-5, X * 1e-5, "No"),
        (X * 2, X, "No"),
        (floats(0.1, 0.03), floats(0.1, 0), "No"),
        (floats(1e-4, 3e-5), floats(1e-4, 0), "Yes"),
        (floats(1e-4, 0), floats(0, 0), "No"),
        (floats(1, np.nan), floats(1, 1), "No"),
        (floats(5), floats(1), "No"),
        (floats(1, 2, 3), floats(1, 2), "Unmatched"),
        (3, 3, "None"),
        (np.float32(1.5), np.float32(1), "None"),
        (np.float32(5), np.float32(1), "No"),
    ],
)
def test_accuracy_rule(opdiff, target, golden, verdict):
    write_outputs(target, golden)
    outcome = older(opdiff)
    assert table(outcome)[OUTPUT]["Accuracy Reached or Not"] == verdict
    assert advice(outcome)["Suspect Nodes"] == ("NA" if verdict in ("Yes", "None") else OUTPUT)


@pytest.mark.parametrize(
    ("target", "golden", "result", "relative"),
    [
        (1, 1, None, "0.0%"),
        (0, 0, None, "N/A"),
        (-1, -2, None, "50.0%"),
        (3, 1, "Warning", "200.0%"),
        (2, 0, "Warning", "N/A"),
        (np.nan, 1, "Warning", "Nan"),
    ],
)
def test_statistics_rule(opdiff, target, golden, result, relative):
    write_outputs(floats(target), floats(golden), "statistics")
    row = table(older(opdiff))[OUTPUT]
    assert (row["Result"], row["MaxRelativeErr"], bool(row["Err_message"])) == (result, relative, bool(result))


def test_number_against_a_golden_infinity_is_red(opdiff):
    write_outputs(floats(1), floats(np.inf), "statistics")
    assert table(older(opdiff, "-hl"))[OUTPUT]["fill"] == "red"


def test_checksums(opdiff):
    write_outputs(X + 1, X, "md5")
    assert [(row["Result"], row["fill"]) for row in table(older(opdiff, "-hl")).values()] == [
        ("pass", None),
        ("Different", None),
    ]


def test_row_that_was_not_compared_never_passes(opdiff):
    target, _ = write_outputs(X, X)
    (target / "dump_tensor_data" / f"{OUTPUT}.pt").unlink()
    outcome = older(opdiff, "-hl")
    row = table(outcome)[OUTPUT]
    assert (row["Accuracy Reached or Not"], row["fill"]) == ("None", "yellow") and "Not compared" in row["Err_message"]
    assert "1 row could not be compared" in advice(outcome)["Expert Advice"]


@pytest.mark.parametrize(
    ("task", "target", "fill", "message"),
    [
        ("tensor", X, None, None),
        ("tensor", X * 1.01, "red", "one thousandth err ratio exceeds 0.9"),
        ("tensor", np.concatenate([X[:150], X[150:] * 1.01]), "yellow", "one thousandth err ratio decreases"),
        ("tensor", np.concatenate([X[:199], floats(50)]), "yellow", "cosine decreases"),
        ("tensor", np.concatenate([X[:199], floats(1e11)]), "red", "exceeds 1e+10"),
        ("statistics", X * 2, "red", "maximum relative error exceeds 0.5"),
        ("statistics", X * 1.2, "yellow", "maximum relative error exceeds 0.1"),
        ("statistics", X * np.nan, "red", "maximum or minimum is nan"),
    ],
)
def test_highlight(opdiff, task, target, fill, message):
    write_outputs(target, X, task)
    source, output = table(older(opdiff, "-hl")).values()
    assert (source["fill"], output["fill"]) == (None, fill)
    assert output["Err_message"].count(message) == 1 if message else output["Err_message"] is None


def test_error_that_grows_tenfold_is_yellow(opdiff):
    write_pair(*([call("Torch.f", [floats(100 + e)], [floats(1000 + 10 * e)])] for e in (2, 0)), "statistics")
    row = table(older(opdiff, "-hl"))[OUTPUT]
    assert row["fill"] == "yellow" and "order of magnitude" in row["Err_message"]


def test_no_colour_without_the_flag_and_no_advice_with_compare_only(opdiff):
    write_outputs(-X, X)
    outcome = older(opdiff, "-c")
    assert table(outcome)[OUTPUT]["fill"] is None and [path.suffix for path in outcome.folder.iterdir()] == [".xlsx"]


@pytest.mark.parametrize(
    ("make", "name", "words"),
    [
        (lambda x: call("Torch.f", [x], [x]), "Torch.f.0.forward.input.0", "upstream"),
        (lambda x: call("Torch.f", [x], [x], phase="backward"), "Torch.f.0.backward.input.0", "gradient arrives"),
        (lambda x: call("Torch.matmul", [], [x]), "Torch.matmul.0.forward.output.0", "deterministic"),
        (lambda x: module("input_norm.Norm", [], [x]), "Module.input_norm.Norm.forward.0.output.0", "forward comp"),
        (lambda x: call("Torch.f", [], [x], phase="backward"), "Torch.f.0.backward.output.0", "backward comp"),
        (
            lambda x: module("fc.Linear", [], [x], parameters={"bias": x}),
            "Module.fc.Linear.forward.0.parameters.bias",
            "weights",
        ),
    ],
)
def test_advisor_names_the_first_failure_in_order_of_execution(opdiff, make, name, words):
    write_pair(*([call("Torch.relu", [X], [X]), make(x), call("Functional.abs", [x], [x])] for x in (-X, X)))
    found = advice(older(opdiff))
    assert (found["Line"], found["Suspect Nodes"]) == ("2", name) and words in found["Expert Advice"]


@pytest.mark.parametrize(
    ("options", "keys", "shown"),
    [([], {}, "a.py"), ([], {"stack_path": "other.json"}, None), (["-s"], {"stack_path": "other.json"}, "b.py")],
)
def test_stack_column(opdiff, options, keys, shown):
    ops = [call("Torch.f", [], [X], stack=[frame("a.py", 1, "f()")])]
    write_pair(ops, ops, "statistics")
    write_json("other.json", {"Torch.f.0.forward": [frame("b.py", 2, "g()")]})
    row = table(older(opdiff, *options, **keys))[OUTPUT]
    assert shown in row["NPU_Stack_Info"] if shown else "NPU_Stack_Info" not in row


def test_f_after_the_command_is_fuzzy_match(opdiff):
    write_pair([call("Torch.f", [], [X])], [call("Torch.f", [], [X], number=5)], "statistics")
    assert table(older(opdiff, "-f"))[OUTPUT]["Bench Name"] == "Torch.f.5.forward.output.0"


def test_names_and_colours_of_version_1(opdiff, monkeypatch):
    write_pair(*([call("Torch.f", [X], [x], kwargs={"dim": 1, "size": [2]})] for x in (-X, X)))
    monkeypatch.setenv("OPDIFF_MSPROBE_VERSION", "1.1")
    outcome = older(opdiff, npu_path="target/step0", bench_path="golden/step0")
    rows = table(outcome)
    assert [name.split("forward.")[1] for name in rows] == ["input.0", "input.dim.0", "input.size.0", "output.0"]
    assert (rows[OUTPUT]["Data_name"], rows[OUTPUT]["fill"]) == (f"{OUTPUT}.pt", "red")
    assert outcome.says("compare_result_rank0-rank0_") and outcome.says("advisor_rank0-rank0_")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_compare_json_as_windows_saves_it(opdiff, encoding):
    write_outputs(X, X)
    text = '{"npu_path": "target",\r\n"bench_path": "golden", "is_print_compare_log": true, "rank_id": [], "note": 1}'
    Path("compare.json").write_bytes(text.encode(encoding))
    outcome = run(opdiff)
    assert outcome.status == 0 and outcome.says(OUTPUT, "Cosine 1.0") and outcome.says('"note" is ignored')


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"npu_path": "target",\n"bench_path": "golden",\n}', "line 3"),
        ("", "truncated"),
        ('{"npu_path": "target"}', '"bench_path" is missing'),
        ('{"npu_path": ["target"]}', '"npu_path" is not a path'),
        ('{"npu_path": "a", "npu_path": "b"}', "twice"),
        ('{"is_print_compare_log": "maybe"}', "neither true nor false"),
        ('{"rank_id": [0]}', '"rank_id" is not supported'),
        ('{"common": true}', '"common" is not supported'),
    ],
)
def test_bad_compare_json_gives_one_line(opdiff, text, words):
    Path("compare.json").write_text(text)
    outcome = run(opdiff)
    assert (outcome.status, outcome.stderr.count("\n")) == (1, 1) and outcome.says("compare.json", words)


SCRIPT = """
set -eu
msprobe compare -tp target/step0 -gp golden/step0 --output_path=new
echo '{"npu_path": "target/step0", "bench_path": "golden/step0"}' > compare.json
msprobe -f pytorch compare -i ./compare.json -o ./old -s -hl
echo 'api: [Torch.mul]' > merge.yaml
for results in new old; do msprobe merge_result -i $results -o merged -config merge.yaml; done
if msprobe compare -tp target/step0 -gp absent; then exit 3; fi
cat old/advisor_rank1_*.txt
"""


def test_shell_script_runs_through_a_link_named_msprobe(opdiff):
    for rank in (0, 1):
        write_pair(three_ops(1 - 2 * rank), three_ops(), rank=rank)
    Path("bin").mkdir()
    Path("bin/msprobe").symlink_to(opdiff.path)
    environment = os.environ | {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-c", SCRIPT], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "Suspect Nodes: Torch.mul.0.forward.output.0" in done.stdout
    assert len(list(Path("merged").glob("multi_ranks_compare_merge_*.xlsx"))) == 2
