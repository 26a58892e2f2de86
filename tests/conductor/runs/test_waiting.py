"""A run that cannot go on says why, or else ends; and one bad worker costs it no answer."""

from functools import partial

import trio

from frlm_protocol.calls import Failure, Kind
from frlm_protocol.tasks import background
from tests.support.league import batch, honest, open_league, truths
from tests.support.model_server import error, model_server
from tests.support.ports import free_port


async def until(condition):
    with trio.fail_after(30):
        while not (value := await condition()):
            await trio.sleep(0.05)
    return value


async def waiting(client):
    return next(filter(None, (run.waiting for run in (await client.status()).runs)), None)


async def test_a_server_that_refuses_everything_is_set_aside_and_status_says_why(tmp_path):
    async with open_league(tmp_path) as league:
        await league.worker("bad", lambda _: Failure(Kind.REFUSED, "400: no"), trusted=True)
        await league.workers(honest, honest, trusted=True)
        result = await league.run(batch(500))
        bad = (await league.status())["bad"]
    assert (result.status, result.answer) == ("complete", truths(500))
    assert bad.state == "failing"
    assert bad.detail == "it fails requests that other workers answer: 400: no"


async def test_a_run_that_waits_for_a_sandbox_says_so_and_then_gets_one(tmp_path, monkeypatch):
    monkeypatch.setattr("frlm_worker.sandbox.process._ProcessSandboxes.slots", 1)
    release, events = trio.Event(), []

    async def held(_):
        await release.wait()
        return "yes"

    async with open_league(tmp_path) as league, trio.open_nursery() as nursery:
        node = await league.worker("a", held, trusted=True)

        async def has_started():
            return node.jobs

        async def is_told():
            return any(getattr(event, "waiting", None) == why for event in events)

        nursery.start_soon(partial(league.run, batch(1), max_depth=0))
        await until(has_started)
        nursery.start_soon(partial(league.run, batch(1), max_depth=0, on_event=events.append))
        why = await until(partial(waiting, league.client))
        await until(is_told)
        release.set()
    assert why == "waiting for a sandbox, as other runs are using all 1"


async def test_a_long_retry_after_is_named_by_status(local):
    with model_server(lambda _: error(429, "slow down", {"retry-after": "3600"})) as server:
        async with local.connect() as client, background() as nursery:
            program = local.program("llm_query('a')")
            nursery.start_soon(lambda: client.run(program, model=server.spec()))

            async def is_resting():
                return "is resting" in (await waiting(client) or "")

            await until(is_resting)
            (worker,) = (await client.status()).workers
    assert worker.state == "resting"
    assert "slow down" in worker.detail
    assert "it asks for 3,600 s, and is tried every minute" in worker.detail


async def test_a_run_ends_when_its_own_server_dies_and_resumes_when_it_is_back(local, monkeypatch):
    monkeypatch.setattr("frlm_conductor.scheduling.scheduler.OWN_SERVER_GRACE_S", 0)
    program = local.program("FINAL(len(llm_query_batched([str(n) for n in range(200)])))")
    results = []
    async with local.connect() as client:
        async with trio.open_nursery() as nursery:
            with model_server(delay_s=0.2, port=free_port()) as server:

                async def run():
                    results.append(await client.run(program, model=server.spec(), slots=8))

                nursery.start_soon(run)
                await server.until(lambda: len(server.requests) > 8)
        assert results[0].status == "failed"
        assert "the model scripted has been out of reach" in results[0].error
        with model_server(port=server.port) as again:
            resumed = await client.resume(results[0].run)
    assert (resumed.status, resumed.answer) == ("complete", 200)
    assert len(again.requests) < 200


async def test_a_batch_whose_replies_never_fit_stops_early_and_shows_one(local):
    source = """
        rows = [f"row {n}" for n in range(2000)]
        first = llm_query_batched([("Label it", row) for row in rows], labels=["ham", "spam"])
        mended = llm_query("Say only the label", rows[0], labels=["ham", "spam"])
        FINAL([sum(map(bool, first)), first[-1].message, mended])
    """

    def script(request):
        return "ham" if "Say only" in request.prompt else "Let me think about it"

    with model_server(script, delay_s=0.1) as server:
        result = await local.run(source, model=server.spec(), slots=8)
    answered, message, mended = result.answer
    assert (result.status, answered, mended) == ("partial", 0, "ham")
    assert message.startswith("stopped early")
    assert "'Let me think about it'" in message
    assert len(server.requests) < 800  # of 8,000


async def test_a_quick_worker_that_talks_nonsense_stops_no_batch(tmp_path):
    async def slow(_):
        await trio.sleep(0.02)
        return "ham"

    async with open_league(tmp_path) as league:
        await league.worker("quick", lambda _: "nonsense", trusted=True, slots=16)
        await league.worker("slow", slow, trusted=True)
        result = await league.run(batch(60, arguments="labels=['ham', 'spam']"))
    assert result.answer == ["ham"] * 60
