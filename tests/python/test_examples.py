"""Runs the Python examples of the manual. The blocks of one page share their names.

What a block prints must stand after it, in a block fenced as ```text output.
"""

from pathlib import Path

import pytest
from manual import PAGES, ROOT, blocks, expect

# What the blocks import that do not run here, and why. They are still compiled.
NOT_RUN = {"from msprobe": "Only the benchmarks install msprobe. examples/make_demo.py makes the same calls."}


@pytest.mark.parametrize("page", [page for page in PAGES if "python" in (block.language for block in blocks(page))])
def test_the_examples_run(page, capsys):
    Path("examples").symlink_to(ROOT / "examples")
    names = {"__name__": "__main__"}
    found = blocks(page)
    for block, following in zip(found, [*found[1:], None], strict=True):
        if block.language != "python":
            continue
        # With the page's own line numbers, for a traceback.
        code = compile("\n" * block.line + block.text, ROOT / page, "exec")
        if not any(words in block.text for words in NOT_RUN):
            exec(code, names)
        printed = capsys.readouterr().out
        if following and following.label == "output":
            expect(following, printed)
        else:
            assert printed == "", block
