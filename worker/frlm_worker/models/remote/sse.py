"""Server-sent events, parsed from bytes that arrive in arbitrary pieces."""

from frlm_worker.models.remote.http import MAX_BODY_BYTES, Broken


class EventParser:
    """Gives each event's data. Model servers repeat an event's name in there."""

    def __init__(self) -> None:
        self._line = bytearray()  # whose end has yet to come
        self._data = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> list[bytes]:
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        end = max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1
        events = []
        if end:
            for line in (bytes(self._line) + piece[:end]).splitlines():
                if line[:5] == b"data:":
                    self._data += line[5:].strip() + b"\n"
                elif self._data and not line.strip():
                    events.append(bytes(self._data).strip())
                    self._data.clear()
            self._line.clear()
        self._line += piece[end:]
        if len(self._line) + len(self._data) > MAX_BODY_BYTES:
            raise Broken(f"an event is over {MAX_BODY_BYTES:,} bytes")
        return list(filter(None, events))

    def finish(self) -> list[bytes]:
        """The last event, if the stream ended without the blank line after it."""
        return self.feed(b"\n\n\n") if self._line or self._data else []
