"""A row of the table of routes."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from frlm.http.callers import Caller


class Operation(NamedTuple):
    name: str
    method: str
    path: str
    respond: Callable[[Request, Caller], Awaitable[Response]]
    summary: str
    gives: Any = None
    takes: Any = None
    status: int = 200
    events: tuple[Any, ...] = ()  # the data of its server-sent events
    errors: tuple[int, ...] = ()  # statuses other than those that every route or body can give
    resumes: bool = False  # by Last-Event-ID
    example: dict[str, Any] | None = None  # of a body
    query: Any = None  # the type of its query string
    takes_file: bool = False  # its body is any bytes
    media: tuple[str, ...] = ()  # what it gives that is not JSON
    owner_only: bool = False
