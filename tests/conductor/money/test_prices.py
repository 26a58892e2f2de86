import socket
from datetime import datetime

import pytest

from frlm_conductor.money.account import parse_provider_limits
from frlm_conductor.money.ledger import CallBudget, SpendingLimit
from frlm_conductor.money.prices import list_price, parse_prices, price_of
from frlm_conductor.scheduling.fleet import Lane, Route, Worker
from frlm_conductor.scheduling.jobs import Job
from frlm_protocol.calls import ModelInfo, Request
from frlm_protocol.errors import UsageError
from frlm_protocol.money import FREE, Price, nanos

OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("it used the network"))


def lane(name, server=None):
    info = ModelInfo(name, f"{name}/q4", server=server, hosted=server is not None)
    return Lane(Worker("w", "w", "op", "edge", trusted=True), 0, info, 1, False)


def test_known_hosted_models_have_their_list_prices():
    assert price_of(lane("gpt-5", OPENAI), {}) == Price(
        nanos(1.25), nanos(10), cache_read=nanos(0.125), listed=True
    )
    assert price_of(lane("claude-haiku-4-5", ANTHROPIC), {}) == Price(
        nanos(1), nanos(5), cache_read=nanos(0.1), cache_write=nanos(1.25), listed=True
    )
    assert price_of(lane("gpt-5"), {}) is FREE


def test_a_long_prompt_pays_the_dearer_tier_on_every_token():
    price = list_price("claude-sonnet-4-5", ANTHROPIC)
    assert price.cost(100_000, 0, 0, 0) == nanos(0.3)
    assert price.cost(400_000, 0, 0, 0) == nanos(2.4)


def test_an_off_peak_rate_is_not_kept_for_the_whole_day(monkeypatch):
    class OffPeak(datetime):
        @classmethod
        def now(cls, zone):
            return datetime(2025, 6, 1, 20, tzinfo=zone)

    monkeypatch.setattr("frlm_conductor.money.prices.datetime", OffPeak)
    assert list_price("deepseek-chat", "https://api.deepseek.com/v1").output == nanos(1.1)


@pytest.mark.parametrize("where", [("no-such-model", OPENAI), ("qwen3", "https://llm.example/v1")])
def test_an_unpriced_hosted_model_needs_a_price_or_a_token_limit(where):
    def refusal(*pots, prices=()):
        budget = CallBudget(lambda lane: price_of(lane, parse_prices(prices)), lambda lane: pots)
        job = Job(Route("alice", "run", 0.0), Request("p"), 1, 30, 1, budget)
        return budget.refusal(job, [lane(*where)])

    money = SpendingLimit("max-cost", nanos(10))
    assert f"--price '{where[0]}:input=1,output=4'" in refusal(money).message
    assert "--max-total-tokens" in refusal(money).message
    assert refusal(money, SpendingLimit("max-total-tokens", 10**6, in_tokens=True)) is None
    assert refusal(money, prices=[f"{where[0]}:input=1,output=4"]) is None


def test_the_narrowest_rule_holds():
    rules = ["job=5", "edge:job=4", "qwen3:8b:job=3", "qwen3:8b/q4:job=2", "op:job=1"]
    found = [price_of(lane("qwen3:8b"), parse_prices(rules[:n])).job for n in range(1, 6)]
    assert found == [nanos(usd) for usd in (5, 4, 3, 2, 1)]


def test_each_unit_is_charged_in_whole_nanos_rounded_up():
    (price,) = parse_prices(["input=1,output=$2,job=.1,second=0.01,megabyte=3"]).values()
    assert price.cost(10**6, 10**6, 10**6, 10**6) == nanos(6.11)
    assert Price(input=1).cost(1, 0, 0, 0) == 1


@pytest.mark.parametrize("usd", ["", "-1", "nan", "1e9", "9" * 400, "\u0663"])
def test_a_bad_amount_is_refused_by_its_flag(usd):
    with pytest.raises(UsageError, match="--price"):
        parse_prices([f"job={usd}"])
    with pytest.raises(UsageError, match="--max-provider-cost"):
        parse_provider_limits((f"host={usd}",))
