"""Opens a report in Debian's Chromium, for the benchmark, the tests and the README's picture."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright  # type: ignore[import-not-found, unused-ignore]


@contextmanager
def chromium() -> Iterator[Any]:
    """OPDIFF_CHROMIUM names another program. None is ever downloaded."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("OPDIFF_CHROMIUM", "/usr/bin/chromium"),
            args=["--disable-background-networking"],
        )
        yield browser
        browser.close()


def open_report(page: Any, report: Path, address: str = "") -> None:
    """Returns once the page has drawn all of itself."""
    page.goto(report.resolve().as_uri() + address)
    page.wait_for_selector("body[data-ready]", state="attached")
    settle(page)


def settle(page: Any) -> None:
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
