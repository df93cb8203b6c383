"""What `opdiff msprobe` must not lose, ignore or pass in silence."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from dumps import Op, Record, call, edited, module, noise, three_ops, write_dump, write_json, write_pair

X = noise(4, 8)
RELU = call("Torch.relu", [X], [X])
BARE = Record(type="torch.Tensor", dtype="torch.float32", shape=[4, 8])


def older(opdiff, **keys):
    files = {"npu_path": "target/step0/rank0/dump.json", "bench_path": "golden/step0/rank0/dump.json"}
    write_json("compare.json", files | keys)
    return opdiff.run("msprobe", "-f", "pytorch", "compare", "-i", "compare.json")


def mapped(opdiff, flag, text):
    Path("map.yaml").write_text(text, encoding="utf-8")
    return opdiff.msprobe("target", "golden", flag, "map.yaml")


def analyze(opdiff):
    outcome = opdiff.msprobe("target", "golden", "-da")
    (path,) = outcome.folder.glob("compare_result_*")
    return outcome, [entry["is_same"] for entry in json.loads(path.read_text(encoding="utf-8")).values()]


def gradient(value):
    return Op("Module.fc.Linear.parameters_grad", outputs={"weight": [value]})


def test_parallel_commands_keep_their_own_tables(opdiff):
    for rank in (0, 1):
        write_pair([RELU], [RELU], "statistics", rank=rank)
    words = ["msprobe", "compare", "-tp", "target", "-gp", "golden", "-o", "out"]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: opdiff.run(*words).status, range(8))) == {0}
    times = [path.stem.split("_")[-1] for path in Path("out").iterdir()]
    assert (len(times), len(set(times))) == (16, 8)


@pytest.mark.parametrize(
    ("target", "golden", "same", "phrase"),
    [
        ([call("Torch.f", [], [BARE])], [call("Torch.f", [], [X])], [None], "1 same, 0 different, 1 not compared"),
        ([call("Torch.f", [X], [None])], [], [None], "could not compare 1 operator"),
        ([gradient(100 * X)], [gradient(X)], [False], "First difference on rank 0: Module.fc"),
        ([call("Torch.fill", [], [9 * X])], [call("Torch.fill", [], [X])], [False], "passed over 1 differing call"),
        ([], [call("Torch.f", [], [X])], [], "target lacks 1 operator"),
    ],
)
def test_the_search_says_what_it_did_not_see(opdiff, target, golden, same, phrase):
    write_pair([RELU, *target], [RELU, *golden], "statistics")
    outcome, found = analyze(opdiff)
    assert found == [True, *same] and outcome.says(phrase), outcome.text


def test_a_damaged_record_is_not_the_same(opdiff):
    for folder in write_pair(three_ops(), three_ops(), "statistics"):
        with edited(folder / "dump.json") as dump:
            dump["data"]["Torch.mul.0.forward"] = "oops"
    assert analyze(opdiff)[1] == [True, None, True]


@pytest.mark.parametrize(
    ("api", "target", "golden", "result"),
    [
        ("Tensor.to", None, X, "warning"),
        ("Torch.gt", X > -99, X > 99, "warning"),
        ("Tensor.item", 1.2, 1.0, "warning"),
        ("Tensor.item", 1.000001, 1.0, "pass"),
        ("Tensor.__bool__", True, False, "warning"),
    ],
)
def test_outputs_that_no_norm_tells_apart(opdiff, api, target, golden, result):
    write_pair([call(api, [X], [target])], [call(api, [X], [golden])], "statistics")
    assert opdiff.msprobe().row(f"{api}.0.forward.output.0")["Result"] == result


def test_the_advisor_counts_a_tensor_against_none(opdiff):
    write_pair([call("Torch.f", [X], [None])], [call("Torch.f", [X], [X])], "tensor")
    older(opdiff)
    (path,) = Path("output").glob("advisor_*")
    assert "1 row could not be compared" in path.read_text(encoding="utf-8")


def test_a_golden_operator_pairs_once_and_with_the_entry(opdiff):
    ops = [call("Torch.add", [], [X], number=number) for number in (0, 1)]
    write_pair(ops, ops, "statistics")
    outcome = mapped(opdiff, "-cm", "add.1: add.0\n")
    assert [outcome.row(f"{op.name}.output.0")["Bench Name"] for op in ops] == ["N/A", f"{ops[0].name}.output.0"]


@pytest.mark.parametrize(
    ("options", "status", "phrase"),
    [
        (["--matmul", "a.yaml"], 1, "unknown argument"),
        (["-cm", "a.yaml", "-cm", "b.yaml"], 1, "-cm is given twice"),
        (["-da", "--xlsx"], 0, "--xlsx has no effect"),
        (["-da", "-tensor_log"], 0, "-tensor_log has no effect"),
    ],
)
def test_no_flag_is_ignored(opdiff, options, status, phrase):
    write_pair([RELU], [RELU], "statistics")
    outcome = opdiff.msprobe("target", "golden", *options)
    assert outcome.status == status and outcome.says(phrase)


def test_another_rank_warns_unless_both_paths_choose(opdiff):
    write_dump("target", [RELU], "statistics", rank=0)
    write_dump("golden", [RELU], "statistics", rank=3)
    assert opdiff.msprobe("target/step0/rank0", "golden/step0").says("warning", "rank 0", "rank 3")
    assert opdiff.msprobe("target/step0/rank0", "golden/step0/rank3").stderr == ""


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("up: fc\nfc: up\n", "line 2: rewrites the result"),
        ("up: fc\nup.: down.\n", "an earlier line has already rewritten"),
        ("fc: up\n", "the target's name goes on the left"),
    ],
)
def test_cell_entries_that_go_wrong(opdiff, text, phrase):
    write_pair([RELU, module("up.Linear", [X], [X])], [RELU, module("fc.Linear", [X], [X])], "statistics")
    assert mapped(opdiff, "-cm", text).says("warning", phrase)


def test_a_stack_file_of_another_run(opdiff):
    write_pair([RELU], [RELU], "statistics")
    write_json("other.json", {"Torch.g.0.forward": ["frame"]})
    assert older(opdiff, stack_path="other.json").says("other.json", "gives no operator a stack")
