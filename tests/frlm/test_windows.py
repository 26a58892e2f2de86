"""The root's window and the sub-queries', from the flags to what a server is sent."""

import pytest

from frlm.nodes.worker import open_models
from frlm_protocol.options import Options
from tests.support.model_server import error, model_server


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
