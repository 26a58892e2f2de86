"""A whole run, with its program and its check function each in a microVM."""

from random import Random

import trio

from frlm_protocol.tasks import background
from frlm_traces.spans import Spans
from frlm_validator import functions, validator_agent
from frlm_worker.agent import Agent
from tests.support.league import open_league
from tests.support.pods import microvm, open_test_pods

pytestmark = microvm

PROGRAM = """
import random
replies = llm_query_batched([hit.strip() for hit in grep("needle")])
passed = bool(verify(replies[0], lambda result: result.isupper()))
FINAL([len(context), replies, passed, random.random()])
"""


async def test_a_run_and_its_check_go_through_pods(tmp_path, monkeypatch):
    monkeypatch.setattr(functions, "DEADLINE_S", 300)
    async with open_league(tmp_path) as league, open_test_pods() as pods:
        await league.worker("model", lambda request: request.prompt.upper(), trusted=True)
        # The conductor's own validator would replay the check in a process.
        fleet, own = league.fleet, []
        while not own:
            await trio.sleep(0.1)
            own = [lane.worker for lane in fleet.lanes() if lane.worker.validator]
        fleet.leave(own[0], trio.current_time(), for_good=True)
        async with background() as nursery:
            for make, role in ((Agent, "worker"), (validator_agent, "validator")):
                access = league.access(league.invite(role, trusted=True))
                agent = make(access.key, access.conductor, [], pods)
                nursery.start_soon(access.stay, agent.serve, role, f"pod {role}")
            hosts = league.conductor.registry.services.hosts
            while hosts.obstacle(0, invited=True) or not (await league.client.status()).validators:
                await trio.sleep(0.1)
            result = await league.run(PROGRAM, text="hay\na needle\nhay\n")
        spans = list(Spans(league.store).of_run(1))

    assert result.answer == [17, ["A NEEDLE"], True, Random(0).random()], result.error
    started = [figures for span in spans for name, _, figures in span.events if name == "Env.Start"]
    assert [figures["frlm.sandbox"] for figures in started] == ["firecracker"]
    assert "pod validator" in {reader.worker for reader in result.seen_by}
