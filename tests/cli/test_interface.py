"""docs/interface.md and docs/results.md list what the program has, no more and no less."""

import json
import re
import struct
from pathlib import Path

import pytest
from dumps import three_ops, write_pair
from manual import ROOT, column, interface_options, names, read, rows
from stored_cases import CASES, DATA

PAGE, RESULTS = "docs/interface.md", "docs/results.md"


def flags(help_text):
    """Those that start a line of the help, and their other spellings."""
    listed = re.findall(r"^ +((?:-[-\w]+(?: K)?,? *)+)", help_text, re.M)
    return set(re.findall(r"-[-\w]+", " ".join(listed))) - {"-h", "--help"}


def test_commands_and_their_flags(opdiff):
    main = opdiff.run("--help").stdout
    assert flags(main) == set(column(PAGE, "The main command"))
    listed = {names(command)[-1].split()[1]: set(names(own)) for command, own, _ in rows(PAGE, "Commands")}
    assert listed.keys() == {"compare", *re.findall(r"^  opdiff (\w+) .*  \w", main, re.M)}
    for command in "merge", "show", "convert":
        assert flags(opdiff.run(command, "--help").stdout) == listed[command]


@pytest.mark.parametrize(
    ("command", "pages"),
    [
        ("msprobe", ["msprobe", "offline-models", "ascend-tools", "msaccucmp"]),
        ("msaccucmp", ["msaccucmp", "ascend-tools"]),
    ],
)
def test_flags_of_the_compatible_commands(opdiff, command, pages):
    listed = re.findall(r"(?<![\w-])-[-\w]+", "".join(read(f"docs/{page}.md") for page in pages))
    assert flags(opdiff.run(command, "--help").stdout) - set(listed) == set()


def test_settings_keys(opdiff):
    write_pair(three_ops(), three_ops())
    Path("settings.yaml").write_text("unknown: 1")
    offered = re.search(
        r"is no setting.*; use (.*)", opdiff.run("target", "golden", "--settings", "settings.yaml").text
    )
    stored = re.findall(r"^(\w+):", (DATA / "settings/format-1.yaml").read_text(), re.M)
    assert set(re.split(", | or ", offered[1])) == interface_options("Settings") | {"layouts", "shards"} >= set(stored)


@pytest.mark.parametrize(
    ("row", "commands"),
    [
        ("The main command, `check`, `merge`", ["golden golden", "target golden", "target absent"]),
        ("With `--part`", ["target golden --part 0/1 -o parts", None, "target golden --part 1/1 -o parts"]),
        ("`show`, `convert`", ["show target", None, "convert absent -o out"]),
        ("`msprobe`, `msaccucmp`", ["msprobe compare -tp target -gp golden", "msaccucmp convert -d absent", None]),
    ],
)
def test_exit_statuses(opdiff, row, commands):
    write_pair(three_ops(2), three_ops())
    cells = {first: others for first, *others in rows(PAGE, "Exit statuses")}[row]
    for status, (cell, command) in enumerate(zip(cells, commands, strict=True)):
        assert opdiff.run(*command.split()).status == status if command else not cell


def test_environment_variables():
    sources = [path for top in ("src", "python") for path in (ROOT / top).rglob("*") if path.suffix in (".cc", ".py")]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    used = re.findall(r'(?:getenv|Environment\w*|environ\.get)\("(\w+)"|"(OPDIFF_\w+)"', text)
    assert {first or second for first, second in used} == set(column(PAGE, "Environment variables"))


def test_headers_and_their_names():
    declared = {}
    for path in (ROOT / "include").rglob("*.h"):
        text = path.read_text().replace('__attribute__((visibility("default"))) ', "")
        text = text.replace("\ntypedef ", "\n").replace("\n#define ", "\nmacro ")
        found = re.findall(r"^(?:enum class|struct|class|enum|using) (\w+)|^\w[^(\n]* (\w+)(?:\(| =)", text, re.M)
        public = {kind or function for kind, function in found if "_internal_" not in (kind or function).lower()}
        declared[path.relative_to(ROOT / "include").as_posix()] = public
    assert declared == {names(header)[0]: set(names(own)) for header, own in rows(PAGE, "C++")}


def test_versions_of_the_stored_formats(opdiff):
    """The recorder's is in tests/python/test_public_names.py."""
    listed = {
        re.search(r"\[`?(.*?)`?\]", first)[1]: int(version) for first, version, *_ in rows(PAGE, "Stored formats")
    }
    write_pair(three_ops(), three_ops())
    assert listed["summary.json"] == listed["tensors.csv"] == opdiff.compare().summary["format"]
    opdiff.run("target", "golden", "--part", "0/1", "-o", "parts")
    assert (listed["A part"],) == struct.unpack_from("<I", Path("parts/part-0-of-1.opdiff").read_bytes(), 12)
    for name, kept in {"A part": "parts/format-{}.opdiff", "summary.json": "results/format-{}"}.items():
        assert all((DATA / kept.format(version + 1)).exists() for version in range(listed[name]))
    index = json.loads((DATA / "recording/step0/rank0/recording.json").read_text())
    assert listed["A recording"] == index["version"]


def keys_within(value):
    if isinstance(value, dict):
        return {*value, *keys_within(list(value.values()))}
    return {key for item in value for key in keys_within(item)} if isinstance(value, list) else set()


@pytest.mark.parametrize("case", CASES)
def test_keys_and_columns_of_the_results(opdiff, case):
    outcome = opdiff.run(*CASES[case](), "-o", "out", folder=Path("out"))
    summary = outcome.summary
    assert list(outcome.rows[0]) == column(RESULTS, "tensors.csv")
    assert summary.keys() == set(column(RESULTS, "summary.json"))
    assert summary["findings"][0].keys() == set(column(RESULTS, "A finding"))
    assert all(layout.keys() == set(column(RESULTS, "A layout")) for layout in summary["layouts"])
    assert keys_within(summary) <= set(names(read(RESULTS)))
