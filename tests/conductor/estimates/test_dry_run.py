"""`--estimate`, held against what the run then takes."""

import json

import pytest

from frlm_conductor.estimates.stand_ins import stand_in
from frlm_protocol.answers import read_answer
from frlm_protocol.calls import Request
from frlm_protocol.errors import UsageError
from tests.support.model_server import model_server

LABEL = """
prompts = [(f"Is {n % 40} odd?", "some text " * 50) for n in range(50)]
FINAL(llm_query_batched(prompts, labels=["yes", "no"]))
"""


@pytest.fixture
def server():
    with model_server(lambda request: "yes") as server:
        yield server


@pytest.fixture
def estimate(local, server):
    async def estimate(source, **options):
        options = {"model": server.spec(), "text": "Some text.", **options}
        async with local.connect() as client:
            return await client.estimate(
                "Why?", program=source and local.program(source), **options
            )

    return estimate


async def test_it_foretells_the_run_and_leaves_nothing_behind(local, server, estimate):
    options = {"price": "input=1000,job=0.01", "slots": 4}
    before = await estimate(LABEL, **options)
    assert not server.requests
    async with local.connect() as client:
        assert await client.runs() == []

    usage = (await local.run(LABEL, model=server.spec(), **options)).usage
    assert (before.calls, before.cached, before.so_far) == (usage.calls, 10, False)
    assert (before.input_tokens, before.cost) == (usage.input_tokens, usage.cost)
    work_s = (before.input_tokens + 20 * before.output_tokens) / 1000
    assert before.seconds == pytest.approx(work_s / 4, abs=0.1)
    assert "assumed" in before.notes[-1]

    cached = await estimate(LABEL, **options)
    assert (cached.calls, cached.cached, cached.cost) == (0, 50, 0)
    twice = await estimate(LABEL, no_cache=True, agree="2/3", **options)
    assert twice.calls == 100
    assert "--max-cost 10" in twice.notes[0]
    assert "40 earlier calls" in twice.notes[-1]


@pytest.mark.parametrize(
    ("source", "calls", "why"),
    [
        ("llm_query(llm_query('a'))", 2, "after it has read answers"),
        ("int(llm_query('a'))", 1, "could not go on"),
        ("while True: llm_query(llm_query('a', temperature=1))", 7, "--max-calls"),
    ],
)
async def test_a_course_that_depends_on_answers_is_only_so_far(estimate, source, calls, why):
    found = await estimate(source, max_calls=7)
    assert (found.calls, found.so_far) == (calls, True)
    assert why in found.notes[0]
    assert "some text" not in repr(found)


async def test_a_program_that_fails_by_itself_is_an_error(estimate):
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        await estimate("1 / 0")


async def test_a_root_is_taken_to_read_everything_once(estimate, server):
    text = "".join(f"Line {n} of the log.\n" for n in range(20_000))
    fragments = (await estimate("llm_query_batched(chunks())", text=text)).calls
    found = await estimate(None, root=server.spec("root"), text=text)
    assert found.calls == fragments + 6
    assert found.input_tokens > len(text) / 4
    assert "one full read" in found.notes[0]
    assert not server.requests


def test_the_embedded_model_is_not_fetched(machine):
    machine.env |= {"FRLM_MODEL_CACHE": str(machine.folder / "models"), "HF_HUB_OFFLINE": "1"}
    (machine.folder / "a.txt").write_text("The lease ends in May.")
    done = machine("ask", "When does the lease end?", "a.txt", "--estimate")
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == [
        "Calls",
        "Tokens",
        "Cost",
        "Time",
    ]
    assert not (machine.folder / "models").exists()


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "minItems": 2, "items": {"enum": ["a", "b"]}},
        {"type": ["integer", "null"], "exclusiveMinimum": 3},
        {"anyOf": [{"type": "string", "minLength": 3}]},
        {
            "properties": {"next": {"$ref": "#/$defs/flag"}},
            "required": ["next", "other"],
            "$defs": {"flag": {"type": "boolean"}},
        },
    ],
)
def test_a_stand_in_fits_its_schema(schema):
    request = Request("?", schema=json.dumps(schema))
    assert isinstance(read_answer(request, stand_in(request, 0)), str)


async def test_futures_that_are_all_asked_before_any_is_read_are_one_round(estimate):
    # Each lookup waits for the conductor, so the calls reach it apart.
    source = "[f.result() for f in [submit(f'{n}', chunks()[0]) for n in range(100)]]"
    found = await estimate(source)
    assert (found.calls, found.so_far) == (100, False)


async def test_it_tells_of_unread_files_and_of_a_price_for_nobody(local, server):
    (good := local.folder / "good.txt").write_text("Some text.")
    (bad := local.folder / "bad.txt").write_bytes(b"caf\xe9 noir")
    async with local.connect() as client:
        found = await client.estimate("Text?", good, bad, model=server.spec(), price="typo:job=1")
    assert "Gaps in the input" in found.notes[0]
    assert "--price names 'typo'" in found.notes[1]
