"""The root's window and the sub-queries', from the flags to what a server is sent."""

import pytest

from frlm.nodes.worker import open_models
from frlm_protocol.options import Options
from tests.support.model_server import Answer, error, model_server
from tests.support.roots import cell


@pytest.mark.parametrize(
    ("flags", "windows"),
    [
        ({}, [4000, 4000]),
        ({"window": 999}, [999, 999]),
        ({"root_window": 50_000}, [4000, 50_000]),
        ({"window": 999, "root_window": 50_000}, [999, 50_000]),
    ],
)
async def test_the_roots_window_is_its_own(flags, windows):
    with model_server(window_tokens=4000) as server:
        options = Options(root=server.spec(), model=(server.spec(),), **flags)
        async with open_models(options, print) as models:
            assert [model.backend.info.window_tokens for model in models] == windows


@pytest.mark.parametrize(
    "line", ["2026-03-01 10:15:07 10.0.3.4 200 48213\n", "黑豹队的防守在联赛中排名第六。\n"]
)
async def test_default_fragments_fit_a_model_that_takes_two_tokens_for_three_bytes(local, line):
    def script(request):
        size = len(request.prompt.encode())
        if size / 1.5 + request.body["max_tokens"] > 8192:
            return error(400, code="context_length_exceeded")
        return str(request.prompt.count(line))

    program = "FINAL(sum(map(int, llm_query_batched([('Count.', part) for part in chunks()]))))"
    with model_server(script, window_tokens=8192) as server:
        result = await local.run(program, text=line * 2000, model=server.spec())
    assert (result.status, result.answer) == ("complete", 2000)


@pytest.mark.parametrize(("thinking_tokens", "answer"), [(900, "spam"), (9000, "cut_short")])
async def test_a_model_that_cannot_stop_thinking_gets_room_for_it(local, thinking_tokens, answer):
    def script(request):
        if request.body["max_tokens"] < thinking_tokens:
            return Answer("Let me think", finish_reason="length")
        return "Let me think about ham.</think>spam"

    program = """
        replies = llm_query_batched(["a", "b"], labels=["spam", "ham"])
        FINAL([reply or reply.kind for reply in replies])
    """
    with model_server(script) as server:
        result = await local.run(program, text="unused", model=server.spec(), slots=1)
    assert result.answer == [answer] * 2
    assert [request.body["max_tokens"] for request in server.requests] == [256, 2048, 2048]


@pytest.mark.parametrize(("name", "cap"), [("gpt-6-sol", 16_384), ("qwen3", 10_000)])
async def test_a_root_has_room_to_reason_beside_a_small_model(local, name, cap):
    with model_server(lambda request: cell("FINAL(len(context))"), routes={}) as server:
        flags = {"root": server.spec(name), "model": server.spec()}
        flags["root_window"] = 20_000 if name == "qwen3" else None
        async with local.connect() as client:
            result = await client.ask("How long?", text="four", **flags)
    assert result.answer == 4
    assert server.requests[0].body["max_tokens"] == cap
