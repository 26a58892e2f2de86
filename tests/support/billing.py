"""A model server that streams long replies, and bills each token that it sends."""

import json
from dataclasses import dataclass

import trio

from tests.support.model_server import ModelServer, Received, _Incoming

PRICE = "input=100,output=1000"  # USD for a million tokens


@dataclass
class BillingServer(ModelServer):
    """`script` gives the number of tokens in a reply. They come `tokens_per_s` a second."""

    tokens_per_s: int = 1000
    billed_usd: float = 0.0

    async def _exchange(self, stream):
        asked = _Incoming()
        if not await asked.receive(stream):
            return False
        if not asked.body:
            body = json.dumps(self.routes.get(asked.target, {})).encode()
            await stream.send_all(
                b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
            )
            return True
        request = Received(json.loads(asked.body), asked.headers)
        self.requests.append(request)
        self.active += 1
        try:
            await self._stream(stream, request)
        finally:
            self.active -= 1
        return False

    async def _stream(self, stream, request):
        async def send(**event):
            await stream.send_all(b"data: %b\n\n" % json.dumps(event).encode())

        read, wanted = len(request.prompt) // 4 + 8, self.script(request)
        written = min(wanted, request.body["max_tokens"])
        self.billed_usd += read * 100 / 1e6
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        for start in range(0, written, 20):
            tokens = min(20, written - start)
            self.billed_usd += tokens * 1000 / 1e6
            await send(choices=[{"index": 0, "delta": {"content": "word" * tokens}}])
            await trio.sleep(tokens / self.tokens_per_s)
        end = {"index": 0, "delta": {}, "finish_reason": "stop" if written == wanted else "length"}
        await send(choices=[end], usage={"prompt_tokens": read, "completion_tokens": written})
