"""The ordered fallback, on a virtual clock."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from frlm_protocol.errors import SandboxError
from frlm_worker.sandbox.fallback import Fallback


class Kind:
    slots = 4

    def __init__(self, name, delay_s=0, refusal=None):
        self.name, self.delay_s, self.refusal = name, delay_s, refusal
        self.started = self.closed = 0

    @asynccontextmanager
    async def start(self, readable, cell_timeout_s):
        await trio.sleep(self.delay_s)
        if self.refusal:
            raise SandboxError(self.refusal)
        self.started += 1
        try:
            yield SimpleNamespace(kind=self.name, passed_over="")
        finally:
            self.closed += 1


def fallback(*kinds):
    return Fallback({kind.name: kind for kind in kinds})


async def test_the_first_kind_serves_for_as_long_as_it_is_needed(autojump_clock):
    first, second = Kind("a", delay_s=0.5), Kind("b")
    async with fallback(first, second).start((), 1) as sandbox:
        await trio.sleep(3600)
        assert (sandbox.kind, sandbox.passed_over, first.closed) == ("a", "", 0)
    assert (first.closed, second.started) == (1, 0)


@pytest.mark.parametrize(
    ("first", "why"),
    [(Kind("a", refusal="No KVM."), "a: No KVM."), (Kind("a", 60), "a: none was ready in 0.8 s.")],
)
async def test_the_next_serves_within_a_second_and_says_why(autojump_clock, first, why):
    with trio.fail_after(1):
        async with fallback(first, Kind("b")).start((), 1) as sandbox:
            assert (sandbox.kind, sandbox.passed_over) == ("b", why)


async def test_the_last_kind_is_waited_for_and_its_refusal_stands(autojump_clock):
    with pytest.raises(SandboxError, match="No KVM"):
        async with fallback(Kind("a", 60, "No KVM.")).start((), 1):
            pass


async def test_an_error_in_a_session_is_no_reason_to_fall_back(autojump_clock):
    second = Kind("b")
    with pytest.raises(SandboxError, match="its own"):
        async with fallback(Kind("a"), second).start((), 1):
            raise SandboxError("its own")
    assert not second.started
