"""Which conductor a client uses: this home's, the one that it has joined, or one of its own."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from frlm import settings
from frlm.home import Home
from frlm.nodes.access import Access
from frlm_protocol.errors import FrlmError, LinkClosed, UsageError
from frlm_traces.store import Store

if TYPE_CHECKING:
    from frlm.client.client import Client
    from frlm.client.inputs import PathLike

_CONDUCTOR_WAIT_S = 10


@asynccontextmanager
async def connect(
    *, home: "PathLike | None" = None, no_sandbox: bool = False, here: bool = False
) -> AsyncIterator["Client"]:
    """A client of the conductor that is running in FRLM_HOME or was joined, or else of a new one.

    With `no_sandbox`, a new one runs programs unconfined. With `here`, a joined one is not used.
    While a conductor that you rely on is down, only a run with a `model` starts.
    """
    if not trio.lowlevel.in_trio_task():
        raise UsageError(
            "frlm.connect() runs under trio: use trio.run, or `%autoawait trio` in a notebook. "
            "frlm.ask and frlm.run work anywhere."
        )
    folder = Home(Path(home) if home else None)
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(folder.path))
        resident = folder.has_conductor()
        code = None if resident or here else folder.joined()
        if resident:
            access = await _resident_access(folder)
        elif code:
            access = Access.invited(code, folder.client_key())
        else:
            from frlm_worker.sandbox.process import open_sandboxes

            stack.push_async_callback(_prune_after_a_run, folder, store, _newest_run(store))

            # The sandbox's process warms up while this one imports the conductor and the client.
            sandboxes = await stack.enter_async_context(open_sandboxes(confined=not no_sandbox))
            from frlm.nodes.conductor import open_local

            _, access = await stack.enter_async_context(open_local(folder, store, sandboxes))
        from frlm.client.client import Client
        from frlm.client.orders import Where

        where = Where.THIS_HOME if resident else Where.ELSEWHERE if code else Where.THIS_PROCESS
        open_here = partial(connect, home=folder.path, no_sandbox=no_sandbox, here=True)
        yield Client(folder, store, access, where, open_here if code else None, keeps_rows=True)


def _newest_run(store: Store) -> object:
    return store.query("SELECT max(number) FROM runs")


async def _prune_after_a_run(home: Home, store: Store, before: object) -> None:
    """Only if a run was started, so that looking at old runs never deletes any."""
    with suppress(FrlmError):  # bad settings and a full disk have been reported by the run
        if any(settings.trace_bounds(home)) and _newest_run(store) != before:
            from frlm.pruning import prune_by_settings

            await trio.to_thread.run_sync(prune_by_settings, home)


async def _resident_access(home: Home) -> Access:
    from frlm_protocol.links.tls import Certificate
    from frlm_protocol.links.websocket import dial

    with trio.move_on_after(_CONDUCTOR_WAIT_S):
        while (listening := home.listening()) is None:
            await trio.sleep(0.05)
        key, pin = home.key(), Certificate.load(home.keys).pin
        return Access(partial(dial, listening.addresses[:1], pin), key, key.public)
    raise LinkClosed(f"the conductor in {home.path} is running but not listening; see its log")
