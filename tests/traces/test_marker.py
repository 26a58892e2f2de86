import fcntl
from contextlib import ExitStack

import pytest

from frlm_protocol.errors import UsageError
from frlm_traces.marker import Marker


def test_a_mark_that_is_taken_just_as_another_lets_go_is_seen(store, monkeypatch):
    marker, first, flock = Marker(store, "ab"), ExitStack(), fcntl.flock
    first.enter_context(marker.hold())

    def lock_after_the_first_has_ended(file, mode):
        first.close()
        flock(file, mode)

    monkeypatch.setattr(fcntl, "flock", lock_after_the_first_has_ended)
    with marker.hold():
        assert marker.is_held()
        with pytest.raises(UsageError, match="still going"), marker.hold():
            pass
    assert not marker.is_held()
    assert not list((store.home / "running").iterdir())
