"""Turns a run's events into MCP's progress notifications."""

from collections.abc import Awaitable, Callable

import trio

from frlm.client.events import Event, Notice, Preparing, Question, Started
from frlm_protocol.control import Printed, Progress

Report = Callable[[float, float | None, str], Awaitable[None]]

_EVERY_S = 0.25
_HEARTBEAT_S = 5  # a client may give up on a call that has gone quiet
_NUDGE = 1e-6  # MCP wants each notification's figure above the last


class Listener:
    """Takes a run's events, from any thread."""

    def __init__(self, on_started: Callable[[str], None]) -> None:
        self.run: str | None = None
        self.printed = ""
        self.notices: dict[str, None] = {}
        self._on_started = on_started
        self._state = (0, 0, "reading the files")

    @property
    def progress(self) -> str:
        return self._state[2]

    def __call__(self, event: Event) -> None:
        match event:
            case Started(run):
                self.run = run
                self._on_started(run)
            case Preparing(what, done, total):
                self._state = (0, 0, f"{what}: {done / total:.0%}" if total else what)
            case Progress():
                self.notices |= dict.fromkeys(event.warnings)
                self._state = (event.done, event.total, _describe(event))
            case Printed(text):
                self.printed += text
            case Notice(text):
                self.notices[text] = None
            case Question(text):
                self.notices[f"{text} Only the user can allow that, so the run stopped."] = None

    async def keep_reporting(self, report: Report) -> None:
        figure, told, due = -_NUDGE, None, 0.0
        while True:
            if self._state != told or trio.current_time() >= due:
                done, total, message = told = self._state
                figure, due = max(done, figure + _NUDGE), trio.current_time() + _HEARTBEAT_S
                await report(figure, max(total, figure) if total else None, message)
            await trio.sleep(_EVERY_S)


def _describe(progress: Progress) -> str:
    step = progress.indexing
    parts = [
        f"run {progress.run}",
        progress.turns and f"turn {progress.turns}",
        progress.total and f"{progress.done:,}/{progress.total:,} sub-queries",
        step and step.done < step.total and f"indexing {step.done / step.total:.0%}",
        progress.waiting,
    ]
    return ", ".join(str(part) for part in parts if part)
