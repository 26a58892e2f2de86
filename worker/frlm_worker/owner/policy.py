"""When a machine's owner lets it take jobs. Deciding is pure; `probes` takes the readings."""

from datetime import datetime, time
from typing import Self

from msgspec import Struct

from frlm_protocol.errors import UsageError

# Once paused for load, a worker waits for it to fall this far, so that it does not flap.
_RESUME_SHARE = 0.8
_LOADED = "other programs are using more than --max-load"


class Hours(Struct, frozen=True):
    start: time
    end: time  # at or before the start: on the next day

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            start, end = (
                datetime.strptime(part.strip().replace("24:00", "00:00"), "%H:%M").time()
                for part in text.split("-")
            )
        except ValueError:
            raise UsageError(f"--hours cannot be {text!r}; write it as 22:00-07:00") from None
        return cls(start, end)

    def __contains__(self, clock: time) -> bool:
        if self.start < self.end:
            return self.start <= clock < self.end
        return clock >= self.start or clock < self.end

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{self.end:%H:%M}"


class Policy(Struct, frozen=True):
    idle_minutes: float | None = None
    only_on_power: bool = False
    hours: Hours | None = None
    max_load_cores: float | None = None


class Readings(Struct, frozen=True):
    """The machine's state. A reading that the owner's policy does not need keeps its default."""

    clock: time
    idle_s: float = 0.0
    on_power: bool = True
    load_cores: float = 0.0  # kept busy by other programs


def objection(policy: Policy, readings: Readings, before: str | None = None) -> str | None:
    """Why the worker should take no new job now. `before` is the last answer."""
    if policy.hours and readings.clock not in policy.hours:
        return f"outside its hours, {policy.hours}"
    if policy.only_on_power and not readings.on_power:
        return "on battery power"
    if policy.idle_minutes and readings.idle_s < 60 * policy.idle_minutes:
        return f"in use; it works once idle for {policy.idle_minutes:g} min"
    share = _RESUME_SHARE if before == _LOADED else 1
    if policy.max_load_cores and readings.load_cores > share * policy.max_load_cores:
        return _LOADED
    return None
