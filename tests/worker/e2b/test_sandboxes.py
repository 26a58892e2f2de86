"""E2B's sandboxes, through the real SDK and a stand-in. `test_contract.py` has the rest."""

import pytest
import trio

from frlm_protocol.errors import SandboxError
from frlm_worker.e2b import sandboxes as e2b_sandboxes
from frlm_worker.e2b.sandboxes import open_e2b
from frlm_worker.sandbox.sandbox import SandboxLost
from tests.support.cells import open_session
from tests.support.cli import wait_until

pytestmark = pytest.mark.slow


async def test_a_machine_has_no_internet_and_lasts_only_while_it_is_rented(e2b, monkeypatch):
    async with open_e2b() as sandboxes, open_session(sandboxes) as session:
        (machine,) = e2b.running()
        assert machine.asked["allow_internet_access"] is False
        assert (machine.asked["timeout"], machine.asked["autoPause"]) == (60, False)
        assert not machine.asked["envVars"]
    assert not e2b.running()

    monkeypatch.setattr(e2b_sandboxes, "LEASE_S", 4)
    async with open_e2b() as sandboxes, open_session(sandboxes) as session:
        assert await session.output("import time; time.sleep(5); print(1)") == "1"
        e2b.running()[0].kill()
        with pytest.raises(SandboxLost):
            await session.run("")
    assert e2b.builds == 1


async def test_a_failed_start_is_tried_again_and_a_cancelled_one_leaves_nothing(e2b):
    async with open_e2b() as sandboxes:
        e2b.refusals = 3
        with pytest.raises(SandboxError, match="Failed to place"):
            async with open_session(sandboxes):
                pass
        e2b.refusals = 2
        async with trio.open_nursery() as nursery:

            async def hold():
                async with open_session(sandboxes):
                    await trio.sleep_forever()

            nursery.start_soon(hold)
            await trio.to_thread.run_sync(wait_until, e2b.running)
            nursery.cancel_scope.cancel()
    assert not e2b.running()


@pytest.mark.parametrize(("key", "why"), [("", "E2B_API_KEY"), ("e2b_" + "1" * 40, "Invalid API")])
async def test_a_missing_or_wrong_key_is_named(e2b, monkeypatch, key, why):
    monkeypatch.setenv("E2B_API_KEY", key)
    with pytest.raises(SandboxError, match=why):
        async with open_e2b():
            pass
