"""`openai:` against llama.cpp itself. The contract suite runs against it too."""

import shutil

import pytest

from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.specs import open_backend, parse_spec
from tests.support.llama_server import gguf_file, llama_server, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spec():
    with llama_server("-c", "1024") as served:
        yield served


async def test_its_window_slots_and_model_are_discovered(spec):
    async with open_backend(parse_spec(spec), ModelOptions()) as backend:
        info = backend.info
    assert (info.window_tokens, info.pool_tokens, info.slots) == (1024, 1024, 4)
    assert info.identity == gguf_file().name


async def test_as_a_router_it_gives_the_window_of_the_model_that_is_named(spec, tmp_path):
    (tmp_path / "small.gguf").symlink_to(gguf_file())
    command = [shutil.which("llama-server"), "--models-dir", tmp_path, "-c", "512", "-t", "1"]
    with serving(command) as port:
        routed = parse_spec(f"openai:small@http://127.0.0.1:{port}/v1")
        async with open_backend(routed, ModelOptions()) as backend:
            assert backend.info.window_tokens == 512


async def test_four_prompts_that_overflow_its_pool_together_all_finish(spec, local):
    program = """
        question = "\\nWhat is the capital of France? Answer in one word."
        prompts = [f" {word}" * 560 + question for word in ("red", "sun", "cat", "dog")]
        schema = {"enum": ["Paris", "Rome"]}
        replies = llm_query_batched(prompts, schema=schema, max_tokens=16)
        FINAL([str(reply) for reply in replies])
    """
    result = await local.run(program, text="unused", model=spec)
    assert (result.status, result.gaps) == ("complete", ())
    # An overflow fails all four. One may be sent again if the server closes its connection.
    assert result.usage.calls < 8
    assert len(result.answer) == 4
    assert set(result.answer) <= {"Paris", "Rome"}
    assert result.usage.input_tokens >= 4 * 600
