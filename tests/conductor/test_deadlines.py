"""Whole runs under `--finish-within`. A run that waited for its hour would fail its test."""

import pytest
import trio

from tests.support.http import until
from tests.support.league import batch, honest, open_league, truths

SLOW = pytest.mark.slow
CHILDREN = "FINAL(len(rlm_query_batched([('Who?', f'text {n}') for n in range(3)])))"
LOOP = "said = []\nfor n in range(12):\n    said.append(llm_query(f'p {n}'))\nFINAL(len(said))"


@pytest.fixture
async def league(tmp_path):
    async with open_league(tmp_path) as opened:
        yield opened


async def paid_worker(league, name, usd):
    worker = await league.worker(name, trusted=True)
    league.conductor.registry.services.prices.append(f"{worker.operator}:job={usd}")
    return worker


@pytest.mark.parametrize(
    ("source", "options", "paid_jobs"),
    [
        (batch(6), {"verify": "redundant"}, 6),
        pytest.param(batch(6), {"verify": "attested"}, 0, marks=SLOW),
        pytest.param(CHILDREN, {}, 0, marks=SLOW),
        pytest.param(LOOP, {"look_ahead": True}, 0, marks=SLOW),
    ],
    ids=["redundant", "attested", "children", "look-ahead"],
)
async def test_no_more_is_paid_than_the_run_needs(league, source, options, paid_jobs):
    free = await league.worker("free", trusted=True)
    cheap, dear = await paid_worker(league, "cheap", 0.01), await paid_worker(league, "dear", 0.1)
    await league.validator()
    result = await league.run(source, finish_within="1h", **options)
    assert (result.status, bool(free.jobs)) == ("complete", True)
    assert (cheap.jobs, dear.jobs) == (paid_jobs, 0)


@SLOW
async def test_a_resumed_run_keeps_to_the_free_worker(league):
    await league.worker("free", trusted=True)
    dear = await paid_worker(league, "dear", 0.1)
    first = await league.run(batch(12), finish_within="1h", max_calls=3)
    assert ((await league.client.resume(first.run, max_calls=50)).answer, dear.jobs) == (
        truths(12),
        0,
    )


async def test_a_run_with_no_deadline_does_not_wait_for_the_same_call_of_one_with_time(league):
    go = trio.Event()

    async def held(request):
        await go.wait()
        return honest(request)

    free = await league.worker("free", held, trusted=True, slots=1)
    await paid_worker(league, "dear", 0.1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: league.run(batch(4), finish_within="1000h", query_timeout=9000))
        await until(lambda: free.jobs)
        with trio.fail_after(60):
            assert (await league.run(batch(4))).answer == truths(4)
        go.set()
