"""Headless Chromium, for the console that the real `drover` serves."""

import shutil
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import PATIENCE

BROWSERS = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
]


@pytest.fixture(scope="package")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path and sys.platform == "darwin":
        pytest.skip("Chromium is not installed")
    assert path, "Chromium is not on PATH; `make test` installs it"
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A fresh profile. An uncaught error fails the test, as does anything that the security policy had to block."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        faults = []
        context.on("weberror", lambda it: faults.append(str(it.error)))
        context.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
        yield context.new_page()
        assert faults == []
