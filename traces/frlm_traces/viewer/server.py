"""Serves the page and one run's data, on loopback, to whoever has the token in its address."""

import secrets
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import hypercorn.trio
import msgspec
import trio
from hypercorn.config import Config
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from frlm_protocol.errors import FrlmError, UsageError
from frlm_protocol.tasks import open_nursery
from frlm_traces.analysis import diff, explain
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.run_lock import RunLock
from frlm_traces.spans import DAMAGE, SpanId, Spans
from frlm_traces.store import Store
from frlm_traces.viewer import details
from frlm_traces.viewer.span_columns import MAX_SPANS, read_columns

STATIC = Path(__file__).with_name("static")
MAX_BODY_BYTES = 16 * 2**20
_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class _Asked(msgspec.Struct):
    """The body of any request for data. Each route reads its own fields."""

    after: SpanId = 0
    again: Annotated[list[SpanId], msgspec.Meta(max_length=MAX_SPANS)] = []
    span: SpanId = 0
    text: Annotated[str, msgspec.Meta(max_length=1000)] = ""


async def serve(
    store: Store,
    run: str,
    port: int = 0,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serves until it is cancelled, and starts with the page's address. Raises UsageError."""
    run = Catalog(store).find(run).run
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise UsageError(
            f"cannot listen on port {port}: {error.strerror}; give another --port, or none"
        ) from error
    token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
    config = Config()
    config.bind, config.loglevel = [f"fd://{listener.detach()}"], "WARNING"
    cache = ColumnCache(store)
    app = _Guard(_application(store, run, token, cache), token, port)
    async with open_nursery() as nursery:
        await nursery.start(partial(hypercorn.trio.serve, cast(Any, app), config))
        task_status.started(f"http://{_LOOPBACK}:{port}/{token}/")
        # This is ready by the time a browser has started. If it fails, the page will be told why.
        with suppress(*DAMAGE):
            await trio.to_thread.run_sync(cache.read, Catalog(store).find(run), _Asked())


class ColumnCache:
    """Keeps the columns of one finished run, which changes only if it is resumed or amended."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._kept: tuple[object, bytes] = None, b""

    def read(self, entry: Entry, asked: _Asked) -> bytes:
        if entry.ended is None or asked.after:
            RunLock(self._store, entry.run).watch()
            return read_columns(self._store, entry, asked.after, asked.again)
        with self._lock:
            if self._kept[0] != (version := (entry.run, entry.ended, entry.result)):
                self._kept = version, read_columns(self._store, entry)
            return self._kept[1]


def data_routes(
    store: Store, run: str, cache: ColumnCache, client: str | None = None
) -> dict[str, Callable[[Request], Awaitable[Response]]]:
    """What the page posts to under `data/`. With a `client`, no other's run is named or read."""
    find = partial(Catalog(store).find, client=client)
    answers: dict[str, Callable[[Entry, _Asked], object]] = {
        "columns": cache.read,
        "span": lambda entry, asked: explain(Spans(store), entry.number, asked.span),
        "search": lambda entry, asked: details.matches(store, entry, asked.text),
        "runs": lambda entry, _asked: details.other_runs(store, entry, client),
        "diff": lambda entry, asked: diff(store, entry, find(asked.text).run),
    }
    return {name: _endpoint(store, run, answer) for name, answer in answers.items()}


def _application(store: Store, run: str, token: str, cache: ColumnCache) -> Starlette:
    routes = [
        Route(f"/data/{name}", endpoint, methods=["POST"])
        for name, endpoint in data_routes(store, run, cache).items()
    ]
    files = Mount("/", StaticFiles(directory=STATIC, html=True))
    return Starlette(routes=[Mount(f"/{token}", routes=[*routes, files])])


def _endpoint(
    store: Store, run: str, answer: Callable[[Entry, _Asked], object]
) -> Callable[[Request], Awaitable[Response]]:
    def respond(body: bytes) -> Response:
        try:
            found = answer(Catalog(store).find(run), msgspec.json.decode(body, type=_Asked))
        except (FrlmError, msgspec.DecodeError) as error:
            return PlainTextResponse(str(error), 400)
        except DAMAGE:
            return PlainTextResponse(f"a span cannot be read; see `frlm trace verify {run}`", 500)
        if isinstance(found, bytes):
            return Response(found, media_type="application/octet-stream")
        return Response(msgspec.json.encode(found), media_type="application/json")

    async def endpoint(request: Request) -> Response:
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                return PlainTextResponse(f"a request is at most {MAX_BODY_BYTES:,} bytes", 413)
        return await trio.to_thread.run_sync(respond, bytes(body))

    return endpoint


class _Guard:
    """The Host check keeps out a site whose name was pointed at loopback; the token, all others."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app = app
        self._token = token.encode()
        self._hosts = {f"{_LOOPBACK}:{port}", f"localhost:{port}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if scope["type"] != "lifespan" and not self._admits(scope):
            app = PlainTextResponse("Open the address that `frlm trace view` printed.", 403)
        await app(scope, receive, send_with_headers)

    def _admits(self, scope: Scope) -> bool:
        offered = scope["path"].removeprefix("/").partition("/")[0].encode()
        host = Headers(scope=scope).get("host")
        return host in self._hosts and secrets.compare_digest(offered, self._token)
