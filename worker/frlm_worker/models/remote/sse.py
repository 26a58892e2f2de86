"""Server-sent events, parsed from bytes that arrive in arbitrary pieces."""

from frlm_worker.models.remote.http import MAX_BODY_BYTES, Broken


class EventParser:
    """Gives each event's data. Model servers repeat an event's name in there."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> list[bytes]:
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        events = []
        for part in piece.splitlines(keepends=True):
            self._line += part
            if len(self._line) + len(self._data) > MAX_BODY_BYTES:
                raise Broken(f"an event is over {MAX_BODY_BYTES:,} bytes")
            if not part.endswith((b"\n", b"\r")):
                break
            if self._line.startswith(b"data:"):
                self._data += self._line[5:].strip() + b"\n"
            elif self._line.isspace():
                if data := self._data.strip():
                    events.append(bytes(data))
                self._data.clear()
            self._line.clear()
        return events

    def finish(self) -> list[bytes]:
        """The last event, if the stream ended without the blank line after it."""
        return self.feed(b"\n\n\n")
