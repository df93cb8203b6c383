"""The README opens with real output."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_first_console_block_is_what_its_command_prints(opdiff, monkeypatch):
    monkeypatch.chdir(ROOT)
    block = re.search(r"^```console\n(.*?)^```", Path("README.md").read_text(encoding="utf-8"), re.M | re.S)[1]
    command, shown = block.split("\n", 1)
    assert command == "$ opdiff examples/demo/target examples/demo/golden"
    assert opdiff.run(*command.split()[2:]).stdout == shown
