"""A small HTTP/1.1 client for one server: llhttp on trio, with a pool of idle connections.

httpx spends tens of times the CPU on a request once hundreds are in flight, and h11 alone is a
quarter of a sub-query's cost. Redirects are not followed, so text and keys reach only the server
that was named.
"""

import functools
import os
import select
import ssl
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import httptools
import trio

from frlm_protocol.links.tls import public_context
from frlm_worker import sockets
from frlm_worker.models.remote.servers import Server

CONNECT_TIMEOUT_S = 10
MAX_IDLE_S = 30  # routers forget a quiet connection without telling either end
MAX_IDLE_CONNECTIONS = 1024
SAME_ADDRESS_S = 5  # connections that open in a burst share one look-up of the server's name
MAX_HEAD_BYTES = 128 * 2**10
MAX_BODY_BYTES = 8 * 2**20
MAX_STREAM_BYTES = 128 * 2**20  # a stream spends some hundreds of bytes on each token
_RECEIVE_BYTES = 2**16
_FRAMING = ("content-length", "transfer-encoding")  # with neither, a body ends with its connection


class Unreachable(Exception):
    """No connection was made, so the server saw nothing."""


class Broken(Exception):
    """The response stopped early, is malformed or is too large."""


class _Address(NamedTuple):
    family: int
    address: Any
    until: float


class _Connection:
    def __init__(self, tcp: trio.SocketStream) -> None:
        self.tcp = tcp
        self.tls: trio.SSLStream[trio.SocketStream] | None = None
        self.idle_since = 0.0

    async def send(self, data: bytes) -> None:
        await (self.tls.send_all(data) if self.tls else sockets.send_all(self.tcp, data))

    async def receive(self) -> bytes | bytearray:
        if self.tls:
            return await self.tls.receive_some()
        return await sockets.receive_some(self.tcp, _RECEIVE_BYTES)

    def is_stale(self) -> bool:
        """Of an idle one: whether the server has closed it, or has sent something unasked."""
        poll = select.poll()
        poll.register(self.tcp.socket, select.POLLIN)
        return bool(poll.poll(0))

    def close(self) -> None:
        self.tcp.socket.close()


class Response:
    """What comes back for one request. The `on_` methods are the parser's.

    Leaving its `with` block before the body's end closes the connection, which tells the server to
    stop. After a clean end, the connection is passed to `keep`.
    """

    def __init__(self, connection: _Connection, keep: Callable[[_Connection], None]) -> None:
        self._connection = connection
        self._keep = keep
        self.status = 0  # until the head has come
        self.headers: dict[str, str] = {}
        self.received_bytes = 0
        self._leaves_connection_open = False
        self._parser = httptools.HttpResponseParser(self)
        self._pieces: list[bytes] = []
        self._ended = False
        self._fault: str | None = None  # raised once the pieces before it have been taken

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._leaves_connection_open:
            self._keep(self._connection)
        else:
            self._connection.close()

    async def begin(self, request: bytes) -> Self:
        """Sends the request, and waits for the head. If that fails, the connection is closed."""
        sent = True
        try:
            try:
                await self._connection.send(request)
            except trio.BrokenResourceError:
                sent = False  # a server may refuse a large request, and close with it half read
            while not self.status:
                if self.received_bytes > MAX_HEAD_BYTES:
                    raise Broken(f"the response's head is over {MAX_HEAD_BYTES:,} bytes")
                await self._receive_more()
        except BaseException:
            self._connection.close()
            raise
        self._leaves_connection_open &= sent
        return self

    @property
    def has_more(self) -> bool:
        return bool(self._pieces) or not self._ended

    async def receive(self) -> bytes:
        """The next piece of the body, which is empty at its end."""
        while not (self._pieces or self._ended):
            await self._receive_more()
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    async def read(self) -> bytes:
        body = bytearray()
        while piece := await self.receive():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise Broken(f"the response is over {MAX_BODY_BYTES:,} bytes")
        return bytes(body)

    async def _receive_more(self) -> None:
        if self._fault:
            raise Broken(self._fault)
        try:
            data = await self._connection.receive()
        except trio.BrokenResourceError as error:
            raise Broken("the connection was lost") from error
        self.received_bytes += len(data)
        if self.received_bytes > MAX_STREAM_BYTES:
            raise Broken(f"the response is over {MAX_STREAM_BYTES:,} bytes")
        if data:
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self._fault, self._leaves_connection_open = "it is not HTTP", False
        elif self.status and self.headers.keys().isdisjoint(_FRAMING):
            self._ended = True
        else:
            raise Broken("the connection closed early")

    def on_message_begin(self) -> None:
        if self._ended:
            raise Broken("a second response came unasked")  # which stops the parser
        self.headers.clear()  # of an interim response

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode().lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self.status:
            self._ended, self._leaves_connection_open = True, self._parser.should_keep_alive()
            del self._parser  # which refers back to this, so only a collection would free them


class Client:
    def __init__(self, server: Server, headers: Mapping[str, str]) -> None:
        """The server's URL and key have been checked to be printable ASCII."""
        self.server = server
        self.peer_address: str | None = None  # known after the first connection
        usual = {"host": server.authority, "user-agent": "frlm", "accept-encoding": "identity"}
        self._headers = "".join(
            f"{name}: {text}\r\n" for name, text in {**usual, **headers}.items()
        )
        self._idle: deque[_Connection] = deque()
        self._found: _Address | None = None
        self._closed = False

    async def request(self, path: str, json: bytes = b"") -> Response:
        """A POST of `json`, or else a GET. Use it in a `with` block. Raises Unreachable or Broken.

        A POST is sent once: a server that closes without a word may still have run and billed it.
        """
        query = self.server.query
        target = f"{path}{'&' if '?' in path else '?'}{query}" if query else path
        head = f"{'POST' if json else 'GET'} {target} HTTP/1.1\r\n{self._headers}"
        if json:
            head += f"content-type: application/json\r\ncontent-length: {len(json)}\r\n"
        request = f"{head}\r\n".encode() + json
        pooled = self._take_idle()
        response = Response(pooled or await self._connect(), self._keep)
        try:
            return await response.begin(request)
        except Broken:
            if json or not pooled or response.received_bytes:
                raise
        # The server closed the idle connection just as we took it.
        return await Response(await self._connect(), self._keep).begin(request)

    async def warm_up(self) -> None:
        """Connects, and keeps the connection for the next request. Raises Unreachable."""
        self._keep(await self._connect())

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    def _take_idle(self) -> _Connection | None:
        while self._idle and trio.current_time() - self._idle[0].idle_since > MAX_IDLE_S:
            self._idle.popleft().close()
        while self._idle and self._idle[-1].is_stale():
            self._idle.pop().close()
        return self._idle.pop() if self._idle else None

    def _keep(self, connection: _Connection) -> None:
        if self._closed or len(self._idle) >= MAX_IDLE_CONNECTIONS:
            connection.close()
        else:
            connection.idle_since = trio.current_time()
            self._idle.append(connection)

    async def _connect(self) -> _Connection:
        origin, proxy = self.server.origin, self.server.proxy
        hop = proxy or origin
        through = f"through HTTPS_PROXY, {proxy.host}:{proxy.port}: " if proxy else ""
        try:
            with trio.fail_after(CONNECT_TIMEOUT_S):
                connection = _Connection(await self._open_stream(hop.host, hop.port))
                try:
                    if proxy:
                        await _tunnel(connection, proxy.tunnel_request(origin.host, origin.port))
                    if origin.tls:
                        connection.tls = trio.SSLStream(
                            connection.tcp,
                            self._tls_context,
                            server_hostname=origin.host,
                            https_compatible=True,
                        )
                        await connection.tls.do_handshake()
                except BaseException:
                    connection.close()
                    raise
        except trio.TooSlowError:
            raise Unreachable(f"{through}no connection within {CONNECT_TIMEOUT_S} s") from None
        except (OSError, trio.BrokenResourceError, Broken) as error:
            raise Unreachable(through + _root_cause(error)) from error
        return connection

    async def _open_stream(self, host: str, port: int) -> trio.SocketStream:
        if (found := self._found) and trio.current_time() < found.until:
            socket = trio.socket.socket(found.family)
            try:
                await socket.connect(found.address)
                return trio.SocketStream(socket)
            except BaseException as error:
                socket.close()
                self._found = None  # the name may have other addresses
                if not isinstance(error, OSError):
                    raise
        stream = await trio.open_tcp_stream(host, port)
        try:
            address = stream.socket.getpeername()
        except OSError:
            stream.socket.close()
            raise
        self._found = _Address(stream.socket.family, address, trio.current_time() + SAME_ADDRESS_S)
        self.peer_address = address[0]
        return stream

    @functools.cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return public_context()


async def _tunnel(connection: _Connection, request: bytes) -> None:
    response = await Response(connection, lambda _: None).begin(request)
    if response.status >= 300:
        raise Broken(f"the proxy answered {response.status}")


def _root_cause(error: BaseException) -> str:
    if isinstance(error, Broken):
        return str(error)
    if isinstance(error, BaseExceptionGroup):
        return _root_cause(error.exceptions[0])
    if error.__cause__:
        return _root_cause(error.__cause__)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
    return "the connection closed early"
