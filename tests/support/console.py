"""The console in Chromium, over a scripted model that can answer, label and fill in fields."""

import json
import re
import zlib
from contextlib import contextmanager

from tests.support.cli import WAIT_S, wait_until

PRICE = ("--price", "input=2,output=10")
WIDE, PHONE = {"width": 1360, "height": 860}, {"width": 360, "height": 740}
DOCUMENTS = {
    "lease.txt": "Office lease, 14 Harbour Street\n\n"
    + "".join(f"{n}. The tenant keeps room {n} in good repair.\n" for n in range(1, 60))
    + "\nEither party may end the lease with 90 days of written notice.\n\n"
    + "The monthly rent is 4200 euros, due on the first working day.\n",
    "cleaning.txt": "Cleaning contract\n\nThe offices are cleaned twice a week.\n\n"
    "The monthly fee is 650 euros.\n",
}
_SUBJECTS = (
    "The app crashes when I open the report for {}",
    "I was charged twice in {}, and would like a refund",
    "Export to PDF crashes on the figures for {}",
    "Could the dashboard start in {}?",
    "The invoice for {} has our old address",
    "Sync crashes since the update in {}",
)
_MONTHS = ("January", "March", "April", "June", "August", "October", "December")


def tickets(count):
    rows = (f'{n + 1},"{_SUBJECTS[n % 6].format(_MONTHS[n % 7])} (#{n + 1})"' for n in range(count))
    return "id,body\n" + "\n".join(rows) + "\n"


def reader(request):
    prompt = request.prompt
    if "Find these fields" in prompt:
        found = re.finditer(r"monthly \w+ is (\d+) euros", prompt)
        return json.dumps({"monthly": [{"quote": m[0], "value": int(m[1])} for m in found]})
    if "(#" in prompt:
        text = [line for line in prompt.splitlines() if "(#" in line][-1]
        return "bug" if "crashes" in text else "billing" if "charged" in text else "other"
    question = prompt.rpartition("Question: ")[2].partition("\n")[0]
    wanted = "The monthly rent" if "rent" in question else "Either party"
    if not (found := re.search(rf"{wanted}.*", prompt)):
        return str(zlib.crc32(prompt.encode()))
    marks = re.findall(r"\[P\d+\]", prompt[: found.start()])
    return f"{found[0]} {marks[-1] if marks else ''}"


def start_console(machine, *arguments):
    """Gives the conductor's process, and the link that signs its owner in."""
    process = machine.start("console", "--no-browser", *arguments)
    wait_until(lambda: process.out.endswith("\n") or process.poll() is not None, "the console")
    assert process.out, process.err
    return process, process.out.strip()


@contextmanager
def open_page(browser, link, **options):
    """Signed in. A script's error, a refusal by the policy or a request elsewhere fails."""
    context = browser.new_context(**{"viewport": WIDE, **options})
    page, faults, origin = context.new_page(), [], link.partition("#")[0]
    page.set_default_timeout(WAIT_S * 1000)
    page.on("pageerror", lambda error: faults.append(error.stack or str(error)))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(origin) or faults.append(sent.url))
    try:
        page.goto(link)
        page.wait_for_selector("nav a, .sign-in")
        yield page
        assert not faults
    finally:
        context.close()


def add_files(page, files):
    sent = [{"name": n, "mimeType": "text/plain", "buffer": t.encode()} for n, t in files.items()]
    page.locator("input[type=file]").first.set_input_files(sent)
    page.wait_for_selector(".files")
