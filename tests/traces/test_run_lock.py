import fcntl
from contextlib import ExitStack

import pytest

from frlm_protocol.errors import UsageError
from frlm_traces.run_lock import RunLock


def test_a_mark_that_is_taken_just_as_another_lets_go_is_seen(store, monkeypatch):
    run_lock, first, flock = RunLock(store, "ab"), ExitStack(), fcntl.flock
    first.enter_context(run_lock.hold())

    def lock_after_the_first_has_ended(file, mode):
        first.close()
        flock(file, mode)

    monkeypatch.setattr(fcntl, "flock", lock_after_the_first_has_ended)
    with run_lock.hold():
        assert run_lock.is_held()
        with pytest.raises(UsageError, match="still going"), run_lock.hold():
            pass
    assert not run_lock.is_held()
    assert not list((store.home / "running").iterdir())
