"""Keeps a deletion from freeing a blob between its being stored and a run's naming it."""

import fcntl
from typing import Self

import trio

from frlm_traces.store import Store

_RETRY_S = 0.02


class Pin:
    """No blob is freed while any process holds one. Leaving a `with` block lets go of it."""

    def __init__(self, store: Store) -> None:
        with store.explained():
            self._file = (store.home / "blobs.lock").open("a")

    def __enter__(self) -> Self:
        fcntl.flock(self._file, fcntl.LOCK_SH)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def __aenter__(self) -> Self:
        try:
            while not self._try(fcntl.LOCK_SH):
                await trio.sleep(_RETRY_S)
        except BaseException:
            self.release()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self._file.close()

    def exclude_others(self, *, wait: bool) -> bool:
        """Takes the lock alone, as a deletion must before it frees blobs. Gives whether it has."""
        if wait:
            fcntl.flock(self._file, fcntl.LOCK_EX)
        return wait or self._try(fcntl.LOCK_EX)

    def _try(self, mode: int) -> bool:
        try:
            fcntl.flock(self._file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
