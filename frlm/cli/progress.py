"""Live progress on stderr: bars on a terminal, and a line now and then anywhere else."""

import sys
import threading
import time
from collections import deque
from datetime import timedelta
from typing import TYPE_CHECKING, Self

import click

from frlm.cli.terminal import say
from frlm.client.events import Event, Notice, Preparing, Question, Started
from frlm.printable import inert
from frlm_protocol.control import Printed, Progress
from frlm_protocol.plurals import plural

if TYPE_CHECKING:
    import rich.progress

_QUIET_START_S = 0.5  # a run that ends sooner shows nothing, and never imports rich
_LINE_EVERY_S = 2.0  # at first; later, each line waits as long as the run has taken
_MOST_BETWEEN_LINES_S = 600.0
_RATE_OVER_S = 10.0


class Display:
    """Takes a run's events, from any thread."""

    def __init__(self) -> None:
        self.latest: Progress | None = None
        self.run: str | None = None
        self.printed = ""
        self.notices: list[str] = []
        self._started = time.monotonic()
        self._next_line = self._started + _QUIET_START_S
        self._last_line = ""
        self._samples: deque[tuple[float, int]] = deque()
        self._bars: rich.progress.Progress | None = None
        self._lock = threading.Lock()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None

    def __call__(self, event: Event) -> None:
        with self._lock:
            match event:
                case Preparing(what, done, total):
                    share = f"{done / total:.0%}" if total else ""
                    self._draw(what, done, total, share)
                    if done >= total:
                        self.close()
                case Progress():
                    self._warn(event)
                    self.latest = event
                    self._draw_run(event)
                case Question():
                    self.close()
                    event.go_on = _confirm(event.text)
                case Started(run):
                    self.run = run
                case Printed(text):
                    self.printed += text
                case Notice(text, at_once=True):
                    self.close()
                    say(text)
                case Notice(text):
                    self.notices.append(text)

    def preparing(self, what: str, done: int, total: int) -> None:
        self(Preparing(what, done, total))

    def _draw_run(self, progress: Progress) -> None:
        if (step := progress.indexing) and step.done < step.total and not progress.waiting:
            share = f"{step.done / step.total:.0%}"
            self._draw(f"Indexing {step.index}", step.done, step.total, share)
        else:
            figures = self._describe(progress)
            self._draw(f"run {progress.run}", progress.done, progress.total, figures)

    def _warn(self, progress: Progress) -> None:
        for warning in progress.warnings:
            if not (self.latest and warning in self.latest.warnings):
                self.close()
                say(f"Warning: {warning}")

    def _describe(self, progress: Progress) -> str:
        now, samples = time.monotonic(), self._samples
        samples.append((now, progress.done))
        while now - samples[0][0] > _RATE_OVER_S:
            samples.popleft()
        parts = [f"turn {progress.turns}"] if progress.turns else []
        if progress.total:
            parts.append(f"{progress.done:,}/{plural(progress.total, 'sub-query')}")
        if progress.failed:
            parts.append(f"{progress.failed:,} failed")
        if progress.usage.cost:
            parts.append(f"${progress.usage.cost:,.2f}")
        if progress.waiting:
            parts.append(progress.waiting)
        elif progress.total > progress.done > samples[0][1] and now > samples[0][0]:
            rate = (progress.done - samples[0][1]) / (now - samples[0][0])
            left = timedelta(seconds=round((progress.total - progress.done) / rate))
            parts.append(f"{rate:,.1f}/s")
            if samples[0][1]:  # the wait for the first answer holds a model's loading
                parts.append(f"{left} left")
        return ", ".join(parts)

    def _draw(self, what: str, done: int, total: int, figures: str) -> None:
        now, line = time.monotonic(), f"{what}: {figures}"
        if now < self._next_line:
            return
        if sys.stderr.isatty():
            self._bars = self._bars or _start_bars()
            self._bars.update(
                self._bars.task_ids[0],
                description=inert(what),
                completed=done,
                total=total or None,
                figures=inert(figures) or "running",
            )
        elif figures and line != self._last_line:
            wait_s = min(max(_LINE_EVERY_S, now - self._started), _MOST_BETWEEN_LINES_S)
            self._next_line, self._last_line = now + wait_s, line
            say(line)


def _confirm(question: str) -> bool:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        say(f"{question} There is no terminal to ask on, so the run stops.")
        return False
    try:
        return click.confirm(f"{inert(question)} Go on?", err=True)
    except click.Abort:
        return False


def _start_bars() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bars

    bars = Bars(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[figures]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.add_task("", figures="")
    bars.start()
    return bars
