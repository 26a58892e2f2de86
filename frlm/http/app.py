"""Puts the routes together. `/healthz` is open, and every other lies behind a bearer token."""

import trio
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from frlm.http.bodies import DiscardUnread
from frlm.http.callers import Caller, Front
from frlm.http.health import Health
from frlm.http.metrics import Metrics
from frlm.http.openapi import description
from frlm.http.replies import as_problem, busy, reply, unauthorized
from frlm.http.routes import OPERATIONS
from frlm_conductor.nodes.tokens import identify
from frlm_protocol.errors import FrlmError

MAX_REQUESTS = 512

_OPEN = "/healthz"


def make_app(front: Front) -> ASGIApp:
    routes = [
        Route(_OPEN, Health(front.registry.services).respond),
        Route("/metrics", Metrics(front.registry).respond),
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
    return DiscardUnread(app)


def _route(path: str) -> Route:
    """One for all of a path's methods, so that a 405 names them all."""
    by_method = {each.method: each.respond for each in OPERATIONS if each.path == path}

    async def respond(request: Request) -> Response:
        method = "GET" if request.method == "HEAD" else request.method
        caller: Caller = request.auth
        async with caller.noticing_revocation():
            return await by_method[method](request, caller)

    return Route(path, respond, methods=list(by_method))


async def _explain(_request: Request, error: Exception) -> Response:
    return as_problem(error).response()


class _RequireToken:
    """Leaves a `Caller` in `request.auth`. Nothing is cached, so revoking acts at once."""

    def __init__(self, app: ASGIApp, front: Front) -> None:
        self._app = app
        self._front = front
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == _OPEN:
            return await self._app(scope, receive, send)
        try:
            scope["auth"] = await self._admit(Headers(scope=scope))
        except FrlmError as error:
            return await as_problem(error).response()(scope, receive, send)
        self._requests += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._requests -= 1

    async def _admit(self, headers: Headers) -> Caller:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        store, token = self._front.registry.services.store, given.strip().encode()
        if scheme.lower() != "bearer":
            raise unauthorized("this needs `Authorization: Bearer TOKEN`; `frlm token` makes one")
        if not await trio.to_thread.run_sync(identify, store, token):
            raise unauthorized("that token is unknown or revoked; `frlm token` makes another")
        if self._requests >= MAX_REQUESTS:
            raise busy(f"{MAX_REQUESTS} requests at once")
        return Caller(self._front, token)
