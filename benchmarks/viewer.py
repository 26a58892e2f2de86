"""Times the viewer in Chromium: opening a large run, and drawing frames while it is scrubbed.

    python -m benchmarks.viewer [--calls 100000] [--folder KEPT]

The run is a real one, by four workers with scripted models. With --folder it is made only once.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import trio

from tests.support.browser import WINDOW, open_browser, start_viewer
from tests.support.cli import Machine
from tests.support.league import batch, honest, open_league

OPENINGS = 5
# Moves the scrubber, or zooms, before each frame, and gives the times between frames.
FRAMES = """async (zooming) => {
  const scrubber = document.getElementById("scrubber"), gaps = [];
  let last = await new Promise(requestAnimationFrame);
  for (let frame = 0; frame < 200; frame++) {
    if (zooming) {
      const key = frame % 10 < 5 ? "w" : "s";
      document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    } else {
      scrubber.value = frame / 200;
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
        await league.run(batch(calls), audit=0)


def measure(folder: Path, calls: int) -> None:
    if not (folder / "home").exists():
        trio.run(make_run, folder, calls)
    with Machine(folder) as machine, open_browser() as browser:
        address, openings = start_viewer(machine), []
        page = browser.new_page(viewport=WINDOW)
        for _ in range(OPENINGS):
            page.goto("about:blank")
            started = time.monotonic()
            page.goto(address)
            page.wait_for_function("() => document.body.dataset.drawn")
            openings.append(time.monotonic() - started)
        print(f"calls drawn: {page.get_attribute('body', 'data-drawn')}")
        print(f"opening, s: first {openings[0]:.2f}, median {statistics.median(openings):.2f}")
        for name in ("scrubbing", "zooming"):
            gaps = page.evaluate(FRAMES, name == "zooming")
            median, worst = statistics.median(gaps), statistics.quantiles(gaps, n=20)[-1]
            print(f"{name}, ms between frames: median {median:.1f}, 95th percentile {worst:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.folder or Path(scratch), arguments.calls)
