"""The `apple:` backend, on a stand-in with the names and signatures of apple-fm-sdk 0.2.1."""

import asyncio
import json
import sys
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import trio

from frlm_protocol.calls import Kind, Reply, Request, Usage
from frlm_protocol.errors import ModelError
from frlm_worker.models.apple import guided_schema
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.specs import open_backend, parse_spec


class FoundationModelsError(Exception):
    pass


@dataclass
class GenerationOptions:
    sampling: object = None
    temperature: float | None = None
    maximum_response_tokens: int | None = None


@pytest.fixture
def sdk(monkeypatch):
    class SystemLanguageModel:
        context_size = 4096

        def is_available(self):
            return not sdk.unavailable, SimpleNamespace(name=sdk.unavailable)

        async def token_count(self, value=None, *, instructions=None):
            return len(value.split())

    class LanguageModelSession:
        def __init__(self, instructions=None, model=None, tools=None):
            pass

        async def respond(self, prompt, generating=None, *, json_schema=None, options=None):
            sdk.asked = prompt, json_schema, options
            await asyncio.sleep(0)  # fails under trio, as the SDK does
            if isinstance(sdk.reply, Exception):
                raise sdk.reply
            if sdk.reply is None:
                try:
                    sdk.began.set()
                    await asyncio.Future()
                finally:
                    sdk.stopped.set()
            return SimpleNamespace(to_json=lambda: sdk.reply) if json_schema else sdk.reply

    sdk = SimpleNamespace(
        SystemLanguageModel=SystemLanguageModel,
        LanguageModelSession=LanguageModelSession,
        GenerationOptions=GenerationOptions,
        SamplingMode=SimpleNamespace(greedy=lambda: "greedy"),
        FoundationModelsError=FoundationModelsError,
        unavailable=None,
        began=threading.Event(),
        stopped=threading.Event(),
    )
    monkeypatch.setitem(sys.modules, "apple_fm_sdk", sdk)
    return sdk


def opened():
    return open_backend(parse_spec("apple:system"), ModelOptions(window_tokens=32_000))


async def complete(**fields):
    async with opened() as backend:
        assert backend.info.window_tokens == 4096
        return await backend.complete(Request(**{"prompt": "Is it?", "max_tokens": 20, **fields}))


async def test_a_reply_is_greedy_and_counted(sdk):
    sdk.reply = "It is so."
    assert await complete(prompt="Is\0 it?") == Reply("It is so.", Usage(2, 3))
    assert sdk.asked == ("Is\ufffd it?", None, GenerationOptions("greedy", None, 20))


async def test_a_reply_that_fills_its_cap_is_no_answer(sdk):
    sdk.reply = "and " * 20
    assert (await complete()).kind is Kind.CUT_SHORT


async def test_labels_are_guided(sdk):
    sdk.reply = '{"answer": "no"}'
    assert (await complete(labels=("yes", "no"), max_tokens=1)).text == "no"
    assert sdk.asked[2].maximum_response_tokens is None
    assert sdk.asked[1] == {
        "type": "object",
        "title": "Object0",
        "properties": {"answer": {"type": "string", "enum": ["yes", "no"]}},
        "required": ["answer"],
        "x-order": ["answer"],
        "additionalProperties": False,
    }


async def test_a_null_is_left_out_by_the_model_and_put_back(sdk):
    fields = {"name": {"type": "string"}, "due": {"type": ["string", "null"]}}
    record = {"type": "object", "properties": fields, "required": ["name", "due"]}
    sdk.reply = '{"answer": [{"name": "rent"}]}'
    reply = await complete(schema=json.dumps({"type": "array", "items": record}))
    assert json.loads(reply.text) == [{"name": "rent", "due": None}]
    assert sdk.asked[1]["properties"]["answer"]["items"] == {"$ref": "#/$defs/Object0"}
    assert sdk.asked[1]["$defs"]["Object0"]["required"] == ["name"]
    assert guided_schema({"anyOf": [record, {"type": "string"}]}) is None


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("GuardrailViolationError", Kind.REFUSED),
        ("RefusalError", Kind.REFUSED),
        ("ExceededContextWindowSizeError", Kind.TOO_LONG),
        ("RateLimitedError", Kind.BUSY),
        ("GenerationError", Kind.BROKEN),
    ],
)
async def test_each_error_is_a_named_failure(sdk, error, kind):
    sdk.reply = type(error, (FoundationModelsError,), {})("the SDK's words")
    failure = await complete()
    assert (failure.kind, failure.message.endswith("the SDK's words")) == (kind, True)


async def test_cancelling_stops_the_model(sdk):
    sdk.reply = None
    async with opened() as backend:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(backend.complete, Request("Well?", max_tokens=9))
            await trio.to_thread.run_sync(sdk.began.wait)
            nursery.cancel_scope.cancel()
        assert await trio.to_thread.run_sync(sdk.stopped.wait, 30)


async def test_it_says_why_it_cannot_run(sdk, monkeypatch):
    sdk.unavailable = "APPLE_INTELLIGENCE_NOT_ENABLED"
    with pytest.raises(ModelError, match="turn on Apple Intelligence"):
        await complete()
    del sdk.SystemLanguageModel.token_count
    with pytest.raises(ModelError, match=r"0\.2\.1 or later"):
        await complete()
    monkeypatch.setitem(sys.modules, "apple_fm_sdk", None)
    with pytest.raises(ModelError, match=r"only on a Mac|needs Apple's SDK"):
        await complete()
