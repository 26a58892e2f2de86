"""`--rpm` and `--tpm`: what a model may be sent in any minute. Time is passed in."""

from collections import deque

from msgspec import Struct

# A second over, since a call reaches the server a little after it is counted here.
MINUTE_S = 61.0
# Providers also enforce a minute's requests over shorter times, so they are spread out.
BURST_S = 1.0


class Charge(Struct, eq=False):
    expires: float
    tokens: int


class Allowance:
    def __init__(self, rpm: int | None, tpm: int | None) -> None:
        self.tpm = tpm
        self._rpm = rpm
        self._charges: deque[Charge] = deque()
        self._tokens = 0
        self._usual_tokens = 1
        self._due = float("-inf")  # when the calls so far would have gone, evenly spaced

    def wait_s(self, tokens: int, now: float) -> float:
        """How long until a call of this size may go, unless refunds come first."""
        self._expire(now)
        ready = now
        if self._rpm:
            ready = max(ready, self._due - BURST_S + min(BURST_S, 60 / self._rpm))
            if len(self._charges) >= self._rpm:
                ready = max(ready, self._charges[0].expires)
        if self.tpm:
            excess = self._tokens + tokens - self.tpm
            for charge in self._charges:
                if excess <= 0:
                    break
                excess -= charge.tokens
                ready = max(ready, charge.expires)
        return ready - now

    def room(self, most: int, now: float) -> int:
        """About how many more calls could go now."""
        self._expire(now)
        if self._rpm:
            paced = (now + BURST_S - max(self._due, now)) * self._rpm / 60
            most = min(most, int(paced), self._rpm - len(self._charges))
        if self.tpm:
            most = min(most, (self.tpm - self._tokens) // self._usual_tokens)
        return most

    def charge(self, tokens: int, now: float) -> Charge:
        if self._rpm:
            self._due = max(self._due, now) + 60 / self._rpm
        self._charges.append(Charge(now + MINUTE_S, tokens))
        self._tokens += tokens
        self._usual_tokens = tokens
        return self._charges[-1]

    def settle(self, charge: Charge, tokens: int, now: float) -> None:
        """Puts what the call used in place of the most that it might have."""
        self._expire(now)
        if charge.expires > now:
            self._tokens += tokens - charge.tokens
            charge.tokens = tokens

    def _expire(self, now: float) -> None:
        while self._charges and self._charges[0].expires <= now:
            self._tokens -= self._charges.popleft().tokens
