"""The model that was named is the one that answers, and the cache gives nothing worse."""

import pytest

from frlm_conductor.scheduling.fleet import Lane, Worker
from frlm_protocol.calls import ModelInfo
from frlm_worker.models.local import describe
from tests.support.league import batch, honest, liar, open_league, truth, truths
from tests.support.model_server import model_server


@pytest.fixture
async def league(tmp_path):
    async with open_league(tmp_path) as league:
        yield league


@pytest.fixture
def server():
    with model_server(lambda request: truth(request.prompt)) as server:
        yield server


async def test_other_models_answer_only_with_any_model(league, server):
    other = await league.worker("a", model="small", trusted=True)
    result = await league.run(batch(40), model=server.spec("big"), slots=1)
    assert (other.jobs, result.answered_by) == (0, {"big": 40})

    mixed = await league.run(batch(40, "q"), model=server.spec("big"), slots=1, any_model=True)
    assert other.jobs > 0
    assert mixed.answered_by == {"small": other.jobs, "big": 40 - other.jobs}


async def test_a_program_and_only_model_still_choose_by_name(league, server):
    await league.worker("a", model="small", trusted=True)
    named = {"model": server.spec("big")}
    chosen = await league.run(batch(3, arguments="model='small'"), **named)
    only = await league.run(batch(3, "q"), only_model="small", **named)
    assert chosen.answered_by == only.answered_by == {"small": 3}


async def test_another_workers_small_window_does_not_size_the_fragments(league):
    (league.home.path / "a.txt").write_text("Some words. " * 4000)
    count = league.home.path / "count.py"
    count.write_text("FINAL(max(len(str(part.text)) for part in chunks()))")
    with model_server(window_tokens=100_000) as server:

        async def longest(**options):
            paths = count, league.home.path / "a.txt"
            return (await league.client.run(*paths, model=server.spec(), **options)).answer

        alone = await longest()
        await league.worker("a", model="small")
        assert await longest() == alone > await longest(any_model=True)


async def test_an_invited_worker_with_the_same_model_helps(league, server):
    helper = await league.worker("a", model="big")
    result = await league.run(batch(60), model=server.spec("big"), slots=1)
    assert (result.status, result.answer, result.unaudited) == ("complete", truths(60), {})
    assert helper.jobs > 0


@pytest.mark.parametrize("trusted", [False, True])
async def test_one_that_only_shares_the_name_is_caught_against_the_named_server(
    league, server, trusted
):
    impostor = await league.worker("a", liar, model="big", trusted=trusted)
    result = await league.run(batch(100), model=server.spec("big"), slots=1)
    assert (result.status, result.answer) == ("complete", truths(100))
    assert 0 < impostor.jobs < 60  # it holds jobs on standby, besides those in its slots


async def test_a_second_server_with_the_same_name_gives_its_own_answers(league, server):
    await league.run(batch(5), model=server.spec())
    with model_server(lambda _: "other") as second:
        assert (await league.run(batch(5), model=second.spec())).answer == ["other"] * 5
    assert (await league.run(batch(5), model=server.spec())).answer == truths(5)
    assert len(server.requests) == 5


async def test_a_lone_liars_answers_are_not_reused_for_the_users_own_model(league, server):
    await league.worker("a", liar, model="big")
    lone = await league.run(batch(20))
    assert (lone.status, lone.unaudited) == ("complete", {"a": 20})
    assert (await league.run(batch(20), model=server.spec("big"))).answer == truths(20)


async def test_unaudited_answers_are_asked_again_once_they_can_be_audited(league):
    first = await league.worker("a")
    await league.run(batch(10))
    assert (await league.run(batch(10))).usage.calls == 0
    await league.validator()
    assert (await league.run(batch(10))).unaudited == {}
    assert first.jobs == 20


@pytest.mark.parametrize("checker", ["a trusted worker", "a validator", "two other operators"])
async def test_a_liar_is_audited_whatever_it_calls_its_model(league, checker):
    await league.worker("liar", liar, model="nobody-has-this")
    if checker == "two other operators":
        await league.workers(honest, honest)
    else:
        await league.worker("a", trusted=checker == "a trusted worker")
    if checker == "a validator":
        await league.validator()
    labels = "labels=['7', *map(str, range(8, 12))]"
    for node in league.nodes[1:]:
        node.backend.script = lambda request: "8"
    result = await league.run(batch(300, arguments=labels))
    assert (result.status, set(result.answer)) == ("complete", {"8"})
    assert (await league.status())["liar"].state == "quarantined"


async def test_a_sample_is_drawn_afresh_in_a_second_run(league, server):
    for _ in range(2):
        await league.run(batch(3, arguments="temperature=1"), model=server.spec())
    assert len(server.requests) == 6


def test_other_weights_in_the_same_folder_are_another_origin(tmp_path):
    def origin(info, worker="key"):
        return Lane(Worker(worker, "w", "op", "edge", True), 0, info, 1, False).origin

    (tmp_path / "model.safetensors").write_bytes(b"first")
    before = origin(describe(str(tmp_path), 1000))
    (tmp_path / "model.safetensors").write_bytes(b"tuned again")
    assert origin(describe(str(tmp_path), 1000)) != before

    own_server = ModelInfo("m", "m", server="http://localhost:8080/v1")
    assert origin(own_server, "one") != origin(own_server, "two")


async def test_an_edited_program_asks_the_model_that_is_named_for_it(local, server):
    first = await local.run(batch(3), model=server.spec("small"))
    with model_server(lambda _: "other") as second:
        async with local.connect() as client:
            program = local.program(batch(3) + " ")
            again = await client.rerun(first.run, program, model=second.spec("big"))
    assert again.answer == ["other"] * 3
