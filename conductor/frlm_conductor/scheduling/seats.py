"""Which sandbox session starts next, and where.

A parent keeps its seat while it waits for its children. So a session takes a seat only if that
leaves one for each depth below it: the last session to start can then always finish, and so all do.
Those seats are left on its own host, so that losing another strands nobody, unless no host is
large enough for a whole line of descent.
"""

from collections import OrderedDict
from dataclasses import dataclass


@dataclass(eq=False)
class Guest:
    depth: int
    depths_below: int
    host: str | None = None


class Seats:
    def __init__(self) -> None:
        self._free: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._seated: set[Guest] = set()
        # A line for each depth and number of depths below it.
        self._waiting: dict[tuple[int, int], OrderedDict[Guest, None]] = {}

    def open(self, host: str, seats: int) -> None:
        self._free[host] = self._sizes[host] = seats

    def close(self, host: str) -> None:
        self._free.pop(host, None)
        self._sizes.pop(host, None)
        self._seated = {guest for guest in self._seated if guest.host != host}

    def request(self, guest: Guest) -> None:
        self._waiting.setdefault((guest.depth, guest.depths_below), OrderedDict())[guest] = None

    def release(self, guest: Guest) -> None:
        if guest.host is None:
            del self._waiting[guest.depth, guest.depths_below][guest]
        elif guest in self._seated:
            self._seated.remove(guest)
            self._free[guest.host] += 1

    def seat(self) -> list[Guest]:
        """Seats all who can start, the deepest first, and gives them with their `host` set."""
        seated = []
        for (depth, depths_below), line in sorted(self._waiting.items(), reverse=True):
            while line and self._spare(depth + depths_below) > depths_below:
                guest, _ = line.popitem(last=False)
                guest.host = max(self._free, key=self._free.__getitem__)
                self._free[guest.host] -= 1
                seated.append(guest)
        self._seated.update(seated)
        return seated

    def _spare(self, max_depth: int) -> int:
        one_host_will_do = any(size > max_depth for size in self._sizes.values())
        return max(self._free.values()) if one_host_will_do else sum(self._free.values())
