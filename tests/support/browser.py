"""Chromium, for the tests of pages."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "These tests need Chromium on PATH (Debian: chromium), or named in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def open_page(browser):
    """Fails the test if the page reports an error or asks for anything but itself."""
    contexts, trouble = [], []

    def open_it(path, **device):
        context = browser.new_context(offline=True, permissions=["clipboard-read"], **device)
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on(
            "request",
            lambda sent: not sent.url.startswith(path.as_uri()) and trouble.append(sent.url),
        )
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_it
    for context in contexts:
        context.close()
    assert trouble == []
