"""What every backend promises, whatever runs behind it."""

import json

import msgspec
import pytest
import trio

from frlm_protocol.answers import read_answer
from frlm_protocol.calls import Kind, ModelInfo, Reply, Request, Turn
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.specs import has_mlx, open_backend, parse_spec
from tests.support.dialects import Anthropic, Ollama
from tests.support.llama_server import MODEL, llama_server
from tests.support.model_server import Answer, OpenAI, error, model_server

DIALECTS = {"openai": OpenAI, "ollama": Ollama, "anthropic": Anthropic}
REAL = ("local", "mlx", "llama-server")
WINDOW_TOKENS = 1024
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome"}
STORY = "Write a very long story about a dragon."


def small_model(request):
    """Does what a small real model does with this file's prompts."""
    text = " ".join(message["content"] for message in request.messages)
    cap = request.body.get("options", {}).get("num_predict") or request.body["max_tokens"]
    if len(text) > 4 * WINDOW_TOKENS:
        return error(400, "the input length exceeds the context length")
    if STORY in text:
        return Answer("Once", finish_reason="length", usage=(12, cap), hang=cap > 100)
    city = next(city for country, city in CAPITALS.items() if country in text)
    return json.dumps({"city": city}) if "JSON" in text else f"It is {city}."


@pytest.fixture(
    scope="module",
    params=[*DIALECTS, *(pytest.param(each, marks=pytest.mark.slow) for each in REAL)],
)
def spec(request):
    if request.param in DIALECTS:
        with model_server(small_model, dialect=DIALECTS[request.param]()) as server:
            yield server.spec()
    elif request.param == "llama-server":
        with llama_server("-c", str(WINDOW_TOKENS)) as served:
            yield served
    elif request.param == "mlx" and not has_mlx():
        pytest.skip("the mlx extra is not installed")
    else:
        yield f"{request.param}:{MODEL}"


@pytest.fixture
async def backend(spec):
    async with open_backend(parse_spec(spec), ModelOptions(window_tokens=WINDOW_TOKENS)) as opened:
        yield opened


def capital_of(country, **fields):
    # Asked openly, a small model may run on to the cap, depending on how its server batches calls.
    prompt = f"What is the capital of {country}? Answer in one word."
    return Request(prompt, max_tokens=64, temperature=0, **fields)


async def test_its_info_can_be_sent_and_heeds_the_window(backend):
    assert msgspec.convert(msgspec.to_builtins(backend.info), ModelInfo) == backend.info
    assert backend.info.window_tokens == WINDOW_TOKENS
    assert not backend.info.hosted


async def test_calls_at_once_each_get_their_own_answer(backend):
    replies = {}

    async def ask(country):
        replies[country] = await backend.complete(capital_of(country))

    async with trio.open_nursery() as nursery:
        for country in CAPITALS:
            nursery.start_soon(ask, country)
    for country, city in CAPITALS.items():
        assert city in replies[country].text
        assert replies[country].usage.input_tokens > 0
        assert 0 < replies[country].usage.output_tokens <= 64


async def test_the_model_reads_the_history(backend):
    history = (Turn("user", "What is the capital of Japan?"), Turn("assistant", "Tokyo."))
    request = Request("Say that again.", history=history, max_tokens=64)
    assert "Tokyo" in (await backend.complete(request)).text


async def test_labels(backend):
    request = capital_of("France", labels=("Berlin", "Paris"))
    assert read_answer(request, (await backend.complete(request)).text) == "Paris"


async def test_a_schema(backend):
    city = {"city": {"type": "string", "enum": list(CAPITALS.values())}}
    schema = {"type": "object", "properties": city, "required": ["city"]}
    request = capital_of("France", schema=json.dumps(schema))
    answer = read_answer(request, (await backend.complete(request)).text)
    assert json.loads(answer)["city"] in CAPITALS.values()


async def test_reaching_the_cap_is_a_failure_that_costs_tokens(backend):
    failure = await backend.complete(Request(STORY, max_tokens=3))
    assert (failure.kind, failure.usage.output_tokens) == (Kind.CUT_SHORT, 3)


async def test_a_prompt_over_the_window_is_never_cut(backend):
    failure = await backend.complete(capital_of("France", fragment="word " * 2 * WINDOW_TOKENS))
    assert failure.kind is Kind.TOO_LONG


async def test_it_serves_on_after_a_cancelled_call(backend):
    with trio.move_on_after(0.05) as scope:
        await backend.complete(Request(STORY, max_tokens=900))
    assert scope.cancelled_caught
    assert isinstance(await backend.complete(capital_of("Italy")), Reply)
