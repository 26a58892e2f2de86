"""The page itself, in Chromium."""

import re
import threading

import pytest
import trio
from playwright.sync_api import expect

from frlm_traces.store import Store
from frlm_traces.viewer.standalone import page as standalone_page
from tests.support.browser import start_viewer
from tests.support.cli import Machine, wait_until
from tests.support.league import batch
from tests.support.model_server import model_server

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

MARKUP = '</script><!--<img src="planted.png" onerror="document.title=1"><b id="planted">'
PROGRAM = f"""
    set_context({MARKUP!r}, {MARKUP!r})
    print({MARKUP!r} + chr(0x202E))
    FINAL(llm_query_batched([query + str(n) for n in range(6)], verify="redundant"))
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory, in_league):
    """A machine with two runs, whose every text is markup, and the newer one's viewer."""

    async def perform(league):
        for name in ("a", "b"):
            await league.worker(name + MARKUP, lambda _: "reply " + MARKUP)
        for word in ("first", "second"):
            await league.run(PROGRAM, query=word + MARKUP, price=["job=0.25"])

    with Machine(tmp_path_factory.mktemp("viewer")) as machine:
        in_league(machine.folder, perform)
        yield machine, start_viewer(machine)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.parametrize("exported", [False, True])
def test_markup_stays_text_everywhere(finished, visit, exported):
    machine, address = finished
    if exported:
        path = machine.folder / "run.html"
        with Store(machine.home) as store:
            path.write_text(standalone_page(store, "last"), encoding="utf-8")
        address = path.as_uri()
    page = visit(address)
    expect(page.locator("#title")).to_have_text("second" + MARKUP)
    expect(page.locator("#turns pre.output").first).to_have_text(MARKUP + r"\u202e")
    expect(page.locator("#answer")).to_contain_text("reply </script><!--<img")
    press(page, "r")
    expect(page.locator("#slowest-calls")).to_contain_text(MARKUP)
    press(page, "b")
    expect(page.locator("#buffers pre")).to_contain_text(MARKUP)
    press(page, "/")
    page.keyboard.type("REPLY </script>\n")
    expect(page.locator("#matches mark").first).to_have_text("reply </script>")
    page.locator("#matches .card", has_text="answer").nth(5).locator("button").click()
    for text in (f"second{MARKUP}5", "reply " + MARKUP, "They agreed", "b" + MARKUP, "$0.50"):
        expect(page.locator("#inspector")).to_contain_text(text)
    assert page.locator("img, #planted").count() == 0
    assert page.title().startswith("frlm ")


def test_a_diff_shows_both_sides(finished, visit):
    page = visit(finished[1])
    press(page, "c")
    page.select_option("#rival", index=1)
    expect(page.locator("#difference")).to_contain_text("Cause: input")
    sides = page.locator("#difference .card").first.locator("mark")
    expect(sides).to_have_text(["second", "first"])

    other = page.input_value("#rival")
    page.goto("about:blank")
    page.goto(f"{finished[1]}#diff={other}")
    expect(page.locator("#difference .card").first).to_be_visible()


def test_a_click_on_the_timeline_gives_its_job(finished, visit):
    page = visit(finished[1])
    press(page, "4", "ArrowDown", "ArrowDown", "ArrowDown")
    expect(page.locator("#tip")).to_contain_text("attempt")
    tip, label = page.locator("#tip").bounding_box(), page.inner_text("#tip")
    page.reload()
    page.wait_for_selector("body[data-drawn]")
    page.mouse.click(tip["x"] - 11.5, tip["y"] - 14)
    expect(page.locator("#inspector")).to_contain_text("reply " + MARKUP)
    expect(page.locator("#tip")).to_contain_text(label.partition(": attempt")[0])


def test_it_works_by_keyboard(finished, visit):
    page = visit(finished[1])
    body = page.locator("body")
    press(page, "?")
    expect(page.locator("#help")).to_be_visible()
    press(page, "Escape", "t", "Home")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    expect(body).to_have_attribute("data-drawn", "0 of 0")
    press(page, " ")
    expect(body).to_have_attribute("data-drawn", "6 of 6")
    press(page, "End")
    firsts = ("root run", "Span|tokens sent", "Answered: 6 of 6", "program: cell", "latency")
    for key, first in zip("12345", firsts, strict=True):
        press(page, key, "ArrowRight")
        expect(page.locator("#tip")).to_contain_text(re.compile(first))
    press(page, "4", "ArrowDown", "ArrowDown")
    for number in range(6):
        expect(page.locator("#inspector")).to_contain_text(f"second{MARKUP}{number}")
        press(page, "ArrowRight")


def test_it_follows_a_run_in_another_process(machine, visit):
    release = threading.Event()

    async def held(request):
        while not release.is_set():
            await trio.sleep(0.02)
        return "late " + request.prompt

    with model_server(held) as server:
        program = machine.write("program.py", batch(5))
        run = machine.start("run", program, "--model", server.spec(), "--slots", "2", "--json")
        wait_until(lambda: server.requests)
        page = visit(start_viewer(machine))
        expect(page.locator("#status")).to_have_text("running")
        expect(page.locator("body")).to_have_attribute("data-drawn", "0 of 5")
        press(page, "4", "ArrowDown", "ArrowDown")
        expect(page.locator("#inspector")).to_contain_text("SubQuery.Submit, open")
        release.set()
        assert run.json()["status"] == "complete"
    expect(page.locator("#status")).to_have_text("complete")
    expect(page.locator("body")).to_have_attribute("data-drawn", "5 of 5")
    expect(page.locator("#inspector")).to_contain_text("late p 0")


def test_a_limit_has_a_card_among_the_steps(visit, tmp_path):
    with Machine(tmp_path) as machine, model_server() as server:
        program = machine.write("limited.py", batch(5))
        machine("run", program, "--model", server.spec(), "--max-calls", 2)
        page = visit(start_viewer(machine))
        expect(page.locator("#turns")).to_contain_text("the run reached --max-calls 2")
