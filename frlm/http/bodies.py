"""Request bodies: read within their limits, or thrown away."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypeVar

import msgspec
import trio
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from frlm.http.replies import Problem, busy, invalid, too_large
from frlm_protocol.schemas import MAX_SCHEMA_CHARS
from frlm_protocol.tasks import background

T = TypeVar("T")

# Decoding holds the GIL, and so the loop, even from a thread. These keep that to seconds, which
# the scheduler counts against no worker.
MAX_BODY_BYTES = 128 * 2**20
MAX_STRINGS = 500_000
MAX_HELD_BYTES = 256 * 2**20
STALL_S = 30.0
LINGER_S = 5.0

# A field of any shape has the type `Raw`, so that its size is known before it is decoded.
NULL = msgspec.Raw(b"null")
ABSENT = msgspec.field(default_factory=lambda: NULL)  # a plain default would go into the schema
Schema = Annotated[msgspec.Raw, msgspec.Meta(extra_json_schema={"type": ["object", "null"]})]


class Bodies:
    """A body counts as held from its first byte until its run has started."""

    def __init__(self) -> None:
        self._held_bytes = 0
        self._decoding = trio.CapacityLimiter(1)  # so that the loop runs between two

    @asynccontextmanager
    async def read(self, request: Request, shape: type[T]) -> AsyncIterator[T]:
        self._check(int(request.headers.get("content-length", 0)), 0)
        body, quotes, more = bytearray(), 0, True
        try:
            while more:
                piece, more = await next_piece(request)
                self._check(len(piece), len(body))
                body += piece
                self._held_bytes += len(piece)
                quotes += piece.count(b'"') - piece.count(b'\\"')
                if quotes > 2 * MAX_STRINGS:
                    raise too_large("a request", f"{MAX_STRINGS:,} JSON strings")
            yield await trio.to_thread.run_sync(_decode, body, shape, limiter=self._decoding)
        finally:
            self._held_bytes -= len(body)

    def _check(self, more_bytes: int, read_bytes: int) -> None:
        if read_bytes + more_bytes > MAX_BODY_BYTES:
            raise too_large("a request", f"{MAX_BODY_BYTES:,} bytes")
        if self._held_bytes + more_bytes > MAX_HELD_BYTES:
            raise busy(f"{MAX_HELD_BYTES:,} bytes of request bodies at once")


def parameters(request: Request, shape: type[T]) -> T:
    """The query string, as that type."""
    try:
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(f"{error!s:.500}. /v1/openapi.json describes the parameters") from None


def one_of(*values: object) -> msgspec.Meta:
    """Only for the description. The route refuses any other, with a better error than msgspec's."""
    return msgspec.Meta(extra_json_schema={"enum": list(values)})


def schema_in(raw: msgspec.Raw, param: str) -> dict[str, Any] | None:
    """Decodes a request's JSON Schema. A string is refused, since it would be taken for a path."""
    if len(raw) > MAX_SCHEMA_CHARS:
        raise invalid(f"a schema is at most {MAX_SCHEMA_CHARS:,} bytes; shorten it", param)
    if raw == NULL:
        return None
    try:
        return msgspec.json.decode(raw, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise invalid(f"{param} is to be a JSON Schema, as an object: {error}", param) from None


async def next_piece(request: Request) -> tuple[bytes, bool]:
    """The next bytes of a request's body, and whether more follow."""
    with trio.move_on_after(STALL_S):
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise invalid("the client left before the end of its body")
        return message["body"], message["more_body"]
    raise Problem(408, "timeout", f"the body stalled for {STALL_S:.0f} s; send it again")


def _decode(body: bytearray, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError) as error:
        raise invalid(f"{error!s:.500}. /v1/openapi.json describes the body") from None


class DiscardUnread:
    """Ends a reply that came before its request's body was read.

    Many clients send all of a body before they read a reply, and closing at once would reset them.
    hypercorn also cannot close a connection while its queue of unread pieces is full.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=list(scope.get("headers", ())))
        announced = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        unread = announced or scope.get("http_version") == "2"  # which need announce none

        async def noting() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def discard() -> None:
            while unread:
                await noting()

        async def lingering(message: Message) -> None:
            if unread and message["type"] == "http.response.start":
                await send({**message, "headers": [*message["headers"], (b"connection", b"close")]})
            elif (
                unread and message["type"] == "http.response.body" and not message.get("more_body")
            ):
                await send({**message, "more_body": True})
                with trio.move_on_after(LINGER_S):
                    await discard()
                async with background() as nursery:
                    nursery.start_soon(discard)
                    await send({"type": "http.response.body"})
            else:
                await send(message)

        await self._app(scope, noting, lingering)
