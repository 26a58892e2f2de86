"""Serves the routes with hypercorn, on the conductor's own loop."""

import logging
import os
import socket
from contextlib import suppress
from typing import cast

import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from hypercorn.typing import Framework
from starlette.types import ASGIApp

from frlm.home import split_address
from frlm.http.app import make_app
from frlm.http.callers import Front
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.tasks import background

log = logging.getLogger("frlm.conductor")

IDLE_S = 5.0
MAX_HEAD_BYTES = 16 * 2**10
UNREAD_S = 60
_RESTART_S = 0.5
_SWEEP_EVERY_S = 60


def bind(address: str) -> socket.socket:
    """Opens the socket. Call it before models load, so that a taken port is reported at once."""
    host, port = split_address(address, "--http")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {address}: {error}; give another --http") from error
    # Connections inherit this. hypercorn would wait for ever on a client that stops reading.
    if option := getattr(socket, "TCP_USER_TIMEOUT", None):
        listener.setsockopt(socket.IPPROTO_TCP, option, UNREAD_S * 1000)
    return listener


async def serve_http(listener: socket.socket, front: Front) -> None:
    app, config = make_app(front), Config()
    config.errorlog = logging.getLogger("frlm.http")
    config.include_server_header = False
    config.backlog = socket.SOMAXCONN
    config.keep_alive_timeout = IDLE_S
    config.h11_max_incomplete_size = MAX_HEAD_BYTES
    async with background() as nursery:
        nursery.start_soon(_keep_sweeping, front)
        await _keep_serving(listener, app, config)


async def _keep_sweeping(front: Front) -> None:
    while True:
        with suppress(StorageError):
            await trio.to_thread.run_sync(front.uploads.sweep)
        await trio.sleep(_SWEEP_EVERY_S)


async def _keep_serving(listener: socket.socket, app: ASGIApp, config: Config) -> None:
    while True:
        config.bind = [f"fd://{os.dup(listener.fileno())}"]  # hypercorn closes what it is given
        try:
            await serve(cast(Framework, app), config, mode="asgi")
        except Exception:
            # One connection's failure ends all of hypercorn, and must not end the runs as well.
            log.exception("the HTTP front failed, and is starting again")
        await trio.sleep(_RESTART_S)
