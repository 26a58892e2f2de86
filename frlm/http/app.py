"""The routes. `/healthz` is open, and every other lies behind a bearer token."""

import trio
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from frlm.http.health import Health
from frlm.http.metrics import Metrics
from frlm_conductor.nodes.tokens import identify
from frlm_conductor.runs.office import Office
from frlm_protocol.errors import StorageError
from frlm_traces.store import Store


def make_app(office: Office) -> Starlette:
    guarded = [Route("/metrics", Metrics(office).respond)]
    guard = Middleware(_RequireToken, office.services.store)
    return Starlette(
        routes=[
            Route("/healthz", Health(office.services).respond),
            Mount("", routes=guarded, middleware=[guard]),
        ]
    )


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": {"message": message}}, status, headers)


class _RequireToken:
    """Leaves the token's id in `request.auth`. Nothing is cached, so revoking acts at once."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._admit(scope))(scope, receive, send)

    async def _admit(self, scope: Scope) -> ASGIApp:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            try:
                scope["auth"] = await trio.to_thread.run_sync(identify, self._store, token.strip())
            except StorageError:
                return refusal(503, "the conductor cannot read its store; see /healthz")
            if scope["auth"]:
                return self._app
        return refusal(
            401,
            "this needs `Authorization: Bearer TOKEN`; make a token with `frlm token`",
            {"WWW-Authenticate": "Bearer"},
        )
