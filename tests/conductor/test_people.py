import tomllib

import pytest
import trio
from msgspec.structs import force_setattr

from frlm.client.client import Client
from frlm.client.events import Started
from frlm.client.orders import Where
from frlm_conductor.nodes.admission import create_invite
from frlm_conductor.people import credentials
from frlm_conductor.people.users import Quota, add_user, change_user, find_user, remove_user
from frlm_protocol.errors import Refused, UsageError
from frlm_protocol.invites import invite_id
from frlm_traces.receipts import each_line, pruned_lines, sums
from tests.support.http import until
from tests.support.league import batch, honest, open_league, truths
from tests.support.model_server import model_server

USD = 10**9


@pytest.fixture
async def league(tmp_path):
    async with open_league(tmp_path) as opened:
        opened.conductor.registry.services.prices.append("job=1")
        yield opened


def invite(league, user, role="client"):
    terms = {"trusted": False, "uses": 1, "lifetime_s": 60}
    return create_invite(league.store, role, "edge", user=user, **terms)


def laptop(league, user=None, secret=None, key=None):
    access = league.access(secret or invite(league, user), key)
    return Client(league.home, league.store, access, Where.ELSEWHERE)


def settle(league, text):
    """Only the conductor has these settings, though its clients share its home."""
    force_setattr(league.conductor.registry.services, "settings", lambda: tomllib.loads(text))


async def test_the_conductors_limits_bind_a_client_which_may_only_tighten_them(league):
    settle(league, "max_cost = 3.0\nmax_calls = 50")
    worker, client, events = await league.worker("a", trusted=True), laptop(league), []
    result = await league.run(batch(9), client=client, on_event=events.append)
    assert (result.stopped_by, worker.jobs) == ("max-cost", 3)
    assert "hold this run to --max-cost 3, --max-calls 50" in str(events)

    for more in (
        lambda: league.run(batch(9), client=client, max_cost=4),
        lambda: client.resume(result.run, max_cost=4),
        lambda: client.rerun(result.run, league.home.path / "program.py", max_cost=4),
        lambda: client.estimate("q", text="t", max_cost=4),
    ):
        with pytest.raises(UsageError, match=r"--max-cost 4 asks for more.*--max-cost 3"):
            await more()
    assert (await league.run(batch(9, "q"), client=client, max_cost=1)).usage.cost == 1
    settle(league, "max_cost = 2.0")
    assert (await client.resume(result.run)).usage.cost == 3
    assert (await league.client.resume(result.run, max_cost=20)).answer == truths(9)


async def test_trust_and_tier_bind_a_client_and_its_program(league):
    settle(league, "trusted_only = true\nverify = 'redundant'")
    stranger, client = await league.worker("s"), laptop(league)
    own = [await league.worker(name, trusted=True) for name in "ab"]
    for tag, weaker in enumerate(["", "verify='best-effort'", "verify={'agree': '1/1'}"], 1):
        assert (await league.run(batch(1, tag, weaker), client=client)).answer == truths(1, tag)
        assert [node.jobs for node in (stranger, *own)] == [0, tag, tag]
    for looser in ({"verify": "best-effort"}, {"agree": "1/1"}):
        with pytest.raises(UsageError, match="asks for more than this conductor allows"):
            await league.run(batch(1), client=client, **looser)


async def test_runs_cache_and_quota_follow_the_user(league):
    worker = await league.worker("a", trusted=True)
    add_user(league.store, "ana", Quota(3 * USD))
    lost = invite(league, "ana")
    first = await league.run(batch(2), client=laptop(league, secret=lost))
    await league.client.revoke(invite_id(lost))

    new = laptop(league, "ANA")
    again = await league.run(batch(4), client=new)
    assert (again.cached, again.stopped_by, worker.jobs) == (2, "quota", 3)
    assert [each.run for each in await new.runs()] == [again.run, first.run]
    you = (await new.status()).you
    assert (you.name, you.quota, you.spent) == ("ana", 3, 3)
    change_user(league.store, "ana", Quota(None))
    assert (await new.resume(again.run)).answer == truths(4)


async def test_a_clients_own_model_is_in_its_runs_limit_and_in_no_quota_or_bill(league):
    add_user(league.store, "ana", Quota(team="red", team_nanos=2 * USD))
    with model_server() as server:
        own = {"model": server.spec(), "max_cost": 4}
        result = await league.run(batch(5), client=laptop(league, "ana"), **own)
    assert (result.stopped_by, result.usage.cost) == ("max-cost", 4)
    assert find_user(league.store, "ana").team_spent == 0
    assert not [*each_line(league.store, league.public, None, print)]


async def test_a_cache_is_shared_only_in_a_team_that_chose_it(league):
    await league.worker("a", trusted=True)
    for name, team in (("ana", "red"), ("ben", "red"), ("cy", "blue")):
        add_user(league.store, name, Quota(team=team, team_nanos=None))

    async def hits(tag):
        clients = [laptop(league, name) for name in ("ana", "ben", "cy")]
        return [(await league.run(batch(2, tag), client=each)).cached for each in clients]

    assert await hits("private") == [0, 0, 0]
    change_user(league.store, "ana", Quota(shares_cache=True))
    assert await hits("shared") == [0, 2, 0]
    assert len(await laptop(league, "ben").runs()) == 2


async def test_a_leavers_run_stops_and_no_code_of_theirs_works(league):
    add_user(league.store, "ana")
    client, unused = laptop(league, "ana"), invite(league, "ana")
    await league.worker("hers", access=league.access(invite(league, "ana", "worker")))

    async def stuck():
        with pytest.raises(Refused):
            await league.run(batch(1), client=client, only_model="absent")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stuck)
        await until(league.conductor.registry.count_live)
        remove_user(league.store, "ana")
        await league.conductor.reload()
    assert "hers" not in await league.status()
    assert [each.status for each in await league.client.runs()] == ["failed"]
    with pytest.raises(Refused, match="revoked"):
        await laptop(league, secret=unused).status()
    add_user(league.store, "ana")
    assert await laptop(league, "ana").runs() == []


async def test_a_revoked_machine_cannot_use_an_earlier_code(league):
    used, earlier = invite(league, None), invite(league, None)
    await (client := laptop(league, secret=used)).status()
    await league.client.revoke(invite_id(used))
    with pytest.raises(Refused, match="revoked after the invite was made"):
        await laptop(league, secret=earlier, key=client._access.key).status()
    await laptop(league, key=client._access.key).status()
    states = [each.state for each in credentials.list_invites(league.store)]
    assert states == ["revoked", "unused", "in use"]


async def test_of_two_machines_with_one_name_the_older_is_revoked(league):
    old = await league.worker("box")
    await league.worker("box")
    await until(lambda: len(credentials.list_invites(league.store)[1].nodes))
    assert await league.client.revoke("box") == old.operator


async def test_a_mistyped_team_is_refused_and_leaves_no_user(league):
    add_user(league.store, "ana", Quota(team="data", team_nanos=USD))
    with pytest.raises(UsageError, match=r"no team 'dta'\. The teams are: data"):
        add_user(league.store, "ben", Quota(team="dta"))
    assert add_user(league.store, "ben", Quota(team="Data")).team_quota == 1
    for name in ("BEN", "owner", "", "a\nb", find_user(league.store, "ana").id):
        with pytest.raises(UsageError, match="name"):
            add_user(league.store, name)


async def test_a_bill_outlasts_a_deletion_and_a_change_of_team(league):
    await league.worker("a", trusted=True)
    add_user(league.store, "ana", Quota(team="red"))
    client = laptop(league, "ana")
    await client.delete((await league.run(batch(2), client=client)).run)
    await league.run(batch(1), client=client)
    change_user(league.store, "ana", Quota(team="blue", team_nanos=None))
    await league.run(batch(4, "q"), client=client)
    lines = [*pruned_lines(league.store), *each_line(league.store, league.public, None, print)]
    for by, bill in (("user", {"ana": 7}), ("team", {"red": 3, "blue": 4}), ("model", {"m": 7})):
        assert {who: s.payable_nanos / USD for (who,), s in sums(lines, by).items()} == bill


async def test_a_drained_machine_finishes_its_jobs_and_gets_no_more(league):
    go = trio.Event()

    async def held(request):
        await go.wait()
        return honest(request)

    async def drain(*, undo):
        credentials.drain(league.store, "old", undo=undo)
        await league.conductor.reload()

    old = await league.worker("old", held, trusted=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(league.run, batch(5))
        await until(lambda: old.jobs == 2)
        await drain(undo=False)
        assert (await league.status())["old"].state == "draining"
        go.set()
        new = await league.worker("new", trusted=True)
    assert (old.jobs, new.jobs, (await league.status())["old"].state) == (2, 3, "drained")
    assert (await league.run(batch(5))).cached == 5
    await drain(undo=True)
    await league.run(batch(8, "q"))
    assert old.jobs > 2


async def restart(league, client, source, while_down):
    """Leaves a detached run unfinished, as a conductor that is stopped does, and starts again."""
    registry = league.conductor.registry

    def leave(event):
        if isinstance(event, Started):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await league.run(source, client=client, on_event=leave)
    registry.live(registry.catalog.find("last")).interrupt()
    await until(lambda: not registry.count_live())
    await while_down()
    await registry.resume_unfinished()
    await until(lambda: not registry.count_live())
    return registry.catalog.find("last").result


async def test_a_user_who_is_removed_while_the_conductor_is_down_spends_no_more(league):
    add_user(league.store, "ana")

    async def remove():
        await league.worker("a")
        remove_user(league.store, "ana")

    result = await restart(league, laptop(league, "ana"), batch(2), remove)
    assert (result.status, league.nodes[0].jobs) == ("failed", 0)


async def test_a_run_that_a_restart_resumes_is_held_to_the_settings_as_they_now_are(league):
    async def tighten():
        await league.worker("stranger")
        await league.worker("own", trusted=True)
        settle(league, "trusted_only = true")

    result = await restart(league, laptop(league), batch(6), tighten)
    assert (result.status, [each.jobs for each in league.nodes]) == ("complete", [0, 6])


async def test_the_conductors_limit_on_a_provider_that_is_away_stops_no_run(league):
    settle(league, "max_provider_cost = ['api.example=2']")
    await league.worker("a", trusted=True)
    assert (await league.run(batch(1), client=laptop(league))).answer == truths(1)
    with pytest.raises(UsageError, match="names 'typo'"):
        await league.run(batch(1), client=laptop(league), max_provider_cost=["typo=1"])
