"""The bill of a server that counts what it streams is never above a run's limit."""

import pytest

from frlm_conductor.money.quotas import Quotas
from frlm_protocol.errors import UsageError
from frlm_protocol.money import nanos
from frlm_traces.store import Store
from tests.support.billing import PRICE, BillingServer
from tests.support.cli import Machine, wait_until
from tests.support.league import batch, open_league
from tests.support.model_server import model_server

# A whole reply costs $0.50, and takes half a second.
CALLS = "llm_query_batched([f'p{n}' for n in range(%d)], max_tokens=500)"


def long_replies(script=lambda request: 500):
    return model_server(script, BillingServer)


async def test_calls_that_time_out_are_charged_for_what_had_streamed(local):
    with long_replies() as server:
        options = {"price": PRICE, "max_cost": 5, "query_timeout": 0.2, "slots": 8}
        result = await local.run(f"{CALLS % 100}; FINAL(0)", model=server.spec(), **options)
    assert (result.stopped_by, result.usage.unconfirmed_cost) == ("max-cost", 0)
    assert 1 < server.billed_usd <= result.usage.cost <= 5


async def test_calls_that_a_quorum_cancels_are_too(local):
    source = """
        for round in range(30):
            llm_query_batched([f'{round} {n}' for n in range(4)], max_tokens=5000)
        FINAL(0)
    """
    with long_replies(lambda request: 20 if request.prompt[-1] in "01" else 5000) as server:
        options = {"price": PRICE, "max_cost": 60, "quorum": 0.5, "slots": 8}
        result = await local.run(source, model=server.spec(), **options)
    assert server.billed_usd <= result.usage.cost <= 60
    # Far less than the cap of $5 that each of those had reserved.
    assert result.usage.cost < 1.5 * len(server.requests)


@pytest.mark.slow
def test_three_kills_keep_their_reservations(tmp_path):
    with long_replies() as server, Machine(tmp_path) as machine:
        program = machine.write("p.py", f"{CALLS % 100}; FINAL(0)")
        flags = "--model", server.spec(), "--price", PRICE, "--max-cost", 10, "--slots", 64
        for command in ("run", program, *flags), ("resume", "last"), ("resume", "last"):
            before, process = len(server.requests), machine.start(*command)
            wait_until(lambda before=before: len(server.requests) >= before + 2)
            process.kill()
            process.wait()
            wait_until(lambda: not server.active)
        ended = machine("resume", "last", "--json")
        usage = machine.json("attach", "last", status=3)["usage"]
        assert machine("trace", "verify", "last").returncode == 0
    assert "more unconfirmed" in ended.stderr
    assert usage["unconfirmed_cost"] >= 3
    assert server.billed_usd <= usage["cost"] + usage["unconfirmed_cost"] <= 10


def test_a_crash_costs_a_quota_what_was_in_flight_which_is_less_than_half(tmp_path):
    with long_replies() as server, Machine(tmp_path) as owner, Machine(tmp_path / "g") as guest:
        server.tokens_per_s = 10
        conductor = owner.conductor("--model", server.spec(), "--price", PRICE, "--slots", 64)
        assert guest("join", owner.invite("--role", "client", "--quota", 10)).returncode == 0
        guest.start("run", guest.write("p.py", CALLS % 100))
        wait_until(lambda: len(server.requests) >= 7)
        conductor.kill()
        conductor.wait()
        with Store(owner.home) as store:
            ((client,),) = store.query("SELECT id FROM invites")
            assert nanos(3.5) <= Quotas(store).limits(client)[0].spent <= nanos(4)


@pytest.mark.slow
def test_a_run_keeps_its_prices_when_the_conductor_restarts_without_them(tmp_path):
    with model_server() as server, Machine(tmp_path) as machine:
        conductor = machine.conductor("--model", server.spec(), "--price", "job=0.01")
        machine.json("run", machine.write("p.py", batch(30)), "--max-calls", 10, status=3)
        conductor.terminate()
        conductor.wait()
        machine.conductor("--model", server.spec())
        assert machine.json("resume", "last", "--max-calls", 30)["usage"]["cost"] == 0.3


async def test_the_limit_of_a_sub_query_covers_its_audit(tmp_path):
    async with open_league(tmp_path) as league:
        await league.worker("a")
        await league.validator()
        priced = {"price": "job=0.01", "audit": 1}
        audited = await league.run(batch(1), **priced)
        limited = await league.run(batch(1, "q"), max_query_cost=0.01, **priced)
    assert (audited.usage.cost, limited.usage.cost, limited.status) == (0.02, 0.01, "complete")


async def test_a_limit_on_a_mistyped_provider_is_refused_before_any_call(local):
    with model_server() as server:
        with pytest.raises(UsageError, match=r"'skripted'.*scripted"):
            await local.run(batch(1), model=server.spec(), max_provider_cost="skripted=1")
        assert not server.requests
