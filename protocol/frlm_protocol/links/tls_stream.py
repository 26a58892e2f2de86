"""TLS 1.3 on a socket, for one task that sends and one that receives.

trio's SSLStream takes locks, and so turns of the event loop, for each call, since a read in older
TLS may have to write. In 1.3 it never must: the answer to a key update can go with the next send.
"""

import ssl

import trio

_RECORD_BYTES = 2**14  # the most that one record holds, and so that one read gives
_RECEIVE_BYTES = 2**16


class TlsStream(trio.abc.Stream):
    """Call `shake_hands` first. Any failure raises BrokenResourceError.

    It sends no close_notify, and expects none: WebSocket's own goodbye shows that nothing was cut.
    """

    def __init__(self, socket: trio.SocketStream, context: ssl.SSLContext) -> None:
        self._socket = socket
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        serving = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=serving)

    async def shake_hands(self) -> bytes:
        """Gives the peer's certificate, if it showed one."""
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError as error:
                raise trio.BrokenResourceError from error
            await self._socket.send_all(self._outgoing.read())
            if not await self._fill():
                raise trio.BrokenResourceError
        await self._socket.send_all(self._outgoing.read())
        return self._tls.getpeercert(binary_form=True) or b""

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            raise trio.BrokenResourceError from error
        await self._socket.send_all(self._outgoing.read())

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            if self._incoming.pending or self._tls.pending():
                try:
                    return self._tls.read(min(max_bytes or _RECORD_BYTES, _RECORD_BYTES))
                except ssl.SSLWantReadError:
                    pass
                except ssl.SSLError as error:
                    raise trio.BrokenResourceError from error
            if not await self._fill():
                return b""

    async def wait_send_all_might_not_block(self) -> None:
        await self._socket.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._socket.aclose()

    async def _fill(self) -> int:
        return self._incoming.write(await self._socket.receive_some(_RECEIVE_BYTES))
