"""A resident conductor: it listens for nodes, directly and on relays, and serves HTTP."""

import ipaddress
import logging
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

import trio
from msgspec.structs import replace

from frlm.home import DEFAULT_PORT, Home, Listening, split_address
from frlm.nodes.conductor import open_local
from frlm.nodes.worker import OnPreparing, open_models
from frlm.pruning import prune_by_settings
from frlm_protocol.calls import TOOL_PREFIX
from frlm_protocol.embeddings import SMALL_MODEL
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.runs import Options
from frlm_protocol.tasks import background
from frlm_traces.staging import remove_unused
from frlm_traces.store import Store

log = logging.getLogger("frlm.conductor")

_MAX_ADDRESSES = 4
_PRUNE_EVERY_S = 300


async def serve_conductor(
    home: Home,
    listen: str | None,
    relays: tuple[str, ...],
    options: Options,
    on_preparing: OnPreparing,
    *,
    confined: bool,
    http: str | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    from frlm_protocol.links.tls import Certificate
    from frlm_protocol.links.websocket import serve
    from frlm_worker.sandbox.process import open_sandboxes

    if relays:
        from frlm_protocol.nostr.relay import check_urls

        check_urls(relays)
    with home.conducting(), Store(home.path) as store, _bind_http(http) as front:
        remove_unused(home.path)
        certificate = Certificate.load(home.keys)
        host, listeners = await _listen(home, listen)
        port = listeners[0].socket.getsockname()[1]
        addresses = tuple(_join(each, port) for each in _reachable(host))
        bound = front and front.getsockname()
        page = _join(_reachable(bound[0])[0], bound[1]) if bound else None
        listening = Listening(host, port, addresses, relays, confined, page)
        # A start that fails must not forget the models of the conductor before it.
        home.record(replace(listening, models=last.models if (last := home.listening()) else ()))
        async with (
            open_sandboxes(confined=confined) as sandboxes,
            open_models(options, on_preparing) as models,
            open_local(home, store, sandboxes, models, options.price) as (conductor, access),
            background() as nursery,
        ):
            home.record(listening)
            conductor.on_models = partial(_note_models, home)
            if front:
                log.info("serving http://%s", _join(*front.getsockname()[:2]))
            log.info("listening on %s, with its state in %s", _join(host, port), home.path)
            if relays:
                from frlm.nodes.relays import serve_relays

                nursery.start_soon(serve_relays, conductor, home.key(), relays)
            elif host == "localhost" or host.startswith(("127.", "::1")):
                log.info("only this machine can join; --listen 0.0.0.0:%d lets others", port)
            log.info("add a worker with: frlm worker $(frlm invite) --model SPEC")
            await conductor.registry.resume_unfinished()
            nursery.start_soon(_keep_pruning, home)
            if front:  # only now, or a caller could find its run interrupted
                from frlm.http.callers import Front
                from frlm.http.server import serve_http

                nursery.start_soon(
                    serve_http, front, Front(home, conductor.registry, access, confined)
                )
            nursery.start_soon(trio.to_thread.run_sync, on_ready)
            await serve(listeners, certificate, conductor.attend)


def _note_models(home: Home, names: list[str]) -> None:
    """So that, once this conductor is down, the embedded models do not answer in their place."""
    others = tuple(
        name for name in names if name != SMALL_MODEL and not name.startswith(TOOL_PREFIX)
    )
    with suppress(OSError, StorageError):  # a full disk must not turn a worker away
        if others and (listening := home.listening()) and not listening.models:
            home.record(replace(listening, models=others))


async def _keep_pruning(home: Home) -> None:
    while True:
        await trio.to_thread.run_sync(prune_by_settings, home, abandon_on_cancel=True)
        await trio.sleep(_PRUNE_EVERY_S)


async def _listen(home: Home, wanted: str | None) -> tuple[str, list[trio.SocketListener]]:
    from frlm_protocol.links.websocket import listen

    if wanted:
        host, port = split_address(wanted, "--listen")
        return host, await listen(host, port)
    # Workers look for a restarted conductor where their invites say.
    if last := home.listening():
        return last.host, await listen(last.host, last.port)
    with suppress(UsageError):
        return "127.0.0.1", await listen("127.0.0.1", DEFAULT_PORT)
    return "127.0.0.1", await listen("127.0.0.1", 0)


def _bind_http(address: str | None) -> AbstractContextManager[socket.socket | None]:
    if address is None:
        return nullcontext()
    from frlm.http.server import bind

    return bind(address)


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _reachable(host: str) -> list[str]:
    """The hosts that an invite should name for a conductor that listens on `host`."""
    if host not in ("0.0.0.0", "::"):
        return [host]
    import psutil

    family = socket.AF_INET6 if host == "::" else socket.AF_INET
    found = [
        ipaddress.ip_address(each.address)
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family == family
    ]
    usable = sorted((ip for ip in found if not ip.is_link_local), key=lambda ip: not ip.is_loopback)
    return [str(ip) for ip in usable[:_MAX_ADDRESSES]]
