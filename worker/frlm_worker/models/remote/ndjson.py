"""Lines of JSON, parsed from bytes that arrive in arbitrary pieces."""

from frlm_worker.models.remote.http import MAX_BODY_BYTES, Broken


class LineParser:
    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, piece: bytes) -> list[bytes]:
        self._unfinished += piece
        if len(self._unfinished) > MAX_BODY_BYTES:
            raise Broken(f"a line is over {MAX_BODY_BYTES:,} bytes")
        if b"\n" not in piece:
            return []
        *lines, self._unfinished = self._unfinished.split(b"\n")
        return [bytes(line) for line in lines if line.strip()]

    def finish(self) -> list[bytes]:
        """The last line, if the stream ended without a line break."""
        return self.feed(b"\n")
