import pytest

from frlm_worker.models.remote.http import MAX_BODY_BYTES, Broken
from frlm_worker.models.remote.sse import EventParser


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_survive_any_split(newline):
    stream = ": ping\n\nevent: x\ndata: é\u2028a\ndata:b\n\ndata:\n\ndata: last".encode()
    stream = stream.replace(b"\n", newline)
    for size in range(1, len(stream) + 1):
        parser = EventParser()
        pieces = [stream[at : at + size] for at in range(0, len(stream), size)]
        events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish()
        assert events == ["é\u2028a\nb".encode(), b"last"]


def test_an_event_is_bounded():
    with pytest.raises(Broken):
        EventParser().feed(b"x" * (MAX_BODY_BYTES + 1))
