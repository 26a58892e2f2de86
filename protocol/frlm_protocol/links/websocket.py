"""The direct link: dialing and serving WebSockets over TLS with a pinned certificate."""

import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from socket import fromfd

import trio
from websockets.client import ClientProtocol
from websockets.http11 import Request
from websockets.protocol import Protocol, State
from websockets.server import ServerProtocol
from websockets.uri import parse_uri

from frlm_protocol.errors import LinkClosed, PeerError, Refused, UsageError
from frlm_protocol.links.link import MAX_FRAME_BYTES, Link
from frlm_protocol.links.pump import pumped
from frlm_protocol.links.tls import Certificate, dialing_context, pin_of, public_context
from frlm_protocol.links.tls_stream import TlsStream
from frlm_protocol.tasks import open_nursery

CONNECT_TIMEOUT_S = 4
OPEN_TIMEOUT_S = 30  # for TLS and the upgrade; a conductor may have a crowd to get through
MAX_OPENING = 2048  # connections in TLS or the upgrade; one more drops the oldest
MAX_UPGRADE_BYTES = 2**14
STRANGER_FRAME_BYTES = 2**16
ACCEPT_BURST = 64
ACCEPT_PAUSE_S = 0.1
MAX_PORT = 65_535

Handler = Callable[[Link], Awaitable[object]]


@asynccontextmanager
async def dial(addresses: Sequence[str], pin: bytes) -> AsyncIterator[Link]:
    """A link to the first of the "host:port" addresses whose certificate has the hash `pin`."""
    stream, protocol, early = await _first_to_answer(addresses, pin)
    async with pumped(stream, protocol, pin, MAX_FRAME_BYTES, early) as link:
        yield link


@asynccontextmanager
async def dial_url(url: str, max_frame_bytes: int) -> AsyncIterator[Link]:
    """A link of text frames to someone else's `ws://` or `wss://` server."""
    uri = parse_uri(url)
    stream: trio.abc.Stream | None = None
    try:
        try:
            with trio.fail_after(OPEN_TIMEOUT_S):
                stream = await trio.open_tcp_stream(uri.host, uri.port)
                if uri.secure:
                    stream = trio.SSLStream(stream, public_context(), server_hostname=uri.host)
                protocol, early = await _ask_upgrade(stream, url)
        except (OSError, trio.TooSlowError, trio.BrokenResourceError) as error:
            raise LinkClosed(_cause(error.__cause__ or error)) from error
        async with pumped(stream, protocol, b"", max_frame_bytes, early, text=True) as link:
            yield link
    finally:
        if stream:
            await trio.aclose_forcefully(stream)


async def listen(host: str, port: int) -> list[trio.SocketListener]:
    """One listener for each address of `host`. Port 0 gives each a free port of its own."""
    if not 0 <= port <= MAX_PORT:
        raise UsageError(f"cannot listen on port {port}; choose one from 0 to {MAX_PORT}")
    try:
        return await trio.open_tcp_listeners(port, host=host.strip("[]"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot listen on {host}:{port}: {_cause(error)}; choose another with --listen"
        ) from error


async def serve(
    listeners: Sequence[trio.SocketListener], certificate: Certificate, handler: Handler
) -> None:
    """Runs `handler` on each link until cancelled, then closes the listeners.

    A PeerError ends only its own link. Any other exception is ours, and stops the server.
    """
    opening: dict[trio.CancelScope, None] = {}  # oldest first

    async def accept_from(listener: trio.SocketListener) -> None:
        async with listener, aclosing(_arrivals(listener)) as arrivals:
            async for socket in arrivals:
                nursery.start_soon(attend, socket)

    async def attend(socket: trio.SocketStream) -> None:
        # Dropping the oldest, not the newest, keeps idle strangers from locking workers out.
        if len(opening) >= MAX_OPENING:
            oldest = next(iter(opening))
            oldest.cancel()
            del opening[oldest]
        stream = TlsStream(socket, certificate.context)
        try:
            with trio.move_on_after(OPEN_TIMEOUT_S) as scope:
                opening[scope] = None
                try:
                    protocol, early = await _answer_upgrade(stream)
                finally:
                    opening.pop(scope, None)
            if not scope.cancelled_caught:
                pin = certificate.pin
                async with pumped(stream, protocol, pin, STRANGER_FRAME_BYTES, early) as link:
                    await handler(link)
        except* PeerError:
            pass
        finally:
            socket.socket.close()

    async with open_nursery() as nursery:
        for listener in listeners:
            nursery.start_soon(accept_from, listener)


async def _arrivals(listener: trio.SocketListener) -> AsyncGenerator[trio.SocketStream]:
    """New connections, in bursts.

    `listener.accept` takes one for each turn of the event loop, which would leave a crowd waiting
    on a conductor whose turns are long.
    """
    with fromfd(listener.socket.fileno(), listener.socket.family, listener.socket.type) as raw:
        raw.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(raw)
            try:
                for _ in range(ACCEPT_BURST):
                    yield trio.SocketStream(trio.socket.from_stdlib_socket(raw.accept()[0]))
            except (BlockingIOError, ConnectionError):  # nobody is waiting, or the peer has left
                pass
            except OSError:  # out of descriptors or memory, which closing links will free
                await trio.sleep(ACCEPT_PAUSE_S)


async def _first_to_answer(
    addresses: Sequence[str], pin: bytes
) -> tuple[TlsStream, Protocol, bytes]:
    failures: list[str] = []
    refusal: Refused | None = None
    for address in addresses:
        try:
            return await _open(address, pin)
        except Refused as error:
            refusal = error
        except (LinkClosed, OSError, ValueError, trio.TooSlowError) as error:
            failures.append(f"{address} ({_cause(error)})")
    raise refusal or LinkClosed(
        f"no conductor answers at {', '.join(failures) or 'any address'}; "
        "check that it is running and that this machine can reach it"
    )


async def _open(address: str, pin: bytes) -> tuple[TlsStream, Protocol, bytes]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) <= MAX_PORT):
        raise LinkClosed("not a HOST:PORT")
    with trio.fail_after(CONNECT_TIMEOUT_S):
        socket = await trio.open_tcp_stream(host.strip("[]"), int(port))  # sets TCP_NODELAY
    stream = TlsStream(socket, dialing_context())
    try:
        with trio.fail_after(OPEN_TIMEOUT_S):
            if pin_of(await stream.shake_hands()) != pin:
                raise Refused(
                    f"the server at {address} has another certificate than the invite's; "
                    "ask for a new invite"
                )
            return stream, *await _ask_upgrade(stream)
    except BaseException as error:
        socket.socket.close()
        if isinstance(error, trio.BrokenResourceError):
            raise LinkClosed("the connection broke, or is not TLS 1.3") from error
        raise


async def _ask_upgrade(stream: trio.abc.Stream, url: str = "wss://frlm/") -> tuple[Protocol, bytes]:
    protocol = ClientProtocol(parse_uri(url))
    protocol.send_request(protocol.connect())
    await stream.send_all(b"".join(protocol.data_to_send()))
    early = await _read_head(stream, protocol)
    protocol.events_received()
    if protocol.state is not State.OPEN:
        raise LinkClosed("the WebSocket upgrade was declined")
    return protocol, early


async def _answer_upgrade(stream: TlsStream) -> tuple[Protocol, bytes]:
    protocol = ServerProtocol()
    try:
        await stream.shake_hands()
        early = await _read_head(stream, protocol)
        for event in protocol.events_received():
            if isinstance(event, Request):
                protocol.send_response(protocol.accept(event))
        await stream.send_all(b"".join(protocol.data_to_send()))
    except trio.BrokenResourceError as error:
        raise LinkClosed("the connection broke, or is not TLS 1.3") from error
    if protocol.state is not State.OPEN:
        raise LinkClosed("the request was not a WebSocket upgrade")
    return protocol, early


async def _read_head(stream: trio.abc.Stream, protocol: Protocol) -> bytes:
    """Feeds `protocol` the HTTP head alone, so no frame is parsed early. Returns what follows."""
    data = b""
    while b"\r\n\r\n" not in data:
        more = await stream.receive_some(MAX_UPGRADE_BYTES)
        if not more or len(data) >= MAX_UPGRADE_BYTES:
            raise LinkClosed("the WebSocket upgrade was cut off or too long")
        data += more
    head, blank_line, early = data.partition(b"\r\n\r\n")
    protocol.receive_data(head + blank_line)
    return early


def _cause(error: BaseException) -> str:
    """The system's own few words, from under the layers that trio wraps them in."""
    if isinstance(error, trio.TooSlowError):
        return "timed out"
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if not isinstance(error, OSError):
        return str(error)
    if error.errno and not isinstance(error, trio.socket.gaierror | ssl.SSLError):
        return os.strerror(error.errno)
    return _cause(error.__cause__) if error.__cause__ else error.strerror or str(error)
