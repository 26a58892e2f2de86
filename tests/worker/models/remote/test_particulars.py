"""What is particular to one server or kind of model, as its source or its users report it."""

import json
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from frlm_protocol.calls import Kind, Reply, Request, Turn, Usage
from frlm_protocol.errors import ModelError
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.specs import open_backend, parse_spec
from tests.support.dialects import Anthropic, Ollama
from tests.support.model_server import Answer, OpenAI, echo, error, model_server

ROOT_TURN = Request("go", history=(Turn("system", "rules"),), max_tokens=9)
SUB_QUERY = Request("go", max_tokens=9)
LOG = "".join(f"2026-03-{n % 28:02} 10:{n % 60:02}:07 GET /a/{n * 7919} 200\n" for n in range(400))
PROSE = "The committee met on a wet morning, and agreed on nothing. "


@asynccontextmanager
async def serving(script=echo, name="scripted", root=False, **options):
    with model_server(script, **options) as server:
        async with open_backend(parse_spec(server.spec(name)), ModelOptions(root=root)) as backend:
            yield server, backend


def listing(**model):
    return {"/v1/models": {"data": [model]}}


def ollama(**shown):
    routes = Ollama().routes(None, None)
    routes["/api/show"] |= shown
    return {"dialect": Ollama(), "routes": routes}


@pytest.mark.parametrize(
    ("dialect", "name", "window"),
    [
        (OpenAI, "gpt-5.4-mini", 400_000),
        (OpenAI, "openai/gpt-5.4-mini", 400_000),
        (Anthropic, "claude-haiku-4-5", 200_000),
        (OpenAI, "gpt-oss-20b", 8192),  # how long its owner lets it be is not known
    ],
)
async def test_a_hosted_model_has_its_published_window(dialect, name, window):
    async with serving(name=name, dialect=dialect(), routes={}) as (_, backend):
        assert backend.info.window_tokens == window


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens is too large: 16384. This model supports at most 4096 completion tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 4096]",
    ],
)
async def test_a_cap_over_the_models_own_is_lowered_once(words):
    def script(request):
        return error(400, words) if request.body["max_tokens"] > 4096 else "ok"

    async with serving(script) as (server, backend):
        for _ in range(2):
            assert (await backend.complete(Request("go", max_tokens=16_384))).text == "ok"
    assert [request.body["max_tokens"] for request in server.requests] == [16_384, 4096, 4096]


@pytest.mark.parametrize(("name", "temperature"), [("Qwen/Qwen3-8B", 0.6), ("llama", 0)])
async def test_a_self_run_root_may_think(name, temperature):
    async with serving(name=name) as (server, backend):
        await backend.complete(ROOT_TURN)
        await backend.complete(SUB_QUERY)
    root, sub_query = (request.body for request in server.requests)
    assert (root["temperature"], root.get("chat_template_kwargs")) == (temperature, None)
    assert sub_query["temperature"] == 0
    assert sub_query["chat_template_kwargs"] == {"enable_thinking": False}


async def test_an_unknown_root_that_thinks_gets_its_servers_temperature():
    async with serving(lambda request: Answer("ok", reasoning="hmm")) as (server, backend):
        for _ in range(2):
            await backend.complete(ROOT_TURN)
    assert [request.body.get("temperature") for request in server.requests] == [0, None]


@pytest.mark.parametrize(
    ("name", "shown", "temperature"),
    [
        ("qwen3", {"capabilities": ["thinking"]}, 0.6),
        ("qwen3", {"capabilities": ["thinking"], "parameters": "temperature  0.7"}, None),
        ("new", {"capabilities": ["thinking"]}, None),
        ("llama", {"parameters": "temperature  0.7"}, 0),
    ],
)
async def test_a_root_on_ollama_may_think_and_has_room_to(name, shown, temperature):
    async with serving(name=name, root=True, **ollama(**shown)) as (server, backend):
        await backend.complete(ROOT_TURN)
    body = server.requests[0].body
    assert "think" not in body
    assert (body["options"].get("temperature"), body["options"]["num_ctx"]) == (temperature, 16_384)


@pytest.mark.parametrize("name", ["glm-5:cloud", "gpt-oss:120b-cloud", "glm-5:CLOUD"])
async def test_ollamas_cloud_is_never_taken_for_this_machine(name):
    with pytest.raises(ModelError, match=r"on to https://ollama\.com"):
        async with serving(name=name, **ollama()):
            pass
    async with serving(name=name) as (_, backend):  # behind some gateway
        assert backend.info.hosted


async def test_ollama_behind_an_openai_spec_is_asked_through_its_own_api():
    with model_server(**ollama()) as server:
        spec = parse_spec(f"openai:scripted@{server.url}/v1")
        async with open_backend(spec, ModelOptions()) as backend:
            assert (await backend.complete(SUB_QUERY)).text == "go"
        with pytest.raises(ModelError, match=r"on to https://ollama\.com"):
            async with open_backend(replace(spec, name="a:cloud"), ModelOptions()):
                pass
    assert server.requests[0].body["truncate"] is False


@pytest.mark.parametrize(
    ("owner", "text", "counted", "cut"),
    [
        ("library", LOG, 4096, True),
        ("library", LOG[:6500], 2050, True),
        ("library", LOG[:5000], 3700, False),
        ("library", PROSE * 155, 2050, False),  # it has that many by chance
        ("me", PROSE * 600, 4000, True),
        ("me", PROSE * 600, 7800, False),
        ("me", " " * 40_000 + PROSE * 20, 600, False),
        ("me", "यह एक लंबा वाक्य है " * 200, 1000, False),
    ],
    ids=lambda value: str(value)[:9],
)
async def test_a_prompt_that_was_cut_in_silence_is_too_long(owner, text, counted, cut):
    answer = Answer("ok", usage=(counted, 1))
    async with serving(lambda request: answer, routes=listing(owned_by=owner)) as (_, backend):
        outcome = await backend.complete(Request(text, max_tokens=9))
    assert outcome.kind is Kind.TOO_LONG if cut else isinstance(outcome, Reply)
    assert outcome.usage == Usage(counted, 1)


async def test_geminis_thinking_is_counted_and_its_errors_are_read():
    words = "The input token count (9) exceeds the maximum number of tokens allowed (8)."
    answers = [
        Answer("ok", usage=(200, 18), more_usage={"total_tokens": 623}),
        Answer(status=400, body=[{"error": {"code": 400, "message": words}}]),
    ]
    async with serving(lambda request: answers.pop(0)) as (_, backend):
        assert (await backend.complete(SUB_QUERY)).usage == Usage(200, 423)
        failure = await backend.complete(SUB_QUERY)
    assert failure.kind is Kind.TOO_LONG
    assert f"answered 400: {words[:-1]};" in failure.message


async def test_openrouter_gives_the_window_and_the_cost_and_compresses_nothing():
    provider = {"context_length": 150_000, "max_completion_tokens": 7000}
    routes = listing(context_length=200_000, top_provider=provider)
    answer = Answer("ok", usage=(7, 3), more_usage={"cost": 0.00125})
    async with serving(lambda _: answer, "anthropic/claude-x", routes=routes) as (server, backend):
        assert (await backend.complete(ROOT_TURN)).usage.billed_nanos == 1_250_000
        answer.more_usage["is_byok"] = True
        assert (await backend.complete(SUB_QUERY)).usage.billed_nanos is None
    assert (backend.info.window_tokens, backend.info.max_output_tokens) == (150_000, 7000)
    root, sub_query = (request.body for request in server.requests)
    assert sub_query["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert (root["cache_control"], sub_query.get("cache_control")) == ({"type": "ephemeral"}, None)


async def test_vllm_with_a_mistral_tokenizer_answers():
    def script(request):
        refusal = error(400, "chat_template is not supported for Mistral tokenizers.")
        return refusal if "chat_template_kwargs" in request.body else "ok"

    async with serving(script, routes=listing(owned_by="vllm")) as (_, backend):
        assert (await backend.complete(SUB_QUERY)).text == "ok"


async def test_mistrals_blocks_give_the_answer_alone():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]}
    message = {"content": [thinking, {"type": "text", "text": "Lyon"}]}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
    async with serving(lambda request: Answer(body=body)) as (_, backend):
        assert (await backend.complete(SUB_QUERY)).text == "Lyon"


async def test_llama_cpps_router_is_asked_about_the_model():
    routes = listing(owned_by="llamacpp") | {
        "/props": {"role": "router", "default_generation_settings": {"n_ctx": 0}},
        "/props?model=a%2Fb": {"default_generation_settings": {"n_ctx": 999}, "total_slots": 2},
    }
    async with serving(name="a/b", routes=routes) as (_, backend):
        assert (backend.info.window_tokens, backend.info.slots) == (999, 2)
