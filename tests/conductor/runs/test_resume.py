"""A resumed run reuses what its journal holds, and asks only for the rest."""

import pytest
import trio

from frlm_protocol.errors import UsageError
from tests.support.model_server import Answer, error, model_server
from tests.support.roots import cell, in_turn, question_of

TEN = 'FINAL([reply or None for reply in llm_query_batched([f"p{n}" for n in range(10)])])'
ALL = [f"p{n}" for n in range(10)]


def prompts(server):
    return sorted(request.prompt for request in server.requests)


def uncached(server):
    """With no cache, only the journal can spare a call."""
    return {"model": server.spec(), "no_cache": True}


async def assert_replays(client, result):
    again = await client.replay(result.run)
    assert (again.status, again.answer, again.error) == (result.status, result.answer, None)


async def test_raised_limits_ask_only_what_is_new_and_usage_adds_up(local):
    with model_server() as server:
        async with local.connect() as client:
            first = await client.run(local.program(TEN), max_calls=3, **uncached(server))
            assert (first.status, first.stopped_by) == ("partial", "max-calls")
            same = await client.resume(first.run)
            assert (same.answer, same.usage) == (first.answer, first.usage)

            more = await client.resume("last", max_calls=7)
            assert (more.answer, more.usage.calls) == (ALL[:7] + [None] * 3, 7)
            await assert_replays(client, more)

            done = await client.resume(first.run, max_calls=10)
            assert (done.run, done.status, done.answer) == (first.run, "complete", ALL)
            assert (done.stopped_by, done.gaps) == (None, ())
            await assert_replays(client, done)
            assert prompts(server) == ALL
            assert len(await client.runs()) == 1

            assert done.usage == (await client.run(local.program(TEN), **uncached(server))).usage


async def test_failures_are_kept_unless_they_are_retried(local):
    refused = {"p2", "p5"}
    with model_server(lambda r: error(400) if r.prompt in refused else r.prompt) as server:
        async with local.connect() as client:
            first = await client.run(local.program(TEN), max_calls=10, **uncached(server))
            refused.clear()
            kept = await client.resume(first.run)
            assert (kept.status, kept.answer, kept.gaps) == ("partial", first.answer, first.gaps)
            assert prompts(server) == ALL

            mended = await client.resume(first.run, retry_failed=True)
            assert (mended.status, mended.answer, mended.gaps) == ("complete", ALL, ())
            await assert_replays(client, mended)
            assert prompts(server) == sorted([*ALL, "p2", "p5"])


@pytest.mark.parametrize("stop", ["cancel", "timeout"])
async def test_calls_that_were_cut_off_are_asked_again(local, stop):
    stuck = {"p9"}
    with model_server(lambda r: Answer(r.prompt, hang=r.prompt in stuck)) as server:
        async with local.connect() as client, trio.open_nursery() as nursery:
            cancelling = []

            def cancel_at_nine(event):
                if getattr(event, "done", 0) == 9 and not cancelling:
                    cancelling.append(nursery.start_soon(client.cancel, event.run))

            how = {"on_event": cancel_at_nine} if stop == "cancel" else {"timeout": 2}
            # So that the time is not spent on starting the first sandbox.
            await client.run(local.program("pass"), **uncached(server))
            first = await client.run(local.program(TEN), **how, **uncached(server))
            assert first.status == ("failed" if stop == "cancel" else "partial")
            stuck.clear()
            done = await client.resume(first.run, timeout=60)
            assert (done.status, done.answer) == ("complete", ALL)
            await assert_replays(client, done)
    assert prompts(server) == [*ALL, "p9"]


async def test_what_a_quorum_left_out_is_a_gap_that_a_resume_can_fill(local):
    stuck = {"p3", "p7"}
    with model_server(lambda r: Answer(r.prompt, hang=r.prompt in stuck)) as server:
        async with local.connect() as client:
            first = await client.run(local.program(TEN), quorum=0.8, **uncached(server))
            assert first.answer == [None if prompt in stuck else prompt for prompt in ALL]
            assert (first.status, sum(gap.count for gap in first.gaps)) == ("partial", 2)
            await assert_replays(client, first)

            assert (await client.resume(first.run)).answer == first.answer
            stuck.clear()
            done = await client.resume(first.run, quorum=1)
            assert (done.status, done.answer) == ("complete", ALL)
            await assert_replays(client, done)
    assert [prompt for prompt in prompts(server) if prompt not in ("p3", "p7")] == [
        prompt for prompt in ALL if prompt not in ("p3", "p7")
    ]


async def test_a_root_loop_goes_on_from_its_last_turn(local):
    script = in_turn(
        cell("import random; a = llm_query('a'); print(object(), random.random())"),
        cell("b = llm_query('b')"),
        "FINAL(a guess)",
        cell("FINAL(a + b + llm_query('c'))"),
    )
    with model_server() as server, model_server(script) as root:
        async with local.connect() as client:
            options = {"root": root.spec("root"), "max_turns": 2, **uncached(server)}
            first = await client.ask("Spell it.", **options)
            assert (first.status, first.stopped_by) == ("partial", "max-turns")
            done = await client.resume(first.run, max_turns=30)
            assert (done.status, done.answer, done.usage.calls) == ("complete", "abc", 7)
            await assert_replays(client, done)
    assert (prompts(server), len(root.requests)) == (["a", "b", "c"], 4)


async def test_children_keep_their_turns_and_their_answers(local):
    def child(request):
        asked = [f"{question_of(request)}{n}" for n in range(3)]
        return cell(f"FINAL([reply or None for reply in llm_query_batched({asked})])")

    program = local.program("FINAL(rlm_query_batched(['x', 'y']))")
    with model_server() as server, model_server(child) as root:
        async with local.connect() as client:
            options = {"root": root.spec("root"), "max_calls": 4, **uncached(server)}
            first = await client.run(program, **options)
            assert first.stopped_by == "max-calls"
            done = await client.resume(first.run, max_calls=6)
            assert (done.status, done.usage.calls) == ("complete", 8)
            assert "null" not in str(done.answer) and "None" not in str(done.answer)
            await assert_replays(client, done)
    assert (prompts(server), len(root.requests)) == (["x0", "x1", "x2", "y0", "y1", "y2"], 2)


async def test_a_run_that_is_still_going_is_not_resumed_or_disturbed(local):
    release = []

    async def held(request):
        while not release:
            await trio.sleep(0.01)
        return request.prompt

    with model_server(held) as server:
        async with local.connect() as client, trio.open_nursery() as nursery:

            async def resume_too_soon():
                await server.until(lambda: server.active == 10)
                with pytest.raises(UsageError, match="still going"):
                    await client.resume("last")
                release.append(True)

            nursery.start_soon(resume_too_soon)
            assert (await client.run(local.program(TEN), **uncached(server))).answer == ALL
    assert prompts(server) == ALL


@pytest.mark.parametrize(("mode", "said"), [("r+", "has changed"), ("a", "has grown")])
async def test_a_finished_run_keeps_its_result_when_its_log_changes(local, monkeypatch, mode, said):
    monkeypatch.setattr("frlm_conductor.contexts.gather.MAX_COPIED_BYTES", 1000)
    monkeypatch.setattr("frlm_conductor.contexts.gather.MIN_IN_PLACE_BYTES", 1000)
    log = local.folder / "big.log"
    log.write_text("a line\n" * 2000)
    with model_server() as server:
        async with local.connect() as client:
            program = local.program("FINAL(len(grep('line')))")
            first = await client.run(program, log, model=server.spec())
            assert (first.status, first.answer) == ("complete", 2000)
            with log.open(mode) as file:
                file.write("another line\n")
            with pytest.raises(UsageError, match=f"(?s){said}.*keeps its result"):
                await client.resume(first.run)
            assert await client.attach(first.run) == first
