"""A scripted model server on loopback, for tests and benchmarks.

    with model_server(lambda request: request.prompt.upper()) as server:
        ...  # use server.spec() as a model, then look at server.requests

It runs on a thread of its own, so blocking tests and trio tests can both use it.
`python -m tests.support.model_server --delay-s 0.1` runs one that echoes each prompt.
What is particular to one provider's API stands in a dialect, such as `OpenAI`; the others are in
`dialects.py`.
"""

import argparse
import contextlib
import inspect
import json
import math
import resource
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Literal

import httptools
import trio

BACKLOG = 8192
WAIT_S = 20


@dataclass
class Answer:
    """What a script returns when a plain string will not do."""

    text: str = ""
    delay_s: float = 0
    hang: bool = False  # until the client gives up
    reasoning: str | None = None
    reasoning_field: str = "reasoning_content"
    refusal: str | None = None
    tool_calls: tuple[tuple[str, dict], ...] = ()  # each a name, and arguments
    finish_reason: str | None = "stop"  # None: no end mark
    usage: tuple[int, int] | Literal["counted"] | None = "counted"  # four bytes to a token
    more_usage: dict = field(default_factory=dict)  # in the dialect's own fields
    error: dict | None = None  # sent inside the 200, after the text
    drop: Literal["at once", "midway"] | None = None  # closes the connection
    status: int = 200
    body: dict | list | str | bytes | None = None  # sent as it is, in place of a completion
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Received:
    body: dict
    headers: dict[str, str]  # with lower-case names

    @property
    def messages(self):
        """The turns, each with its content as one string, whatever the dialect."""
        system = [{"role": "system", "content": [block]} for block in self.body.get("system", ())]
        return [
            turn | {"content": "".join(block.get("text", "") for block in turn["content"])}
            if isinstance(turn["content"], list)
            else turn
            for turn in (*system, *self.body["messages"])
        ]

    @property
    def prompt(self):
        return next(m["content"] for m in reversed(self.messages) if m["role"] == "user")


def echo(request):
    return request.prompt


def error(status, message="scripted failure", headers=None, **fields):
    """An error response in OpenAI's shape."""
    body = {"error": {"message": message, **fields}}
    return Answer(status=status, body=body, headers=headers or {})


def count_tokens(request, answer):
    if answer.usage != "counted":
        return answer.usage
    read = "".join(message["content"] for message in request.messages)
    written = answer.text + (answer.reasoning or "")
    return [math.ceil(len(text.encode()) / 4) for text in (read, written)]


class OpenAI:
    scheme = "openai"
    base_path = "/v1"
    chat_path = "/v1/chat/completions"
    HEAD = {"id": "c", "created": 0, "model": "scripted"}  # noqa: RUF012

    def routes(self, window_tokens, slots):
        """The window as vLLM reports it; or, given slots, both as llama.cpp does."""
        model = {"id": "scripted", "object": "model"}
        routes = {"/v1/models": {"object": "list", "data": [model]}}
        if slots:
            model["owned_by"] = "llamacpp"
            settings = {"n_ctx": window_tokens} if window_tokens else {}
            routes["/props"] = {"total_slots": slots, "default_generation_settings": settings}
        elif window_tokens:
            model["max_model_len"] = window_tokens
        return routes

    def admits(self, headers, api_key):
        return headers.get("authorization") == f"Bearer {api_key}"

    def whole(self, request, answer):
        if answer.error:
            return {"error": answer.error}
        message = {"role": "assistant", "content": answer.text or None, **self._aside(answer)}
        if answer.tool_calls:
            message["tool_calls"] = self._calls(answer)
        choice = {"index": 0, "message": message, "finish_reason": self._reason(answer)}
        usage = self._usage(request, answer)
        return self.HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def stream(self, request, answer):
        """The content type, and the stream's bytes."""
        half = len(answer.text) // 2
        deltas = [
            {"role": "assistant", "content": answer.text[:half], **self._aside(answer)},
            {"content": answer.text[half:]},
        ]
        for index, call in enumerate(self._calls(answer)):
            text = call["function"]["arguments"]
            pieces = [call | {"function": call["function"] | {"arguments": ""}}]
            pieces += [{"function": {"arguments": piece}} for piece in (text[:5], text[5:])]
            deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        end = ""
        if answer.error:
            events.append({"error": answer.error})
        elif answer.finish_reason and not answer.drop:
            choice = {"index": 0, "delta": {}, "finish_reason": self._reason(answer)}
            events.append({"choices": [choice]})
            if request.body.get("stream_options", {}).get("include_usage"):
                events.append({"choices": [], "usage": self._usage(request, answer)})
            end = "data: [DONE]\n\n"
        head = self.HEAD | {"object": "chat.completion.chunk"}
        text = "".join(f"data: {json.dumps(head | event)}\n\n" for event in events) + end
        return "text/event-stream", text.encode()

    def _calls(self, answer):
        functions = [
            {"name": name, "arguments": json.dumps(given)} for name, given in answer.tool_calls
        ]
        return [{"id": f"t{n}", "type": "function", "function": f} for n, f in enumerate(functions)]

    def _reason(self, answer):
        called = answer.tool_calls and answer.finish_reason == "stop"
        return "tool_calls" if called else answer.finish_reason

    def _aside(self, answer):
        fields = {answer.reasoning_field: answer.reasoning, "refusal": answer.refusal}
        return {name: text for name, text in fields.items() if text}

    def _usage(self, request, answer):
        counts = count_tokens(request, answer)
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        return counts and dict(zip(names, (*counts, sum(counts)), strict=True)) | answer.more_usage


@dataclass
class ModelServer:
    script: object = echo  # Received -> str | Answer; it may be async, and must not block
    delay_s: float = 0  # added to every completion
    window_tokens: int | None = None
    slots: int | None = None  # reported, not enforced
    api_key: str | None = None  # demanded of every request
    routes: dict | None = None  # GET path -> JSON or Answer, in place of the dialect's own
    streams: bool = True  # False: answers whole even when asked to stream
    record: bool = True
    port: int = 0
    tls: object = None  # an ssl.SSLContext
    dialect: object = field(default_factory=OpenAI)

    def __post_init__(self):
        if self.routes is None:
            self.routes = self.dialect.routes(self.window_tokens, self.slots)
        self.requests = []  # completions only
        self.active = 0
        self.peak = 0
        self.abandoned = 0
        self.connections = 0
        self.crashes = []

    @property
    def url(self):
        scheme = "https" if self.tls else "http"
        return f"{scheme}://127.0.0.1:{self.port}{self.dialect.base_path}"

    def spec(self, name="scripted"):
        return f"{self.dialect.scheme}:{name}@{self.url}"

    def wait_until(self, condition):
        """Blocks until `condition()` holds."""
        deadline = time.monotonic() + WAIT_S
        while not condition():
            assert time.monotonic() < deadline, "the model server never saw what was awaited"
            time.sleep(0.005)

    async def until(self, condition):
        await trio.to_thread.run_sync(self.wait_until, condition)

    async def converse(self, stream):
        self.connections += 1
        if self.tls:
            stream = trio.SSLStream(stream, self.tls, server_side=True, https_compatible=True)
        with contextlib.suppress(trio.BrokenResourceError, httptools.HttpParserError):
            while await self._exchange(stream):
                pass

    async def _exchange(self, stream):
        """Serves one request. False ends the connection."""
        asked = _Incoming()
        if not await asked.receive(stream):
            return False
        path, headers = asked.target.partition("?")[0], asked.headers
        request = None
        if self.api_key and not self.dialect.admits(headers, self.api_key):
            answer = error(401, "Incorrect API key provided", code="invalid_api_key")
        elif asked.body and path == self.dialect.chat_path:
            request = Received(json.loads(asked.body), headers)
            answer = await self._complete(stream, request)
        else:
            found = self.routes.get(asked.target, self.routes.get(path, error(404, "Not found")))
            answer = found if isinstance(found, Answer) else Answer(body=found)
            answer = answer if await _hold(stream, answer, 0) else None
        if answer is None or answer.drop == "at once":
            return False
        await stream.send_all(self._encode(request, answer))
        return not answer.drop and "close" not in (
            headers.get("connection"),
            answer.headers.get("connection"),
        )

    async def _complete(self, stream, request):
        if self.record:
            self.requests.append(request)
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            answer = self.script(request)
            answer = await answer if inspect.isawaitable(answer) else answer
            answer = Answer(answer) if isinstance(answer, str) else answer
            if await _hold(stream, answer, self.delay_s):
                return answer
            self.abandoned += 1
            return None
        except Exception as crash:
            self.crashes.append(crash)
            return error(500, f"the script raised {crash!r}")
        finally:
            self.active -= 1

    def _encode(self, request, answer):
        headers = {"content-type": "application/json"}
        if answer.body is not None or answer.status != 200:
            body = b"" if answer.body is None else answer.body
        elif self.streams and request.body.get("stream"):
            headers["content-type"], body = self.dialect.stream(request, answer)
        else:
            body = self.dialect.whole(request, answer)
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        headers |= answer.headers
        if "content-length" not in headers:
            headers["transfer-encoding"] = "chunked"
            chunk = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            body = chunk if answer.drop else chunk + b"0\r\n\r\n"
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {answer.status} Scripted\r\n{lines}\r\n".encode() + body


class _Incoming:
    """One request. The `on_` methods are the parser's."""

    def __init__(self):
        self.target, self.headers, self.body, self.whole = "", {}, bytearray(), False

    async def receive(self, stream):
        parser = httptools.HttpRequestParser(self)
        while not self.whole and (data := await stream.receive_some()):
            parser.feed_data(data)
        return self.whole

    def on_url(self, piece):
        self.target += piece.decode()

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, piece):
        self.body += piece

    def on_message_complete(self):
        self.whole = True


async def _hold(stream, answer, extra_s):
    """Waits out an answer's delay. False if the client hung up first."""
    delay_s = math.inf if answer.hang else answer.delay_s + extra_s
    if delay_s:
        with trio.move_on_after(delay_s):
            with contextlib.suppress(trio.BrokenResourceError):
                await stream.receive_some()
            return False
    return True


@contextlib.contextmanager
def model_server(script=echo, kind=ModelServer, **options):
    """Runs a `ModelServer`, whose fields are the options. A script's error is raised at exit."""
    server = kind(script, **options)
    listening = socket.create_server(("127.0.0.1", server.port), backlog=BACKLOG)
    server.port = listening.getsockname()[1]
    stop_here, stop_there = socket.socketpair()

    async def serve():
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, server.converse, [listener])
            await trio.lowlevel.wait_readable(stop_there)
            nursery.cancel_scope.cancel()

    thread = threading.Thread(target=trio.run, args=(serve,), daemon=True)
    with listening, stop_here, stop_there:
        thread.start()
        try:
            yield server
        finally:
            stop_here.send(b".")
            thread.join()
    if server.crashes:
        raise server.crashes[0]


def main():
    parser = argparse.ArgumentParser(description="Echo each prompt, as a model server.")
    parser.add_argument("--delay-s", type=float, default=0)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--window-tokens", type=int)
    parser.add_argument("--slots", type=int)
    options = vars(parser.parse_args())
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, BACKLOG)), hard))
    with model_server(record=False, **options) as server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
