"""The lock that a live run holds, through which other processes follow it or ask it to stop.

A crash releases it too.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from frlm_protocol.atomic import write_private
from frlm_protocol.errors import UsageError
from frlm_traces.store import Store

WATCHED_FOR_S = 5


class RunLock:
    def __init__(self, store: Store, run: str) -> None:
        self._store = store
        self._run = run
        self._folder = store.home / "running"
        self._owner, self._live, self._news, self._stop = (
            self._folder / f"{run}.{part}" for part in ("owner", "live", "news", "stop")
        )
        self._watched = self._folder / f"{run}.watched"
        self._tied = store.home / "tied" / run  # apart from the rest, since backups need it

    @contextmanager
    def hold(self) -> Iterator[None]:
        with ExitStack() as held:
            with self._store.explained():
                self._folder.mkdir(exist_ok=True)
                self._own(held)
                live = held.enter_context(self._live.open("a"))
            # Onlookers test this second lock, so that a look never costs anyone the first.
            fcntl.flock(live, fcntl.LOCK_EX)
            self._stop.unlink(missing_ok=True)
            try:
                yield
            finally:
                for path in (self._news, self._stop, self._live, self._watched, self._owner):
                    path.unlink(missing_ok=True)

    def _own(self, held: ExitStack) -> None:
        while True:
            owner = held.enter_context(self._owner.open("a"))
            try:
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"run {self._run} is still going; follow it with `frlm attach {self._run}`"
                ) from None
            # The last owner removes the file as it ends, and a lock on that one keeps nobody out.
            if os.fstat(owner.fileno()).st_nlink:
                return

    def is_held(self) -> bool:
        try:
            with self._live.open() as live:
                fcntl.flock(live, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def post(self, news: bytes) -> None:
        # If the disk is full, it is for the journal to say so.
        with suppress(OSError):
            write_private(self._news, news, durable=False)

    def news(self) -> bytes | None:
        try:
            return self._news.read_bytes()
        except FileNotFoundError:
            return None

    def watch(self) -> None:
        """Says that a viewer is looking, for the next WATCHED_FOR_S."""
        if self.is_held():
            with self._store.explained():
                self._watched.touch()

    def is_watched(self) -> bool:
        try:
            return time.time() - self._watched.stat().st_mtime < WATCHED_FOR_S
        except FileNotFoundError:
            return False

    def tie(self) -> None:
        """Records that the run goes on only while a client follows it. This outlasts a crash."""
        with self._store.explained():
            self._tied.parent.mkdir(exist_ok=True)
            self._tied.touch()
            self._sync()

    def untie(self) -> None:
        with self._store.explained(), suppress(FileNotFoundError):
            self._tied.unlink()
            self._sync()

    def is_tied(self) -> bool:
        return self._tied.exists()

    def _sync(self) -> None:
        folder = os.open(self._tied.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def ask_to_stop(self) -> None:
        with self._store.explained():
            self._stop.touch()

    def is_asked_to_stop(self) -> bool:
        return self._stop.exists()


def asked_for(store: Store) -> set[str]:
    """The live runs that another process has watched or asked to stop, found in one look."""
    try:
        names = os.listdir(store.home / "running")  # noqa: PTH208
    except OSError:
        return set()
    return {name.partition(".")[0] for name in names if name.endswith((".watched", ".stop"))}
