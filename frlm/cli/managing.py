"""For the commands that manage this machine's conductor: its users, invites and programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from frlm.cli.terminal import with_client
from frlm_protocol.errors import UsageError

if TYPE_CHECKING:
    from frlm.client.client import Client
    from frlm_traces.store import Store


@contextmanager
def conductors_store(*, changes: bool = True) -> Iterator["Store"]:
    """Opens this machine's store, or refuses if the machine uses another's conductor.

    With `changes`, a conductor that is running is told afterwards to read its records again.
    """
    from frlm.home import Home
    from frlm_traces.store import Store

    home = Home()
    if home.uses_joined_conductor():
        command = click.get_current_context().command_path.partition(" ")[2]
        raise UsageError(
            f"this machine has joined another's conductor; run `frlm {command}` on that machine"
        )
    with Store(home.path) as store:
        yield store
    if changes and home.has_conductor():
        with_client(reload)


async def reload(client: "Client") -> None:
    from frlm.client.orders import give
    from frlm_protocol.control import Done, Reload

    await give(client._access, Reload(), Done)
