"""Which servers' models take pictures, and the form in which each API gets one."""

import pytest

from frlm_protocol.calls import Reply, Request
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.remote.pictures import sees_by_name
from frlm_worker.models.specs import open_backend, parse_spec
from tests.support.dialects import Anthropic, Ollama
from tests.support.model_server import OpenAI, model_server

TEXT = {"type": "text", "text": "What?"}
URL = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,YWJj"}}
SOURCE = {"type": "base64", "media_type": "image/jpeg", "data": "YWJj"}
SHOWN = Ollama().routes(None, None)["/api/show"] | {"capabilities": ["completion", "vision"]}
OPENROUTER = {"id": "m", "architecture": {"input_modalities": ["text", "image"]}}


@pytest.mark.parametrize(
    ("dialect", "name", "routes", "sent"),
    [
        (OpenAI, "m", {"/props": {"modalities": {"vision": True}}}, {"content": [URL, TEXT]}),
        (OpenAI, "llava", {"/props": {"modalities": {"vision": False}}}, None),
        (OpenAI, "m", {"/v1/models": {"data": [OPENROUTER]}}, {"content": [URL, TEXT]}),
        (OpenAI, "m", {}, None),
        (
            Ollama,
            "m",
            {"/api/show": SHOWN},
            {"content": "What?", "images": ["YWJj"]},
        ),
        (Ollama, "m", {}, None),
        (Anthropic, "claude-x", {}, {"content": [{"type": "image", "source": SOURCE}, TEXT]}),
    ],
)
async def test_a_model_that_sees_is_known_and_gets_the_picture(dialect, name, routes, sent):
    routes = dialect().routes(None, None) | routes
    with model_server(dialect=dialect(), routes=routes) as server:
        async with open_backend(parse_spec(server.spec(name)), ModelOptions()) as backend:
            assert backend.info.sees is bool(sent)
            if sent:
                reply = await backend.complete(Request("What?", max_tokens=9, picture=b"abc"))
                assert isinstance(reply, Reply)
                assert server.requests[0].body["messages"] == [{"role": "user", **sent}]


def test_names_tell_where_a_server_does_not():
    seeing = ["Qwen/Qwen2.5-VL-7B-Instruct", "gpt-4o-mini", "google/gemma-3-12b-it", "o3"]
    blind = ["Qwen/Qwen3-8B", "gpt-3.5-turbo", "gpt-oss-20b", "gemma-3-1b-it", "o3-mini", "vllm"]
    assert [name for name in seeing + blind if sees_by_name(name)] == seeing


def test_a_picture_is_part_of_a_requests_digest():
    requests = [Request("What?", picture=picture) for picture in (None, b"a", b"b")]
    assert len({request.digest() for request in requests}) == 3
