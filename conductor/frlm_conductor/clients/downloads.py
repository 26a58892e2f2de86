"""Run files that clients on other machines fetch."""

import tempfile
from contextlib import suppress
from typing import IO

from frlm_conductor.runs.services import Services
from frlm_traces.catalog import Entry

_PIECE_BYTES = 4 * 2**20


class Downloads:
    """The run file that one client's link is fetching."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._file: IO[bytes] | None = None

    def prepare(self, entry: Entry) -> None:
        from frlm_traces.export.packing import pack

        store = self._services.store
        self.close()
        with store.explained():
            self._file = tempfile.TemporaryFile(dir=store.home)  # noqa: SIM115
            pack(store, entry, self._services.key, self._file)
            self._file.seek(0)

    def next_piece(self) -> bytes:
        with self._services.store.explained():
            return self._file.read(_PIECE_BYTES) if self._file else b""

    def close(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._file = None
