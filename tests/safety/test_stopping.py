"""A run that its user stopped stays stopped, whether or not the conductor heard of it."""

import signal

import pytest
import trio

import frlm
from frlm.client.orders import give, open_line
from frlm_protocol import control
from tests.support.cli import Machine
from tests.support.http import until
from tests.support.league import open_league
from tests.support.model_server import Answer, model_server
from tests.support.swarm import batch, echoes


def statuses(machine):
    return {run["run"]: run["status"] for run in machine.json("trace", "list")}


@pytest.mark.slow
def test_after_a_crash_only_the_run_that_was_stopped_stays_stopped(machine, tmp_path_factory):
    is_open = False
    with (
        model_server(lambda request: Answer(request.prompt, hang=not is_open)) as server,
        Machine(tmp_path_factory.mktemp("laptop")) as laptop,
    ):
        serving = "--model", server.spec(), "--slots", 8
        conductor = machine.conductor(*serving)
        assert laptop("join", machine.invite("--role", "client")).returncode == 0
        stopped = [
            each.start("run", batch(each, 1, f"stopped{n}"))
            for n, each in enumerate([machine, laptop])
        ]
        waiting = laptop.start("run", batch(laptop, 1, "waiting"), "--json")
        detached = laptop.json("run", batch(laptop, 1, "detached"), "--detach")["run"]
        server.wait_until(lambda: server.active == 4)
        conductor.kill()
        for process in stopped:
            process.wait_for("waiting for the conductor").send_signal(signal.SIGINT)
        assert [process.wait() for process in stopped] == [130, 130]
        ids = [
            process.err.split("Stopped. Go on with `frlm resume ")[1][:12] for process in stopped
        ]

        is_open, asked = True, len(server.requests)
        machine.conductor(*serving).wait_for(f"resumed run {detached}")
        assert waiting.json()["answer"] == echoes(1, "waiting")
        assert laptop.json("attach", detached)["answer"] == echoes(1, "detached")
        assert list(map(statuses(machine).get, ids)) == ["interrupted"] * 2
        assert not [each for each in server.requests[asked:] if "stopped" in each.prompt]

        resumed = laptop.json("resume", ids[1])
        assert resumed["answer"] == echoes(1, "stopped1")
        assert resumed["seen_by"][0]["worker"].startswith("the conductor on")


@pytest.fixture
async def league(tmp_path, monkeypatch):
    """It has no worker, so a sub-query waits."""
    monkeypatch.setattr("frlm_conductor.runs.registry.FOLLOWER_WAIT_S", 0)
    async with open_league(tmp_path) as league:
        yield league


async def test_a_run_whose_client_is_cut_off_stops_until_it_is_back(league, local, monkeypatch):
    async def unheard(*_):
        pass

    monkeypatch.setattr("frlm.client.attending._tell", unheard)
    client, registry = league.client, league.conductor.registry
    with trio.CancelScope() as scope:
        await client.run(
            local.program("llm_query('p')"),
            on_event=lambda event: isinstance(event, frlm.Started) and scope.cancel(),
        )
    await until(lambda: not registry.count_live())
    await registry.resume_unfinished()
    run = await client.describe("last")
    assert run.status == "interrupted"

    async with open_line(client._access) as line:
        line.post(control.Attach(run.run, revive=True))
        await until(registry.count_live)
        await give(client._access, control.Cancel(run.run), control.Done)


async def test_a_run_is_detached_when_its_event_handler_raises(league, local, monkeypatch):
    def fail(event):
        if isinstance(event, frlm.Started):
            raise ZeroDivisionError

    monkeypatch.setattr("frlm_conductor.runs.registry.FOLLOWER_WAIT_S", 600)
    client, registry = league.client, league.conductor.registry
    with pytest.raises(ZeroDivisionError):
        await client.run(local.program("llm_query('p')"), on_event=fail)
    registry.live(registry.catalog.find("last")).interrupt()
    await until(lambda: not registry.count_live())
    await registry.resume_unfinished()
    assert (await client.describe("last")).status == "running"
