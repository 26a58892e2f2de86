"""What a session's sandbox has been sent so far, so that a scout can be sent the same."""

from collections import defaultdict

from msgspec.structs import replace

from frlm_protocol import sessions
from frlm_protocol.codec import encode

MAX_BYTES = 256 * 2**20
_ENTRY_BYTES = 256


class History:
    def __init__(self) -> None:
        self.cells: list[sessions.Exec] = []  # that have ended
        self.results: dict[str, sessions.Result | None] = {}  # by journal key. None: not yet
        self.found: defaultdict[bytes, list[sessions.Found]] = defaultdict(list)  # by question
        self._size_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._size_bytes > MAX_BYTES

    def add_cell(self, cell: sessions.Exec, done: sessions.CellDone) -> None:
        if "CellTimeout" not in (done.error or ""):  # it would take as long again
            self.cells.append(replace(cell, clock=done.clock))

    def add_result(self, key: str, result: sessions.Result) -> None:
        self.results[key] = result
        self._size_bytes += _ENTRY_BYTES + (len(result.value) if type(result.value) is str else 0)

    def add_found(self, question: sessions.Question, found: sessions.Found) -> None:
        if not isinstance(question, sessions.Read | sessions.Sync | sessions.Save):
            self.found[asked := encode(question)].append(found)
            self._size_bytes += _ENTRY_BYTES + len(asked) + len(encode(found))
