"""What the page says of runs that were checked, stopped or resumed, in Chromium."""

import re
import signal
import threading

import pytest
import trio
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from frlm_traces.store import Store
from frlm_traces.viewer.standalone import page as standalone_page
from tests.promises.releases import RELEASES, unpack
from tests.support.browser import start_viewer
from tests.support.cli import Machine, wait_until
from tests.support.league import batch, honest, liar
from tests.support.model_server import Answer, error, model_server
from tests.support.roots import cell, question_of

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

WORKERS = [f"gpu-node-eu-west-rack-seventeen-1{letter}" for letter in "ab"]
CHECKED = """
    llm_query_batched([f"p {n}" for n in range(4)], verify="attested")
    llm_query_batched([("Read it.", "filler " * 3000 + "late " + "needle")])
    cite(chunks()[0], "expired")
    set_context("notes", 1)
    FINAL("A record expired in Zürich.")
"""
DRAWN_TEXTS = """
    window.drawn = new Set();
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
      drawn.add(`${this.canvas.id}|${text}`);
      fillText.call(this, text, ...rest);
    };
"""


def exported(machine, run="last"):
    path = machine.folder / f"{run}.html"
    with Store(machine.home) as store:
        path.write_text(standalone_page(store, run), encoding="utf-8")
    return path.as_uri()


def cards(page, panel="turns"):
    titles = page.locator(f"#{panel} .card > button")
    return titles.evaluate_all("(all) => all.map((it) => it.firstChild.textContent)")


def look_for(page, text):
    page.click("[aria-controls=search]")
    page.fill("#needle", text)
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_contain_text("Matches")
    return page.inner_text("#matches")


@pytest.fixture(scope="module")
def checked(tmp_path_factory, in_league):
    """A liar, an honest worker and a validator. Before it ran the program with a line less."""

    async def perform(league):
        await league.worker(WORKERS[1], honest, slots=1)
        await league.validator()
        options = {"text": "A record expired.", "price": ["job=0.01"], "no_cache": True}
        await league.run(CHECKED.replace('    set_context("notes", 1)\n', ""), **options)
        await league.worker(WORKERS[0], liar, slots=1)
        return await league.run(CHECKED, query="What happened?", **options)

    with Machine(tmp_path_factory.mktemp("checked")) as machine:
        result = in_league(machine.folder, perform)
        yield machine, start_viewer(machine), result


def test_the_answer_its_sources_and_the_totals_come_first(checked, visit):
    _, address, result = checked
    page = visit(address)
    expect(page.locator("main > :first-child #answer")).to_have_text(result.answer)
    expect(page.locator("#sources")).to_contain_text("expired")
    expect(page.locator("#totals")).to_contain_text("5 of 5 answered")
    expect(page.locator("#totals")).to_contain_text(f"{result.usage.calls} calls")


def test_the_liar_is_ranked_and_its_check_stands_under_its_reply(checked, visit):
    page = visit(checked[1])
    page.keyboard.press("r")
    expect(page.locator("#rejected-workers button")).to_have_text([WORKERS[0]])
    costs = page.locator("#dearest-calls td:last-child").all_inner_texts()
    assert costs == sorted(costs, reverse=True)
    assert costs[0] > costs[-1]
    page.click("#rejected-workers button")
    lie, truth = (page.locator("#inspector .card", has_text=name).first for name in WORKERS)
    expect(lie.locator(".badge")).to_have_text(["rejected", "failed"])
    expect(truth.locator(".badge")).to_have_text(["upheld", "passed"])


def test_served_and_exported_pages_find_the_same(checked, visit):
    machine, address, _ = checked
    found = []
    for each in (address, exported(machine)):
        page = visit(each)
        found.append([look_for(page, text) for text in ("ZÜRICH", "7", "(f", "late NEEDLE")])
        expect(page.locator("#inspector mark")).to_have_text("late needle")
        expect(page.locator("#inspector mark")).to_be_in_viewport()
    assert found[0] == found[1]
    assert "Matches: 0" not in found[0][0]


def test_a_diff_marks_only_the_line_that_was_added(checked, visit):
    page = visit(checked[1])
    page.keyboard.press("c")
    expect(page.locator("#rival option").last).to_contain_text(re.compile(r"complete · \d+ calls"))
    page.select_option("#rival", index=1)
    marks = page.locator("#difference .card", has_text="the program").locator("mark")
    expect(marks).to_have_text(['set_context("notes", 1)'])


def test_a_small_window_keeps_names_apart_and_focus_in_place(checked, visit):
    page = visit(checked[1])
    page.set_viewport_size({"width": 1280, "height": 720})
    page.add_init_script(DRAWN_TEXTS)
    page.keyboard.press("t")
    page = visit(checked[1])
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    for canvas in ("topology", "flow", ""):  # Pulse and Heat draw their names off the page
        names = [it for it in page.evaluate("[...drawn]") if it.startswith(f"{canvas}|g")]
        assert {name[-1] for name in names} == {"a", "b"}

    page.set_viewport_size({"width": 1280, "height": 640})  # so that Pulse scrolls
    for key in ("4", "ArrowDown", "Shift+ArrowDown", "i"):
        page.keyboard.press(key)
    expect(page.locator("#inspector")).to_be_focused()
    for part in (".pulse h2", ".pulse .head", "#answer"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.9)
    for key in ("Escape", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#tip")).to_contain_text("validator: attempt")

    for key in ("3", "ArrowDown", "Home"):
        page.keyboard.press(key)
    expect(page.locator("#tip")).to_have_text("Answered: 0 of 5")


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 380)])
def test_it_is_accessible(checked, visit, theme, width):
    page = visit(checked[1])
    page.set_viewport_size({"width": width, "height": 720})
    page.emulate_media(color_scheme=theme)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert (found := Axe().run(page)).violations_count == 0, found.generate_report()
    page.keyboard.press("r")
    page.click("#rejected-workers button")
    expect(page.locator("#inspector .badge").first).to_be_visible()
    assert (found := Axe().run(page)).violations_count == 0, found.generate_report()


def test_a_failed_poll_is_tried_again(checked, visit):
    page = visit(checked[1])
    page.route("**/data/columns", lambda route: route.abort())
    expect(page.locator("#notice")).to_contain_text("Trying again")
    page.unroute("**/data/columns")
    expect(page.locator("#notice")).to_be_hidden()
    visit.errors[:] = [each for each in visit.errors if "ERR_FAILED" not in str(each)]


FIRST_REPLY = 'Like so:\nline two\n```json\n{"a": 1}\n```\n' + cell("print('one `` two')")
REPLIES = FIRST_REPLY, cell(batch(6).replace("FINAL", "print")), cell("FINAL(len(context))")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "crash"])
def test_a_resumed_run_is_one_story(machine, visit, stop):
    release = threading.Event()

    async def script(request):
        if request.body["model"] == "root":
            return REPLIES[sum(each["role"] == "assistant" for each in request.messages)]
        while request.prompt > "p 1" and not release.is_set():
            await trio.sleep(0.02)
        return "fine"

    with model_server(script) as server:
        models = "--root", server.spec("root"), "--model", server.spec(), "--slots", 2
        run = machine.start("ask", "How long?", machine.write("a.txt", "text"), *models)
        wait_until(lambda: len(server.requests) >= 6)
        page = visit(start_viewer(machine))
        expect(page.locator("#totals")).to_contain_text("2 of 6 answered, 4 waiting")
        snapshot = exported(machine)
        run.send_signal(stop)
        run.wait()
        expect(page.locator("#answer")).to_contain_text(re.compile("interrupted|cancelled"))
        expect(page.locator("body")).to_have_attribute("data-drawn", "2 of 6")
        release.set()
        result = machine.json("resume", "last")

    expect(page.locator("#answer")).to_have_text("4")
    expect(page.locator("#totals")).to_contain_text("6 of 6 answered")
    expect(page.locator("#totals")).to_contain_text(f"{result['usage']['calls']} calls")
    assert cards(page) == [
        *("Turn 1", "Cell 1, of turn 1", "Turn 2", "Cell 2, of turn 2"),
        *("Resumed", "Cell 2, of turn 2", "Turn 3", "Cell 3, of turn 3"),
    ]
    assert page.locator("#turns pre").first.text_content() == FIRST_REPLY
    for key in ("1", "ArrowDown", "Shift+ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator("#tip")).to_contain_text(re.compile(r"local: .* done, 0 failed"))

    times = [visit(snapshot).inner_text("#time") for _ in range(2)]
    assert times[0] == times[1]
    expect(page.locator("#notice")).to_contain_text("as it stood")


def test_a_run_that_stopped_early_says_why(machine, visit):
    def script(request):
        if request.body["model"] == "root":
            return error(401, "bad key")
        return Answer("fine", hang=request.prompt > "p 1")

    with model_server(script) as server:
        program, model = machine.write("five.py", batch(5)), ("--model", server.spec())
        machine("run", program, *model, "--timeout", 1)
        page = visit(exported(machine))
        expect(page.locator("#answer")).to_contain_text("Stopped by --timeout")

        machine("run", program, *model, "--quorum", 0.4)
        machine("trace", "export", "--out", "run.htm")
        page = visit((machine.folder / "run.htm").as_uri())
        expect(page.locator("#totals")).to_contain_text(re.compile(r"2 of 5 answered.*3 cancelled"))
        expect(page.locator("body")).to_have_attribute("data-drawn", "2 of 5")

        machine("ask", "Why?", program, "--root", server.spec("root"))
        page = visit(exported(machine))
        for part in ("#answer", "#turns .card"):
            expect(page.locator(part).first).to_contain_text("(401)")
        assert "Matches: 0" not in look_for(page, "(401)")


def test_a_buffer_says_whose_it_is(machine, visit, in_league):
    def root(request):
        more = "rlm_query('Deeper?')" if question_of(request) == "Top?" else "len(context)"
        return cell(f"set_context('notes', query); FINAL({more})")

    with model_server(root) as server:
        options = {"text": "text", "root": server.spec()}
        in_league(machine.folder, lambda league: league.client.ask("Top?", **options))
    page = visit(exported(machine))
    page.keyboard.press("b")
    owners = ["Of the root run", re.compile(r"Of child run \d+: Deeper\?")]
    expect(page.locator("#buffers .card .quiet")).to_have_text(owners)


def test_heat_and_ranks_give_the_slower_of_two_slow_jobs(machine, visit, in_league):
    async def perform(league):
        await league.worker("a", trusted=True)
        await league.run(batch(9))
        keys = league.store.query("SELECT key FROM spans WHERE name = 'SubQuery.Execute'")
        ((end_ns,),) = league.store.query("SELECT min(start_ns) + 100000000000 FROM spans")
        with league.store.transaction() as db:
            for (key,), seconds in zip(keys, (20, 50, *[1] * 7), strict=True):
                times = end_ns - seconds * 10**9, end_ns
                db.execute("UPDATE spans SET start_ns = ?, end_ns = ? WHERE key = ?", (*times, key))
                call = "UPDATE spans SET end_ns = ? WHERE key = (SELECT key >> 32 << 32 | parent"
                db.execute(f"{call} FROM spans WHERE key = ?)", (end_ns, key))

    in_league(machine.folder, perform)
    page = visit(exported(machine))
    for key in ("r", "5", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#tip")).to_have_text("a, latency: 50.00 s")
    times = page.locator("#slowest-calls td:nth-child(2)")
    expect(times).to_have_text(["50.00 s", "20.00 s", *["1.00 s"] * 7])


def test_a_run_of_the_first_release_opens_and_says_what_it_lacks(machine, visit):
    run, result = next(iter(unpack(RELEASES[0], machine.folder)["runs"].items()))
    page = visit(exported(machine, run))
    expect(page.locator("#answer")).to_contain_text("ATTEST IT.")
    expect(page.locator("#sources")).to_contain_text("outages.txt:1")
    expect(page.locator("#totals")).to_contain_text(f"{result['usage']['calls']} calls")
    expect(page.locator("#totals")).to_contain_text("0.1.0 did not keep")
    look_for(page, "quote it")
    page.locator("#matches .card", has_text="prompt").first.locator("button").click()
    expect(page.locator("#inspector")).to_contain_text("They agreed")
    assert page.locator("#inspector .verdict").count() == 0
