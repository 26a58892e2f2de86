"""Which sandbox session starts next, and where.

A parent keeps its slot while it waits for its children. So a session takes a slot only if that
leaves one for each depth below it: the last session to start can then always finish, and so all do.
Those slots are left on its own host, so that losing another strands nobody, unless no host is
large enough for a whole line of descent.
"""

from collections import OrderedDict
from dataclasses import dataclass


@dataclass(eq=False)
class SandboxRequest:
    depth: int
    depths_below: int
    host: str | None = None


class SandboxSlots:
    def __init__(self) -> None:
        self._free: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._granted: set[SandboxRequest] = set()
        # A line for each depth and number of depths below it.
        self._waiting: dict[tuple[int, int], OrderedDict[SandboxRequest, None]] = {}

    def open(self, host: str, slots: int) -> None:
        self._free[host] = self._sizes[host] = slots

    def close(self, host: str) -> None:
        self._free.pop(host, None)
        self._sizes.pop(host, None)
        self._granted = {request for request in self._granted if request.host != host}

    def request(self, request: SandboxRequest) -> None:
        self._waiting.setdefault((request.depth, request.depths_below), OrderedDict())[request] = (
            None
        )

    def release(self, request: SandboxRequest) -> None:
        if request.host is None:
            del self._waiting[request.depth, request.depths_below][request]
        elif request in self._granted:
            self._granted.remove(request)
            self._free[request.host] += 1

    def grant(self) -> list[SandboxRequest]:
        """Gives the requests that can start, the deepest first, with their `host` set."""
        granted = []
        for (depth, depths_below), line in sorted(self._waiting.items(), reverse=True):
            while line and self._spare(depth + depths_below) > depths_below:
                request, _ = line.popitem(last=False)
                request.host = max(self._free, key=self._free.__getitem__)
                self._free[request.host] -= 1
                granted.append(request)
        self._granted.update(granted)
        return granted

    def _spare(self, max_depth: int) -> int:
        one_host_will_do = any(size > max_depth for size in self._sizes.values())
        return max(self._free.values()) if one_host_will_do else sum(self._free.values())
