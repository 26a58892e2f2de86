"""The real models, which are 90 MB each."""

import pytest
import trio

from frlm_protocol.calls import Kind, Request
from frlm_worker.models.encoder import BUILDER
from frlm_worker.models.encoder.network import Encoder
from frlm_worker.models.encoder.relevance import MAX_QUESTION_CHARS, Relevance, open_relevance
from frlm_worker.models.local.cache import ensure_built

QUESTION = "How many people live in Berlin?"
# The example on the model's card, with the scores that it gives in floats.
PUBLISHED = {
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
    "kilometers.": 8.607,
    "Berlin is well known for its museums.": -4.320,
}


def unheard(*progress):
    pass


@pytest.fixture
async def tool():
    return await open_relevance(unheard)


async def test_scores_in_one_padded_batch_match_the_published_ones(tool):
    scores = {}

    async def score(passage):
        scores[passage] = float((await tool.complete(Request(QUESTION, passage))).text)

    async with trio.open_nursery() as nursery:
        for passage in PUBLISHED:
            nursery.start_soon(score, passage)
    assert scores == pytest.approx(PUBLISHED, abs=0.2)


async def test_the_end_of_a_long_passage_is_read(tool):
    filler = "Soak the beans overnight. " * 200
    without = await tool.complete(Request(QUESTION, filler))
    ending = await tool.complete(Request(QUESTION, filler + "Berlin has 3.5 million inhabitants."))
    assert float(ending.text) > float(without.text) + 1


@pytest.mark.parametrize(
    ("question", "passage", "why"),
    [
        (QUESTION, None, "needs a passage"),
        ("x" * (MAX_QUESTION_CHARS + 1), "text", "the limit 250"),
        ("柏林有多少人?", "text", "knows English"),
    ],
)
async def test_what_it_cannot_judge_is_refused(tool, question, passage, why):
    failure = await tool.complete(Request(question, passage))
    assert failure.kind is Kind.REFUSED
    assert why in failure.message


async def test_damaged_files_give_a_failure_that_names_them(tmp_path):
    failure = await Relevance("damaged", tmp_path).complete(Request(QUESTION, "text"))
    assert failure.kind is Kind.BROKEN
    assert f"delete {tmp_path}" in failure.message


async def test_a_model_that_cannot_be_built_is_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FRLM_MODEL_CACHE", str(tmp_path / "cache"))
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert await open_relevance(unheard, str(tmp_path)) is None
    assert "not a plain BERT encoder" in caplog.text


@pytest.mark.slow
async def test_embeddings_match_the_published_ones_in_any_batch():
    folder = await ensure_built("sentence-transformers/all-MiniLM-L6-v2", unheard, BUILDER)
    encoder = Encoder(folder)
    # The example in the Sentence Transformers documentation, with its similarities.
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = encoder.embeddings(texts)
    assert vectors @ vectors[0] == pytest.approx([1, 0.666, 0.105], abs=0.02)
    assert vectors[0] @ encoder.embeddings(texts[:1])[0] > 0.999


@pytest.mark.slow
async def test_passes_side_by_side_give_each_text_its_own_vector(monkeypatch):
    monkeypatch.setattr("frlm_worker.models.encoder.network.thread_count", lambda: 3)
    folder = await ensure_built("sentence-transformers/all-MiniLM-L6-v2", unheard, BUILDER)
    texts = ["Rain.", "The tax is due. " * 150, "He drove to the stadium.", "Soak the beans. " * 40]
    alone = Encoder(folder)
    together = Encoder(folder, in_bulk=True).embeddings(texts)
    for text, vector in zip(texts, together, strict=True):
        assert vector @ alone.embeddings([text])[0] > 0.999
