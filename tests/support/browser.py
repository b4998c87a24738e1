"""Headless Chromium, with pages that may ask only one server and log no error."""

import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_PROGRAM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

needs_chromium = pytest.mark.skipif(_PROGRAM is None, reason="there is no Chromium on PATH")
expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=_PROGRAM, args=_QUIET)) as browser,
    ):
        yield browser


@contextmanager
def watched_page(browser, url):
    troubles, asked = [], []
    with closing(browser.new_page()) as page:
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("console", lambda said: troubles.append(said.text))
        yield page
    assert not [each for each in troubles if "Failed to load" not in each]
    assert all(each.startswith((url, "data:")) for each in asked)
