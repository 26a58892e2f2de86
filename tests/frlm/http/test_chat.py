"""Chat completions, through OpenAI's own package."""

import json

import openai
import pydantic
import pytest
import trio
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from frlm.http import streams
from frlm_conductor.nodes.tokens import create_token
from frlm_conductor.people.users import Quota
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.tasks import background
from tests.support.http import events, request, until

TOOLS = [{"type": "function", "function": {"name": "f"}}]
FACT = "The vault code is 7391."
QUESTION = "What is the vault code?"
FILLER = "Rain fell on the quiet harbour, and nobody came by.\n\n"


def user(content):
    return {"role": "user", "content": content}


ABOUT_FACT = [{"role": "system", "content": FACT}, user(QUESTION)]


def reader(request):
    if request.schema:
        return json.dumps({"code": 7391 if "7391" in request.prompt else 0})
    return "It is 7391." if FACT in request.prompt else "unanswerable"


def connect(front, token=None):
    direct = openai.DefaultAsyncHttpxClient(trust_env=False)
    url = f"http://127.0.0.1:{front.port}/v1"
    return openai.AsyncOpenAI(base_url=url, api_key=token or front.token, http_client=direct)


async def streamed(client, messages=ABOUT_FACT, **more):
    """With the blocking client, since the other leaves generators open, of which trio warns."""

    def read():
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(
            base_url=client.base_url, api_key=client.api_key, http_client=direct
        ) as own:
            create = own.chat.completions.create
            return list(create(model="frlm", messages=messages, stream=True, **more))

    return [strictly(ChatCompletionChunk, each) for each in await trio.to_thread.run_sync(read)]


async def ask(client, messages=ABOUT_FACT, **more):
    return await client.chat.completions.create(messages=messages, **{"model": "frlm", **more})


def strictly(shape, value):
    """The package builds its objects without checking them."""
    return shape.model_validate(value.to_dict())


async def test_the_last_user_message_is_asked_about_the_rest(front):
    await front.worker("a", reader)
    async with connect(front) as client:
        assert [model.id async for model in client.models.list()][:2] == ["frlm", "frlm/qa"]
        whole = strictly(ChatCompletion, await ask(client, temperature=0.2, n=1, tools=TOOLS))
        (choice,), usage = whole.choices, whole.usage
        assert (choice.message.content, choice.finish_reason) == ("It is 7391.", "stop")
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens > 0
        assert whole.frlm["sources"][0]["file"] == "1-system"

        parts = [{"type": "text", "text": text} for text in (FILLER * 200 + FACT, QUESTION)]
        more = {"stream_options": {"include_usage": True}, "stop": "."}
        *chunks, last = await streamed(client, [user(parts)], **more)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "It is 7391"
        assert chunks[-1].choices[0].finish_reason == "stop"
        assert (last.choices, last.usage.total_tokens > 0) == ([], True)

        assert (await ask(client, [user(FACT)])).choices[0].message.content == "It is 7391."


async def test_a_response_format_gives_checked_json(front):
    class Vault(pydantic.BaseModel):
        code: int

    await front.worker("a", reader, trusted=True)
    async with connect(front) as client:
        parse = client.chat.completions.parse
        found = await parse(model="frlm", messages=ABOUT_FACT, response_format=Vault)
        assert found.choices[0].message.parsed == Vault(code=7391)
        silent = [user("The vault code is lost."), user(QUESTION)]
        said = (await ask(client, silent, response_format={"type": "json_object"})).choices[0]
        assert (said.message.content, said.message.refusal) == (None, "No answer was found.")


@pytest.mark.slow
async def test_one_message_of_50_mb(front):
    await front.worker("a", reader)
    half = FILLER * (25 * 10**6 // len(FILLER) + 1)
    async with connect(front) as client:
        whole = await ask(client, [user(f"{half}{FACT}\n\n{half}{QUESTION}")])
    assert whole.choices[0].message.content == "It is 7391."
    assert FACT in [source["quote"] for source in whole.frlm["sources"]]


async def test_what_cannot_be_done_raises_the_packages_own_errors(front):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    async with connect(front) as client:
        for more, param in [
            ({"n": 2}, "n"),
            ({"tools": TOOLS, "tool_choice": "required"}, "tool_choice"),
            ({"stream_options": {"include_usage": True}}, "stream_options"),
            ({"messages": [user([image])], "stream": True}, "messages"),
            ({"messages": ABOUT_FACT[:1]}, "messages"),
            ({"extra_body": {"out": "file.csv"}}, None),
        ]:
            with pytest.raises(openai.BadRequestError) as caught:
                await ask(client, **more)
            assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
        with pytest.raises(
            openai.NotFoundError, check=lambda error: error.code == "model_not_found"
        ):
            await ask(client, model="gpt-5")
    async with connect(front, "frlm_wrong") as client:
        with pytest.raises(openai.AuthenticationError):
            await ask(client)
    assert not await front.client.runs()


async def test_a_failed_or_partial_run_is_no_complete_answer(front):
    await front.worker("a", lambda _request: Failure(Kind.REFUSED, "no, thank you"))
    async with connect(front) as client:
        with pytest.raises(openai.InternalServerError, match="no, thank you"):
            await ask(client)
        assert len(await front.client.runs()) == 1  # the package did not try again
        with pytest.raises(openai.APIError, match="no, thank you"):
            await streamed(client)

        cell = "```repl\nFINAL(sum(map(bool, llm_query_batched(['a', context]))))\n```"
        await front.worker("root", lambda _request: cell, trusted=True, root=True, model="big")
        (choice,) = (await ask(client)).choices
        assert choice.finish_reason == "length"
        assert choice.message.content.startswith("0\n\n[Incomplete")


async def test_a_spent_quota_is_a_429(front):
    front.conductor.registry.services.prices.append("job=1")
    await front.worker("a", reader)
    async with connect(front, create_token(front.store, Quota(nanos=0))) as client:
        with pytest.raises(
            openai.RateLimitError, check=lambda error: error.code == "insufficient_quota"
        ):
            await ask(client)


async def test_the_run_is_cancelled_when_the_client_leaves(front, held, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_S", 0.05)
    worker, registry = await front.worker("a", held), front.conductor.registry
    async with connect(front) as client, background() as nursery:
        nursery.start_soon(ask, client)
        await until(lambda: worker.jobs)
    await until(lambda: not registry.count_live())

    def stay_for_a_keep_alive():
        body = {"model": "frlm", "messages": ABOUT_FACT, "stream": True}
        with request(front.port, "/v1/chat/completions", front.token, body) as response:
            assert {"": "keep-alive"} in events(response)

    await trio.to_thread.run_sync(stay_for_a_keep_alive)
    await until(lambda: not registry.count_live())
    errors = [(await front.client.attach(each.run)).error for each in await front.client.runs()]
    assert errors == ["the run was cancelled"] * 2


async def test_a_chat_follows_an_earlier_one_of_the_same_token(front):
    await front.worker("a", reader)
    async with connect(front) as client:
        first = await ask(client)
        second = await ask(client, [user("Say it again?")], extra_body={"follows": first.id})
        assert second.choices[0].message.content == "It is 7391."
    async with connect(front, create_token(front.store)) as other:
        with pytest.raises(openai.NotFoundError):
            await ask(other, extra_body={"follows": first.id})
