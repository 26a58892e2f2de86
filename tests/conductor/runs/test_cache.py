"""When a request reaches a model, and when an earlier answer will do."""

import trio


async def calls(client, local, server, source, model="scripted", **options):
    before = len(server.requests)
    result = await client.run(local.program(source), model=server.spec(model), **options)
    assert result.error is None
    return len(server.requests) - before


async def test_an_answer_is_reused_for_the_same_request_and_model(local, server):
    source = "FINAL(llm_query_batched(['a', 'a', 'b']) + [llm_query('a')])"
    async with local.connect() as client:
        assert await calls(client, local, server, source) == 2
        assert await calls(client, local, server, source) == 0
        assert await calls(client, local, server, source, no_cache=True) == 4
        assert await calls(client, local, server, source, model="another") == 2
        assert await calls(client, local, server, "llm_query('a', max_tokens=9)") == 1


async def test_failures_and_repeated_samples_are_asked_afresh(local, server):
    async with local.connect() as client:
        for _ in range(2):
            assert await calls(client, local, server, "llm_query_batched(['refuse'])") == 1
        samples = "llm_query_batched(['a'] * 3, temperature=1)"
        assert await calls(client, local, server, samples) == 3


async def test_cancelling_one_of_two_identical_requests_leaves_the_other(local, server):
    source = """
        first, second = submit("after 0.2"), submit("after 0.2")
        llm_query("both are on their way")
        first.cancel()
        FINAL(second.result())
    """
    result = await local.run(source, model=server.spec())
    assert (result.status, result.answer) == ("complete", "after 0.2")


async def test_two_runs_that_ask_the_same_at_once_both_get_it(local, server):
    program, answers = local.program("FINAL(llm_query('after 0.2'))"), []

    async def run(client):
        answers.append((await client.run(program, model=server.spec())).answer)

    async with local.connect() as client, trio.open_nursery() as nursery:
        nursery.start_soon(run, client)
        nursery.start_soon(run, client)
    assert answers == ["after 0.2"] * 2
