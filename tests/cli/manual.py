"""The pages of the manual, their fenced blocks and their tables."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*) ?(.*)\n((?s:.*?))^```\n", re.M)


@dataclass
class Block:
    page: str
    line: int
    language: str
    label: str  # What follows the language: the name of the file that the block shows, or "output".
    text: str


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def blocks(page):
    text = read(page)
    return [Block(page, text.count("\n", 0, found.start()) + 1, *found.groups()) for found in FENCE.finditer(text)]


def section(page, heading):
    """Up to the next heading of any level."""
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", prose(page), re.M | re.S)[1]


def rows(page, heading):
    """The cells of that section's table, without its titles."""
    lines = re.findall(r"^\|(?!-)(.*)\|\n(?!\|-)", section(page, heading), re.M)
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)] for line in lines]


def names(text):
    """Those in backticks."""
    return re.findall(r"`([^`\n]+)`", text)


def column(page, heading):
    return [name for first, *_ in rows(page, heading) for name in names(first)]


def interface_options(where):
    """The names of the flags that docs/interface.md also promises in "Python", or in "Settings"."""
    index = ["Flags", "Python", "Settings"].index(where)
    flags = [flag for row in rows("docs/interface.md", "The main command") if row[index] for flag in names(row[0])]
    return {flag[2:].replace("-", "_") for flag in flags}


def timeless(text):
    return re.sub(r"\d{14,}", "TIME", text)


def expect(block, text):
    """The block must hold this text. Under ./dev examples --update, it is given it."""
    if os.environ.get("OPDIFF_UPDATE_MANUAL") and timeless(text) != timeless(block.text):
        fence = f"```{block.language} {block.label}".rstrip()
        page = read(block.page).replace(f"{fence}\n{block.text}```", f"{fence}\n{text}```", 1)
        (ROOT / block.page).write_text(page, encoding="utf-8")
    elif timeless(text) != timeless(block.text):
        raise AssertionError(
            f"{block.page}:{block.line} shows\n\n{block.text}\nbut this is printed:\n\n{text}\n"
            "If that is right, run ./dev examples --update"
        )
