"""Turns what a model server says went wrong into a Failure: whose fault, and what to do."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

import msgspec

from frlm_protocol.calls import Failure, Kind
from frlm_worker.models.remote.servers import Server

MAX_RETRY_AFTER_S = 86_400
MAX_COMPLAINT_CHARS = 8192

_NO_CREDIT = re.compile(
    r"insufficient_quota|spend_limit|billing_hard_limit|credit balance"
    r"|your specified .{0,20}usage limits"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|model) length"
    r"|(prompt|input) is too long|request too large|exceeds? the .{0,20}context"
    r"|context length (is only|of only)|longer than the context|exceed context limit"
)
_RETRIED = frozenset({Kind.BUSY, Kind.BROKEN})
_ADVICE = {
    Kind.TOO_LONG: "; send less text, or set --window to the model's real window",
    Kind.ACCOUNT: "; check the account's credit and its access to this model",
}


@dataclass(frozen=True)
class Complaint:
    """An error body, in whichever of the usual shapes it came."""

    message: str
    text: str  # all of it in lower case, codes included, for matching
    status: int | None  # what an error inside a 200 gives as its status

    @classmethod
    def read(cls, body: bytes) -> "Complaint":
        text = body.decode(errors="replace")[:MAX_COMPLAINT_CHARS]
        try:
            error = msgspec.json.decode(body)
        except (ValueError, RecursionError):
            error = None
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
    complaint: Complaint,
    meaning: int | None = None,
) -> Failure:
    """The Failure for an error response, or for an error inside a 200.

    `meaning` is the status to go by, where a server is known to misuse its own.
    """
    said = "failed midway" if status == 200 else f"answered {status}"
    status = meaning or status
    if status == 200:
        status = complaint.status or (429 if "rate_limit" in complaint.text else 500)
    if status == 401:  # the server's words are left out, as they tend to show part of the key
        return Failure(
            Kind.ACCOUNT,
            f"the model server at {server.name} wants a valid key (401); {server.key_advice}",
        )
    kind = _kind(status, complaint)
    match headers.get("x-should-retry"):
        case "true" if kind is Kind.REFUSED:
            kind = Kind.BUSY
        case "false" if kind in _RETRIED:
            kind = Kind.REFUSED
    advice = _ADVICE.get(kind, "")
    if status == 403:
        advice = f"; {server.key_advice}"
    elif kind is Kind.ACCOUNT and (status in (404, 405) or status < 400):
        advice = "; check the model's name and the URL"
        if server.usual_path:
            advice += f", which usually ends in {server.usual_path}"
    words = server.quote(complaint.message).rstrip(".") or "no reason given"
    return Failure(
        kind,
        f"the model server at {server.name} {said}: {words}{advice}",
        retry_after_s=retry_after_s(headers, time.time()) if kind in _RETRIED else None,
    )


def _kind(status: int, complaint: Complaint) -> Kind:
    if status == 402 or _NO_CREDIT.search(complaint.text):
        return Kind.ACCOUNT
    if status == 413 or _TOO_LONG.search(complaint.text):
        return Kind.TOO_LONG
    if status in (409, 429, 503, 529):
        return Kind.BUSY
    if status == 408 or status >= 500:
        return Kind.BROKEN
    if status in (403, 404, 405) or status < 400 or "model_not_found" in complaint.text:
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
        date = parsedate_tz(text)
        return mktime_tz(date) if date else math.nan
    except (ValueError, OverflowError):
        return math.nan
