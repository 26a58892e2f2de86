"""`ollama:` and `anthropic:`: first what they share, then what is particular to each."""

import json
from contextlib import asynccontextmanager

import pytest

from frlm_protocol.calls import Kind, Reply, Request, Turn, Usage
from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.remote.ndjson import LineParser
from frlm_worker.models.remote.providers import ollama_url
from frlm_worker.models.remote.servers import choose_server
from frlm_worker.models.specs import open_backend, parse_spec
from tests.support.dialects import Anthropic, Ollama
from tests.support.model_server import Answer, echo, error, model_server

CLOSED = {"type": "object", "properties": {}, "additionalProperties": False}
both = pytest.mark.parametrize("dialect", [Ollama, Anthropic])


@asynccontextmanager
async def serving(dialect, script=echo, window=None, **options):
    with model_server(script, dialect=dialect(), **options) as server:
        async with open_backend(parse_spec(server.spec()), ModelOptions(window)) as backend:
            yield server, backend


def ask(backend, **fields):
    return backend.complete(Request("four", max_tokens=9, **fields))


async def outcome_of(dialect, answer, **options):
    async with serving(dialect, lambda request: answer, **options) as (_, backend):
        return await ask(backend)


def ollama_routes(**changes):
    return Ollama().routes(None, None) | {f"/api/{name}": each for name, each in changes.items()}


@both
@pytest.mark.parametrize("streams", [True, False])
async def test_a_reply_comes_without_its_reasoning(dialect, streams):
    answer = Answer("héllo", reasoning="hmm", usage=(7, 3))
    assert await outcome_of(dialect, answer, streams=streams) == Reply("héllo", Usage(7, 3))


@both
@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Answer("half", finish_reason=None), Kind.BROKEN),
        (Answer("half", drop="midway"), Kind.BROKEN),
        (Answer("half", error={"type": "api_error", "message": "oops"}), Kind.BROKEN),
        (Answer(reasoning="hmm"), Kind.BROKEN),
        (Answer("half", finish_reason="length"), Kind.CUT_SHORT),
    ],
)
async def test_less_than_a_whole_answer_fails_and_is_charged(dialect, answer, kind):
    failure = await outcome_of(dialect, answer)
    assert failure.kind is kind
    assert min(failure.usage.input_tokens, failure.usage.output_tokens) > 0


@both
async def test_missing_counts_are_estimated(dialect):
    assert await outcome_of(dialect, Answer("12345", usage=None)) == Reply(
        "12345", Usage(1, 2, True)
    )


@both
async def test_a_schema_that_is_turned_down_is_not_sent_again(dialect):
    def sent(request):
        return bool(request.body.keys() & {"format", "output_config"})

    def script(request):
        return error(400, "invalid JSON schema") if sent(request) else "{}"

    async with serving(dialect, script) as (server, backend):
        for _ in range(2):
            assert (await ask(backend, schema=json.dumps(CLOSED))).text == "{}"
    assert list(map(sent, server.requests)) == [True, False, False]


@pytest.mark.parametrize(
    ("dialect", "answer", "kind"),
    [
        (Ollama, Answer(status=503, body={"error": "server busy"}), Kind.BUSY),
        (Ollama, Answer(body="<html>"), Kind.BROKEN),
        (Anthropic, error(529, "Overloaded"), Kind.BUSY),
        (Anthropic, Answer("a", error={"type": "overloaded_error", "message": "x"}), Kind.BUSY),
        (Anthropic, error(400, "You have reached your specified API usage limits."), Kind.ACCOUNT),
        (
            Anthropic,
            error(429, details={"error_code": "enforced_spend_limit_reached"}),
            Kind.ACCOUNT,
        ),
        (Anthropic, error(400, "prompt is too long: 9 tokens > 8 maximum"), Kind.TOO_LONG),
        (Anthropic, Answer("a", finish_reason="refusal"), Kind.REFUSED),
        (Anthropic, Answer("a", finish_reason="schema_enforcement_failed"), Kind.INVALID),
        (Anthropic, Answer("a", finish_reason="model_context_window_exceeded"), Kind.CUT_SHORT),
    ],
)
async def test_whose_fault_it_is(dialect, answer, kind):
    assert (await outcome_of(dialect, answer)).kind is kind


def test_lines_may_be_split_anywhere():
    stream = b'{"a": 1}\n\n{"b": 2}\n{"c": 3}'
    for at in range(len(stream)):
        parser = LineParser()
        lines = parser.feed(stream[:at]) + parser.feed(stream[at:]) + parser.finish()
        assert lines == [b'{"a": 1}', b'{"b": 2}', b'{"c": 3}']


async def test_ollama_is_told_never_to_cut():
    async with serving(Ollama) as (server, backend):
        await ask(backend)
    body = server.requests[0].body
    assert (body["truncate"], body["shift"], body["think"]) == (False, False, False)
    assert body["options"] == {"num_ctx": 8192, "num_predict": 9, "temperature": 0}
    assert backend.info.identity == "scripted:Q4_K_M"


async def test_gpt_oss_gets_a_level_and_a_modelfile_sets_the_window():
    shown = {"details": {"family": "gptoss"}, "parameters": "top_k   4\nnum_ctx   2048"}
    async with serving(Ollama, routes=ollama_routes(show=shown)) as (server, backend):
        await ask(backend)
    assert (server.requests[0].body["think"], backend.info.window_tokens) == ("low", 2048)


async def test_ollama_keeps_the_window_of_a_loaded_model_and_refuses_an_impossible_one():
    async with serving(Ollama, window_tokens=4096) as (_, backend):
        assert backend.info.window_tokens == 4096
    with pytest.raises(UsageError, match="at most 32,768"):
        async with serving(Ollama, window=40_000):
            pass


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"show": {"remote_host": "https://cloud.example"}}, "on to https://cloud.example"),
        ({"show": error(404)}, "ollama pull scripted"),
        ({"show": error(500)}, "answered 500"),
        ({"show": {"error": "unknown path"}}, "does not answer as Ollama"),
        ({"version": {"version": "0.12.5"}}, "upgrade it to 0.12.6"),
        ({"version": {"error": "unknown path"}}, "does not answer as Ollama"),
    ],
)
async def test_ollama_gets_no_text_unless_it_will_read_all_of_it_itself(changes, words):
    with pytest.raises(ModelError, match=words):
        async with serving(Ollama, routes=ollama_routes(**changes)):
            pass


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":99", "http://127.0.0.1:99"),
        ("'box'", "http://box:11434"),
        ("box:99/llm", "http://box:99/llm"),
        ("::", "http://[::1]:11434"),
        ("[::1]:99", "http://[::1]:99"),
        ("https://box", "https://box"),
    ],
)
def test_the_forms_of_ollama_host(value, url):
    assert ollama_url(value) == url


async def test_the_environment_names_the_server(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    with (
        model_server(dialect=Ollama()) as ollama,
        model_server(dialect=Anthropic(), api_key="secret") as anthropic,
    ):
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{ollama.port}")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", anthropic.url)
        for scheme in ("ollama", "anthropic"):
            async with open_backend(ModelSpec(scheme, "scripted"), ModelOptions()) as backend:
                assert (await ask(backend)).text == "four"


def test_only_anthropic_needs_a_key():
    assert choose_server(ModelSpec("ollama", "m"), ModelOptions(), {}).key is None
    with pytest.raises(ModelError, match="set ANTHROPIC_API_KEY"):
        choose_server(ModelSpec("anthropic", "m"), ModelOptions(), {})


async def test_anthropics_key_goes_to_no_other_server(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "secret")
    async with serving(Anthropic, window_tokens=200_000) as (server, backend):
        await ask(backend)
    assert "secret" not in str(server.requests)
    assert server.requests[0].headers["anthropic-version"] == "2023-06-01"
    assert (backend.info.window_tokens, backend.info.max_output_tokens) == (200_000, 4096)


async def test_only_root_turns_are_marked_for_the_cache():
    history = (Turn("system", "rules"), Turn("user", "one"), Turn("assistant", "two"))
    async with serving(Anthropic) as (server, backend):
        await ask(backend, fragment="text", schema='{"type": "integer", "minimum": 1}')
        await ask(backend, history=history)
    leaf, root = (request.body for request in server.requests)
    assert "cache_control" not in json.dumps(leaf)
    assert not leaf.keys() & {"temperature", "system", "output_config"}
    blocks = [*root["system"], *(turn["content"][0] for turn in root["messages"])]
    assert [block["text"] for block in blocks if "cache_control" in block] == ["rules", "four"]


async def test_anthropics_three_input_counts_are_summed_and_its_totals_are_not():
    read = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300}
    events = [
        {"type": "message_start", "message": {"usage": read | {"output_tokens": 1}}},
        {"type": "yet_to_be_invented", "delta": 5},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "hi"}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 4}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": 2, "cache_read_input_tokens": None, "output_tokens": 6},
        },
    ]

    def stream(events):
        return Answer(body=Anthropic.encode(events), headers={"content-type": "text/event-stream"})

    whole = stream([*events, {"type": "message_stop"}])
    assert await outcome_of(Anthropic, whole) == Reply("hi", Usage(322, 6, False, 300, 20))
    assert (await outcome_of(Anthropic, stream(events))).kind is Kind.BROKEN
