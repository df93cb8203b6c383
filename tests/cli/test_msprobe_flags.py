"""The forms of flag that msprobe's own parsers take."""

import re
from pathlib import Path

import pytest
from dumps import noise, three_ops, write_json, write_pair
from om_models import Network
from tensor_files import save
from workbooks import titles, workbook

OUTPUT = Path("output")
NEWER = ["compare", "-tp", "target", "-gp", "golden"]
OLDER = ["-f", "pytorch", "compare", "-i", "compare.json"]
DEFAULTS = ["--input_data", "", "--input_shape", "", "--output_size=", "--dym_shape_range", "", "--rank", "0"]


@pytest.fixture(autouse=True)
def pair(opdiff):
    write_pair(three_ops(fault=3), three_ops(), "statistics")
    write_json("compare.json", {"npu_path": "target/step0", "bench_path": "golden/step0"})


@pytest.mark.parametrize(
    "words",
    [
        [*NEWER, "-o"],
        ["compare", "-o", *NEWER[1:]],
        [*NEWER, "-o", "elsewhere", "--output_path", "--config", ""],
        [*OLDER, "-o", "-s"],
    ],
)
def test_a_bare_o_means_output(opdiff, words):
    assert opdiff.run("msprobe", *words).status == 0
    assert len(list(OUTPUT.glob("compare_result_*"))) == 1


def test_merge_result_takes_a_bare_o_and_the_start_of_a_name(opdiff):
    write_pair(three_ops(), three_ops(), "statistics", rank=1)
    tables = opdiff.msprobe("target/step0", "golden/step0").folder
    Path("merge.yaml").write_text("api: [Torch.mul]\ncompare_index: []")
    assert opdiff.run("msprobe", "merge_result", f"-i{tables}", "-o", "-conf", "merge.yaml").status == 0
    assert len(list(OUTPUT.glob("multi_ranks_compare_merge_*"))) == 1


@pytest.mark.parametrize("flag", ["-o", "-tp", "-dm", "-cm"])
def test_an_empty_path_is_refused(opdiff, flag):
    outcome = opdiff.run("msprobe", *NEWER, flag, "")
    assert outcome.status == 1 and outcome.says(f"{flag} needs a value") and not OUTPUT.exists()


def test_letters_joined_in_one_word(opdiff):
    outcome = opdiff.run("msprobe", "-fpytorch", "compare", "-icompare.json", "-scoout", folder=Path("out"))
    assert "NPU_Stack_Info" in titles(workbook(outcome).active) and not list(outcome.folder.glob("advisor*"))
    assert opdiff.run("msprobe", *OLDER, "-scx").says("unknown argument '-scx'")
    assert opdiff.run("msprobe", *NEWER, "-ofs", "1").says("-ofs", "belongs to -m offline_model")


def test_offline_models_take_their_defaults_spelt_out(opdiff):
    model = Network().onnx()
    words = ["compare", "-m", "offline_model", "-tp", model, "-gp", model, "--input_data", "absent", *DEFAULTS]
    outcome = opdiff.run("msprobe", *words, "--rank", "", "-o")
    assert outcome.status == 0 and len(list(OUTPUT.glob("*/result_*.csv"))) == 1
    assert opdiff.run("msprobe", *words, "--input_data").says("--input_data needs a value")


@pytest.mark.parametrize("switch", ["True", "False"])
def test_offline_dump_takes_the_fusion_switch(opdiff, switch):
    words = ["offline_dump", "--model_path", Network().onnx(), *DEFAULTS, "--onnx_fusion_switch", switch, "-o"]
    assert opdiff.run("msprobe", *words).status == 0 and list(OUTPUT.glob("*/dump_data/onnx/*.npy"))


def test_empty_rule_files_count_as_absent(opdiff):
    file = save("x.npy", noise(4))
    plain = opdiff.msprobe(file, file, "-m", "offline_data")
    spelt_out = opdiff.msprobe(file, file, "-m", "offline_data", "-fr", "", "-qfr", "", "-cfr", "")
    assert (spelt_out.status, spelt_out.stdout) == (0, plain.stdout)


@pytest.mark.parametrize("words", [["-V"], ["--version"], ["-f", "pytorch", "-V"], ["-V", "compare"]])
def test_version(opdiff, words):
    outcome = opdiff.run("msprobe", *words)
    own = opdiff.run("--version").stdout.split()[1]
    assert (outcome.status, outcome.stderr) == (0, "")
    assert re.fullmatch(rf"msprobe 26\.\d+\.\d+ \(imitated by opdiff {own}\)\n", outcome.stdout)


@pytest.mark.parametrize("version", ["8.1", "8.1.1", "8.0", "8.9", "8.x", "8.3.", "1", "1.2.2", "1.1.9", "27"])
@pytest.mark.parametrize("words", [OLDER, NEWER])
def test_a_version_that_is_not_imitated_is_refused(opdiff, monkeypatch, version, words):
    by_flag = opdiff.run("msprobe", *words, "--msprobe_version", version)
    monkeypatch.setenv("OPDIFF_MSPROBE_VERSION", version)
    by_variable = opdiff.run("msprobe", *words)
    assert by_flag.says(f"--msprobe_version {version} names no version")
    assert by_variable.says(f"OPDIFF_MSPROBE_VERSION={version} names no version")
    assert (by_flag.status, by_variable.status, OUTPUT.exists()) == (1, 1, False)


@pytest.mark.parametrize(
    ("words", "version", "status"),
    [(OLDER, "8.2.1", 0), (OLDER, "1.1.1", 0), (OLDER, "26", 1), (NEWER, "26.2.0", 0), (NEWER, "8", 1)],
)
def test_a_version_goes_with_its_own_command_line(opdiff, words, version, status):
    assert opdiff.run("msprobe", *words, "--msprobe_version", version).status == status


def test_the_variable_leaves_the_newer_command_line_alone(opdiff, monkeypatch):
    rows = opdiff.msprobe().rows
    monkeypatch.setenv("OPDIFF_MSPROBE_VERSION", "1.1")
    assert opdiff.msprobe().rows == rows
