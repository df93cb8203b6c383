"""Runs the Python examples of the manual. The blocks of one page share their names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/recording.md"])
def test_the_examples_run(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.M | re.S))
    assert blocks
    Path("examples").symlink_to(ROOT / "examples")
    names = {"__name__": "__main__"}
    for block in blocks:
        # With the page's own line numbers, for a traceback.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], ROOT / page, "exec"), names)
