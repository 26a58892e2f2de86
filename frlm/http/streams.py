"""Replies that take a while: server-sent events, and noticing that the client has left."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from frlm.http.replies import as_json, as_problem
from frlm_protocol.errors import FrlmError
from frlm_protocol.tasks import background

T = TypeVar("T")

KEEP_ALIVE_S = 10.0


class Emit(Protocol):
    async def __call__(self, data: object, **fields: object) -> None:
        """Sends `data` as JSON, unless it is a `str`. The fields are `event` and `id`."""


async def unless_left(receive: Receive, act: Callable[[], Awaitable[T]]) -> T | None:
    """Cancels `act`, and gives None, if the client leaves."""
    async with background() as nursery:

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

        nursery.start_soon(watch)
        return await act()
    return None


class EventStream(Response):
    """What `produce` emits. If it fails, the last event is an `error`."""

    media_type = "text/event-stream"

    def __init__(
        self,
        produce: Callable[[Emit], Awaitable[None]],
        on_left: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._produce = produce
        self._on_left = on_left
        # The second asks nginx to pass each event on as it comes.
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if await unless_left(receive, lambda: self._stream(send)):
            await send({"type": "http.response.body"})
        elif self._on_left:
            await self._on_left()

    async def _stream(self, send: Send) -> bool:
        async def write(text: str) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        async def emit(data: object, **fields: object) -> None:
            fields["data"] = data if isinstance(data, str) else as_json(data)
            await write("".join(f"{name}: {value}\n" for name, value in fields.items()) + "\n")

        async def keep_alive() -> None:
            while True:
                await trio.sleep(KEEP_ALIVE_S)
                await write(": keep-alive\n\n")

        async with background() as nursery:
            nursery.start_soon(keep_alive)
            try:
                await self._produce(emit)
            except FrlmError as error:
                await emit(as_problem(error).body, event="error")
        return True
