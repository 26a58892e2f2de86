"""Puts the routes together. All but `/healthz` and the console's files need a caller."""

import trio
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from frlm.http import pages, sessions
from frlm.http.bodies import DiscardUnread
from frlm.http.callers import Caller, Front
from frlm.http.health import Health
from frlm.http.metrics import metrics
from frlm.http.openapi import description
from frlm.http.replies import Problem, as_problem, busy, reply
from frlm.http.routes import OPERATIONS
from frlm_protocol.errors import FrlmError

MAX_REQUESTS = 512

_OPEN = ("/healthz", "/")
_CONSOLE = "/console/"
# For whatever sets none of its own. No other site may show, embed or keep a reply.
_HEADERS = {
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def make_app(front: Front) -> ASGIApp:
    routes = [
        Route("/healthz", Health(front.registry.services).respond),
        Route("/", pages.console),
        Route(_CONSOLE + "{file}", pages.console),
        Route(_CONSOLE + "viewer/{file}", pages.shared_with_viewer),
        Route("/metrics", metrics),
        Route("/v1/openapi.json", lambda _request: reply(description())),
        *map(_route, dict.fromkeys(each.path for each in OPERATIONS)),
    ]
    errors = (FrlmError, HTTPException, Exception)
    app = Starlette(
        routes=routes,
        middleware=[Middleware(_RequireToken, front)],
        exception_handlers=dict.fromkeys(errors, _explain),
    )
    app.router.redirect_slashes = False  # behind a proxy, a redirect would lead away from TLS
    return DiscardUnread(_with_headers(app))


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        async def adding(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await app(scope, receive, adding)

    return respond


def _route(path: str) -> Route:
    """One for all of a path's methods, so that a 405 names them all."""
    by_method = {each.method: each for each in OPERATIONS if each.path == path}

    async def respond(request: Request) -> Response:
        method = "GET" if request.method == "HEAD" else request.method
        caller: Caller = request.auth
        if by_method[method].owner_only and not caller.is_owner:
            message = "only the conductor's owner may do that, signed in by `frlm console`"
            raise Problem(403, "owner_only", message)
        async with caller.noticing_revocation():
            return await by_method[method].respond(request, caller)

    # A model's name may hold a slash.
    return Route(path.replace("{model}", "{model:path}"), respond, methods=list(by_method))


async def _explain(_request: Request, error: Exception) -> Response:
    return as_problem(error).response()


class _RequireToken:
    """Leaves a `Caller` in `request.auth`. Nothing is cached, so revoking acts at once."""

    def __init__(self, app: ASGIApp, front: Front) -> None:
        self._app = app
        self._front = front
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if scope["type"] != "http" or path in _OPEN or path.startswith(_CONSOLE):
            return await self._app(scope, receive, send)
        try:
            scope["auth"] = await self._admit(HTTPConnection(scope))
        except FrlmError as error:
            return await as_problem(error).response()(scope, receive, send)
        self._requests += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests -= 1

    async def _admit(self, request: HTTPConnection) -> Caller:
        caller = await trio.to_thread.run_sync(sessions.admit, self._front, request)
        if self._requests >= MAX_REQUESTS:
            raise busy(f"{MAX_REQUESTS} requests at once")
        return caller
