import json

import pytest

from frlm_protocol.calls import Kind, Request
from frlm_worker.models.encoder.on_demand import OnDemand
from frlm_worker.models.encoder.reading import open_readers


async def test_nothing_is_downloaded_to_offer_a_tool_or_to_refuse_a_call(tmp_path, monkeypatch):
    monkeypatch.setenv("FRLM_MODEL_CACHE", str(tmp_path))
    for tool in open_readers(lambda *progress: pytest.fail("it began to download")):
        assert (await tool.complete(Request("Who?"))).kind is Kind.REFUSED
    assert not list(tmp_path.iterdir())


async def test_a_model_that_cannot_be_built_fails_the_call(tmp_path, monkeypatch):
    monkeypatch.setenv("FRLM_MODEL_CACHE", str(tmp_path / "cache"))
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    failure = await OnDemand("tool:a", str(tmp_path), 1, print).run(str)
    assert failure.kind is Kind.BROKEN
    assert "not a plain BERT encoder" in failure.message


@pytest.mark.slow
async def test_the_real_models_read_a_passage():
    reranker, reader, entailment = open_readers(lambda *progress: None)
    follows, not_so = [
        float((await entailment.complete(Request(statement, "A dog runs in a park."))).text)
        for statement in ("An animal is outside.", "The dog is asleep.")
    ]
    assert follows > 0 > not_so

    question = "Сколько людей живёт в Берлине?"
    answering = await reranker.complete(Request(question, "Население Берлина 3,5 миллиона."))
    other = await reranker.complete(Request(question, "Берлин известен своими музеями."))
    assert float(answering.text) > 0 > float(other.text)

    text = "Soak the beans overnight. " * 100 + "The lease is granted to Ines Okafor for a year."
    reply = await reader.complete(Request("To whom is the lease granted?", text))
    (start, end, odds), *_ = json.loads(reply.text)
    assert (text[start:end], odds > 0) == ("Ines Okafor", True)
    (*_, odds), *_ = json.loads((await reader.complete(Request("Who died?", text[-48:]))).text)
    assert odds < 0
