"""The console in Chromium, against `frlm console` and workers in processes of their own."""

import csv
import re
import shlex

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, open_browser
from tests.support.cli import Machine
from tests.support.console import (
    DOCUMENTS,
    PHONE,
    PRICE,
    WIDE,
    add_files,
    open_page,
    reader,
    start_console,
    tickets,
)
from tests.support.model_server import model_server

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with open_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with model_server(reader) as server, Machine(tmp_path_factory.mktemp("console")) as machine:
        machine.server, machine.flags = server, ("--model", server.spec(), "--slots", 4, *PRICE)
        machine.process, _ = start_console(machine, "--http", "127.0.0.1:0", *machine.flags)
        yield machine


@pytest.fixture
def page(browser, site):
    with open_page(browser, site("console", "--no-browser").stdout.strip()) as page:
        yield page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def visit(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def drop(page, path):
    """As from a file manager, which a script in the page cannot imitate."""
    box, browser = page.locator(".drop").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
        browser.send("Input.dispatchDragEvent", event)


def check(page):
    """No fault of accessibility, and nothing wider than the window, in both themes and widths."""
    for scheme, size in (("dark", PHONE), ("light", WIDE)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)
        found = Axe().run(page, options={"iframes": False, "resultTypes": ["violations"]})
        assert not found.violations_count, found.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert not page.locator("main img[src=x]").count()


def test_ask_open_a_source_follow_up_compare_and_delete(page, site):
    assert "code" not in page.url
    for name, text in (DOCUMENTS | {".env": "KEY=1", f"{MARKUP}.txt": MARKUP}).items():
        site.write(f"contracts/{name}", text)
    drop(page, site.folder / "contracts")
    expect(page.locator(".files")).to_contain_text("Read 3 files")
    expect(page.locator(".files")).to_contain_text("contracts/.envSkipped: likely a secret")
    check(page)
    page.get_by_label("Question").fill("How much notice does it take to end the lease?")
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_contain_text("90 days")
    page.locator(".source").first.press("Enter")
    expect(page.locator("dialog mark")).to_contain_text("90 days of written notice")
    expect(page.locator("dialog mark")).to_be_in_viewport()
    check(page)
    page.keyboard.press("Escape")
    page.get_by_label("Question").fill(f"What is the monthly rent? {MARKUP}")
    page.keyboard.press("Enter")
    expect(page.locator(".answer").nth(1)).to_contain_text("4200")
    page.reload()
    expect(page.locator(".answer")).to_have_count(2)
    check(page)

    visit(page, "Runs")
    for number in (0, 1):
        page.get_by_role("checkbox").nth(number).check()
    check(page)
    press(page, "Compare")
    expect(page.frame_locator("iframe").locator("#difference")).to_contain_text("monthly rent")
    page.set_viewport_size({"width": 1280, "height": 720})
    viewer = page.frame_locator("iframe")
    expect(viewer.locator("#play")).to_be_in_viewport(ratio=1)
    above, below = (viewer.locator(each).bounding_box() for each in (".outcome", ".topology"))
    assert above["y"] + above["height"] < below["y"]
    with page.expect_download() as download:
        press(page, "Export run file")
    with Machine(site.folder / "elsewhere") as other:
        assert other("trace", "import", download.value.path()).returncode == 0
    check(page)
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    page.get_by_label("Search runs").fill("rent")
    expect(page.locator(".empty")).to_contain_text("No run matches")


def test_a_large_table_is_estimated_cancelled_resumed_corrected_and_run_again(page, site):
    visit(page, "Tables")
    add_files(page, {"tickets.csv": tickets(210)})
    page.get_by_label("Read", exact=False).and_(page.locator("select")).select_option("body")
    page.get_by_role("textbox", name="Labels").fill("bug, billing, other")
    check(page)
    press(page, "Start")
    expect(page.get_by_role("dialog")).to_contain_text("Calls210")
    site.server.delay_s = 60
    press(page.get_by_role("dialog"), "Start")
    expect(page.locator(".progress")).to_contain_text("0 of")
    press(page, "Cancel")
    site.server.delay_s = 0
    press(page, "Resume")
    expect(page.locator(".bars")).to_contain_text(
        re.compile(r"bug\s*105.*other\s*70.*billing\s*35")
    )
    for step, shown in (("Next", "51 to 100"), ("Previous", "1 to 50")):
        press(page, step)
        expect(page.locator(".pager")).to_contain_text(f"{shown} of 210 rows")
    page.get_by_label("label of row 5", exact=True).select_option("billing")
    page.get_by_role("button", name=re.compile(r"billing\s*36")).click()
    expect(page.locator(".pager")).to_contain_text("1 to 36 of 36 rows")
    for order in ("ascending", "descending"):
        press(page, "id")
        expect(page.locator("th[aria-sort]")).to_have_attribute("aria-sort", order)
    expect(page.locator("tbody td").first).to_have_text("206")
    check(page)
    with page.expect_download() as download:
        press(page, "Download CSV")
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [row["label"] for row in csv.DictReader(file)][4] == "billing"
    press(page, "Run again with the corrections")
    press(page.get_by_role("dialog"), "Start")
    expect(page.locator(".heading")).to_contain_text("learnt from 1 example")


def test_fields_are_filled_in_for_each_document(page, site):
    visit(page, "Tables")
    for name, text in DOCUMENTS.items():
        site.write(f"two/{name}", text)
    page.locator("input[webkitdirectory]").set_input_files(site.folder / "two")
    page.get_by_label("Extract fields").check()
    page.get_by_label("Field's name").fill("monthly")
    page.get_by_label("Field's type").select_option("number")
    check(page)
    press(page, "Start")
    expect(page.get_by_label("monthly of row 2")).to_have_value("4200")
    expect(page.locator("tbody")).to_contain_text("monthly fee is 650 euros")


def test_a_machine_is_invited_drained_and_revoked(page, site):
    visit(page, "Machines")
    press(page, "Invite a machine")
    check(page)
    press(page, "Make the invite")
    _, *command = shlex.split(page.get_by_role("textbox", name="The command").input_value())
    page.keyboard.press("Escape")
    worker = site.start(*command, "--model", site.server.spec(), "--name", MARKUP)
    row = page.get_by_role("row").filter(has_text="edge")
    expect(row).to_contain_text(MARKUP)
    press(page, f"Drain {MARKUP}")
    expect(row.locator(".badge")).to_have_text("drained")
    check(page)
    press(page, f"Revoke {MARKUP}")
    press(page, "Revoke")
    worker.wait_for("revoked")


def test_a_colleague_sees_only_their_own_and_is_out_when_removed(page, browser):
    visit(page, "People")
    check(page)
    press(page, "Add a person")
    page.get_by_label("Name", exact=True).fill("ana")
    page.get_by_label("Quota, USD a day", exact=True).fill("5")
    press(page, "Add")
    link = page.get_by_role("textbox", name="The link").input_value()
    token = page.get_by_role("textbox", name="The token").input_value()
    page.keyboard.press("Escape")
    with open_page(browser, link) as theirs:
        visit(theirs, "Runs")
        expect(theirs.locator(".empty")).to_contain_text("No runs yet")
        press(theirs, "Sign out")
        expect(theirs.get_by_role("heading", level=1)).to_have_text("Sign in to frlm")
        theirs.goto(link)
        expect(theirs.get_by_role("alert")).to_contain_text("has been used")
        check(theirs)
        theirs.get_by_label("Your token").fill(token)
        theirs.keyboard.press("Enter")
        theirs.wait_for_selector(".drop")
        add_files(theirs, DOCUMENTS)
        theirs.get_by_label("Question").fill("What is the monthly rent?")
        theirs.keyboard.press("Enter")
        expect(theirs.locator(".answer")).to_contain_text("4200")
        visit(page, "Spending")
        expect(page.locator(".bars").first).to_contain_text("ana")
        check(page)
        visit(page, "People")
        expect(page.locator("tbody")).to_contain_text("of $5.00")
        check(page)
        press(page, "Remove ana")
        press(page, "Remove")
        expect(theirs.get_by_role("alert")).to_contain_text("signed out")


def test_a_link_asks_before_it_changes_whose_the_page_is(page, site):
    site("users", "add", "bo")
    link = f"{page.url.partition('#')[0]}#code={site('token', '--user', 'bo').stdout.strip()}"
    page.goto(link)
    press(page, "Cancel")
    page.reload()
    expect(page.locator("#who")).to_have_text("Owner")
    page.goto(link)
    press(page, "Change account")
    expect(page.locator("#who")).to_have_text("bo")
    page.goto(f"{link}-used")
    expect(page.locator("#toast")).to_contain_text("You are still signed in")


def test_a_question_does_not_go_on_without_a_file_that_failed_to_arrive(page):
    add_files(page, DOCUMENTS)
    held = []
    page.route(re.compile("name=late"), lambda route: held.append(route))
    with page.expect_request(re.compile("name=late")):
        add_files(page, {"late.txt": "The monthly rent has doubled."})
    add_files(page, {"next.txt": "More."})
    page.get_by_label("Question").fill("What is the monthly rent?")
    page.keyboard.press("Enter")
    expect(page.locator(".composer")).to_have_attribute("aria-busy", "true")
    held[0].abort()
    expect(page.locator(".composer")).to_contain_text("Not all of the files arrived")
    expect(page.get_by_role("region", name="Files")).to_contain_text("Could not upload late.txt")


def test_only_counts_are_drawn_as_shares(page):
    answer = {"lease": {"year": 2024, "rent": 4200}, "counts": {"bug": 3, "other": 1}}
    draw = "async (it) => (await import('./console/outcome.js')).shown(it).textContent"
    assert page.evaluate(draw, answer) == "leaseyear2024rent4200countsbug375%other125%"


def test_a_page_goes_on_by_itself_after_a_restart(page, site):
    add_files(page, DOCUMENTS)
    site.server.delay_s = 60
    page.get_by_label("Question").fill("When may either party end the lease?")
    page.keyboard.press("Enter")
    expect(page.locator(".progress")).to_contain_text("so far")
    site.process.kill()
    expect(page.locator("#offline")).to_be_visible()
    site.server.delay_s = 0
    site.process, _ = start_console(site, *site.flags)
    expect(page.locator(".answer")).to_contain_text("90 days")
    expect(page.locator("#offline")).to_be_hidden()
