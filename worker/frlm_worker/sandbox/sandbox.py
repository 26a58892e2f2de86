"""The interface that every kind of sandbox has. One contract suite holds them all to it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol


class SandboxEnded(Exception):
    """The sandbox is gone. The message says why, in words that a root model can act on."""


class SandboxLost(SandboxEnded):
    """The sandbox is gone, through no fault of its program."""


class Sandbox(Protocol):
    """One confined runtime, which speaks the frames of `frlm_protocol.sessions`."""

    kind: str
    passed_over: str  # why it is not of a kind that the user put before its own; or ""

    async def send(self, frame: bytes) -> None:
        """Raises SandboxEnded."""

    async def receive(self) -> bytes:
        """Raises SandboxEnded."""


class Sandboxes(Protocol):
    slots: int  # how many there may be at once

    @property
    def service(self) -> str | None:
        """The host name of the outside service that runs them, and so reads their text."""

    def start(
        self, readable: Sequence[str], cell_timeout_s: float
    ) -> AbstractAsyncContextManager[Sandbox]:
        """A fresh sandbox that may read the files named. Leaving the block destroys it.

        Raises SandboxError if none can start.
        """

    def start_workspace(self) -> AbstractAsyncContextManager[Sandbox]:
        """The same for one that speaks `frlm_protocol.workspaces`. Not every kind has them."""
