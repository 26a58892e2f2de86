"""Turns what a model server says went wrong into a Failure: whose fault, and what to do."""

import math
import re
import time
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from frlm_protocol.calls import Failure, Kind
from frlm_protocol.patterns import deferred
from frlm_worker.models.remote.servers import Server

MAX_RETRY_AFTER_S = 86_400
MAX_ERROR_CHARS = 8192

_NO_CREDIT = deferred(
    r"insufficient_quota|spend_limit|billing_hard_limit|credit balance"
    r"|your specified .{0,20}usage limits"
)
_TOO_LONG = deferred(
    r"context_length_exceeded|exceed_context_size|maximum (context|model) length"
    r"|(prompt|input) is too long|request too large|exceeds? the .{0,20}context"
    r"|context length (is only|of only)|longer than the context|exceed context limit"
    r"|greater than the context length|exceeds the maximum number of tokens|string_too_long"
)
_CUT_SHORT = deferred(r"model output limit was reached|max_tokens_exceeded")
# What a 403 says when it is about one prompt, and not about the key.
_MODERATED = deferred(r"moderation|flagged|content_policy|request blocked")
_RETRIED = frozenset({Kind.BUSY, Kind.BROKEN})
_ADVICE = {
    Kind.TOO_LONG: "; send less text, or set --window to the model's real window",
    Kind.CUT_SHORT: "; raise max_tokens or ask for less",
    Kind.ACCOUNT: "; check the account's credit and its access to this model",
}


class ErrorBody(Struct, frozen=True):
    """An error body, in whichever of the usual shapes it came."""

    message: str
    text: str  # all of it in lower case, codes included, for matching
    status: int | None  # what an error inside a 200 gives as its status

    @classmethod
    def read(cls, body: bytes) -> "ErrorBody":
        text = body.decode(errors="replace")[:MAX_ERROR_CHARS]
        try:
            error = msgspec.json.decode(body)
        except (ValueError, RecursionError):
            error = None
        if isinstance(error, list) and error:  # as Gemini sends it
            error = error[0]
        if isinstance(error, dict):
            error = error.get("error") or error
        code = None
        if isinstance(error, dict):
            code, error = error.get("code"), error.get("message") or error.get("detail")
        return cls(
            message=error if isinstance(error, str) else text,
            text=text.lower(),
            status=code if isinstance(code, int) and 400 <= code < 600 else None,
        )

    def names(self, field: str) -> bool:
        return re.search(rf"\b{field}\b", self.text) is not None


def unreachable(server: Server, cause: Exception) -> Failure:
    return Failure(
        Kind.UNREACHABLE,
        f"cannot reach the model server at {server.name} ({cause}); "
        "check that it is running and that the URL is right",
    )


def rejected(
    server: Server,
    status: int,
    headers: Mapping[str, str],
    error: ErrorBody,
    meaning: int | None = None,
) -> Failure:
    """The Failure for an error response, or for an error inside a 200.

    `meaning` is the status to go by, where a server is known to misuse its own.
    """
    said = "failed midway" if status == 200 else f"answered {status}"
    status = meaning or status
    if status == 200:
        status = error.status or (429 if "rate_limit" in error.text else 500)
    if status == 401:  # the server's words are left out, as they tend to show part of the key
        return Failure(
            Kind.ACCOUNT,
            f"the model server at {server.name} wants a valid key (401); {server.key_advice}",
        )
    wait_s = retry_after_s(headers, time.time())
    kind = _kind(status, error, may_wait=wait_s is not None)
    match headers.get("x-should-retry"):
        case "true" if kind is Kind.REFUSED:
            kind = Kind.BUSY
        case "false" if kind in _RETRIED:
            kind = Kind.REFUSED
    advice = _ADVICE.get(kind, "")
    if kind is Kind.REFUSED and status in (400, 422) and error.names("temperature"):
        advice = "; leave temperature out, as some models take none"
    elif kind is Kind.ACCOUNT and status == 403:
        advice = f"; {server.key_advice}"
    elif kind is Kind.ACCOUNT and (status in (404, 405) or status < 400):
        advice = "; check the model's name and the URL"
        if server.usual_path:
            advice += f", which usually ends in {server.usual_path}"
    words = server.quote(error.message).rstrip(".") or "no reason given"
    return Failure(
        kind,
        f"the model server at {server.name} {said}: {words}{advice}",
        retry_after_s=wait_s if kind in _RETRIED else None,
    )


def _kind(status: int, error: ErrorBody, *, may_wait: bool) -> Kind:
    if status == 403 and _MODERATED.search(error.text):  # first, as it quotes the prompt
        return Kind.REFUSED
    # OpenRouter bounds what the calls in flight could cost: one alone, or all together.
    if status == 402 and "weight_exceeds_budget" in error.text:
        return Kind.REFUSED
    if status == 402 and (may_wait or "in_flight_budget" in error.text):
        return Kind.BUSY
    if status == 402 or _NO_CREDIT.search(error.text):
        return Kind.ACCOUNT
    if status == 413 or _TOO_LONG.search(error.text):
        return Kind.TOO_LONG
    if _CUT_SHORT.search(error.text):
        return Kind.CUT_SHORT
    if status in (409, 429, 503, 529):
        return Kind.BUSY
    if status == 408 or status >= 500:
        return Kind.BROKEN
    if status in (403, 404, 405) or status < 400 or "model_not_found" in error.text:
        return Kind.ACCOUNT
    return Kind.REFUSED


def retry_after_s(headers: Mapping[str, str], now: float) -> float | None:
    after = headers.get("retry-after", "")
    waits_s = (
        _number(headers.get("retry-after-ms", "")) / 1000,
        _number(after),
        _timestamp(after) - now,
    )
    return next((min(wait, MAX_RETRY_AFTER_S) for wait in waits_s if 0 <= wait < math.inf), None)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _timestamp(text: str) -> float:
    try:
        from email.utils import mktime_tz, parsedate_tz

        date = parsedate_tz(text)
        return mktime_tz(date) if date else math.nan
    except (ValueError, OverflowError):
        return math.nan
