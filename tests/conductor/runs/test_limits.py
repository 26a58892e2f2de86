"""Limits, timeouts and calls that fail."""

from tests.support.roots import cell, question_of


async def test_max_calls_covers_the_whole_tree(local, server, root):
    batch = "sum(map(bool, llm_query_batched([f'{query} {n}' for n in range(4)])))"
    top = f"FINAL({batch} + sum(rlm_query_batched(['left', 'right'])))"
    root.script = lambda request: cell(top if question_of(request) == "top" else f"FINAL({batch})")
    result = await local.ask("top", root=root.spec(), model=server.spec(), max_calls=9)
    assert (result.status, result.stopped_by, result.answer) == ("partial", "max-calls", 9)
    assert len(server.requests) == 9
    assert sum(gap.count for gap in result.gaps) == 3


async def test_exactly_max_calls_is_complete(local, server):
    result = await local.run(
        "FINAL(llm_query_batched(['a', 'b']))", model=server.spec(), max_calls=2
    )
    assert (result.status, result.stopped_by) == ("complete", None)


async def test_at_max_depth_a_child_is_one_sub_query(local, server, root):
    result = await local.run(
        "FINAL(rlm_query('deep', context='the text'))",
        root=root.spec(),
        model=server.spec(),
        max_depth=0,
    )
    assert "the text" in result.answer
    assert not root.requests


async def test_calls_that_fail_or_hang_are_gaps_and_the_rest_arrive(local, server):
    source = "FINAL([r or r.kind for r in llm_query_batched(['a', 'hang', 'refuse', 'b'])])"
    result = await local.run(source, model=server.spec(), query_timeout=1)
    assert (result.status, result.answer) == ("partial", ["a", "timeout", "refused", "b"])
    assert sum(gap.count for gap in result.gaps) == 2


async def test_a_prompt_over_the_window_fails_at_once_with_both_sizes(local, server):
    source = """
        try:
            llm_query("x" * 100_000)
        except SubQueryError as error:
            FINAL([error.kind, error.message.replace(",", "")])
    """
    kind, message = (await local.run(source, model=server.spec())).answer
    assert kind == "too_long"
    assert "25000" in message
    assert "4000" in message
    assert not server.requests


async def test_waiting_for_a_slot_or_an_answer_is_not_a_timeout(local, server):
    source = "FINAL(len(llm_query_batched([f'after 0.1 {n}' for n in range(12)])))"
    options = {"slots": 1, "query_timeout": 1, "cell_timeout": 1}
    assert (await local.run(source, model=server.spec(), **options)).status == "complete"


async def test_at_the_timeout_a_program_answers_with_what_it_has(local, server):
    source = "FINAL([r or None for r in llm_query_batched(['a', 'hang'])])"
    async with local.connect() as client:
        await client.run(local.program("llm_query('a')"), model=server.spec())  # now in the cache
        result = await client.run(local.program(source), model=server.spec(), timeout=1)
        await server.until(lambda: server.abandoned)
    assert (result.status, result.stopped_by, result.answer) == ("partial", "timeout", ["a", None])


async def test_the_timeout_ends_a_program_that_ignores_it(local, server, monkeypatch):
    monkeypatch.setattr("frlm_conductor.runs.run.TIMEOUT_GRACE_S", 0.1)
    result = await local.run("while True: pass", model=server.spec(), timeout=0.5)
    assert (result.answer, result.stopped_by) == (None, "timeout")
    assert "--timeout 0.5" in result.error
    assert await local.replay(result.run) == result


async def test_a_program_that_raises_after_a_limit_has_failed(local, server):
    source = "llm_query_batched(['a', 'b'])\nraise ValueError('my own fault')"
    result = await local.run(source, model=server.spec(), max_calls=1)
    assert (result.status, result.stopped_by) == ("failed", "max-calls")
    assert "my own fault" in result.error


async def test_no_child_starts_once_max_calls_is_met(local, server, root):
    source = """
        before = [rlm_query(f"early {n}") for n in range(5)]
        after = rlm_query_batched([f"late {n}" for n in range(200)])
        FINAL([len(before), sorted({each.kind for each in after})])
    """
    root.script = lambda _: cell("FINAL(llm_query(query))")
    result = await local.run(source, root=root.spec(), model=server.spec(), max_calls=5)
    assert (result.status, result.stopped_by) == ("partial", "max-calls")
    assert result.answer == [5, ["limit"]]
    assert (len(root.requests), len(server.requests)) == (5, 5)
    assert await local.replay(result.run) == result


async def test_a_wide_tree_stops_growing_at_max_calls(local, server, root):
    root.script = lambda _: cell("FINAL(llm_query(query))")
    source = "FINAL(sum(map(bool, rlm_query_batched([f'child {n}' for n in range(200)]))))"
    result = await local.run(source, root=root.spec(), model=server.spec(), max_calls=5)
    assert (result.stopped_by, len(server.requests)) == ("max-calls", 5)
    # Only those that already had a sandbox go on, each for at most four turns.
    assert len({question_of(request) for request in root.requests}) <= 32 + 5
    assert len(root.requests) <= 4 * 32 + 5


async def test_a_cell_gets_time_for_each_result_but_not_for_a_refusal(local, server):
    source = """
        import time
        futures = [submit("the same") for _ in range(1500)]
        answers = sum(not future.exception() for future in futures)
        time.sleep(1.2)
        FINAL(answers)
    """
    options = {"model": server.spec(), "cell_timeout": 1}
    assert (await local.run(source, **options)).answer == 1500
    assert "ran for more than 1 s" in (await local.run(source, max_calls=1, **options)).error


async def test_a_cell_is_still_timed_after_a_long_wait(local, server):
    source = "llm_query('after 1.3')\nwhile True: pass"
    result = await local.run(source, model=server.spec(), cell_timeout=0.5)
    assert "ran for more than 0.5 s" in result.error
