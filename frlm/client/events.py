"""What a client hears while a run goes on."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from frlm_protocol.control import Printed, Progress


@dataclass(frozen=True)
class Preparing:
    """A model is being downloaded or converted, scans read by OCR, or a context uploaded."""

    what: str
    done: int
    total: int


@dataclass(frozen=True)
class Started:
    run: str
    # For `--detach`: it needs this process, for its conductor, its own worker or `--out`.
    _held_here: bool = field(repr=False)


@dataclass
class Question:
    """The run waits to be told to go on. Unless `on_event` sets `go_on`, it stops.

    This one event is given on a thread of its own, so its handler may wait for a person.
    """

    text: str
    go_on: bool = False


@dataclass(frozen=True)
class Notice:
    text: str
    at_once: bool = False  # it is of no use once the run has ended


class RowsElsewhere(Notice):
    """The file that `out` names was kept as it was, and the run's rows are in another."""


Event = Preparing | Started | Progress | Printed | Question | Notice
OnEvent = Callable[[Event], None]


def ignore(event: Event) -> None:
    """For a caller who does not listen, and who must still not take an old table for the new."""
    if isinstance(event, RowsElsewhere):
        logging.getLogger("frlm").warning("%s", event.text)
