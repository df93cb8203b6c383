"""Runs the manual's commands on the inputs of examples/make_inputs.py, and follows its links.

A `console` block must show what its commands print, and those of an `sh` block must work. A block whose fence names a
file, as in ```yaml settings.yaml, is saved first. The blocks of one page share a folder.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks, expect, prose, read, section
from om_models import stand_in  # noqa: F401

from examples.make_inputs import write_inputs

# The commands of `sh` blocks that do not run here, and why. Their flags are still checked.
NOT_RUN = {
    r"^(apt-get|pip) install|^install -D": "Installs. ./dev test wheel and ./dev package do the same.",
    r"^cmake ": "Builds. CI uses those presets, and tests/api/install_test.sh installs the library.",
    r"^\./dev |build/(venv|release)/": "Is for contributors, and would start the tests from within a test.",
    r"\b(sbatch|srun) ": "Needs Slurm.",
    r" \./Qwen": "Needs that model. tests/python/test_model_folders.py runs a small one.",
    r"llama_cpp/|^\./record_llama ": "Needs llama.cpp and a model. test_tap_header.py tests the header that it uses.",
    r" --ray\b": "Needs a Ray cluster. tests/python/test_ray.py starts one.",
}
LANGUAGES = {"console", "sh", "python", "text", "yaml", "json", "cpp", "cmake"}


def commands(text):
    """One for each line, unless a backslash or a quote carries it on."""
    command = ""
    for line in text.splitlines(keepends=True):
        command += line
        try:
            if shlex.split(command.rstrip("\n"), comments=True):
                yield command.rstrip("\n")
        except ValueError:
            continue
        command = ""
    assert not command


def is_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


def shell(command):
    done = subprocess.run(
        ["bash", "-ec", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", timeout=300
    )
    assert done.returncode == 0 or re.search("^Different: ", done.stdout, re.M), f"{command}\n{done.stdout}"
    assert done.returncode in (0, 1), f"{command}\n{done.stdout}"
    return done.stdout


def check_flags(opdiff, command):
    for name in re.findall(r"^\./dev (\w+)", command):
        assert re.search(rf"^  {name}\b", read("dev"), re.M), command
    for words in re.findall(r"(?:^|[ '])opdiff ([^'#]*)", command.replace("\\\n", "")):
        known = re.findall(r"-[-\w]+", opdiff.run(*words.split()[:1], "--help").stdout)
        assert [word for word in words.split() if word.startswith("-") and word not in known] == [], command


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "inputs"
    write_inputs(folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if {"console", "sh"} & {b.language for b in blocks(page)}])
def test_the_commands_run(opdiff, inputs, page, monkeypatch):
    shutil.copytree(inputs, ".", copy_function=os.link, dirs_exist_ok=True)
    Path("examples").symlink_to(ROOT / "examples")
    programs = Path("home/.local/bin").resolve()
    programs.mkdir(parents=True)
    (programs / "opdiff").symlink_to(opdiff.path)
    monkeypatch.setenv("HOME", str(programs.parents[1]))
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    for block in blocks(page):
        if "." in block.label:
            Path(block.label).parent.mkdir(parents=True, exist_ok=True)
            Path(block.label).write_text(block.text, encoding="utf-8")
        elif block.language == "console":
            typed = re.findall(r"^\$ ((?:.*\\\n)*.*)", block.text, re.M)
            assert typed and all(map(is_run, typed)), block
            expect(block, "".join(f"$ {command}\n{shell(command)}" for command in typed))
        elif block.language == "sh":
            for command in commands(block.text):
                shell(command) if is_run(command) else check_flags(opdiff, command)


def test_each_reason_not_to_run_a_command_is_needed():
    typed = [c for page in PAGES for block in blocks(page) if block.language == "sh" for c in commands(block.text)]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, command) for command in typed)] == []


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes(page):
    assert "```" not in prose(page)
    for block in blocks(page):
        assert block.language in LANGUAGES, block
        assert block.language == "console" or not re.search(r"^\$ ", block.text, re.M), block


def test_the_index_has_every_page_and_each_guide_opens_with_real_output():
    assert set(re.findall(r"\((docs/[-\w]+\.md)\)", read("README.md").partition("## Manual")[2])) == set(PAGES[1:])
    guides = re.findall(r"\((docs/[-\w]+\.md)\)", section("README.md", "Guides"))
    assert guides
    for page in "README.md", *guides:
        first, *others = blocks(page)
        assert first.language == "console" or (first.language, others[0].label) == ("python", "output"), page


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), link
        assert not anchor or anchor in anchors(path), link
    for path in re.findall(r"[` ]((?:src|tests|scripts|bench|examples|include|python)/[-\w./]*)[` \n]", read(page)):
        assert (ROOT / path.rstrip(".")).exists(), path
