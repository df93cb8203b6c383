"""MindSpore's kernel dumps, for the main command and for `msprobe compare --rank`. Those of tensors are real."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from kernel_dumps import one, statistics, to_statistics, unpack_mindspore
from workbooks import workbook

FIRST = "target/rank_0/Net/0/0"
MUL = "Expand__Muls_Mul-op0"


@pytest.fixture(params=["tensors", "statistics"])
def unpack(request):
    def unpack_runs(target, golden="golden"):
        unpack_mindspore(target=target, golden=golden)
        for side in ("target", "golden") if request.param == "statistics" else ():
            to_statistics(side)

    return unpack_runs


def test_float32_against_float64_passes(opdiff):
    unpack_mindspore(target="golden", golden="double")
    outcome = opdiff.compare()
    assert outcome.verdict == "rounding" and not outcome.summary["warnings"], outcome.text


def test_statistics_show_that_the_cpus_tanh_has_five_digits(opdiff):
    unpack_mindspore(target="golden", golden="double")
    x, y = (np.load(one(FIRST, f"Tanh.*.{role}.*")) for role in ("input", "output"))
    assert np.abs(np.tanh(x.astype(np.float64)) - y).max() > 5e-6
    to_statistics("target"), to_statistics("golden")
    assert opdiff.compare().blamed == ["Default_act-Tanh_Tanh-op0"]
    assert opdiff.compare("target", "golden", "--precision", "tf32").verdict == "rounding"


def test_parameters_pair_by_name_wherever_they_stand(opdiff):
    """The CPU's optimizer computes float64 in float32, and dumps those bytes as if they were float64."""
    unpack_mindspore(target="train", golden="train_double")
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("ApplyMomentum", "truncated"), outcome.text


@pytest.mark.parametrize(
    ("run", "culprit"),
    [
        ("wrong_axis", "Default_softmax-Softmax_Softmax-op0"),
        ("wrong_weight", "down_weight"),
        ("wrong_scale", MUL),
        ("wrong_activation", MUL),
        ("no_residual", "Default_Reshape-op0"),
    ],
)
def test_fault_is_named(opdiff, unpack, run, culprit):
    unpack(run)
    assert opdiff.compare().blamed == [culprit]


@pytest.mark.parametrize(("run", "cause"), [("wrong_axis", "argument"), ("wrong_weight", "weight")])
def test_settings_and_weights_are_named_as_such(opdiff, run, cause):
    unpack_mindspore(target=run, golden="golden")
    assert [finding["cause"] for finding in opdiff.compare().findings] == [cause]


def test_weights_that_a_step_changed_are_not_blamed_for_its_optimizer(opdiff, unpack):
    unpack("train_wrong_rate", "train")
    outcome = opdiff.compare()
    assert [(found["op"], found["step"]) for found in outcome.findings] == [("learning_rate", 0)], outcome.text


def test_any_level_of_the_tree_may_be_given(opdiff, unpack):
    unpack("golden")
    for level in "rank_0", "rank_0/Net", "rank_0/Net/0", "rank_0/Net/0/1":
        assert opdiff.compare(f"target/{level}", f"golden/{level}").verdict == "identical"
    shutil.copytree(FIRST, "moved")
    assert opdiff.compare("moved", "golden/rank_0/Net/0/0").verdict == "identical"
    assert opdiff.run("show", "target").says(f"{MUL}.output.0")


@pytest.mark.parametrize("pattern", ["Softmax.*", "Tanh.*", "Tanh.*.output.*"])
@pytest.mark.parametrize("sides", [["target"], ["target", "golden"]])
def test_kernel_without_its_dump_is_a_gap(opdiff, pattern, sides):
    unpack_mindspore(target="golden", golden="golden")
    for path in [path for side in sides for path in Path(side).rglob(pattern)]:
        path.unlink()
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("has no output of 1 kernel", pattern.split(".")[0])


def test_parameters_do_not_vouch_for_a_model_that_ends_early(opdiff):
    unpack_mindspore(target="golden", golden="golden")
    shutil.rmtree("target/rank_0/execution_order")
    for path in [*Path("target").rglob("Softmax.*"), *Path().rglob("*.input.*")]:
        path.unlink(missing_ok=True)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("goes on with", "Softmax")


@pytest.mark.parametrize("size", [0, 20, 130])
def test_cut_file_is_a_gap(opdiff, size):
    unpack_mindspore(target="golden", golden="golden")
    path = one(FIRST, "Mul.*.output.*")
    path.write_bytes(path.read_bytes()[:size])
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(path)
    table = opdiff.msprobe("target", "golden", "--rank", "0", "--step", "0")
    assert table.status == 0 and str(path) in table.row(str(path.resolve()))["Err_message"]


def test_table_of_statistics_that_is_cut_anywhere_never_passes(opdiff):
    unpack_mindspore(target="golden", golden="golden")
    to_statistics("target"), to_statistics("golden")
    path = Path(FIRST, "statistic.csv")
    text = path.read_text()
    for size in range(0, text.index("\nParameter") - 10, 89):
        path.write_text(text[:size])
        assert opdiff.run("target", "golden").status == 2, size


def test_lost_step_or_rank_is_a_gap(opdiff):
    unpack_mindspore(target="golden", golden="golden")
    for side in "target", "golden":
        Path(side, "rank_1").mkdir()
    assert opdiff.compare().says("rank_1: holds no kernel's tensors")
    assert opdiff.compare("target", "golden", "--ranks", "0").verdict == "identical"
    shutil.rmtree(FIRST)
    assert opdiff.compare("target", "golden", "--ranks", "0").verdict == "incomplete"


def test_tree_of_jit_level_o2_with_raw_files_and_long_names(opdiff):
    for side, factor in ("target", 2), ("golden", 1):
        folder = Path(side, "rank_0/20260101000000/step_3")
        folder.mkdir(parents=True)
        values = np.linspace(1, 2, 64, dtype=np.float32)
        np.save(folder / "123.npy", values)
        (folder / "mapping.csv").write_text("123.npy,Cast.long.1.2.1700000000000001.input.0.ND.float32.npy\n")
        for time, scale in (2, 1), (4, factor):
            codes = ((scale * values).view(np.uint32) >> 16).astype(np.uint16)
            codes.tofile(folder / f"Cast.long.1.2.170000000000000{time}.output.0.ND.bfloat16")
        np.save(folder / "Cast.long.1.2.1700000000000003.input.0.ND.float32.npy", values)
    assert [(found["op"], found["step"]) for found in opdiff.compare().findings] == [("long#2", 3)]
    assert len(opdiff.msprobe("target", "golden", "--rank", "0").rows) == 4
    (folder / "Cast.codes.1.2.1700000000000009.output.0.ND.int4").write_bytes(b"ab")
    (folder / "mapping.csv").unlink()
    outcome = opdiff.compare("golden", "golden")
    assert outcome.verdict == "incomplete" and outcome.says("raw bytes of int4") and outcome.says("123.npy", "mapping")


def test_table_of_tensors(opdiff):
    unpack_mindspore(target="wrong_scale", golden="golden")
    assert [path.name[:19] for path in opdiff.msprobe("target", "golden", "--rank", "0").tables] == [
        "compare_result_0_0_",
        "compare_result_0_1_",
    ]
    one(FIRST, "Tanh.*.input.*").unlink()
    np.save(one(FIRST, "Parameter.x.*"), np.zeros(3, np.float32))
    table = opdiff.msprobe("target", "golden", "--rank", "0", "--step", "0")
    path = one(FIRST, "Mul.*.output.*")
    row = table.row(str(path.resolve()))
    assert [float(row[f"NPU {name}"]) for name in ("max", "min", "mean", "l2norm")] == pytest.approx(
        statistics(np.load(path))
    )
    assert (row["Cosine"], row["NPU Tensor Shape"]) == ("1.0", "[4, 16]")
    assert float(row["MaxRelativeErr"]) == pytest.approx(2)
    for pattern in "Mul.*.input.1.*", "Parameter.x.*":
        assert table.row(str(one(FIRST, pattern).resolve()))["Accuracy Reached or Not"] == "No"
    assert table.row("")["Err_message"] == "Only the bench dump has this tensor.\n"


def test_table_of_statistics_fails_a_target_that_is_too_small(opdiff):
    unpack_mindspore(target="golden", golden="wrong_scale")
    to_statistics("target")
    assert opdiff.msprobe("target", "golden", "--rank", "0").says("same saved_data")
    to_statistics("golden")
    row = opdiff.msprobe("target", "golden", "--step", "1").row(f"{MUL}.0.input.1")
    assert (row["Accuracy Reached or Not"], row["Max diff"], row["MaxRelativeErr"]) == ("No", "-1.0", "66.66667%")
    assert workbook(opdiff.msprobe("target", "golden", "--step", "1", "--xlsx")).active["Q1"].value == "Max diff"


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--rank 1", "has no rank 1"), ("--rank a", "--rank: 'a' is not a number"), ("--rank 0 -fm", "with --rank")],
)
def test_wrong_flag_is_refused(opdiff, flags, message):
    unpack_mindspore(target="golden", golden="golden")
    outcome = opdiff.msprobe("target", "golden", *flags.split())
    assert outcome.status == 1 and outcome.says(message)


@pytest.mark.parametrize(("kept", "verdict"), [("", "identical"), ("Parameter", "incomplete")])
def test_each_row_of_a_table_beside_files_must_have_a_file(opdiff, kept, verdict):
    unpack_mindspore(target="golden", golden="golden", files="golden")
    for side in "target", "golden":
        to_statistics(side)
        shutil.rmtree(f"{side}/rank_0/execution_order")
        for path in Path("files").rglob(f"{kept}*.npy"):
            shutil.copy(path, Path(side, *path.parts[1:]))
    outcome = opdiff.compare()
    assert outcome.verdict == verdict and outcome.says("without a file") == bool(kept)


@pytest.mark.parametrize(("ran", "verdict"), [(None, "incomplete"), ("1\n", "incomplete"), ("5\n", "identical")])
def test_graph_that_ran_and_was_not_dumped_is_a_gap(opdiff, unpack, ran, verdict):
    unpack("golden")
    for side in "target", "golden":
        orders = Path(side, "rank_0/execution_order")
        (orders / "ms_execution_order_graph_1.csv").write_text(
            "NodeExecutionOrder-FullNameWithScope\nDefault/Exp-op0\n"
        )
        if ran:
            (orders / "ms_global_execution_order_graph_1.csv").write_text(ran)
    outcome = opdiff.compare()
    assert outcome.verdict == verdict and outcome.says("Default_Exp-op0") == (verdict == "incomplete")
    assert opdiff.compare("target/rank_0/Net/0", "golden/rank_0/Net/0").verdict == "identical"


def test_trained_weight_that_one_side_lacks_is_a_gap(opdiff):
    unpack_mindspore(target="train", golden="train")
    for path in Path("target").rglob("Parameter.up_weight.*"):
        path.unlink()
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("that the target lacks", "up_weight")


@pytest.mark.parametrize(
    ("folder", "verdict"), [("Net/0/constants", "identical"), ("out", "incomplete"), ("Net/0/0/out", "incomplete")]
)
def test_tensors_in_other_folders_of_the_tree(opdiff, folder, verdict):
    unpack_mindspore(target="golden", golden="golden")
    Path("target/rank_0", folder).mkdir()
    np.save(f"target/rank_0/{folder}/values.npy", np.ones(3))
    assert opdiff.compare().verdict == verdict
