"""A crowd at the door."""

from contextlib import contextmanager

import pytest
import trio

from frlm_conductor.nodes.admission import Admission, create_invite
from frlm_protocol.errors import Refused, StorageError
from frlm_protocol.handshake import Hello
from frlm_traces.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        yield store


def hello(store, uses):
    secret = create_invite(store, "worker", "edge", trusted=False, uses=uses, lifetime_s=60)
    return Hello("worker", "ann", secret)


async def knock(door, hello, keys):
    """For each key, the key that was admitted or the error."""
    verdicts = {}

    async def one(key):
        try:
            verdicts[key] = (await door.admit(key, hello)).key
        except (Refused, StorageError) as error:
            verdicts[key] = str(error)

    async with trio.open_nursery() as nursery:
        for key in keys:
            nursery.start_soon(one, key)
    return verdicts


async def test_a_crowd_shares_a_write_and_gets_no_more_places_than_the_invite_has(store):
    door, said, writes = Admission(store, "conductor"), hello(store, uses=30), []
    transaction = store.transaction
    store.transaction = lambda: writes.append(1) or transaction()
    verdicts = await knock(door, said, map(str, range(50)))
    admitted = sorted(key for key, verdict in verdicts.items() if verdict == key)
    assert len(admitted) == 30
    assert sum("used up" in verdict for verdict in verdicts.values()) == 20
    assert sorted(key for (key,) in store.query("SELECT key FROM members")) == admitted
    assert len(writes) <= 2
    assert await knock(door, said, admitted) == {key: key for key in admitted}


async def test_the_first_to_arrive_may_give_up_without_stranding_the_rest(store):
    door, said = Admission(store, "conductor"), hello(store, uses=2)

    async def impatient():
        with trio.move_on_after(0):
            await door.admit("first", said)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(impatient)
        with trio.fail_after(20):
            assert await knock(door, said, ["second"]) == {"second": "second"}


async def test_a_failed_write_admits_nobody_and_they_may_try_again(store, monkeypatch):
    door, said = Admission(store, "conductor"), hello(store, uses=2)
    transaction = store.transaction

    @contextmanager
    def full():
        with transaction() as db:
            yield db
            raise StorageError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(store, "transaction", full)
        assert await knock(door, said, "ab") == dict.fromkeys("ab", "the disk is full")
    assert await knock(door, said, "cd") == {"c": "c", "d": "d"}
