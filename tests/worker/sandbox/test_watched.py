"""The worker's end of a sandbox, on a virtual clock, with the test at the other end."""

import os
import socket
from contextlib import ExitStack

import pytest
import trio

from frlm_worker.sandbox.frames import Frames
from frlm_worker.sandbox.handshake import framed
from frlm_worker.sandbox.process import ProcessSandbox
from frlm_worker.sandbox.sandbox import SandboxEnded
from frlm_worker.sandbox.watched import GRACE_S

CELL_TIMEOUT_S = 10


@pytest.fixture
async def ends():
    with ExitStack() as stack:
        (near, far), (leash, zygote) = socket.socketpair(), socket.socketpair()
        stack.enter_context(far)
        stack.enter_context(zygote).sendall(framed(b"killed"))
        frames = [
            Frames(stack.enter_context(trio.socket.from_stdlib_socket(s))) for s in (near, leash)
        ]
        yield ProcessSandbox(*frames, os.getpid(), CELL_TIMEOUT_S), far


async def assert_waits(sandbox, duration_s):
    with pytest.raises(trio.TooSlowError), trio.fail_after(duration_s):
        await sandbox.receive()


async def test_signs_of_life_are_swallowed_and_silence_is_fatal(ends, autojump_clock):
    sandbox, far = ends
    for _ in range(3):
        far.sendall(framed(b""))
        await assert_waits(sandbox, CELL_TIMEOUT_S)
    with pytest.raises(SandboxEnded, match="--cell-timeout"), trio.fail_after(GRACE_S + 1):
        await sandbox.receive()


async def test_time_spent_not_reading_or_suspended_is_not_silence(ends, autojump_clock):
    sandbox, far = ends
    await trio.sleep(3600)

    async def suspend():
        await trio.sleep(1)
        autojump_clock.jump(3600)
        await trio.sleep(1)
        far.sendall(framed(b"alive"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(suspend)
        assert await sandbox.receive() == b"alive"


async def test_a_cancelled_receive_loses_nothing(ends, autojump_clock):
    sandbox, far = ends
    for byte in framed(b"whole"):
        await assert_waits(sandbox, 0.1)
        far.sendall(bytes([byte]))
    assert await sandbox.receive() == b"whole"


async def test_a_frame_is_refused_on_its_length_alone(ends, autojump_clock):
    sandbox, far = ends
    far.sendall(b"\xff\xff\xff\xff")
    with pytest.raises(SandboxEnded, match="4,294,967,295 bytes"):
        await sandbox.receive()
