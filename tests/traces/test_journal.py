import pytest
import trio
import trio.testing

from frlm_protocol.errors import StorageError
from frlm_protocol.tasks import background
from frlm_traces.journal import Journal

INSERT = "INSERT INTO blobs"


async def test_callbacks_come_in_order_once_the_rows_are_on_disk(store):
    journal, seen = Journal(store), []
    for name in "ab":
        journal.add(INSERT, (name, b""))
        journal.when_durable(
            lambda n=name: seen.append((n, len(store.query("SELECT * FROM blobs"))))
        )
    assert not seen
    async with background() as nursery:
        nursery.start_soon(journal.keep_committing)
        await journal.durable()
    assert seen == [("a", 2), ("b", 2)]


async def test_a_commit_that_fails_tells_nobody_that_it_is_durable(store):
    journal, seen = Journal(store), []
    journal.add(INSERT, ("twice", b""))
    journal.add(INSERT, ("twice", b""))
    journal.when_durable(lambda: seen.append(1))
    with pytest.raises(StorageError):
        await journal.commit()
    assert not seen
    assert not store.query("SELECT * FROM blobs")


@pytest.mark.parametrize("busy", [False, True])
async def test_only_a_busy_run_pauses_between_commits(store, mock_clock, busy):
    journal = Journal(store)
    async with background() as nursery:
        nursery.start_soon(journal.keep_committing, lambda: busy)
        await journal.durable()
        group, done = journal.group, trio.Event()
        journal.when_durable(done.set)
        await trio.testing.wait_all_tasks_blocked()
        assert journal.group == (group if busy else group + 1)
        mock_clock.jump(0.1)
        await done.wait()


async def test_the_pause_ends_once_the_run_is_no_longer_busy(store, mock_clock):
    journal, is_busy = Journal(store), True
    async with background() as nursery:
        nursery.start_soon(journal.keep_committing, lambda: is_busy)
        await journal.durable()
        group, is_busy = journal.group, False
        journal.when_durable(lambda: None)
        mock_clock.jump(0.02)
        await trio.testing.wait_all_tasks_blocked()
        assert journal.group == group + 1
