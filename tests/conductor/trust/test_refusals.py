"""An operator that falsely blames requests is caught, and one that does so truly is not."""

import pytest

from frlm_protocol.calls import Failure, Kind
from tests.support.league import batch, honest, liar, truths


@pytest.fixture(autouse=True)
def _no_rests(monkeypatch):
    monkeypatch.setattr("frlm_conductor.scheduling.breaker.MAX_REST_S", 0)


def quarantined(league):
    workers = league.fleet.workers.values()
    return {worker.name for worker in workers if worker.reputation.quarantined}


@pytest.mark.parametrize(
    ("kind", "arbiter"),
    [(Kind.CUT_SHORT, "trusted worker"), (Kind.TOO_LONG, "validator"), (Kind.REFUSED, None)],
)
async def test_an_operator_that_blames_every_request_is_quarantined(league, kind, arbiter):
    await league.worker("bad", lambda _: Failure(kind, "not mine"))
    await league.workers(honest, honest, trusted=arbiter == "trusted worker")
    if arbiter == "validator":
        await league.validator()
    result = await league.run(batch(300))
    assert (result.status, result.answer) == ("complete", truths(300))
    assert quarantined(league) == {"bad"}


async def test_requests_that_all_refuse_cost_three_tries_and_blame_nobody(league):
    nodes = await league.workers(*[lambda _: Failure(Kind.REFUSED, "a bad request")] * 5)
    result = await league.run(batch(100))
    assert result.answer == [None] * 100
    assert sum(node.jobs for node in nodes) == 300
    records = {(each.state, each.reputation) for each in (await league.status()).values()}
    assert records == {("idle", 0.75)}


async def test_a_liar_who_answers_bad_requests_gets_no_honest_operator_quarantined(league):
    await league.workers(*[lambda _: Failure(Kind.REFUSED, "a bad request")] * 2, liar)
    await league.run(batch(100))
    assert not quarantined(league) & {"a", "b"}
