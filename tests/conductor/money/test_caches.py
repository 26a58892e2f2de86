"""What a run pays when its server reports cached tokens, or its own figure for a call."""

import pytest

from tests.support.dialects import Anthropic
from tests.support.model_server import Answer, model_server

ONE_CALL = "FINAL(llm_query('word ' * 3000))"
OPENROUTER = {"/v1/models": {"data": [{"top_provider": {"context_length": 200_000}}]}}


async def cost_of(local, name, counts, more, price=None, **options):
    answer = Answer("ok", usage=counts, more_usage=more)
    with model_server(lambda request: answer, **options) as server:
        result = await local.run(ONE_CALL, model=server.spec(name), price=price)
    assert (result.answer, result.usage.input_tokens) == ("ok", 10_000)
    return result.usage.cost


async def test_anthropics_cache_has_its_own_prices(local):
    cached = {"cache_read_input_tokens": 7000, "cache_creation_input_tokens": 2000}
    cost = await cost_of(local, "claude-haiku-4-5", (1000, 100), cached, dialect=Anthropic())
    assert cost == pytest.approx((1000 * 1 + 7000 * 0.1 + 2000 * 1.25 + 100 * 5) / 1e6)


@pytest.mark.parametrize(
    ("price", "millionths"),
    [(None, 1000 * 2 + 9000 * 0.2), ("input=3", 30_000), ("input=3,cache_read=1", 12_000)],
)
async def test_openais_cached_tokens_are_among_its_input(local, price, millionths):
    cached = {"prompt_tokens_details": {"cached_tokens": 9000}}
    cost = await cost_of(local, "gpt-6-sol", (10_000, 1), cached, price)
    assert cost == pytest.approx(millionths / 1e6, abs=2e-5)


@pytest.mark.parametrize(("price", "usd"), [(None, 0.0042), ("input=3", 0.03)])
async def test_openrouters_figure_beats_the_list_but_not_the_users_price(local, price, usd):
    billed = {"cost": 0.0042}
    cost = await cost_of(local, "openai/gpt-6-sol", (10_000, 1), billed, price, routes=OPENROUTER)
    assert cost == pytest.approx(usd)
