"""Headless Chromium, for pages that are files."""

import contextlib

from tests.support.programs import program

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    executable = program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=_QUIET) as browser,
    ):
        yield browser


@contextlib.contextmanager
def visiting(browser, file, address="", width=1280, height=900):
    """An open page, which must end with no script error, no breach of its policy and no request but its own."""
    trouble = []
    with browser.new_context(viewport={"width": width, "height": height}, offline=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(error.stack))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda sent: sent.url.startswith((file.as_uri(), "data:")) or trouble.append(sent.url))
        page.goto(file.as_uri() + address)
        assert trouble == []
        page.set_default_timeout(15_000)
        yield page
    assert trouble == []
