"""Flags, help, mistakes in the arguments, and the terminal."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from conftest import Program
from dumps import three_ops, write_pair
from tensor_files import save


@pytest.fixture(autouse=True)
def faulty_pair(opdiff):
    write_pair(three_ops(fault=3), three_ops(), "statistics")


@pytest.mark.parametrize("command", [[], ["compare"], ["show"], ["convert"], ["msprobe"], ["msprobe", "compare"]])
def test_help_has_examples(opdiff, command):
    outcome = opdiff.run(*command, "--help")
    assert (outcome.status, outcome.stderr) == (0, "") and outcome.says("Usage") and outcome.says("Example")


def test_version(opdiff):
    outcome = opdiff.run("--version")
    assert outcome.status == 0 and re.match(r"opdiff \d+\.\d+\.\d+", outcome.stdout)


def test_no_arguments_give_the_usage_as_an_error(opdiff):
    outcome = opdiff.run()
    assert (outcome.status, outcome.stdout) == (2, "") and "Usage" in outcome.stderr


def test_long_form_and_nothing_written_without_an_output_folder(opdiff):
    short, long = opdiff.run("target", "golden"), opdiff.run("compare", "target", "golden")
    assert short == long and short.status == 1 and short.stdout.startswith("Different")
    assert sorted(os.listdir()) == ["golden", "target"]


@pytest.mark.parametrize(
    ("words", "status", "named"),
    [
        ("target", 2, "GOLDEN"),
        ("target absent", 2, "absent: no such file"),
        ("target golden --fast", 2, "--fast"),
        ("target golden --threads 0", 2, "--threads"),
        ("convert target", 2, "--output"),
        ("convert target -o out --format hdf5", 2, "hdf5"),
        ("msaccucmp compare", 1, "-m is missing"),
        ("msprobe", 1, "compare"),
        ("msprobe overflow_check", 1, "overflow_check: -i is missing"),
        ("msprobe config_check", 1, "config_check is not supported"),
        ("msprobe -f pytorch run_ut", 1, "run_ut is not supported"),
        ("msprobe -f jax compare -i compare.json", 1, "-f jax is not supported"),
        ("msprobe -f", 1, "-f needs a value"),
        ("msprobe -f pytorch compare", 1, "-i is missing"),
        ("msprobe compare -i compare.json -gp golden", 1, "-gp is not supported with -i"),
        ("msprobe compare -i compare.json --msprobe_version 2", 1, "--msprobe_version 2"),
        ("msprobe merge_result -i target -o out", 1, "-config is missing"),
        ("msprobe compare -tp target -gp golden --xlsx=no", 1, "--xlsx takes no value"),
        ("msprobe compare -tp target -gp golden -cm=", 1, "-cm needs a value"),
        ("msprobe compare -tp target", 1, "-gp"),
        ("msprobe compare -tp -gp golden", 1, "-tp needs a value"),
        ("msprobe compare -tp target -gp absent", 1, "absent: no such file"),
        ("msprobe compare -tp target -gp golden --fast", 1, "--fast"),
        ("msprobe compare -tp target -gp golden --threads 0", 1, "--threads"),
        ("msprobe compare -tp target -gp golden -m other", 1, "other is not supported"),
        ("msprobe compare -tp target -gp golden -m offline_data -fm", 1, "belongs to -m auto"),
        ("msprobe compare -tp target -gp golden -m offline_data -cfr off.json", 1, "-cfr needs the graph of -fr"),
        ("msprobe parse", 1, "-d is missing"),
        ("msprobe parse -d target -t bin", 1, "give npy or pt"),
    ],
)
def test_mistake_gives_one_line(opdiff, words, status, named):
    outcome = opdiff.run(*words.split())
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (status, "", 1) and outcome.says(named)


@pytest.mark.parametrize("flag", ["-s", "-hl", "-fr"])
def test_msprobe_flag_that_is_not_built_is_refused_by_name(opdiff, flag):
    table = opdiff.msprobe("target", "golden", flag)
    assert (table.status, table.tables) == (1, []) and table.says(flag, "not supported")


def test_msprobe_long_flags_with_equals_signs(opdiff):
    words = ["msprobe", "compare", "--target_path=target", "--golden", "golden", "--output_path=a=b", "--mode", "auto"]
    table = opdiff.run(*words, folder=Path("a=b"))
    assert (table.status, len(table.rows)) == (0, 7)


def test_msprobe_sends_tensor_files_to_the_main_command(opdiff):
    table = opdiff.msprobe(save("x.npy", three_ops()[0].inputs[0]))
    assert table.status == 1 and table.says("x.npy", "opdiff TARGET GOLDEN")


def test_link_named_msprobe(opdiff):
    link = Path("msprobe").absolute()
    link.symlink_to(opdiff.path)
    table = Program(link).run("compare", "-tp", "target", "-gp", "golden", folder=Path("output"))
    assert (table.status, table.rows) == (0, opdiff.msprobe().rows)


@pytest.mark.parametrize("output", ["taken", "taken/below"])
@pytest.mark.parametrize(
    ("words", "status"), [("absent golden", 2), ("convert absent", 2), ("msprobe compare -tp absent -gp golden", 1)]
)
def test_output_that_is_a_file_is_refused_before_any_reading(opdiff, words, status, output):
    Path("taken").write_text("mine")
    outcome = opdiff.run(*words.split(), "-o", output)
    assert outcome.status == status and outcome.says("taken", "is a file") and Path("taken").read_text() == "mine"


@pytest.mark.parametrize(
    ("path", "words"),
    [("empty", "holds no dump.json"), (".", "looks like one"), ("target/step0/rank0/stack.json", "not a dump")],
)
def test_path_that_holds_no_dump(opdiff, path, words):
    Path("empty").mkdir()
    outcome = opdiff.run(path, "golden")
    assert outcome.status == 2 and outcome.says(path, words)


def on_terminal(opdiff, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run([opdiff.path, "target", "golden"], stdout=terminal, env=environment | variables, check=False)
        terminal.write(b"\0")
        terminal.flush()
        return b"".join(iter(lambda: screen.read(1), b"\0")).decode().replace("\r\n", "\n")


def test_colour_only_on_a_terminal_that_wants_it(opdiff):
    plain, coloured = opdiff.run("target", "golden").stdout, on_terminal(opdiff)
    assert coloured != plain and re.sub("\x1b\\[[0-9;]*m", "", coloured) == plain
    assert on_terminal(opdiff, NO_COLOR="1") == on_terminal(opdiff, TERM="dumb") == plain
    assert on_terminal(opdiff, NO_COLOR="") == coloured
