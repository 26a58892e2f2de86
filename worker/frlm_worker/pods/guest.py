"""The agent: a pod's first process. It joins the worker's vsock to an ordinary process sandbox.

So a program meets the same runtime and the same refusals as it does outside a pod, and must get
past those before it can try the virtual machine's.
"""

import fcntl
import os
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

from msgspec import msgpack

from frlm_worker.pods.wire import PORT, Ask, Attach
from frlm_worker.sandbox import zygote
from frlm_worker.sandbox.handshake import LENGTH, Forked, Terms, framed

_RNDADDENTROPY, _RNDRESEEDCRNG = 0x40085203, 0x5207
_RELAY_BYTES = 256 * 1024


class Agent:
    def __init__(self, control: socket.socket) -> None:
        self._control = control  # the zygote's
        self._attaching = threading.Lock()
        self._channel: socket.socket | None = None  # to the sandbox
        self._link: socket.socket | None = None  # to the worker
        self._cause = b""

    def serve(self, listener: socket.socket) -> None:
        while True:
            link, _ = listener.accept()
            threading.Thread(target=self._answer, args=(link,), daemon=True).start()

    def _answer(self, link: socket.socket) -> None:
        with link, suppress(EOFError, OSError):
            request = msgpack.decode(_receive(link), type=Ask | Attach)
            if isinstance(request, Ask):
                link.sendall(framed(self._cause))
                link.recv(1)  # a reset that follows too closely can overtake the answer
                return
            with self._attaching:
                _refresh(request)
                channel = self._channel = self._channel or self._start_sandbox()
                link.sendall(framed(self._cause))
                self._link = link
            while data := link.recv(_RELAY_BYTES):
                channel.sendall(data)

    def _start_sandbox(self) -> socket.socket:
        (channel, far_channel), (leash, far_leash) = socket.socketpair(), socket.socketpair()
        with far_channel, far_leash:
            socket.send_fds(self._control, [b"+"], [far_channel.fileno(), far_leash.fileno()])
        forked = msgpack.decode(_receive(leash), type=Forked | str)
        if isinstance(forked, str):
            self._cause = forked.encode()
            return channel
        channel.sendall(framed(msgpack.encode(Terms([], confined=True))))
        self._cause = _receive(channel)
        if not self._cause:
            threading.Thread(target=self._relay_out, args=(channel, leash), daemon=True).start()
        return channel

    def _relay_out(self, channel: socket.socket, leash: socket.socket) -> None:
        with suppress(ConnectionError):
            while data := channel.recv(_RELAY_BYTES):
                # Links change only between cells, when all that can be dropped is a sign of life.
                with suppress(OSError):
                    if self._link:
                        self._link.sendall(data)
        try:
            leash.shutdown(socket.SHUT_WR)
            self._cause = _receive(leash)
        except (EOFError, OSError):
            self._cause = b"The sandbox was lost with the process that started it."
        with suppress(OSError):
            if self._link:
                self._link.shutdown(socket.SHUT_RDWR)


def _refresh(request: Attach) -> None:
    time.clock_settime_ns(time.CLOCK_REALTIME, request.now_ns)
    size = len(request.entropy)
    device = os.open("/dev/urandom", os.O_WRONLY)
    fcntl.ioctl(device, _RNDADDENTROPY, struct.pack("=ii", 8 * size, size) + request.entropy)
    fcntl.ioctl(device, _RNDRESEEDCRNG)
    os.close(device)


def _receive(sock: socket.socket) -> bytes:
    (size,) = LENGTH.unpack(_exactly(sock, LENGTH.size))
    return _exactly(sock, size)


def _exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := sock.recv(size - len(data))):
            raise EOFError
        data += more
    return data


def main(memory_bytes: int) -> None:
    control, far_control = socket.socketpair()
    if os.fork() == 0:  # before there is any thread
        control.close()
        zygote.main(far_control.detach(), os.getppid(), memory_bytes)
        os._exit(0)
    far_control.close()
    listener = socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM)
    listener.bind((socket.VMADDR_CID_ANY, PORT))
    listener.listen()
    Agent(control).serve(listener)


if __name__ == "__main__":
    main(int(sys.argv[1]))
