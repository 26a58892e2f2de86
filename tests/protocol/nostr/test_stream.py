"""The reliable stream, over a seeded network on a virtual clock."""

import heapq
import itertools
import random

import pytest

from frlm_protocol.nostr.stream import KEEP_ALIVE_S, WINDOW_BYTES, Segment, Stream


def exchange(written, rng, *, loss=0.0, doubling=0.0, jitter_s=0.0, sizes=(30_000,), deaf_s=0):
    """Gives what each end read, and every packet that was sent."""
    ends, read = [Stream(0), Stream(0)], [bytearray(), bytearray()]
    for end, data in zip(ends, written, strict=True):
        end.unsettled += data
    now, flying, packets, order = 0.0, [], [], itertools.count()
    while any(end.unsettled for end in ends):
        now = max(now, min([end.due() for end in ends] + [packet[0] for packet in flying[:1]]))
        assert now < 3600, "the stream is stuck"
        while flying and flying[0][0] <= now:
            _, _, to, segment = heapq.heappop(flying)
            read[to] += ends[to].take(segment, now)
            if now >= deaf_s:
                ends[to].make_room(now)
            else:
                assert len(read[to]) <= WINDOW_BYTES
        for side, end in enumerate(ends):
            if end.due() <= now:
                packets.append(end.next(now, rng.choice(sizes)))
                for _ in range((rng.random() >= loss) + (rng.random() < doubling)):
                    arrives = now + 0.02 + rng.uniform(0, jitter_s)
                    heapq.heappush(flying, (arrives, next(order), 1 - side, packets[-1]))
    return read, packets


@pytest.mark.parametrize("seed", range(30))
def test_bytes_survive_loss_doubling_reordering_and_recutting(seed):
    rng = random.Random(seed)
    written = [rng.randbytes(rng.choice([0, 1, 5000, 600_000])) for _ in range(2)]
    read, _ = exchange(
        written,
        rng,
        loss=rng.choice([0, 0.05, 0.4]),
        doubling=0.2,
        jitter_s=rng.choice([0, 0.1, 3]),
        sizes=(500, 7000, 30_000),
        deaf_s=rng.choice([0, 20]),
    )
    same = read == written[::-1]
    assert same


def test_nothing_is_sent_twice_without_loss():
    _, packets = exchange([bytes(2_000_000), b""], random.Random(0))
    assert sum(len(packet.data) for packet in packets) == 2_000_000


def test_an_idle_stream_only_keeps_alive():
    stream = Stream(0)
    stream.take(Segment(0, b"", 0, WINDOW_BYTES, False), 1)
    stream.next(1, 1000)
    assert stream.due() == 1 + KEEP_ALIVE_S


def test_bytes_past_the_window_are_dropped():
    stream = Stream(0)
    assert stream.take(Segment(0, bytes(WINDOW_BYTES + 1), 0, 0, False), 0) == b""


def test_overlapping_packets_hold_bounded_memory():
    stream = Stream(0)
    for offset in range(1, 500):
        stream.take(Segment(offset, bytes(30_000), 0, 0, False), 0)
    assert sum(map(len, stream._ahead.values())) < 3 * WINDOW_BYTES
    assert len(stream.take(Segment(0, b"x", 0, 0, False), 0)) > 30_000
