"""Ports for servers that cannot be given port 0."""

import itertools
import os
import socket
from contextlib import suppress

# Below the range that the system gives out by itself, so that no other test's socket can get one
# between its choice and its use, or while its server restarts. Each of xdist's workers has its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = range(11_000 + _WORKER, 32_000, 16)
_turns = itertools.count(os.getpid())


def free_port():
    for _ in _PORTS:
        port = _PORTS[next(_turns) % len(_PORTS)]
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")
