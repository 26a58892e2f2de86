"""Empty jobs: a real worker, on a real link, whose model gives back each prompt at once."""

import sys

import trio

from frlm.cli import tune_process
from frlm.cli.terminal import log_to_stderr
from frlm.nodes.worker import serve_until_drained
from frlm_protocol.calls import ModelInfo, Reply, Request, Usage
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode
from frlm_worker.agent import Agent
from frlm_worker.pacing.model import Model
from tests.support.cli import Machine

SLOTS = 512
TIMEOUT_S = 3600

_PROGRAM = """\
import time
prompts = [f"{{query}} {{n}}" for n in range({size})]
started = time.perf_counter()
replies = llm_query_batched(prompts)
assert replies == prompts
FINAL(time.perf_counter() - started)
"""


class Echo:
    info = ModelInfo("echo", "echo", slots=SLOTS)

    async def complete(self, request: Request) -> Reply:
        return Reply(request.prompt, Usage(1, 1))


def start_empty_workers(machine: Machine, count: int) -> None:
    code = machine.invite("--trusted", "--uses", count)
    started = [machine.start_module(__name__, code) for _ in range(count)]
    for worker in started:
        worker.wait_for("has joined")


def empty_batch(machine: Machine, size: int, tag: str) -> float:
    """How long a program waits for one batch. The cache is on, and a new tag misses it."""
    program = machine.write("empty.py", _PROGRAM.format(size=size))
    return machine.json("run", program, "--query", tag, timeout_s=TIMEOUT_S)["answer"]


if __name__ == "__main__":
    tune_process()
    log_to_stderr("frlm")
    invite, key = InviteCode.decode(sys.argv[1]), NodeKey.generate()
    agent = Agent(key, invite.conductor, [Model(Echo())], sandboxes=None)
    trio.run(serve_until_drained, agent, invite, key, None)
