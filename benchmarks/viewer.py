"""Times the viewer in Chromium: opening a large run, and drawing frames while it is scrubbed.

    python -m benchmarks.viewer [--calls 100000] [--folder KEPT]

The run is a real one of 2,000 calls, by four workers with scripted models, whose spans are then
copied end to end up to that size. With --folder it is made only once. Processor time is that of
the server and the browser together, and means more than the clock's on a busy machine.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import trio

from tests.support.browser import WINDOW, open_browser, start_viewer
from tests.support.cli import Machine
from tests.support.league import batch, honest, open_league

OPENINGS = 3
REAL_CALLS = 2000
COPY = """
    INSERT INTO spans SELECT key + :ids, iif(name = 'SubQuery.Execute', parent + :ids, parent),
    cause, name, start_ns + :ns, end_ns + :ns, error, attributes, events, payloads FROM spans
    WHERE key <= :last AND name IN ('SubQuery.Submit', 'SubQuery.Execute', 'Receipt.Emit')
"""
# Moves the scrubber, or zooms, before each frame, and gives the times between frames.
FRAMES = """async (zooming) => {
  const scrubber = document.getElementById("scrubber"), gaps = [];
  let last = await new Promise(requestAnimationFrame);
  for (let frame = 0; frame < 100; frame++) {
    if (zooming) {
      const key = frame % 10 < 5 ? "w" : "s";
      document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    } else {
      scrubber.value = frame / 100;
      scrubber.dispatchEvent(new Event("input"));
    }
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


async def make_run(folder: Path, calls: int) -> None:
    async with open_league(folder) as league:
        await league.workers(*[honest] * 4, slots=64)
        await league.run(batch(REAL_CALLS), audit=0)
        ((last, ids, ns),) = league.store.query(
            "SELECT max(key), max(key) - min(key) + 1, max(end_ns) - min(start_ns) FROM spans"
        )
        with league.store.transaction() as db:
            for copy in range(1, calls // REAL_CALLS):
                db.execute(COPY, {"last": last, "ids": copy * ids, "ns": copy * ns})
            # The recorded totals are of the real calls alone. Without them the page counts spans.
            db.execute("UPDATE spans SET payloads = x'80' WHERE name = 'Run.Init'")


def processor_s() -> float:
    children = psutil.Process().children(recursive=True)
    return sum(sum(child.cpu_times()[:2]) for child in children)


def measure(folder: Path, calls: int) -> None:
    if not (folder / "home").exists():
        trio.run(make_run, folder, calls)
    with Machine(folder) as machine, open_browser() as browser:
        address, openings = start_viewer(machine), []
        page = browser.new_page(viewport=WINDOW)
        for _ in range(OPENINGS):
            page.goto("about:blank")
            started, used_s = time.monotonic(), processor_s()
            page.goto(address)
            page.wait_for_function("() => document.body.dataset.drawn")
            openings.append((time.monotonic() - started, processor_s() - used_s))
        print(f"calls drawn: {page.get_attribute('body', 'data-drawn')}")
        for clock_s, used_s in openings:
            print(f"opening: {clock_s:.2f} s, processor {used_s:.2f} s")
        for name in ("scrubbing", "zooming"):
            used_s = processor_s()
            gaps = page.evaluate(FRAMES, name == "zooming")
            used_ms = 1000 * (processor_s() - used_s) / len(gaps)
            median, worst = statistics.median(gaps), statistics.quantiles(gaps, n=20)[-1]
            print(
                f"{name}, a frame: median {median:.1f} ms, 95th percentile {worst:.1f} ms, "
                f"processor {used_ms:.1f} ms"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.folder or Path(scratch), arguments.calls)
