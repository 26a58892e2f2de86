"""A reliable stream of bytes over packets that may be lost, doubled or reordered. It does no I/O.

As in TCP, a packet says where its bytes belong and how many have arrived the other way. So large
frames split, small ones share a packet, and what is resent can be cut to a new size.
"""

from msgspec import Struct

from frlm_protocol.calls import Count

WINDOW_BYTES = 2**18
ACK_DELAY_S = 0.2
FIRST_RESEND_S = 0.6
MAX_RESEND_S = 4.0
KEEP_ALIVE_S = 5.0
_MAX_AHEAD = 512
_MAX_AHEAD_BYTES = 2 * WINDOW_BYTES  # packets that were cut to different sizes overlap


class Segment(Struct, array_like=True, gc=False):
    offset: Count
    data: bytes
    received: Count  # every byte before this has arrived
    limit: Count  # the peer may send up to here
    urgent: bool  # the sender waits for this to be acknowledged


class Stream:
    def __init__(self, now: float) -> None:
        self.unsettled = bytearray()  # written, and not yet acknowledged
        self.heard = self._opened = now
        self._acknowledged = self._sent = self._received = self._told = 0
        self._limit = self._allowed = self._window = WINDOW_BYTES
        self._ahead: dict[int, bytes] = {}
        self._resend_s = FIRST_RESEND_S
        self._resend_at: float | None = None
        self._round_trip_s = 0.0
        self._timed: tuple[int, float] | None = None  # a byte, and when it was first sent
        self._speak_at = now

    @property
    def is_new(self) -> bool:
        return not (self._received or self._acknowledged)

    def fits(self, segment: Segment) -> bool:
        """False if the peer has had bytes that this end never wrote: it knew an earlier one."""
        return segment.received <= self._acknowledged + len(self.unsettled)

    def take(self, segment: Segment, now: float) -> bytes:
        """Gives the bytes that are now in order."""
        if self._acknowledged < segment.received and self.fits(segment):
            del self.unsettled[: segment.received - self._acknowledged]
            self._acknowledged = segment.received
            self._sent = max(self._sent, segment.received)
            self._window = min(2 * self._window, WINDOW_BYTES)
            self._measure(now)
            self._resend_s = min(FIRST_RESEND_S + 2 * self._round_trip_s, MAX_RESEND_S)
            self._resend_at = now + self._resend_s if self._sent > self._acknowledged else None
        self._limit = max(self._limit, segment.limit)
        self.heard = now
        end = segment.offset + len(segment.data)
        if not segment.data or end > self._allowed:
            return b""
        if end > self._received and (segment.offset <= self._received or self._can_hold_more()):
            self._ahead[segment.offset] = max(
                self._ahead.get(segment.offset, b""), segment.data, key=len
            )
        fresh = bytearray()
        for offset in sorted(self._ahead):
            if offset > self._received:
                break
            more = self._ahead.pop(offset)[self._received - offset :]
            fresh += more
            self._received += len(more)
        soon = segment.urgent or self._received - self._told >= WINDOW_BYTES // 4
        self._speak_at = min(self._speak_at, now if soon else now + ACK_DELAY_S)
        return bytes(fresh)

    def make_room(self, now: float) -> None:
        """The reader has caught up, so the peer may send another window."""
        if self._allowed - self._received < WINDOW_BYTES // 2:
            self._speak_at = now
        self._allowed = self._received + WINDOW_BYTES

    def due(self) -> float:
        """When `next` will have something to send."""
        if self._sendable():
            return 0.0
        return min(self._speak_at, self._resend_at or self._speak_at)

    def next(self, now: float, max_bytes: int) -> Segment:
        if self._resend_at is not None and now >= self._resend_at:
            # Go back to the first byte that is missing, and start again with a single packet.
            self._sent, self._window, self._resend_at = self._acknowledged, max_bytes, None
            self._resend_s = min(2 * self._resend_s, MAX_RESEND_S)
        start = self._sent - self._acknowledged
        data = bytes(self.unsettled[start : start + min(self._sendable(), max_bytes)])
        offset, self._sent = self._sent, self._sent + len(data)
        if data and self._timed is None:
            self._timed = self._sent, now
        if data and self._resend_at is None:
            self._resend_at = now + self._resend_s
        # The opening packet has no bytes to resend, so it is repeated until it is answered.
        quiet_s = 2 * FIRST_RESEND_S if self.heard == self._opened else KEEP_ALIVE_S
        self._told, self._speak_at = self._received, now + quiet_s
        held_up = not self._sendable() and start + len(data) < len(self.unsettled)
        return Segment(offset, data, self._received, self._allowed, held_up)

    def _can_hold_more(self) -> bool:
        held_bytes = sum(map(len, self._ahead.values()))
        return len(self._ahead) < _MAX_AHEAD and held_bytes < _MAX_AHEAD_BYTES

    def _measure(self, now: float) -> None:
        """A lost packet makes the estimate too long, which only makes the next resend patient."""
        if self._timed and self._acknowledged >= self._timed[0]:
            self._round_trip_s += (now - self._timed[1] - self._round_trip_s) / 2
            self._timed = None

    def _sendable(self) -> int:
        written = self._acknowledged + len(self.unsettled)
        return max(0, min(written, self._limit, self._acknowledged + self._window) - self._sent)
