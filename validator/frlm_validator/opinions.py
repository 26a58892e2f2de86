"""What an examination comes to, before it is signed."""

from msgspec import Struct

from frlm_protocol.attestations import Method
from frlm_protocol.calls import Failure, Kind, Usage
from frlm_protocol.checks import Status

_THE_REQUESTS_FAULT = frozenset({Kind.TOO_LONG, Kind.REFUSED, Kind.CUT_SHORT, Kind.INVALID})


class Opinion(Struct, frozen=True):
    method: Method
    status: Status
    reason: str
    divergence: float | None = None
    usage: Usage = Usage()


def could_not(method: Method, failure: Failure) -> Opinion | Failure:
    """A failure that another attempt may escape goes back to the scheduler."""
    if failure.kind not in _THE_REQUESTS_FAULT:
        return failure
    reason = f"the validator's model gave no answer: {failure.message}"
    return Opinion(method, "unchecked", reason, usage=failure.usage)
