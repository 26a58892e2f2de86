"""Gives a source that stays in place, as it is read, the checks that a copy gets at opening."""

import threading
from collections.abc import Callable

import stringzilla

from frlm_conductor.contexts.decoding import undecodable
from frlm_conductor.contexts.secrets.blanking import RangeBlanker
from frlm_protocol.contexts import CHARACTER_MARGIN_BYTES, Document, Gap, first_bad_byte

_BLOCK_BYTES = 2**20


class Screen:
    """Blanks secrets, and notes bytes that are not UTF-8. Threads may share it."""

    def __init__(self, source: Document, read_raw: Callable[[int, int], bytes]) -> None:
        self._source = source
        self.read_raw = read_raw
        self._blanker = RangeBlanker(self.read_raw, source.size_bytes)
        self._lock = threading.Lock()
        self.gap: Gap | None = None

    @property
    def blanked(self) -> int:
        return self._blanker.count

    def read(self, start: int, end: int) -> bytes:
        data = self._read_checked(start, end)
        return self._blanker.blank(data, start) if self._source.blank_on_read else data

    def checked_whole(self) -> Gap | None:
        for start in range(0, self._source.size_bytes, _BLOCK_BYTES):
            if not self.gap:
                self._read_checked(start, min(start + _BLOCK_BYTES, self._source.size_bytes))
        return self.gap

    def _read_checked(self, start: int, end: int) -> bytes:
        origin = max(0, start - CHARACTER_MARGIN_BYTES)
        data = self.read_raw(origin, min(end + CHARACTER_MARGIN_BYTES, self._source.size_bytes))
        if not self.gap and (at := first_bad_byte(data, start - origin, end - origin)) is not None:
            with self._lock:
                self.gap = self.gap or Gap(self._source.name, undecodable(self._line(origin + at)))
        return data[start - origin : end - origin]

    def _line(self, offset: int) -> int:
        return 1 + sum(
            stringzilla.count(self.read_raw(at, min(at + _BLOCK_BYTES, offset)), b"\n")
            for at in range(0, offset, _BLOCK_BYTES)
        )
