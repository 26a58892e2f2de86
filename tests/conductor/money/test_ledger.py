"""The ledger under any interleaving. `tests/simulation` puts it under the real scheduler."""

from random import Random

import pytest

from frlm_conductor.money.account import Account
from frlm_conductor.money.ledger import TEMPLATE_TOKENS, CallBudget, SpendingLimit
from frlm_conductor.money.prices import parse_prices
from frlm_conductor.money.quotas import Quotas
from frlm_conductor.scheduling.fleet import OWNER, Lane, Route, Worker
from frlm_conductor.scheduling.jobs import Attempt, Job
from frlm_protocol.calls import Failure, Kind, ModelInfo, Reply, Request, Usage
from frlm_protocol.money import FREE, Price, nanos
from frlm_protocol.runs import Options
from frlm_traces.recording import Recording
from frlm_traces.store import Store

PRICES = [
    FREE,
    Price(job=nanos(0.01)),
    Price(input=nanos(5), output=nanos(20)),
    Price(second=nanos(0.001), megabyte=nanos(1)),
]

BY_TOKEN = Price(input=nanos(1), output=nanos(1))
STRANGER = Lane(Worker("w", "w", "op", "edge", trusted=False), 0, ModelInfo("m", "m"), 1, False)


def job_for(budget, size_bytes=400, max_tokens=None):
    request = Request("p", max_tokens=max_tokens)
    return Job(Route("alice", "run", 0.0), request, size_bytes // 4, 30, size_bytes, budget)


def start(job):
    """The attempt, if it can be paid for."""
    if cap := job.budget.cap(job, STRANGER):
        attempt = Attempt(0, job, STRANGER, cap, 0, 0.0, hedge=False)
        job.budget.reserve(attempt)
        return attempt
    return None


@pytest.mark.parametrize("price", PRICES[1:])
def test_no_order_of_starts_and_lies_passes_a_limit(price):
    for seed in range(100):
        random, running, settled = Random(seed), [], []
        money = SpendingLimit("max-cost", random.randrange(nanos(0.5)))
        tokens = SpendingLimit("max-total-tokens", random.randrange(200_000), in_tokens=True)
        budget = CallBudget(lambda lane: price, lambda lane, pots=(money, tokens): pots)
        for step in range(160):
            if step < 100 and random.random() < 0.6:
                job = job_for(budget, random.randrange(1, 8000), random.choice([None, 1, 500]))
                refused = budget.refusal(job, [STRANGER])
                attempt = start(job)
                assert not (refused and attempt)
                assert refused or attempt or running, "it waits, with nothing to wait for"
                running += filter(None, [attempt])
            elif running:
                attempt = running.pop(random.randrange(len(running)))
                claim = Usage(*random.choices([0, 10, 5000, 2**40], k=2))
                reply = Reply("x" * random.choice([1, 100_000]), claim)
                outcome = random.choice([reply, Failure(Kind.BROKEN, "", claim)])
                budget.settle(attempt, outcome, random.choice([0, 1, 10**6]))
                assert attempt.cost_nanos <= attempt.reserved_nanos
                settled.append(attempt)
            assert all(pot.spent + pot.reserved <= pot.amount for pot in (money, tokens)), seed
        assert (money.reserved, tokens.reserved) == (0, 0)
        assert money.spent == sum(attempt.cost_nanos for attempt in settled)


def test_an_attempt_is_charged_once():
    pot = SpendingLimit("max-cost", nanos(1))
    attempt = start(job_for(CallBudget(lambda lane: Price(job=7), lambda lane: [pot])))
    for _ in range(2):
        attempt.job.budget.settle(attempt, Reply("yes"), 1.0)
    assert (pot.spent, pot.reserved) == (7, 0)


@pytest.mark.parametrize("passes", [1, 2])
def test_inflated_token_counts_are_capped_by_the_bytes_seen(passes):
    job = job_for(
        CallBudget(lambda lane: BY_TOKEN, lambda lane: [SpendingLimit("max-cost", nanos(1))])
    )
    job.passes = passes
    attempt = start(job)
    job.budget.settle(attempt, Reply("yes", Usage(10**9, 10**9)), 1.0)
    assert attempt.usage == Usage(passes * (400 + TEMPLATE_TOKENS), 7, estimated=True)
    assert attempt.cost_nanos == 1000 * (attempt.usage.input_tokens + 7)


def test_the_last_call_gets_a_shorter_reply_and_being_cut_short_names_the_limit():
    pot = SpendingLimit("max-total-tokens", 400 + TEMPLATE_TOKENS + 100, in_tokens=True)
    attempt = start(job_for(CallBudget(lambda lane: BY_TOKEN, lambda lane: [pot])))
    assert attempt.cap == 100
    failure = attempt.job.budget.settle(attempt, Failure(Kind.CUT_SHORT, "", Usage(90, 100)), 1.0)
    assert failure.kind is Kind.LIMIT
    assert "--max-total-tokens 548" in failure.message


@pytest.mark.parametrize(
    ("usd", "tokens", "may_ask"), [(0, 0, True), (0.1, 0, False), (0, 10**5, False)]
)
def test_a_resumed_run_keeps_count_of_what_unused_calls_took(tmp_path, usd, tokens, may_ask):
    options = Options(max_cost=1, max_total_tokens=10**6)
    with Store(tmp_path) as store:
        recording = Recording(store, 1, ())
        recording.unused_nanos, recording.unused_tokens = nanos(usd), tokens
        prices = parse_prices(["job=0.01"])
        account = Account(options, OWNER, prices, Quotas(store), print, sets_prices=True)
        account.carry_over(recording)
        guess = job_for(account.budget())
        guess.gives_way = True
        assert bool(start(guess)) == may_ask
