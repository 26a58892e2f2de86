"""What passes between a worker and its guest. E2B's SDK gives output as text, so each is a line."""

import base64

from frlm_protocol.sessions import MAX_SESSION_FRAME_BYTES

MAX_LINE_BYTES = MAX_SESSION_FRAME_BYTES * 4 // 3 + 8
HEARTBEAT_S = 5.0

# A line is one of these letters, and then its payload in base64.
FRAME = b"F"
ALIVE = b"A"  # the first says that the sandbox has started
REFUSED = b"R"  # why it cannot start
ENDED = b"E"  # why its program ended it


def line(kind: bytes, payload: bytes = b"") -> bytes:
    return kind + base64.b64encode(payload) + b"\n"


class Lines:
    """Takes a stream in pieces, and gives each whole line's kind and payload."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """Raises ValueError."""
        *endings, rest = data.split(b"\n")
        whole = []
        for ending in endings:
            text, self._partial = bytes(self._partial + ending), bytearray()
            whole.append((text[:1], base64.b64decode(text[1:], validate=True)))
        self._partial += rest
        if len(self._partial) > MAX_LINE_BYTES:
            raise ValueError("a line is too long")
        return whole
