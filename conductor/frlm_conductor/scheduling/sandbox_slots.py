"""Which sandbox session starts next, and where.

A parent keeps its slot while it waits for its children. So a session takes a slot only if that
leaves one for each depth below it: the last session to start can then always finish, and so all do.
Those slots are left on its own host, so that losing another strands nobody, unless no host is
large enough for a whole line of descent.

Runs share the slots. A run *needs* one for its top session, and for a child that is deeper than all
of its running sessions. Any other child only makes the run faster, so it waits while a run that
holds fewer slots does, and leaves room for a new run to start at once. A session that only
looks ahead comes after all of those, and leaves half of its host free.
"""

from collections import Counter, OrderedDict, defaultdict
from typing import NamedTuple

from msgspec import Struct

_MOST_KEPT_SHARE = 1 / 8  # of all slots, for a run that has yet to come


class SandboxRequest(Struct, eq=False):
    depth: int
    depths_below: int
    run: int = 0
    host: str | None = None
    gives_way: bool = False


class _Line(NamedTuple):
    run: int
    depth: int
    depths_below: int
    gives_way: bool


class SandboxSlots:
    def __init__(self) -> None:
        self._free: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self.drained: set[str] = set()  # hosts that start no more
        self._granted: set[SandboxRequest] = set()
        self._held: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by run and depth
        self._waiting: dict[_Line, OrderedDict[SandboxRequest, None]] = {}

    @property
    def total(self) -> int:
        return sum(self._sizes.values())

    def open(self, host: str, slots: int) -> None:
        self._free[host] = self._sizes[host] = slots

    def close(self, host: str) -> None:
        for request in [request for request in self._granted if request.host == host]:
            self.release(request)
        self._free.pop(host, None)
        self._sizes.pop(host, None)

    def request(self, request: SandboxRequest) -> None:
        self._waiting.setdefault(_line_of(request), OrderedDict())[request] = None

    def release(self, request: SandboxRequest) -> None:
        if request.host is None:
            self._leave_line(request)
        elif request in self._granted:
            self._granted.remove(request)
            self._free[request.host] += 1
            self._held[request.run] -= Counter({request.depth: not request.gives_way})
            if not self._held[request.run]:
                del self._held[request.run]

    def grant(self) -> list[SandboxRequest]:
        """Gives the requests that can start, with their `host` set."""
        granted = []
        while line := self._next_line():
            request = next(iter(self._waiting[line]))
            self._leave_line(request)
            request.host = max(free := self._open_to_more(), key=free.__getitem__)
            self._free[request.host] -= 1
            self._held[request.run] += Counter({request.depth: not request.gives_way})
            self._granted.add(request)
            granted.append(request)
        return granted

    def holds_up(self, run: int) -> bool:
        """Whether the run waits for a slot that it needs."""
        return any(line.run == run and self._is_needed(line) for line in self._waiting)

    def _next_line(self) -> _Line | None:
        passed_over = False
        for line in sorted(self._waiting, key=self._rank):
            max_depth, to_leave = line.depth + line.depths_below, line.depths_below
            if not self._is_needed(line):
                if passed_over:
                    continue
                to_leave += min(max_depth + 1, int(self.total * _MOST_KEPT_SHARE))
            if line.gives_way:
                to_leave = max(max_depth + 1, max(self._sizes.values(), default=0) // 2)
            if self._spare(max_depth) > to_leave:
                return line
            passed_over = True
        return None

    def _rank(self, line: _Line) -> tuple[bool, bool, int, int]:
        """A child that its run needs comes first, so that the runs which hold slots can end."""
        held = self._held[line.run].total() if line.run in self._held else 0
        return line.gives_way, not (line.depth and self._is_needed(line)), held, -line.depth

    def _is_needed(self, line: _Line) -> bool:
        deepest = max(self._held.get(line.run, ()), default=0)
        return not line.gives_way and (not line.depth or line.depth > deepest)

    def _leave_line(self, request: SandboxRequest) -> None:
        line = _line_of(request)
        del self._waiting[line][request]
        if not self._waiting[line]:
            del self._waiting[line]

    def _spare(self, max_depth: int) -> int:
        one_host_will_do = any(size > max_depth for size in self._sizes.values())
        free = self._open_to_more().values()
        return max(free, default=0) if one_host_will_do else sum(free)

    def _open_to_more(self) -> dict[str, int]:
        if not self.drained:
            return self._free
        return {host: free for host, free in self._free.items() if host not in self.drained}


def _line_of(request: SandboxRequest) -> _Line:
    return _Line(request.run, request.depth, request.depths_below, request.gives_way)
