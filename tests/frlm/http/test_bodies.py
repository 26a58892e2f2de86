"""The limits on request bodies."""

import trio

from frlm.http import app, bodies
from tests.support.http import until


async def begin(front, *headers, start=b""):
    stream = await trio.open_tcp_stream("127.0.0.1", front.port)
    lines = ["POST /v1/runs HTTP/1.1", "Host: here", f"Authorization: Bearer {front.token}"]
    await stream.send_all("\r\n".join([*lines, *headers, "", ""]).encode() + start)
    return stream


async def status_of(stream):
    async with stream:
        with trio.fail_after(20):
            return int((await stream.receive_some()).split()[1])


async def test_a_large_body_is_refused_before_it_has_come(front, monkeypatch):
    assert (
        await status_of(await begin(front, f"Content-Length: {bodies.MAX_BODY_BYTES + 1}")) == 413
    )
    monkeypatch.setattr(bodies, "MAX_BODY_BYTES", 1000)
    chunk = b"200\r\n" + b" " * 512 + b"\r\n"
    assert await status_of(await begin(front, "Transfer-Encoding: chunked", start=chunk * 2)) == 413
    # This client reads nothing until it has sent all.
    for token, status in [(front.token, 413), ("wrong", 401)]:
        assert (await front.call("/v1/runs", b" " * 2**24, token))[0] == status


async def test_bodies_that_are_costly_or_broken_are_refused(front):
    many = {"options": {"labels": ["a"] * bodies.MAX_STRINGS}}
    assert (await front.call("/v1/runs", many))[0] == 413
    deep = b'{"options": {"schema": ' + b"[" * 10**5
    for body in (b"", b"[]", b'{"query": "\xff"}', b'{"query": "\\ud800"}', deep):
        assert (await front.call("/v1/runs", body))[0] == 400


async def test_bodies_and_requests_at_once_are_bounded(front, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 1000)
    async with await begin(front, "Content-Length: 900", start=b" " * 800):
        await until(lambda: front.bodies._held_bytes)
        assert (await front.call("/v1/runs", b" " * 300))[0] == 429
        with monkeypatch.context() as patch:
            patch.setattr(app, "MAX_REQUESTS", 1)
            assert (await front.call("/v1/runs"))[0] == 429
    await until(lambda: not front.bodies._held_bytes)
    monkeypatch.setattr(bodies, "STALL_S", 0.1)
    assert await status_of(await begin(front, "Content-Length: 900", start=b"{")) == 408
