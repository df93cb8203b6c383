"""Reads what report.html holds, and what it shows in a browser."""

import base64
import json
import re
import zlib

from bench.browser import settle


def read_block(outcome, name):
    """The JSON of one of the page's blocks of data."""
    text = (outcome.folder / "report.html").read_text(encoding="utf-8")
    packed = re.search(f'data-block="{name}">([^<]*)<', text)[1]
    return json.loads(zlib.decompress(base64.b64decode(packed, validate=True)).split(b"\n", 1)[0])


def table_rows(page):
    """The cells of the rows that the table of tensors has drawn."""
    settle(page)
    return page.eval_on_selector_all(
        "#table .rows .row", "rows => rows.map(row => Array.from(row.children, cell => cell.textContent))"
    )


def tree_rows(page):
    """(level, state, label) of the rows that the tree has drawn."""
    settle(page)
    read = "row => [+row.ariaLevel, row.querySelector('.mark').ariaLabel, row.querySelector('.name').textContent]"
    return [tuple(row) for row in page.eval_on_selector_all("#tree .row", f"rows => rows.map({read})")]


def facts(page, selector):
    """The labels and texts of the lists of facts inside an element."""
    labels, texts = (page.locator(f"{selector} {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(labels, texts, strict=True))


def chosen(page):
    settle(page)
    return page.text_content("#operator h3 .name")
