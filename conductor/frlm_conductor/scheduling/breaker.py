"""A circuit breaker, which rests a worker that keeps failing.

Closed, it lets everything through. After `OPENS_AFTER` failures in a row it is open for a while,
then lets `PROBES` calls through. If they all succeed it closes; if one fails it opens for longer.
"""

OPENS_AFTER = 5
PROBES = 3
FIRST_REST_S = 1.0
MAX_REST_S = 60.0


class Breaker:
    def __init__(self) -> None:
        self.openings = 0  # since it was last closed
        self._streak = 0  # of failures while closed, of successes while probing
        self.open_until = 0.0

    @property
    def closed(self) -> bool:
        return not self.openings

    def succeeded(self) -> None:
        if self.closed:
            self._streak = 0
            return
        # A call from before it opened shows that the worker is alive as well as a probe does.
        self._streak += 1
        if self._streak >= PROBES:
            self.openings = self._streak = 0
            self.open_until = 0.0

    def failed(self, now: float) -> None:
        if self.closed:
            self._streak += 1
            if self._streak < OPENS_AFTER:
                return
        elif now < self.open_until:
            return
        self.open_until = now + min(FIRST_REST_S * 2 ** min(self.openings, 16), MAX_REST_S)
        self.openings += 1
        self._streak = 0
