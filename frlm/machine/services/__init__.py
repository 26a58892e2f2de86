"""A node as a user's service, under whichever service manager the system has."""

import sys

from frlm.machine.services.launchd import Launchd
from frlm.machine.services.manager import Manager
from frlm.machine.services.systemd import Systemd


def system_manager() -> Manager:
    return Launchd() if sys.platform == "darwin" else Systemd()
