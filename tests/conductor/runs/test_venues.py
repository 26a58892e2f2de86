"""`venue=` on a sub-query."""

import pytest

from tests.support.league import open_league

ATTEMPT = """
def attempt(**options):
    try:
        return llm_query("where", **options)
    except SubQueryError as error:
        return f"{error.kind}: {error}"
"""


@pytest.fixture
async def swarm(tmp_path):
    async with open_league(tmp_path) as league:
        for venue in ("edge", "datacenter"):
            access = league.access(league.invite(trusted=True, venue=venue))
            await league.worker(venue, lambda request, venue=venue: venue, access=access)
        yield league


async def test_neither_the_cache_nor_a_twin_in_flight_crosses_venues(swarm):
    result = await swarm.run("""
        venues = ["edge", "datacenter", "datacenter", "edge"]
        cached = [llm_query("p", venue=venue) for venue in venues]
        twins = [submit("q", venue=venue) for venue in venues]
        batch = llm_query_batched(list("abcdef"), venue="datacenter")
        FINAL([cached, [twin.result() for twin in twins], batch])
    """)
    venues = ["edge", "datacenter", "datacenter", "edge"]
    assert result.answer == [venues, venues, ["datacenter"] * 6]
    assert result.usage.calls <= 3 + 2 + 6
    assert (await swarm.client.replay(result.run)).answer == result.answer


async def test_it_cannot_widen_the_run_and_does_not_wait_for_an_empty_venue(swarm):
    program = f"{ATTEMPT}\nFINAL([attempt(venue=v) for v in ('edge', 'datacenter', 'local')])"
    inside, outside, empty = (await swarm.run(program, venue="edge,local")).answer
    assert inside == "edge"
    assert outside.startswith("refused")
    assert "outside the run's --venue edge,local" in outside
    assert empty.startswith("no_worker")
    assert "in the venue local; there is m (datacenter), m (edge)" in empty


async def test_an_audit_by_peers_keeps_to_the_venue(swarm):
    doubtful = swarm.access(swarm.invite(venue="local"))
    await swarm.worker("doubtful", lambda request: "local", access=doubtful)
    result = await swarm.run("FINAL(llm_query('p', venue='local'))", audit=1)
    assert (result.answer, result.usage.calls) == ("local", 1)


async def test_a_misspelt_venue_raises_in_the_program(swarm):
    result = await swarm.run("llm_query('p', venue='cloud')")
    assert "must be one of local, edge, datacenter" in result.error
