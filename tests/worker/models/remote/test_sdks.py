"""Each provider's own SDK reads the scripted server as frlm does, and types frlm's requests.

So the scripted dialects, on which the other tests rest, are held to what the providers publish.
"""

import json
from collections.abc import Iterator

import anthropic
import ollama
import openai
import pytest
import trio
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from ollama._types import ChatRequest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from pydantic import TypeAdapter

from frlm_protocol.calls import Kind, Request, Turn, Usage
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.remote import providers
from frlm_worker.models.specs import open_backend, parse_spec
from tests.support.dialects import Anthropic, Ollama
from tests.support.model_server import Answer, OpenAI, model_server

HISTORY = (Turn("system", "rules"), Turn("user", "one"), Turn("assistant", "two"))
ROOT_TURN = Request("three", history=HISTORY, max_tokens=99)
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
SUB_QUERY = Request("four", schema=json.dumps(SCHEMA), max_tokens=99)
CALLS = (("python", {"code": "print('é')"}), ("python", {"code": "1 + 1"}))
ASKED = {"model": "scripted", "messages": [{"role": "user", "content": "hi"}]}


async def exchange(server, request, name="scripted"):
    async with open_backend(parse_spec(server.spec(name)), ModelOptions()) as backend:
        return await backend.complete(request)


def read_by_openai(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        options = {"include_usage": True}
        with client.chat.completions.stream(**ASKED, stream_options=options) as stream:
            reply = stream.get_final_completion()
    message, usage = reply.choices[0].message, reply.usage
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    details = usage.prompt_tokens_details
    cached = details.cached_tokens, details.cache_write_tokens
    return (
        message.content,
        calls,
        Usage(usage.prompt_tokens, usage.completion_tokens, False, *cached),
    )


def read_by_anthropic(url):
    with (
        anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client,
        client.messages.stream(**ASKED, max_tokens=99) as stream,
    ):
        reply = stream.get_final_message()
    (text, *calls), usage = reply.content, reply.usage
    cached = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
    counts = Usage(usage.input_tokens + sum(cached), usage.output_tokens, False, *cached)
    return text.text, [(call.name, call.input) for call in calls], counts


def read_by_ollama(url):
    with ollama.Client(url) as client:
        lines = list(client.chat(**ASKED, stream=True))
    calls = [call.function for line in lines for call in line.message.tool_calls or ()]
    return (
        "".join(line.message.content for line in lines),
        [(call.name, call.arguments) for call in calls],
        Usage(lines[-1].prompt_eval_count, lines[-1].eval_count),
    )


@pytest.mark.parametrize(
    ("dialect", "read", "cached"),
    [
        (
            OpenAI,
            read_by_openai,
            {"prompt_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 6}},
        ),
        (
            Anthropic,
            read_by_anthropic,
            {"cache_read_input_tokens": 50, "cache_creation_input_tokens": 6},
        ),
        (Ollama, read_by_ollama, {}),
    ],
)
async def test_a_roots_tool_calls_become_cells(dialect, read, cached):
    answer = Answer("Let me look.", tool_calls=CALLS, usage=(70, 8), more_usage=cached)
    cells = "Let me look.\n\n```repl\nprint('é')\n```\n\n```repl\n1 + 1\n```"
    with model_server(lambda request: answer, dialect=dialect()) as server:
        text, calls, usage = await trio.to_thread.run_sync(read, server.url)
        assert (text, tuple(calls)) == (answer.text, CALLS)
        for server.streams in (True, False):
            reply = await exchange(server, ROOT_TURN)
            assert (reply.text, reply.usage) == (cells, usage)
        assert (await exchange(server, SUB_QUERY)).kind is Kind.INVALID
        answer.finish_reason = "length"  # half of a call must not run
        assert (await exchange(server, ROOT_TURN)).kind is Kind.CUT_SHORT


def whole(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: whole(each) for key, each in value.items()}
    return [whole(each) for each in value] if isinstance(value, list | Iterator) else value


async def bodies(dialect, name="scripted"):
    with model_server(dialect=dialect()) as server:
        for request in (ROOT_TURN, SUB_QUERY):
            await exchange(server, request, name)
    return [request.body for request in server.requests]


async def test_anthropic_has_every_field_that_it_is_sent():
    shape = TypeAdapter(MessageCreateParamsStreaming)  # it drops a field that it does not have
    sent = await bodies(Anthropic)
    assert [whole(shape.validate_python(body)) for body in sent] == sent


async def test_openai_has_every_field_that_it_is_sent(monkeypatch):
    monkeypatch.setenv("FRLM_API_KEY", "key")
    with model_server() as server:
        official = providers.Provider(server.url, "OPENAI_BASE_URL", "OPENAI_API_KEY")
        monkeypatch.setitem(providers.PROVIDERS, "openai", official)
        for request in (ROOT_TURN, SUB_QUERY):
            await exchange(server, request, "gpt-6-sol")
    shape = TypeAdapter(CompletionCreateParamsStreaming)
    root, sub_query = sent = [request.body for request in server.requests]
    assert [whole(shape.validate_python(body)) for body in sent] == sent
    # That model charges for writes to its cache, which only a root turn would read.
    assert sub_query["prompt_cache_options"] == {"mode": "explicit"}
    assert not root.keys() & {"prompt_cache_options", "temperature", "max_tokens"}


async def test_ollama_has_every_field_that_it_is_sent():
    for body in await bodies(Ollama):
        # Its server's api/types.go has these two, which its Python client lacks.
        del body["truncate"], body["shift"]
        assert ChatRequest(**body).model_dump(exclude_none=True) == body
        assert body["options"].keys() <= ollama.Options.model_fields.keys()
