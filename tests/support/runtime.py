"""A small conductor that drives a real runtime process over a socket pair."""

import socket
import subprocess
import sys
from itertools import count

import msgspec

from frlm_protocol import sessions as wire
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.contexts import Document, Extent

SERVE = """
import socket, sys
from frlm_worker.runtime.main import serve
with socket.socket(fileno=int(sys.argv[1])) as sock:
    serve(sock)
"""


def shout(request):
    """Fails a prompt that starts with "fail", and never answers one that starts with "hang"."""
    if request.prompt.startswith("fail"):
        return Failure(Kind.BROKEN, "the model fell over")
    return None if request.prompt.startswith("hang") else request.prompt.upper()


class FakeConductor:
    def __init__(self, texts=None, *, model=shout, window_tokens=1000, **opened):
        self.model, self.window_tokens = model, window_tokens
        self.data = [text.encode() for text in (texts or {}).values()]
        self.received, self.calls, self.heartbeats = [], [], 0
        self.unanswered, self._orders = set(), count()
        self.sock, theirs = socket.socketpair()
        self.sock.settimeout(20)
        with theirs:
            command = [sys.executable, "-c", SERVE, str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self._stream = self.sock.makefile("rb")
        self._decoder = msgspec.msgpack.Decoder(wire.FromSandbox)
        documents = tuple(map(Document, texts or {}, map(len, self.data)))
        defaults = {"documents": documents, "seed": 1, "cell_timeout_s": 20, "may_recurse": True}
        self.send(wire.Open("why?", **defaults | opened))

    def close(self):
        self._stream.close()
        self.sock.close()
        try:
            return self.process.wait(10)
        finally:
            self.process.kill()

    def send(self, message):
        frame = msgspec.msgpack.encode(message)
        self.sock.sendall(len(frame).to_bytes(4) + frame)

    def receive(self):
        """The next message, or None for a sign of life."""
        header = self._stream.read(4)
        assert header, "the runtime went away"
        size = int.from_bytes(header)
        assert size <= wire.MAX_SESSION_FRAME_BYTES
        if not size:
            self.heartbeats += 1
            assert self.heartbeats < 90, "the runtime is alive, and not saying what is awaited"
            return None
        self.received.append(self._decoder.decode(self._stream.read(size)))
        return self.received[-1]

    def sent(self, kind):
        """The messages or the lookups of one type that have come so far."""
        messages = [m.what if isinstance(m, wire.Lookup) else m for m in self.received]
        return [message for message in messages if isinstance(message, kind)]

    def start(self, code, *, max_output_chars=2000, interactive=True, clock=()):
        self.send(wire.Exec(code, "<cell>", max_output_chars, interactive, clock))

    def until(self, kind):
        """Receives, and answers nothing."""
        while not isinstance(message := self.receive(), kind):
            pass
        return message

    def take_calls(self, number):
        calls = []
        while len(calls) < number:
            calls += self.until(wire.Submit).calls
        return calls

    def run(self, code, **options):
        self.start(code, **options)
        return self.finish()

    def finish(self):
        while True:
            match self.receive():
                case wire.Submit(calls):
                    self.calls += calls
                    self.answer({call.id: self.model(call.request) for call in calls})
                case wire.Recurse(id, prompt):
                    self.answer({id: msgspec.json.encode({"asked": prompt}).decode()})
                case wire.Cancel(ids):
                    cancelled = Failure(Kind.CANCELLED, "cancelled")
                    self.answer({id: cancelled for id in ids if id in self.unanswered})
                case wire.Lookup(id, what):
                    self.send(wire.Found(id, **self._find(what)))
                case wire.CellDone() | wire.Diverged() as end:
                    return end

    def value(self, code):
        done = self.run(code)
        assert done.error is None, done.error
        return msgspec.json.decode(done.final)

    def answer(self, values):
        self.unanswered |= {id for id, value in values.items() if value is None}
        ready = {id: value for id, value in values.items() if value is not None}
        self.unanswered -= ready.keys()
        self.send(wire.Results([wire.Result(i, next(self._orders), v) for i, v in ready.items()]))

    def _find(self, what):
        """Each document is one fragment, and a page of chunks holds two."""
        extents = [
            Extent(index, 0, len(data), 1, len(data.splitlines()))
            for index, data in enumerate(self.data)
        ]
        match what:
            case wire.Read(ranges):
                assert sum(end - start for _, start, end in ranges) <= wire.MAX_READ_BYTES
                return {"data": [self.data[index][start:end] for index, start, end in ranges]}
            case wire.Chunks(_, after):
                return {"extents": extents[after.document + 1 if after else 0 :][:2]}
            case wire.Search(query, k):
                return {
                    "extents": [e for e in extents if query.encode() in self.data[e.document]][:k]
                }
            case wire.Locate(id):
                found = [extent for extent in extents if extent.id == id]
                return {"extents": found} if found else {"error": f"no fragment {id}"}
        return {"tokens": self.window_tokens}
