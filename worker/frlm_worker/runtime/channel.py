"""The runtime's end of the socket. One thread reads and one writes, so no cell can cut a frame."""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgspec

from frlm_protocol import sessions as wire
from frlm_worker.runtime.ahead.unknown import Needed
from frlm_worker.runtime.watchdog import TICK_S, CellEnded, Watchdog

HEARTBEAT_S = 1.0
# A Submit is closed at either figure, which keeps it well inside a frame.
MAX_SUBMIT_CALLS = 2048
MAX_SUBMIT_BYTES = 4 * 2**20
MAX_UNSENT_MESSAGES = 1024

OnResults = Callable[[list[wire.Result]], None]
OnRetract = Callable[[list[int]], None]


class Channel:
    def __init__(self, sock: socket.socket, watchdog: Watchdog) -> None:
        self._sock = sock
        self._watchdog = watchdog
        self.lock = threading.RLock()  # the one lock for all that the threads share
        self.changed = threading.Condition(self.lock)
        self._unsent = threading.Condition(self.lock)
        self._outbox: list[wire.FromSandbox] = []
        self._submit_bytes = 0
        self._taken = self._written = 0  # times that the outbox was emptied, and then written
        self._commands: deque[wire.Open | wire.Exec] = deque()
        self._found: dict[int, wire.Found] = {}
        self._next_id = 0
        self._closed = False
        self.crash: Exception | None = None

    def start(self, on_results: OnResults, on_retract: OnRetract) -> None:
        self._sock.setblocking(True)
        for loop in (lambda: self._read(on_results, on_retract), self._write):
            threading.Thread(target=self._run_then_close, args=(loop,), daemon=True).start()

    def next_command(self) -> wire.Open | wire.Exec | None:
        """None once the socket is closed."""
        with self.lock:
            self.changed.wait_for(lambda: self._commands or self._closed)
            return None if self._closed else self._commands.popleft()

    def take_ids(self, count: int = 1) -> int:
        """The first of `count` consecutive ids."""
        with self.lock:
            self._next_id += count
            return self._next_id - count

    def send(self, message: wire.FromSandbox) -> None:
        with self.lock:
            self._outbox.append(message)
            self._unsent.notify()

    def send_when_room(self, message: wire.FromSandbox) -> None:
        """Waits while the queue is full. It is for messages whose number has no other limit."""
        self.wait(lambda: len(self._outbox) < MAX_UNSENT_MESSAGES)
        self.send(message)

    def send_now(self, message: wire.FromSandbox) -> None:
        """Returns once the message has left this process, and so would outlive a crash."""
        with self.lock:
            self.send(message)
            turn = self._taken + 1
            self.wait(lambda: self._written >= turn)

    def send_call(self, call: wire.Call, size_bytes: int, held: int) -> None:
        """Adds to the Submit that is waiting to be written, if any. The caller holds the lock."""
        last = self._outbox[-1] if self._outbox else None
        if (
            isinstance(last, wire.Submit)
            and len(last.calls) < MAX_SUBMIT_CALLS
            and self._submit_bytes < MAX_SUBMIT_BYTES
        ):
            last.calls.append(call)
            last.held = held
            self._submit_bytes += size_bytes
        else:
            self.send(wire.Submit([call], held))
            self._submit_bytes = size_bytes

    def look_up(self, question: wire.Question) -> wire.Found:
        self._watchdog.check()
        id = self.take_ids()
        self.send(wire.Lookup(id, question))
        self.wait(lambda: id in self._found)
        found = self._found.pop(id)
        if found.error == wire.CHECKPOINT.message:
            self._watchdog.end_cell()
            self._watchdog.check()
        if found.error == wire.NOT_KNOWN:
            raise Needed
        if found.error is not None:
            raise ValueError(found.error)
        return found

    def wait(self, ready: Callable[[], object]) -> None:
        """Waits for the conductor, off the cell's clock. Raises if the cell ends first."""
        thread = threading.get_ident()
        is_main, began = thread == self._watchdog.main_thread, time.monotonic()
        with self.lock:
            try:
                while not ready():
                    self._watchdog.check()
                    if self._closed:
                        raise CellEnded
                    self._watchdog.waiting.add(thread)
                    # No signal interrupts this module, so the main thread looks for the cell's
                    # end by itself: at each tick, and in a long wait at each heartbeat.
                    if not is_main:
                        self.changed.wait()
                    elif time.monotonic() - began < HEARTBEAT_S:
                        self.changed.wait(TICK_S)
                    else:
                        with self._watchdog.asleep():
                            self.changed.wait()
            finally:
                self._watchdog.waiting.discard(thread)

    def _run_then_close(self, loop: Callable[[], None]) -> None:
        try:
            with suppress(ConnectionError):
                loop()
        except Exception as error:
            self.crash = error
        finally:
            with self.lock:
                self._closed = True
                self._watchdog.end_cell()
                self.changed.notify_all()
                self._unsent.notify()

    def _read(self, on_results: OnResults, on_retract: OnRetract) -> None:
        decoder = msgspec.msgpack.Decoder(wire.ToSandbox)
        with self._sock.makefile("rb") as stream:
            while len(header := stream.read(4)) == 4:
                size = int.from_bytes(header)
                frame = stream.read(size)
                if len(frame) < size:
                    return
                if not frame:
                    continue
                message = decoder.decode(frame)
                with self.lock:
                    if isinstance(message, wire.Results):
                        on_results(message.results)
                    elif isinstance(message, wire.Retract):
                        on_retract(message.ids)
                    elif isinstance(message, wire.Found):
                        self._found[message.id] = message
                    else:
                        self._commands.append(message)
                    self.changed.notify_all()

    def _write(self) -> None:
        encoder = msgspec.msgpack.Encoder(enc_hook=str.__str__)  # for a Fragment and its like
        beat_at = time.monotonic() + HEARTBEAT_S
        while not self._closed:
            with self.lock:
                if not self._outbox:
                    self._unsent.wait(beat_at - time.monotonic())
                messages, self._outbox = self._outbox, []
                self._taken += 1
            for message in messages:
                self._write_frame(encoder.encode(message))
            with self.lock:
                self._written = self._taken
                self.changed.notify_all()
            if time.monotonic() >= beat_at:
                beat_at = time.monotonic() + HEARTBEAT_S
                if not self._watchdog.overdue():
                    self._write_frame(b"")

    def _write_frame(self, frame: bytes) -> None:
        self._sock.sendall(len(frame).to_bytes(4) + frame)
