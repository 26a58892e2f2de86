"""Sending and receiving on a plain socket, in fewer turns of the event loop than trio's stream.

That yields after each send, and tries each read before it waits. Both raise what the stream would.
"""

import os

import trio


async def send_all(stream: trio.SocketStream, data: bytes) -> None:
    """It yields only if the system cannot take all of the data at once."""
    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        sent = os.write(stream.socket.fileno(), data)
    except OSError:  # the stream waits for room, or meets the failure again and reports it
        sent = 0
    if sent < len(data):
        await stream.send_all(memoryview(data)[sent:])


async def receive_some(stream: trio.SocketStream, max_bytes: int) -> bytes:
    """Empty once the peer has closed its end."""
    while stream.socket.fileno() >= 0:
        await trio.lowlevel.wait_readable(stream.socket)
        try:
            return os.read(stream.socket.fileno(), max_bytes)
        except BlockingIOError:
            continue
        except OSError as error:
            raise trio.BrokenResourceError(f"socket connection broken: {error}") from error
    raise trio.ClosedResourceError("this socket was already closed")
