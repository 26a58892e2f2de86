"""A run's early calls, by the journal key that each is expected to get. It does no I/O."""

from typing import Generic

from frlm_conductor.runs.calls import C
from frlm_conductor.runs.state import Answer
from frlm_protocol.calls import MARKET, TOOL_PREFIX, Kind, Request
from frlm_protocol.sessions import MAX_OPEN_CALL_BYTES, MAX_OPEN_CALLS

# The same request would fail in the same way again. After any other failure it is asked anew.
_LASTING = (Kind.REFUSED, Kind.CUT_SHORT, Kind.INVALID, Kind.TOO_LONG, Kind.UNVERIFIED)


def only_asks(request: Request) -> bool:
    """A tool may act on the world, and the market publishes the text. Neither is asked early."""
    model = request.model or ""
    return model != MARKET and not model.startswith(TOOL_PREFIX)


class EarlyCalls(Generic[C]):
    def __init__(self) -> None:
        self.unclaimed = 0  # with those that were dropped
        self.waiting: dict[str, C] = {}
        self._size_bytes = 0

    @property
    def has_room(self) -> bool:
        return len(self.waiting) < MAX_OPEN_CALLS and self._size_bytes < MAX_OPEN_CALL_BYTES

    def add(self, key: str, early_call: C) -> None:
        assert key not in self.waiting
        self.waiting[key] = early_call
        self.unclaimed += 1
        self._size_bytes += early_call.request.size_bytes()

    def claim(self, key: str, call: C) -> C | None:
        """The early call that can stand for the call which has just got this key."""
        early_call = self.waiting.get(key)
        if early_call is None or not _stands_for(early_call, call):
            return None
        self.unclaimed -= 1
        return self.drop(key)

    def drop(self, key: str) -> C | None:
        if early_call := self.waiting.pop(key, None):
            self._size_bytes -= early_call.request.size_bytes()
        return early_call


def _stands_for(early_call: C, call: C) -> bool:
    assert early_call.ahead
    asks = (early_call.request, early_call.route.audience, early_call.policy, early_call.claimed)
    if asks != (call.request, call.route.audience, call.policy, call.claimed):
        return False
    if isinstance(value := early_call.ahead.value, Answer):
        return not call.caller.pool.objection(value.provenance.rests_on)
    return value is None or value.kind in _LASTING
