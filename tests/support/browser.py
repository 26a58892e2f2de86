"""Chromium, driven by Playwright, for the viewer's tests and benchmark."""

import base64
import re
import shutil
import zlib
from contextlib import contextmanager

from tests.support.cli import wait_until

CHROMIUM = shutil.which("chromium")
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
WINDOW = {"width": 1500, "height": 920}


@contextmanager
def open_browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def start_viewer(machine, run="last"):
    """Gives the page's address."""
    viewer = machine.start("trace", "view", run, "--no-browser")
    wait_until(lambda: viewer.out.endswith("\n") or viewer.poll() is not None, "the viewer")
    assert viewer.out, viewer.err
    return viewer.out.strip()


def texts_in(path):
    """The JSON of the steps' texts in an exported page, which holds them compressed."""
    packed = re.search(r'"texts":"([^"]*)"', path.read_text(encoding="utf-8"))[1]
    return zlib.decompress(base64.b64decode(packed)).decode()
