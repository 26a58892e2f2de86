"""A real small model as the root, through `llama-server`, with a Python tool to call natively.

frlm offers no tools, so this stands in for a gateway that adds one, and passes the calls on.
"""

import json
from contextlib import contextmanager
from http.client import HTTPConnection

import trio

from tests.support.llama_server import gguf_file, serving
from tests.support.model_server import Answer

WINDOW_TOKENS = 8192
CODE = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
TOOL = {"name": "python", "description": "Runs Python in the REPL.", "parameters": CODE}


class SmallModel:
    def __init__(self, port):
        self.turns = []  # as a `Relay` keeps them
        self.tool_calls = 0
        self._port = port

    async def __call__(self, request):
        reply = await trio.to_thread.run_sync(self._ask, request.messages)
        if "error" in reply:
            return Answer(status=400, body=reply)
        message = reply["choices"][0]["message"]
        self.tool_calls += len(message.get("tool_calls", ()))
        read = sum(len(each["content"].encode()) for each in request.messages)
        self.turns.append((read, len(json.dumps(message)), False))
        return Answer(body=reply)

    def _ask(self, messages):
        tools = [{"type": "function", "function": TOOL}]
        body = {"messages": messages, "tools": tools, "temperature": 0, "max_tokens": 200}
        connection = HTTPConnection("127.0.0.1", self._port)
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        with connection.getresponse() as response:
            return json.load(response)


@contextmanager
def small_model(command, name):
    flags = "-m", gguf_file(name), "-t", "1", "-c", str(WINDOW_TOKENS), "-np", "1", "--jinja"
    with serving([command, *flags, "--log-disable"]) as port:
        yield SmallModel(port)
