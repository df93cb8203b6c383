"""Fixtures that open report.html in Chromium. A test fails if its page logs anything, or asks for any other address."""

import pytest

from bench.browser import chromium, open_report, settle


@pytest.fixture(scope="session")
def window():
    with chromium() as browser:
        yield browser.new_context(offline=True, viewport={"width": 1280, "height": 900})


@pytest.fixture
def browse(window):
    """Gives a function that opens an outcome's report, at an address if one is given, and returns the page."""
    pages, troubles = [], []

    def open_page(outcome, address=""):
        report = outcome.folder / "report.html"
        page = window.new_page()
        pages.append(page)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("request", lambda asked: asked.url == report.resolve().as_uri() or troubles.append(asked.url))
        open_report(page, report, address)
        assert page.is_hidden("#trouble"), troubles
        return page

    yield open_page
    for page in pages:
        settle(page)
        page.close()
    assert troubles == []
