"""Times the console in Chromium: each screen's opening, and what an open one costs the conductor.

    python -m benchmarks.console [--workers 1000] [--runs 10000] [--seconds 20]

The workers are real, each with its own link, and idle. The runs are copies of one real run, shared
among 50 users and 30 days, each with 20 signed receipts. An opening is timed in the page, from
a reload until the frame after its content is there. Its processor time is the browser's and the
conductor's together, and means more than the clock's on a busy machine. The cost of an open page is
the conductor's processor time, less the mean of that with no page, just before and just after.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

import msgpack
import psutil

from benchmarks.scale import invites, processor_s
from frlm.home import Home
from frlm_conductor.people.users import Quota, add_user
from frlm_protocol.money import Receipt, Receipts
from frlm_traces.spans import keys_around, span_key
from frlm_traces.store import Store
from tests.support.browser import open_browser
from tests.support.cli import Machine
from tests.support.console import DOCUMENTS, PRICE, open_page, reader, start_console, tickets
from tests.support.model_server import model_server

OPENINGS, USERS, DAYS, RECEIPTS, TABLE_ROWS = 3, 50, 30, 20, 2000
SHOWN = """(selector) => new Promise(function look(resolve) {
  const drawn = document.querySelector(selector)
    ?? document.querySelector("iframe")?.contentDocument?.querySelector(selector);
  requestAnimationFrame(() => (drawn ? resolve(performance.now() / 1000) : look(resolve)));
})"""


def copy_run(machine: Machine, run: str, count: int) -> None:
    key, draw = Home(machine.home).key(), random.Random(0)
    with Store(machine.home) as store:
        teams = [Quota(team=f"team{n % 5}", team_nanos=None) for n in range(USERS)]
        users = [add_user(store, f"user{n}", quota) for n, quota in enumerate(teams)]
        workers = store.query("SELECT invite, name FROM members")
        ((number,),) = store.query("SELECT number FROM runs WHERE id = ?", run)
        with store.transaction() as db:
            for copy in range(count):
                name, user = f"{draw.getrandbits(48):012x}", draw.choice(users)
                back_s = DAYS * 86_400 * (1 - copy / count)
                new = db.execute(
                    "INSERT INTO runs (id, client, team, query, program, started, ended, spec, "
                    "result) SELECT ?1, ?2, ?3, query || ' ' || ?4, program, started - ?5, "
                    "ended - ?5, spec, result FROM runs WHERE number = ?6",
                    (name, user.id, user.team, copy, back_s, number),
                ).lastrowid
                db.execute(
                    "INSERT INTO spans SELECT key + ?, parent, cause, name, start_ns, end_ns, "
                    "error, attributes, events, payloads FROM spans "
                    "WHERE key > ? AND key < ? AND name != 'Receipt.Emit'",
                    ((new - number) << 32, *keys_around(number)),
                )
                receipts = [
                    Receipt(1, *draw.choice(workers), "scripted", 500, 5, 10**6, True, False)
                    for _ in range(RECEIPTS)
                ]
                data, signature = Receipts(
                    key.public, name, 1000, time.time() - back_s, receipts
                ).signed(key)
                packed = map(msgpack.packb, ({}, [], {"receipts": data, "signature": signature}))
                db.execute(
                    "INSERT INTO spans VALUES (?, 1, NULL, 'Receipt.Emit', 0, 0, NULL, ?, ?, ?)",
                    (span_key(new, 1000), *packed),
                )


def join_workers(machine: Machine, count: int, stack: ExitStack) -> None:
    command = [sys.executable, "-m", "benchmarks.crowd", "1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    host = stack.enter_context(subprocess.Popen(command, **pipes))
    stack.callback(host.kill)
    print(*invites(machine, count), file=host.stdin, flush=True)
    if host.stdout.readline() != "joined\n":
        raise SystemExit("some of the workers did not join")


def share_of_core(conductor: psutil.Process, page, address: str | None, seconds: float) -> float:
    if address:
        page.goto(address)
    used_s, began = processor_s(conductor), time.monotonic()
    page.wait_for_timeout(seconds * 1000)
    return (processor_s(conductor) - used_s) / (time.monotonic() - began)


def opening(conductor: psutil.Process, page, address: str, selector: str) -> tuple[float, float]:
    """By the clock, and in processor time."""

    def used_s() -> dict[int, float]:
        found = {conductor.pid: processor_s(conductor)}
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "chrom" in child.name():
                    found[child.pid] = processor_s(child)
        return found

    page.goto("about:blank")
    before = used_s()
    page.goto(address, wait_until="commit")
    clock_s = page.evaluate(SHOWN, selector)
    return clock_s, sum(now - before.get(pid, 0) for pid, now in used_s().items())


def measure(machine: Machine, workers: int, runs: int, seconds: float) -> None:
    with ExitStack() as stack:
        server = stack.enter_context(model_server(reader, record=False))
        flags = "--http", "127.0.0.1:0", "--model", server.spec(), *PRICE
        conductor = psutil.Process(start_console(machine, *flags)[0].pid)
        lease = machine.write("lease.txt", DOCUMENTS["lease.txt"])
        asked = machine.json("ask", "What is the monthly rent?", lease)["run"]
        rows = machine.write("tickets.csv", tickets(TABLE_ROWS))
        table = machine.json("ask", "About?", rows, "--labels", "bug,billing,other")["run"]
        join_workers(machine, workers, stack)
        copy_run(machine, asked, runs - 2)
        browser, link = stack.enter_context(open_browser()), machine("console", "--no-browser")
        page = stack.enter_context(open_page(browser, link.stdout.strip()))
        home = page.url.partition("#")[0]

        used_s = processor_s(conductor)
        page.goto(f"{home}#/spending")
        began = time.monotonic()
        page.wait_for_selector(".days", timeout=300_000)
        print(
            f"adding up the receipts, once after a start: {time.monotonic() - began:.1f} s, "
            f"processor {processor_s(conductor) - used_s:.1f} s"
        )
        print(f"{workers:,} workers, {runs:,} runs")
        idle = [share_of_core(conductor, page, "about:blank", seconds)]
        for screen, selector in {
            "ask": ".composer",
            f"ask/{asked}": ".source",
            "tables": ".segments",
            f"tables/{table}": "tbody tr",
            "runs": "tbody tr",
            f"runs/{asked}": "body[data-drawn]",
            "machines": "tbody tr",
            "people": "tbody tr",
            "spending": ".days",
        }.items():
            openings = [
                opening(conductor, page, f"{home}#/{screen}", selector) for _ in range(OPENINGS)
            ]
            clock_s, used_s = map(statistics.median, zip(*openings, strict=True))
            used_s -= idle[-1] * clock_s  # what the workers' links take meanwhile
            cost = share_of_core(conductor, page, None, seconds)
            idle.append(share_of_core(conductor, page, "about:blank", seconds))
            print(
                f"{screen:20} opens in {clock_s:.2f} s, processor {used_s:.2f} s; "
                f"open, {cost - statistics.mean(idle[-2:]):+.1%} of a core",
                flush=True,
            )
        print(f"with no page: {min(idle):.1%} to {max(idle):.1%} of a core")
        print(f"load average: {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores")


if __name__ == "__main__":
    from frlm.cli import tune_process

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    tune_process()
    with tempfile.TemporaryDirectory() as scratch, Machine(scratch) as machine:
        measure(machine, arguments.workers, arguments.runs, arguments.seconds)
