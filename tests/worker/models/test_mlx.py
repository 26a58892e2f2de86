"""`mlx:` on a tiny random model, whose tokens are bytes. The contract suite runs a real one."""

import json
import threading
from contextlib import asynccontextmanager

import pytest
import trio

from frlm_protocol.calls import Kind, Request, Turn, Usage
from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models import mlx
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.reasoning import without_thinking
from frlm_worker.models.specs import has_mlx
from tests.support.tiny_model import write_model


def real(test):
    return pytest.mark.slow(pytest.mark.skipif(not has_mlx(), reason="needs the mlx extra")(test))


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path / "tiny")
    config = tmp_path / "tiny/config.json"
    more = {"intermediate_size": 96, "tie_word_embeddings": False}
    config.write_text(json.dumps(json.loads(config.read_text()) | more))
    return tmp_path / "tiny"


def opening(folder, **options):
    return mlx.open_backend(ModelSpec("mlx", str(folder)), ModelOptions(**options))


@asynccontextmanager
async def watched(folder, monkeypatch, on_round):
    """A backend that calls `on_round(generator)`, on its own thread, before each round."""
    async with opening(folder) as backend:
        from mlx_lm.generate import BatchGenerator

        advance = BatchGenerator.next
        monkeypatch.setattr(BatchGenerator, "next", lambda self: on_round(self) or advance(self))
        yield backend


async def at_once(backend, requests):
    outcomes = [None] * len(requests)

    async def ask(index):
        outcomes[index] = await backend.complete(requests[index])

    async with trio.open_nursery() as nursery:
        for index in range(len(requests)):
            nursery.start_soon(ask, index)
    return outcomes


def endless():
    return Request("go", schema='{"type": "string", "minLength": 5000}', max_tokens=5000)


async def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setattr(mlx, "has_mlx", lambda: False)
    with pytest.raises(ModelError, match=r"mlx extra.* install .*mlx-lm=="):
        async with opening(folder):
            pass


@real
async def test_what_cannot_be_loaded_fails_on_opening(folder):
    with pytest.raises(UsageError, match="at most 20,000"):
        async with opening(folder, window_tokens=30_000):
            pass
    (folder / "model.safetensors").write_text("damaged")
    with pytest.raises(ModelError, match="failed in mlx-lm"):
        async with opening(folder):
            pass


@real
async def test_only_a_label_comes_back_and_a_batch_changes_nothing(folder):
    labels = ("no", "no change", "yes", "été")
    requests = [Request("x" * n, labels=labels, max_tokens=1) for n in range(1, 25)]
    async with opening(folder) as backend:
        together = await at_once(backend, requests)
        assert together == [await backend.complete(request) for request in requests]
        hot = await at_once(backend, [Request("x", labels=labels, temperature=2)] * 30)
    for reply in (*together, *hot):
        assert reply.text in labels
        assert reply.usage.output_tokens == len(reply.text.encode()) + 1
    assert len({reply.text for reply in hot}) > 1


@real
async def test_counts_are_exact_and_control_tokens_in_text_stay_text(folder):
    async with opening(folder) as backend:
        failure = await backend.complete(Request("<|end|>", max_tokens=2))
        refusal = await backend.complete(Request("x", history=(Turn("system", "y"),)))
    assert (failure.kind, failure.usage) == (Kind.CUT_SHORT, Usage(3 + len("<|end|>"), 2))
    assert refusal.kind is Kind.REFUSED


@real
async def test_a_quantised_model_has_its_own_identity(folder, tmp_path):
    def quantise():
        from mlx.core import clear_streams
        from mlx_lm import convert

        convert(str(folder), str(tmp_path / "small"), quantize=True, q_bits=4, q_group_size=32)
        clear_streams()

    await trio.to_thread.run_sync(quantise)
    async with opening(tmp_path / "small") as backend:
        assert backend.info.identity.endswith("small:mlx-4bit-affine-g32")
        assert (await backend.complete(Request("x", schema='{"const": [1]}'))).text == "[1]"


@real
async def test_a_call_joins_a_running_batch_and_a_cancelled_one_leaves(folder, monkeypatch):
    sizes = []
    short = Request("x", labels=("abc",))
    async with watched(
        folder, monkeypatch, lambda g: sizes.append(len(g._generation_batch))
    ) as backend:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(backend.complete, endless())
            while 1 not in sizes:
                await trio.sleep(0.001)
            await backend.complete(short)
            nursery.cancel_scope.cancel()
        await backend.complete(short)
    assert (max(sizes), sizes[-1]) == (2, 1)


@real
async def test_if_the_thread_dies_its_calls_fail_at_once_and_another_takes_over(
    folder, monkeypatch
):
    died = threading.Event()

    def die_once(generator):
        if len(generator._generation_batch) == 3 and not died.is_set():
            died.set()
            raise RuntimeError("out of memory")

    async with watched(folder, monkeypatch, die_once) as backend:
        for failure in await at_once(backend, [endless()] * 3):
            assert failure.kind is Kind.BROKEN
            assert "out of memory" in failure.message
        assert (await backend.complete(Request("x", labels=("abc",)))).text == "abc"
    assert (await backend.complete(endless())).kind is Kind.BROKEN


@real
def test_gpt_oss_is_led_to_its_answer_and_its_reasoning_is_left_out(tmp_path):
    from mlx_lm.utils import load_tokenizer
    from tokenizers import Tokenizer

    from frlm_worker.models.mlx.prompts import Prompts

    turns = "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>"
    write_model(tmp_path, template=turns + "{% endfor %}<|start|>assistant")
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|start|>", "<|channel|>", "<|message|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    prompts = Prompts(load_tokenizer(tmp_path))

    sub_query, root_turn = Request("Where?"), Request("Where?", history=(Turn("system", "rules"),))
    assert prompts.decode(prompts.encode_turns(sub_query.chat())).endswith("final<|message|>")
    assert prompts.decode(prompts.encode_turns(root_turn.chat())).endswith("assistant")
    written = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Lyon"
    )
    assert without_thinking(prompts.decode(tokenizer.encode(written).ids), root_turn) == "Lyon"
