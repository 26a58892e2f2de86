"""The interface that every kind of sandbox has. One contract suite holds them all to it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol


class SandboxEnded(Exception):
    """The sandbox is gone. The message says why, in words that a root model can act on."""


class Sandbox(Protocol):
    """One confined runtime, which speaks the frames of `frlm_protocol.sessions`."""

    async def send(self, frame: bytes) -> None:
        """Raises SandboxEnded."""

    async def receive(self) -> bytes:
        """Raises SandboxEnded."""


class Sandboxes(Protocol):
    def start(
        self, readable: Sequence[str], cell_timeout_s: float
    ) -> AbstractAsyncContextManager[Sandbox]:
        """A fresh sandbox that may read the files named. Leaving the block destroys it.

        Raises SandboxError if none can start.
        """
