"""-da names the first entry whose outputs are off by more than half, within a rank and across ranks."""

import json

import pytest
from dumps import Op, Record, call, floats, frame, three_ops, write_dump, write_pair

X = floats(1, 2, 3)


def analyze(opdiff, target="target", golden="golden", *options):
    outcome = opdiff.msprobe(target, golden, "-da", *options)
    assert (outcome.status, outcome.tables) == (0, []), outcome.text
    return outcome


def load(outcome, pattern):
    (path,) = outcome.folder.glob(pattern)
    return json.loads(path.read_text(encoding="utf-8"))


def suspects(outcome):
    if not list(outcome.folder.glob("diff_analyze_*")):
        return {}
    return {rank: [op["op_name"] for op in ops] for rank, ops in load(outcome, "diff_analyze_*.json").items()}


@pytest.mark.parametrize("task", ["statistics", "md5", "tensor"])
@pytest.mark.parametrize("below", ["", "/step0", "/step0/proc7", "/step0/proc7/dump.json"])
def test_every_form_of_input(opdiff, task, below):
    write_pair(three_ops(fault=4), three_ops(), task, rank="proc7")
    outcome = analyze(opdiff, "target" + below, "golden" + below)
    assert suspects(outcome) == {"rank_0": ["Torch.mul.0.forward"]}
    assert [entry["is_same"] for entry in load(outcome, "compare_result_*.json").values()] == [True, False, False]
    assert outcome.says("rank 0", "Torch.mul.0.forward")


def test_both_files_are_laid_out_as_pythons(opdiff):
    stack = [frame("net.py", 3, 'f("x")')]
    write_pair(*([call("Torch.f", [X, None], [gain * X], stack=stack)] for gain in (3, 1)), "statistics")
    outcome = analyze(opdiff)
    for pattern, indent in (("compare_result_rank0_*", 4), ("diff_analyze_*", 2)):
        (path,) = outcome.folder.glob(pattern)
        assert path.read_text().strip() == json.dumps(load(outcome, pattern), indent=indent)
    first, none, output = load(outcome, "compare_result_*")["Torch.f.0.forward"]["op_items"]
    assert (first["NPU_Stack_Info"], none["NPU max"], output["state"]) == (stack, "None", "output")
    assert (output["NPU max"], output["Max diff"], output["MaxRelativeErr"]) == (9.0, "6.0", "200.0%")
    (entry,) = load(outcome, "diff_analyze_*")["rank_0"]
    assert (entry["data_info"]["output"][output["NPU Name"]]["NPU min"], entry["stack_info"]) == (3.0, stack)


@pytest.mark.parametrize(
    ("target", "golden", "differs"),
    [
        ([floats(1.4)], [floats(1)], False),
        ([floats(1.6)], [floats(1)], True),
        ([floats("nan")], [floats(1)], True),
        ([floats("nan")], [floats("nan")], False),
        ([floats(9)], [floats(0)], True),
        ([X, X], [X], True),
        ([X], [X, X], True),
    ],
)
def test_what_differs(opdiff, target, golden, differs):
    write_pair([call("Torch.f", [X], target)], [call("Torch.f", [X], golden)], "statistics")
    assert bool(suspects(analyze(opdiff))) == differs


def test_pairing_options_apply(opdiff):
    write_pair([call("Torch.f", [X], [X], number=5), *three_ops()], [call("Torch.f", [X], [X]), *three_ops()])
    assert suspects(analyze(opdiff)) == {"rank_0": ["Torch.f.5.forward"]}
    assert suspects(analyze(opdiff, "target", "golden", "-fm")) == {}


def test_saved_values(opdiff):
    write_pair(*([Op("a.0.debug", outputs=X), Op("b.0.debug", outputs=gain * X)] for gain in (3, 1)))
    assert suspects(analyze(opdiff)) == {"rank_0": ["b.0.debug"]}


def test_a_run_without_statistics_is_not_called_the_same(opdiff):
    ops = [call("Torch.f", [], [Record(type="torch.Tensor", dtype="torch.float32", shape=[3])])]
    write_pair(ops, ops, "statistics")
    outcome = opdiff.msprobe("target", "golden", "-da")
    assert outcome.status == 1 and outcome.says("nothing was compared")


def write_ranks(*scripts):
    """A script has words such as "Torch.a", "all_reduce" or "send:dst=1". An "!" after one makes it differ."""
    for side, gain in (("target", 3), ("golden", 1)):
        for rank, script in enumerate(scripts):
            ops = []
            for number, word in enumerate(script.split()):
                api, _, keyword = word.rstrip("!").partition(":")
                kwargs = {keyword[:3]: int(keyword[4:])} if keyword else {}
                output = X * (gain if word.endswith("!") else 1)
                ops.append(
                    call(api if "." in api else f"Distributed.{api}", [X], [output], number=number, kwargs=kwargs)
                )
            write_dump(side, ops, "statistics", rank=rank)


@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        (["Torch.a! all_reduce!", "Torch.a Torch.b! all_reduce!"], {0: "Torch.a.0", 1: "Torch.b.1"}),
        (["Torch.empty! all_reduce Torch.a!", "all_reduce Torch.a"], {0: "Torch.a.2"}),
        (["all_reduce Torch.a all_reduce! Torch.b!", "all_reduce Torch.a! all_reduce!"], {1: "Torch.a.1"}),
        (["all_reduce! Torch.a!"] * 3, dict.fromkeys(range(3), "Distributed.all_reduce.0")),
        (["reduce reduce Torch.a! send:dst=1!", "all_gather Torch.b recv:src=0!"], {0: "Torch.a.2"}),
    ],
)
def test_across_ranks(opdiff, scripts, expected):
    write_ranks(*scripts)
    assert suspects(analyze(opdiff)) == {f"rank_{rank}": [f"{name}.forward"] for rank, name in expected.items()}


def test_batched_transfers_show_their_peers(opdiff):
    described = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [1], "Max": 1.0}
    transfer = Record(class_type="torch.distributed.P2POp", tensor=described, op="isend", peer=3)
    ops = [call("Distributed.batch_isend_irecv", [[transfer]], [X])]
    write_pair(ops, ops, "statistics")
    rows = load(analyze(opdiff), "compare_result_*")[ops[0].name]["op_items"]
    assert [(row["NPU P2POp op"], row["Bench P2POp peer"]) for row in rows] == [("isend", 3), ("None", "None")]
