"""Which sandbox session starts next, and where.

A parent keeps its seat while it waits for its children. So a session takes a seat only if that
leaves one for each depth below it: the last session to start can then always finish, and so all do.
"""

from dataclasses import dataclass


@dataclass(eq=False)
class Guest:
    depth: int
    depths_below: int
    host: str | None = None


class Seats:
    def __init__(self) -> None:
        self._free: dict[str, int] = {}
        self._seated: set[Guest] = set()
        self._waiting: list[Guest] = []

    def open(self, host: str, seats: int) -> None:
        self._free[host] = seats

    def close(self, host: str) -> None:
        self._free.pop(host, None)
        self._seated = {guest for guest in self._seated if guest.host != host}

    def request(self, guest: Guest) -> None:
        self._waiting.append(guest)

    def release(self, guest: Guest) -> None:
        if guest.host is None:
            self._waiting.remove(guest)
        elif guest in self._seated:
            self._seated.remove(guest)
            self._free[guest.host] += 1

    def seat(self) -> list[Guest]:
        """Seats all who can start, the deepest first, and gives them with their `host` set."""
        seated = []
        for guest in sorted(self._waiting, key=lambda guest: -guest.depth):
            if sum(self._free.values()) > guest.depths_below:
                guest.host = max(self._free, key=self._free.__getitem__)
                self._free[guest.host] -= 1
                seated.append(guest)
        self._seated.update(seated)
        self._waiting = [guest for guest in self._waiting if guest.host is None]
        return seated
