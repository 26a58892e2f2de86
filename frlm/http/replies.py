"""JSON replies, and errors in the shape of OpenAI's, which every route uses."""

import json
import logging
from collections.abc import Mapping

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from frlm_protocol.errors import FrlmError, Refused, UsageError

log = logging.getLogger("frlm.http")

RETRY_AFTER_S = 5


class Error(Struct):
    message: str
    type: str
    param: str | None
    code: str


class ErrorReply(Struct):
    error: Error


class Problem(FrlmError):
    """What a caller is told in place of an answer."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = ErrorReply(Error(message, code if status == 429 else kind, param, code))
        self._status = status
        self._headers = headers

    def response(self) -> Response:
        return reply(self.body, self._status, self._headers)


def invalid(message: str, param: str | None = None) -> Problem:
    return Problem(400, "invalid_value", message, param)


def unauthorized(message: str) -> Problem:
    return Problem(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})


def too_large(what: str, limit: str) -> Problem:
    message = f"{what} holds at most {limit}; for more, use `frlm join` and `frlm ask`"
    return Problem(413, "request_too_large", message)


def busy(limit: str) -> Problem:
    message = f"the conductor is at its limit of {limit}; try again shortly"
    return Problem(429, "rate_limit_exceeded", message, headers={"Retry-After": str(RETRY_AFTER_S)})


def as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case UsageError():
            return invalid(str(error))
        case Refused():
            return unauthorized(str(error))
        case HTTPException():
            message = f"{error.detail}; /v1/openapi.json lists the routes"
            return Problem(error.status_code, "unknown_url", message, headers=error.headers)
        case FrlmError():
            log.warning("%s", error)  # it may name a path, which is not for a caller
            return Problem(503, "unavailable", "the conductor cannot serve this now; see /healthz")
    return Problem(500, "internal_error", "frlm itself failed; the conductor's log has the cause")


def as_json(value: object) -> str:
    """On one line, and in ASCII, since a program's text may hold a lone surrogate."""
    return json.dumps(msgspec.to_builtins(value))


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(as_json(value), status, headers, "application/json")
