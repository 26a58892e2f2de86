"""Limits on whole runs, against a server that counts what it is asked."""

import pytest

from frlm_protocol.errors import UsageError
from tests.support.model_server import model_server
from tests.support.roots import cell, question_of

BATCH = "FINAL(sum(map(bool, llm_query_batched([f'{query} p{n}' for n in range(%d)]))))"


async def test_eight_children_of_five_calls_stop_at_ten_then_resume_and_replay(local, server):
    def script(request):
        top = "FINAL(sum(rlm_query_batched([f'child {n}' for n in range(8)])))"
        return cell(top if question_of(request) == "top" else BATCH % 5)

    with model_server(script) as root:
        options = {"root": root.spec("boss"), "model": server.spec(), "price": "scripted:job=0.1"}
        async with local.connect() as client:
            first = await client.ask("top", max_cost=1, **options)
            assert (first.status, first.stopped_by, first.answer) == ("partial", "max-cost", 10)
            assert len(server.requests) == 10
            assert (first.usage.cost, first.usage.calls) == (1.0, 10 + len(root.requests))
            assert sum(gap.count for gap in first.gaps) == 30
            assert {reader.server for reader in first.seen_by} == {server.url, root.url}
            assert await client.replay(first.run) == first

            more = await client.resume(first.run, max_cost=4)
            assert (more.status, more.answer, more.usage.cost) == ("complete", 40, 4.0)
            assert len({request.prompt for request in server.requests}) == 40
            assert more.usage.calls == len(server.requests) + len(root.requests)
            assert await client.replay(first.run) == more


async def test_a_token_limit_holds_and_usage_is_what_the_server_counted(local, server):
    result = await local.run(BATCH % 100, model=server.spec(), max_total_tokens=120)
    assert (result.status, result.stopped_by) == ("partial", "max-total-tokens")
    counted = sum(-(-len(request.prompt) // 4) for request in server.requests)
    assert result.usage.input_tokens == result.usage.output_tokens == counted
    assert 0 < 2 * counted <= 120


async def test_a_sub_query_that_could_cost_too_much_fails_alone(local, server):
    source = "FINAL([r or r.kind for r in llm_query_batched(['a', 'b' * 5000, 'c'])])"
    result = await local.run(source, model=server.spec(), price="input=100", max_query_cost=0.1)
    assert (result.answer, result.stopped_by) == (["a", "limit", "c"], "max-query-cost")
    assert len(server.requests) == 2


async def test_past_a_providers_limit_the_work_goes_to_another(local, server):
    with model_server() as dearer:
        cheap = server.url.split("/")[2]
        result = await local.run(
            BATCH % 10,
            model=[server.spec("cheap"), dearer.spec("dear")],
            price=["cheap:job=0.1", "dear:job=0.2"],
            max_provider_cost=[f"{cheap}=0.3", "dear=1"],
        )
        assert (len(server.requests), len(dearer.requests)) == (3, 5)
    assert (result.answer, result.stopped_by, result.usage.cost) == (8, "max-provider-cost", 1.3)


async def test_a_run_whose_own_hosted_model_has_no_price_does_not_start(local, server, monkeypatch):
    monkeypatch.setattr("frlm_conductor.runs.registry.price_of", lambda lane, prices: None)
    with pytest.raises(UsageError, match="has no known price; give one, as in --price"):
        await local.run(BATCH % 1, model=server.spec())
    assert not server.requests


async def test_a_name_that_matches_nothing_is_warned_of_at_the_end(local, server):
    events = []
    await local.run(
        BATCH % 1,
        model=server.spec(),
        price=["scripted:job=0.1", "scriptd:job=1", "job=0"],
        max_provider_cost=["127.0.0.1=5"],
        on_event=events.append,
    )
    assert [event.warnings for event in events if hasattr(event, "warnings")][-1] == (
        "--price names 'scriptd', which matched nothing; this run's models: scripted",
    )
