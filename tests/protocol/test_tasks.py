import pytest
import trio

from frlm_protocol.errors import FrlmError, LinkClosed, UsageError
from frlm_protocol.tasks import background, open_nursery


async def fail_together(*errors):
    async def fail(error):
        raise error

    async with open_nursery() as nursery:
        nursery.start_soon(trio.sleep_forever)
        for error in errors:
            nursery.start_soon(fail, error)


async def test_a_lone_exception_comes_out_bare_with_its_cause():
    error = KeyError()
    error.__cause__ = cause = OSError()
    with pytest.raises(KeyError) as caught:
        await fail_together(error)
    assert caught.value.__cause__ is cause


async def test_several_expected_failures_come_out_as_one():
    with pytest.raises(FrlmError):
        await fail_together(LinkClosed(), UsageError())


async def test_a_bug_never_hides_behind_an_expected_failure():
    with pytest.RaisesGroup(LinkClosed, KeyError):
        await fail_together(LinkClosed(), KeyError())


async def test_an_outer_cancellation_passes_through(autojump_clock):
    with trio.move_on_after(1) as scope:
        await fail_together()
    assert scope.cancelled_caught


async def test_background_tasks_end_with_the_body():
    async with background() as nursery:
        nursery.start_soon(trio.sleep_forever)
    assert not nursery.child_tasks
