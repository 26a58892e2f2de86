"""Search by embedding through whole runs. A scripted embedder knows a few words' meanings."""

import base64

import pytest

from frlm_protocol.calls import Failure, Kind
from frlm_protocol.embeddings import DIMENSIONS, EMBEDDER, SEPARATOR
from tests.support.league import open_league

MEANINGS = (("dog", "puppy"), ("boat", "ship"), ("bread", "loaf"))
TEXTS = {"a.txt": "a ship sails", "b.txt": "a puppy barks", "c.txt": "a loaf for the dog"}


def embedder(request, meanings=MEANINGS):
    vectors = (
        bytes(100 * any(word in text for word in words) for words in meanings)
        for text in request.prompt.split(SEPARATOR)
    )
    return base64.b64encode(b"".join(each.ljust(DIMENSIONS, b"\0") for each in vectors)).decode()


def poisoner(request):
    return embedder(request, (("dog", "ship"),))


@pytest.fixture
def search(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    for name, text in TEXTS.items():
        (folder / name).write_text(text)

    async def search(league, by="embedding", **options):
        search.program.write_text(
            f"FINAL(''.join(f.file[-5] for f in select_fragments('dog', 2, by={by!r})))"
        )
        return await league.client.run(search.program, folder, **options)

    search.folder, search.program = folder, tmp_path / "program.py"
    return search


async def test_vectors_are_made_once_and_a_replay_needs_none(tmp_path, search):
    async with open_league(tmp_path) as league:
        node = await league.worker("e", embedder, model=EMBEDDER)
        first = await search(league)
        assert (first.answer, first.usage.calls) == ("bc", 2)
        assert (await search(league, "both")).answer == "cb"
        (search.folder / "a.txt").write_text("the dog")
        assert (await search(league)).answer == "ab"
        assert node.backend.prompts[2:] == ["dog", "dog", "the dog"]
    async with open_league(tmp_path) as league:
        assert (await league.client.replay(first.run)).answer == "bc"


async def test_a_strangers_vectors_are_kept_from_runs_that_do_not_trust_it(tmp_path, search):
    async with open_league(tmp_path) as league:
        stranger = await league.worker("p", poisoner, model=EMBEDDER)
        assert (await search(league)).answer == "ac"
        assert "no trusted worker" in (await search(league, verify="redundant")).error
        await league.worker("e", embedder, model=EMBEDDER, trusted=True)
        assert (await search(league, trusted_only=True)).answer == "bc"
        assert stranger.jobs == 2


async def test_a_revoked_operators_vectors_are_made_again(tmp_path, search):
    async with open_league(tmp_path) as league:
        await league.worker("p", poisoner, model=EMBEDDER)
        assert (await search(league)).answer == "ac"
    async with open_league(tmp_path) as league:
        await league.client.revoke("p")
        await league.worker("e", embedder, model=EMBEDDER)
        assert (await search(league)).answer == "bc"


async def test_failures_are_plain_and_a_resume_gets_past_them(tmp_path, search):
    async with open_league(tmp_path) as league:
        await league.worker("m")  # in an empty swarm the search would wait for a first worker
        assert "must be" in (await search(league, "meaning")).error
        failed = await search(league)
        assert "--tool embedding" in failed.error
        node = await league.worker("e", lambda request: "nonsense", model=EMBEDDER)
        assert "the worker e did not reply with a vector" in (await search(league)).error
        node.backend.script = embedder
        assert (await search(league, max_calls=1)).stopped_by == "max-calls"
        faults = [Failure(Kind.BUSY, "later", retry_after_s=0)]
        node.backend.script = lambda request: faults.pop() if faults else embedder(request)
        assert (await league.client.resume(failed.run)).answer == "bc"


async def test_an_estimate_counts_the_calls_and_keeps_no_vectors(tmp_path, search):
    async with open_league(tmp_path) as league:
        await league.worker("m")
        await league.worker("e", embedder, model=EMBEDDER)
        search.program.write_text("FINAL(len(select_fragments('dog', by='both')))")
        estimate = await league.client.estimate("", search.folder, program=search.program)
        assert estimate.calls == (await search(league)).usage.calls == 2


@pytest.mark.slow
async def test_the_real_model_finds_a_passage_that_shares_no_word(local, search):
    program = "FINAL(select_fragments('boat at sea', 1, by='embedding')[0].text)"
    assert (await local.run(program, search.folder, model=EMBEDDER)).answer == TEXTS["a.txt"]
