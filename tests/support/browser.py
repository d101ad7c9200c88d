"""A real browser, kept off the network."""

import os
import shutil
import threading
from contextlib import contextmanager, nullcontext

import pytest
from playwright.sync_api import sync_playwright

from milemark.cli.viewing import listen, open_viewer


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        assert not os.environ.get("CI"), "CI must install Chromium"
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=program, args=[only_loopback]) as browser:
            yield browser


@contextmanager
def open_page(url, browser=None):
    """Without a `browser` to share, it starts one."""
    with (
        nullcontext(browser) if browser else chromium() as own,
        own.new_page(viewport={"width": 1280, "height": 900}) as page,
    ):
        page.goto(url)
        yield page


@contextmanager
def watched_page(url, browser=None):
    """A page that must raise no error, and ask for nothing outside its own address."""
    faults = []
    with open_page("about:blank", browser) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(url) or faults.append(request.url)
        )
        page.goto(url)
        yield page
    assert faults == []


def drawn(page):
    """What the player's first canvas holds."""
    return page.locator("canvas").first.evaluate("canvas => canvas.toDataURL()")


@contextmanager
def serving(folder):
    with listen(open_viewer(folder), 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
