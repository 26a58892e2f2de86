"""A node as a service, under whichever service manager the system has."""

import sys

from frlm.home import Home
from frlm.services.launchd import Launchd
from frlm.services.manager import Manager
from frlm.services.systemd import Systemd
from frlm_protocol.errors import LinkClosed, UsageError


def system_manager(*, system: bool = False) -> Manager:
    """With `system`, the one for the machine's own units, and not a user's."""
    if sys.platform != "darwin":
        return Systemd(system=system)
    if system:
        raise UsageError("--system is for systemd; on macOS, a service is its user's launchd agent")
    return Launchd()


def check_no_conductor(home: Home) -> None:
    """For a home with no conductor running. Raises LinkClosed if it is meant to have one."""
    managers = [Launchd()] if sys.platform == "darwin" else [Systemd(), Systemd(system=True)]
    for manager in managers:
        if manager.runs_in("conductor", home.path):
            raise LinkClosed(
                f"the conductor that is installed as a service in {home.path} is down; "
                f"see `{manager.logs('conductor')}`. A run that names a --model needs no conductor"
            )
    if (last := home.listening()) and last.models:
        raise LinkClosed(
            f"the conductor in {home.path}, which had {last.models[0]!r:.80}, is down. Start "
            "`frlm conductor`, or name a --model. To go back to the embedded models, delete "
            f"{home.path / 'conductor.json'}"
        )
