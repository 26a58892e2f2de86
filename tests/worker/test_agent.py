"""An agent on a memory link, with the test as its conductor and a virtual clock."""

from contextlib import asynccontextmanager

import trio

from frlm_protocol import work
from frlm_protocol.calls import Failure, Kind, ModelInfo, Reply, Request
from frlm_protocol.channel import open_channel
from frlm_protocol.identity import NodeKey
from frlm_protocol.links.memory import memory_links
from frlm_protocol.tasks import background
from frlm_worker.agent import DRAIN_S, Agent
from frlm_worker.pacing.allowance import Allowance
from frlm_worker.pacing.model import Model


class Serial:
    info = ModelInfo("serial", "serial")

    def __init__(self, takes_s):
        self.takes_s, self.lock = takes_s, trio.Lock()

    async def complete(self, request):
        async with self.lock:
            await trio.sleep(self.takes_s)
        return Reply("done")


class Conductor:
    def __init__(self, agent, channel):
        self.agent, self.channel, self.outcomes, self.offer = agent, channel, {}, None

    def assign(self, *attempts, waits=False):
        for attempt in attempts:
            self.channel.post(work.Assign(attempt, 0, Request("p"), 10, waits=waits))

    async def hear(self, count):
        while len(self.outcomes) < count:
            for message in await self.channel.receive():
                if isinstance(message, work.Offer):
                    self.offer = message
                elif isinstance(message, work.Results):
                    self.outcomes.update(message.outcomes)


@asynccontextmanager
async def serving(model):
    ours, theirs = memory_links()
    agent = Agent(NodeKey.generate(), "conductor", [model], None)
    async with open_channel(ours, work.FromWorker) as channel, background() as nursery:
        nursery.start_soon(agent.serve, theirs)
        yield Conductor(agent, channel)


async def test_a_pause_declines_new_jobs_and_lets_running_ones_finish(autojump_clock):
    async with serving(Model(Serial(10))) as conductor:
        conductor.assign(1)
        await trio.sleep(1)
        conductor.agent.pause("on battery power")
        conductor.assign(2)
        await conductor.hear(2)
        assert conductor.offer.paused == "on battery power"
        assert conductor.outcomes[1] == Reply("done")
        assert conductor.outcomes[2].kind is Kind.DECLINED
        conductor.agent.pause(None)
        conductor.assign(3)
        await conductor.hear(3)
        assert (conductor.offer.paused, conductor.outcomes[3]) == (None, Reply("done"))


async def test_a_drain_is_bounded(autojump_clock):
    async with serving(Model(Serial(1000))) as conductor:
        conductor.assign(1)
        await trio.sleep(1)
        await conductor.agent.drain()
        assert trio.current_time() == 1 + DRAIN_S


async def test_jobs_stuck_in_a_slow_servers_queue_are_given_back(autojump_clock):
    async with serving(Model(Serial(40))) as conductor:
        conductor.assign(*range(16))
        await conductor.hear(16)
        assert trio.current_time() < 120
        assert sum(isinstance(each, Reply) for each in conductor.outcomes.values()) == 2
        assert conductor.offer.models[0].slots == 1


async def test_a_job_over_the_allowance_is_told_when_to_come_back(autojump_clock):
    async with serving(Model(Serial(1), allowance=Allowance(2, None))) as conductor:
        conductor.assign(1, 2)
        await conductor.hear(2)
        assert conductor.outcomes[2].kind is Kind.DECLINED
        assert conductor.outcomes[2].retry_after_s == 30


def test_the_window_offered_is_no_wider_than_the_owner_or_the_allowance_permits():
    assert Model(Serial(1), max_job_tokens=500).served(0).info.window_tokens == 500
    assert Model(Serial(1), allowance=Allowance(None, 900)).served(0).info.window_tokens == 900


class Timed:
    info = ModelInfo("timed", "timed", slots=1)

    def __init__(self, outcome):
        self.outcome, self.began = outcome, []

    async def complete(self, request):
        self.began.append(trio.current_time())
        await trio.sleep(1)
        return self.outcome


async def test_a_job_on_standby_starts_as_a_slot_is_free_unless_it_is_recalled(autojump_clock):
    async with serving(Model(backend := Timed(Reply("done")))) as conductor:
        conductor.assign(1, 2, 3, 4, waits=True)
        conductor.channel.post(work.Recall(3))
        await conductor.hear(4)
        assert (backend.began, [*conductor.outcomes]) == ([0, 1, 2], [3, 1, 2, 4])
        assert conductor.outcomes[3] == Failure(Kind.CANCELLED, "recalled")
        assert conductor.offer.models[0].standby == 1


async def test_jobs_on_standby_go_back_after_a_fault_or_at_a_pause(autojump_clock):
    async with serving(Model(backend := Timed(Failure(Kind.BUSY, "429")))) as conductor:
        conductor.assign(1, 2, waits=True)
        await conductor.hear(2)
        conductor.assign(3, 4, waits=True)
        await trio.sleep(0.5)
        conductor.agent.pause("in use")
        await conductor.hear(4)
        assert [conductor.outcomes[each].kind for each in (2, 4)] == [Kind.DECLINED] * 2
        assert len(backend.began) == 2
