"""A small HTTP/1.1 client for one server: h11 on trio, with a pool of idle connections.

httpx spends tens of times the CPU on a request once hundreds are in flight. Redirects are not
followed, so text and keys reach only the server that was named.
"""

import functools
import os
import ssl
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import h11
import trio

from frlm_worker.models.remote.servers import Server

CONNECT_TIMEOUT_S = 10
MAX_IDLE_S = 30  # routers forget a quiet connection without telling either end
MAX_IDLE_CONNECTIONS = 1024
MAX_BODY_BYTES = 8 * 2**20
MAX_STREAM_BYTES = 128 * 2**20  # a stream spends some hundreds of bytes on each token


class Unreachable(Exception):
    """No connection was made, so the server saw nothing."""


class Broken(Exception):
    """The response stopped early, is malformed or is too large."""


class _Connection:
    def __init__(self, tcp: trio.SocketStream) -> None:
        self.tcp = tcp
        self.stream: trio.abc.Stream = tcp
        self.http = h11.Connection(h11.CLIENT)
        self.received_bytes = 0  # of the current response
        self.idle_since = 0.0

    async def ask(self, head: h11.Request, body: bytes) -> "Response":
        self.received_bytes = 0
        events = (head, h11.Data(body), h11.EndOfMessage())
        try:
            await self.stream.send_all(b"".join(self.http.send(event) or b"" for event in events))
        except trio.BrokenResourceError:
            # A server may refuse a large request and close without reading it all.
            self.http.send_failed()
        while not isinstance(event := await self.next_event(), h11.Response):
            pass
        return Response(event, self)

    async def next_event(self) -> object:
        ended = False
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                data = await self.stream.receive_some()
                ended = not data
                self.received_bytes += len(data)
                if self.received_bytes > MAX_STREAM_BYTES:
                    raise Broken(f"the response is over {MAX_STREAM_BYTES:,} bytes")
                self.http.receive_data(bytes(data))
        except trio.BrokenResourceError as error:
            raise Broken("the connection was lost") from error
        except h11.RemoteProtocolError as error:
            raise Broken("the connection closed early" if ended else "it is not HTTP") from error
        if event is h11.PAUSED or isinstance(event, h11.ConnectionClosed):
            raise Broken("the connection closed early")
        return event

    def close(self) -> None:
        self.tcp.socket.close()


class Response:
    def __init__(self, head: h11.Response, connection: _Connection) -> None:
        self.status = head.status_code
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self._connection = connection

    async def receive(self) -> bytes | None:
        """The next piece of the body, or None at its end."""
        event = await self._connection.next_event()
        return bytes(event.data) if isinstance(event, h11.Data) else None

    async def read(self) -> bytes:
        body = bytearray()
        while (piece := await self.receive()) is not None:
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise Broken(f"the response is over {MAX_BODY_BYTES:,} bytes")
        return bytes(body)


class Client:
    def __init__(self, server: Server, headers: Mapping[str, str]) -> None:
        self.server = server
        self.peer_address: str | None = None  # known after the first connection
        self._headers = [
            ("host", server.authority),
            ("user-agent", "frlm"),
            ("accept-encoding", "identity"),
            *headers.items(),
        ]
        self._idle: deque[_Connection] = deque()
        self._closed = False

    @asynccontextmanager
    async def request(self, path: str, json: bytes = b"") -> AsyncIterator[Response]:
        """A POST of `json`, or else a GET. Raises Unreachable or Broken.

        Leaving before the body's end closes the connection, which tells the server to stop.
        """
        headers = self._headers
        if json:
            length = str(len(json))
            headers = [*headers, ("content-type", "application/json"), ("content-length", length)]
        target = f"{path}?{self.server.query}" if self.server.query else path
        head = h11.Request(method="POST" if json else "GET", target=target, headers=headers)
        pooled = self._take_idle()
        connection = pooled or await self._connect()
        try:
            try:
                response = await connection.ask(head, json)
            except Broken:
                if not pooled or connection.received_bytes:
                    raise
                # The server closed the idle connection just as we took it.
                connection.close()
                connection = await self._connect()
                response = await connection.ask(head, json)
            yield response
        finally:
            self._release(connection)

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
        return self._idle.pop() if self._idle else None

    def _release(self, connection: _Connection) -> None:
        http = connection.http
        if http.our_state is http.their_state is h11.DONE and not http.trailing_data[0]:
            http.start_next_cycle()
            self._keep(connection)
        else:
            connection.close()

    def _keep(self, connection: _Connection) -> None:
        if self._closed or len(self._idle) >= MAX_IDLE_CONNECTIONS:
            connection.close()
        else:
            connection.idle_since = trio.current_time()
            self._idle.append(connection)

    async def _connect(self) -> _Connection:
        origin = self.server.origin
        try:
            with trio.fail_after(CONNECT_TIMEOUT_S):
                connection = _Connection(await trio.open_tcp_stream(origin.host, origin.port))
                try:
                    self.peer_address = connection.tcp.socket.getpeername()[0]
                    if origin.tls:
                        connection.stream = tls = trio.SSLStream(
                            connection.tcp,
                            self._tls_context,
                            server_hostname=origin.host,
                            https_compatible=True,
                        )
                        await tls.do_handshake()
                except BaseException:
                    connection.close()
                    raise
        except trio.TooSlowError:
            raise Unreachable(f"no connection within {CONNECT_TIMEOUT_S} s") from None
        except (OSError, trio.BrokenResourceError) as error:
            raise Unreachable(_root_cause(error)) from error
        return connection

    @functools.cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context()


def _root_cause(error: BaseException) -> str:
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
