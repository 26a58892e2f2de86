"""Many one-slot workers in one process, each with its own key and its own TLS link.

`benchmarks.scale` starts this. It reads a line of invite codes, and says when all have joined.
At the next line it reports on its calls as JSON. Its model echoes the prompt after a pause.
"""

import json
import sys
import time

import trio

from frlm.cli import tune_process
from frlm.nodes.access import Access
from frlm_protocol.calls import ModelInfo, Reply, Request, Usage
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode
from frlm_protocol.links.link import Link
from frlm_protocol.tasks import background
from frlm_worker.agent import Agent
from frlm_worker.pacing.model import Model


class Echo:
    info = ModelInfo("scripted", "scripted", slots=1)

    def __init__(self, call_s: float) -> None:
        self.answered: list[float] = []  # when each call began, by a clock that processes share
        self._call_s = call_s

    async def complete(self, request: Request) -> Reply:
        began = time.monotonic()
        await trio.sleep(self._call_s)
        self.answered.append(began)
        return Reply(request.prompt, Usage(3, 3))


async def work(code: InviteCode, model: Echo, joins: list[str]) -> None:
    key = NodeKey.generate()
    agent = Agent(key, code.conductor, [Model(model, 1)], None)

    async def serve(link: Link) -> None:
        joins.append(key.public)
        await agent.serve(link)

    await Access.invited(code, key).stay(serve, "worker", key.public[:8])


async def main(call_s: float) -> None:
    codes = [InviteCode.decode(code) for code in sys.stdin.readline().split()]
    model, joins = Echo(call_s), []
    async with background() as nursery:
        for code in codes:
            nursery.start_soon(work, code, model, joins)
        while len(set(joins)) < len(codes):
            await trio.sleep(0.05)
        print("joined", flush=True)
        await trio.to_thread.run_sync(sys.stdin.readline)
        print(json.dumps({"began": model.answered, "rejoins": len(joins) - len(codes)}), flush=True)


if __name__ == "__main__":
    tune_process()
    trio.run(main, float(sys.argv[1]))
