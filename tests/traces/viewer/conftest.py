import threading

import pytest
import trio

from tests.support.browser import CHROMIUM, WINDOW, open_browser
from tests.support.league import open_league


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with open_browser() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens an address. The test fails on any error in the page, or any request beyond it."""
    page, errors, requests, visited = browser.new_page(viewport=WINDOW), [], [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def visit(address):
        visited.append(address)
        page.goto(address)
        page.wait_for_selector("body[data-drawn]")
        return page

    visit.errors = errors
    yield visit
    page.close()
    assert not errors
    assert [url for url in requests if not url.startswith((*visited, "data:"))] == []


@pytest.fixture(scope="session")
def in_league():
    """Runs `perform(league)` on a thread of its own, since Playwright has a loop on this one."""

    def in_league(folder, perform):
        async def main():
            async with open_league(folder) as league:
                results.append(await perform(league))

        results = []
        thread = threading.Thread(target=trio.run, args=[main])
        thread.start()
        thread.join()
        return results[0]

    return in_league
