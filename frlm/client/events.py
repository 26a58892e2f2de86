"""What a client hears while a run goes on."""

from collections.abc import Callable
from dataclasses import dataclass

from frlm_protocol.control import Printed, Progress


@dataclass(frozen=True)
class Preparing:
    """A model is being downloaded or converted, or a context uploaded."""

    what: str
    done: int
    total: int


@dataclass(frozen=True)
class Started:
    run: str
    held_here: bool  # it needs this process, for its conductor or its own worker


@dataclass(frozen=True)
class Notice:
    text: str


Event = Preparing | Started | Progress | Printed | Notice
OnEvent = Callable[[Event], None]


def ignore(_event: Event) -> None:
    pass
