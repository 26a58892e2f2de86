"""With --mask no detail reaches a stranger, a validator or a hosted model, by any way out.

Workers and validators keep every byte that their links bring, and servers every request.
"""

import base64
import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from PIL import Image

from frlm.client.client import Client
from frlm.client.orders import Where
from frlm.home import Home
from frlm_conductor.contexts import ocr
from frlm_conductor.runs.masking import Masker
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.embeddings import DIMENSIONS, EMBEDDER
from frlm_protocol.errors import UsageError
from frlm_protocol.names import NameWord
from frlm_traces.catalog import Catalog
from frlm_traces.verify import verify_run
from frlm_worker.models.encoder.names import Names
from frlm_worker.models.remote import probes
from tests.support.crowd import about, open_crowd, somebody
from tests.support.http import open_front, until
from tests.support.league import League, open_league
from tests.support.model_server import model_server
from tests.support.relays import SdkRelay
from tests.support.roots import cell, in_turn

NOTE = (
    "Ines Okafor (ines@lease.example, +44 20 7946 0958) paid for Falcon Ridge with "
    "4111 1111 1111 1111 from GB82 WEST 1234 5698 7654 32.\nHer SSN is 536-90-4399, at 203.0.113.9."
)
KEY = "ghp_" + "Zq8Lw3Rt6Yp1Kd9Xv4Bn7Ms2Hc5Jf0Ga3Ue6"
HIDDEN = ("Ines", "Okafor", "lease.example", "7946 0958", "Falcon", "4111 1111", "WEST 1234", KEY)
HIDDEN += ("536-90", "203.0.113", "ines@")
MASK = {"mask_terms": ["falcon ridge"]}


def leaked(received):
    assert received
    return [each for each in HIDDEN if each.encode() in received]


def echo(request):
    if request.labels:
        return request.labels[-1]
    if request.schema:
        (field,) = json.loads(request.schema)["required"]
        return json.dumps({field: re.search(r"\[EMAIL_\d+\]|\w+@\S+\w", request.fragment)[0]})
    return request.fragment or request.prompt


@pytest.fixture
def names(monkeypatch):
    async def find(self, texts):
        found = (re.finditer(r"\b(Ines|Okafor)\b", text) for text in texts)
        return [[NameWord(*match.span()) for match in matches] for matches in found]

    monkeypatch.setattr(Names, "find", find)


@pytest.fixture
def wire(monkeypatch, names):
    """For each invited node in the order of joining, the bytes that it was sent."""
    received, invited = [], League.access

    def access(league, secret, key=None):
        received.append(kept := bytearray())

        @asynccontextmanager
        async def dial():
            async with league.conductor.dial() as link:
                yield Tapped(link, kept)

        return replace(invited(league, secret, key), dial=dial)

    monkeypatch.setattr(League, "access", access)
    return received


class Tapped:
    def __init__(self, link, kept):
        vars(self).update(link=link, kept=kept)

    def __getattr__(self, name):
        return getattr(self.link, name)

    def __setattr__(self, name, value):
        setattr(self.link, name, value)

    async def receive(self):
        self.kept.extend(frame := await self.link.receive())
        return frame


def is_intact(league, result):
    report = verify_run(league.store, Catalog(league.store).find(result.run), league.public)
    assert not (report.problems or report.unchecked)
    return report


EVERY_CALL = f"""
schema = {{
    "description": "Of Ines Okafor", "required": ["Okafor"],
    "properties": {{"Okafor": {{"type": "string", "pattern": "^ines@"}}}},
}}
FINAL([
    llm_query("Is {KEY} hers?"),
    llm_query("Copy it.", context, verify={{"quote": True}}),
    llm_query("Who?", context, labels=["nobody", "Ines Okafor"], verify="2/3"),
    llm_query("Her address?", context, schema=schema, verify="attested"),
    llm_query("Again.", context, verify=lambda said: "ines@lease.example" in said),
    verify("Ines Okafor wrote", "attested", prompt="Ines Okafor wrote").status,
])
"""
ANSWERS = [f"Is {KEY} hers?", NOTE, "Ines Okafor", {"Okafor": "ines@lease.example"}, NOTE, "passed"]


@pytest.mark.parametrize("options", [MASK, {}], ids=["masked", "plain"])
async def test_prompts_labels_schemas_retries_votes_and_audits(tmp_path, wire, options):
    failed = set()

    def flaky(request):
        is_first = request.prompt not in failed
        failed.add(request.prompt)
        return Failure(Kind.BROKEN, "once") if is_first else echo(request)

    async with open_league(tmp_path) as league:
        await league.workers(flaky, flaky)
        await league.validator(echo)
        result = await league.run(EVERY_CALL, text=NOTE, **options)
        assert (result.answer, result.status) == (ANSWERS, "complete")
        assert is_intact(league, result).attestations >= 3
        replayed = await league.client.replay(result.run)
        assert (replayed.answer, replayed.masked) == (ANSWERS, result.masked)
        status = await league.status()
        assert {name: each.detail for name, each in status.items()} == {"a": None, "b": None}
    if not options:  # so the tap would show a leak
        assert (leaked(b"".join(wire)), result.masked) == (list(HIDDEN), None)
        return
    assert [leaked(each) for each in wire] == [[], [], []]
    ones = ("e-mail addresses", "phone numbers", "card numbers", "bank accounts", "keys", "terms")
    ones += ("identity numbers", "IP addresses")
    assert result.masked == {"words of names": 2, **dict.fromkeys(ones, 1)}


async def test_two_free_texts_are_graded_with_their_placeholders(tmp_path, wire):
    async with open_league(tmp_path) as league:
        await league.workers(echo, lambda request: f"In short, {request.fragment[:17]} did.")
        judge = await league.validator(lambda request: request.labels[0])
        source = 'FINAL(llm_query("Who?", context, verify={"agree": "2/2", "judge": True}))'
        result = await league.run(source, text=NOTE, **MASK)
        assert "Ines Okafor" in result.answer
        assert judge.jobs
        is_intact(league, result)
    assert leaked(wire[-1]) == []


async def test_a_placeholder_that_was_not_in_the_request_gives_nobodys_details(tmp_path, wire):
    async with open_league(tmp_path) as league:
        await league.worker("a", lambda request: f"{request.prompt} [EMAIL_1] NAME_1 [NAME_9]")
        source = 'llm_query(context)\nFINAL([llm_query("Hi"), llm_query("See [EMAIL_1].")])'
        result = await league.run(source, text=NOTE, **MASK)
    made_up = " [EMAIL_1] NAME_1 [NAME_9]"
    assert result.answer == [f"Hi{made_up}", f"See [EMAIL_1].{made_up}"]


async def test_placeholders_outlast_a_resume_and_the_cache_keeps_masked_answers_apart(
    tmp_path, wire
):
    source = 'FINAL([llm_query(t) for t in ("a@x.example", "b@x.example", "to a@x.example")])'
    async with open_league(tmp_path) as league:
        worker = await league.worker("a", echo)
        stopped = await league.run(source, mask=True, max_calls=1)
    async with open_league(tmp_path) as league:
        again = await league.worker("a", echo)
        resumed = await league.client.resume(stopped.run, max_calls=9)
        assert worker.backend.prompts == ["[EMAIL_1]"]
        assert again.backend.prompts == ["[EMAIL_2]", "to [EMAIL_1]"]
        assert resumed.masked == {"e-mail addresses": 2}
        cached = await league.run(source, mask=True)
        assert (cached.answer, cached.usage.calls) == (resumed.answer, 0)
        assert is_intact(league, cached).answers == 3
        await league.run(source)
        assert again.backend.prompts[2:] == resumed.answer


@pytest.mark.slow
async def test_only_a_private_model_gets_real_text_or_a_picture(tmp_path, wire, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    (folder := tmp_path / "files").mkdir()
    Image.new("RGB", (40, 30), "red").save(folder / "a.png")
    (program := tmp_path / "program.py").write_text(
        'FINAL([s or s.kind for s in llm_query_batched([("Ines?", pictures()[0]), "Ines"])])'
    )
    async with open_league(tmp_path) as league:
        await league.worker("stranger", echo, sees=True)
        result = await league.client.run(program, folder, mask=True)
        assert result.answer == ["no_worker", "Ines"]
        assert "--mask cannot mask this call" in result.gaps[0].why
        await league.worker("own", lambda request: "real", trusted=True, sees=True)
        result = await league.client.run(program, folder, mask=True, trusted_only=True)
        assert (result.answer, result.masked) == (["real", "real"], {})
    assert (leaked(wire[0]), b"JFIF" in wire[0]) == ([], False)
    assert (leaked(wire[1]), b"JFIF" in wire[1]) == (["Ines"], True)


async def test_embeddings_are_masked_and_not_reused_without_it(tmp_path, wire):
    def embed(request):
        return base64.b64encode(b"\1" * DIMENSIONS * len(request.prompt.split("\0"))).decode()

    source = 'FINAL(str(select_fragments("Ines", by="embedding")[0]))'
    async with open_league(tmp_path) as league:
        await league.worker("a", embed, model=EMBEDDER)
        assert "Okafor" in (await league.run(source, text=NOTE, **MASK)).answer
        assert leaked(wire[0]) == []
        await league.run(source, text=NOTE)
        assert "Okafor" in leaked(wire[0])


async def test_a_hosted_root_sees_placeholders_and_its_code_gets_values(local, names, monkeypatch):
    monkeypatch.setattr(probes, "is_public", lambda address: True)
    # The outline's first sample would end within the card's number, and the output is cut in it.
    text = f"{'x ' * 443}and 4111 1111 1111 1111\n{NOTE}\nOkafor\n" + "filler\n" * 300
    replies = in_turn(
        cell("import json; print(json.dumps(context[880:1200]), list(files))"),
        cell("print('4111 1111 1111 1111,' * 5000); print(context.count('[NAME_2]'))"),
        cell("FINAL(['[NAME_1] [NAME_2]', context.count('[NAME_2]')])"),
        cell("FINAL(context.count('[NAME_1]'))"),
    )
    with model_server(replies) as server:
        options = {"root": server.spec(), "max_total_tokens": 10**6, **MASK}
        texts = {"Ines Okafor.txt": text}
        result = await local.ask(
            "Did Ines pay?", text=texts, instructions="Mind Okafor.", **options
        )
        assert (await local.replay(result.run)).answer == result.answer
        await local.ask("And Okafor?", follows=result.run)
    first, second = sorted(["Ines", "Okafor"], key=result.answer[0].index)
    assert result.answer == [f"{first} {second}", text.count(second)]
    sent = json.dumps([[each.body, each.headers] for each in server.requests]).encode()
    bodies = json.dumps([each.body for each in server.requests])  # a port may have those digits
    assert (leaked(sent), "1111" in bodies) == ([], False)


async def test_a_roots_outline_hides_a_column_that_only_its_heading_explains(tmp_path, wire):
    async with open_league(tmp_path) as league:
        script = in_turn(cell("FINAL(len(context))"))
        await league.worker("root", script, trusted=True, hosted=True, root=True)
        table = {"staff.csv": 'town,ssn\n"Hull, East",536904399\nYork,536904398\n'}
        await league.client.ask("How long?", text=table, mask=True, price="m:input=1")
    assert (b"York" in wire[0], b"53690439" in wire[0]) == (True, False)


@pytest.mark.slow
async def test_the_market_gets_placeholders(local, names):
    provider = somebody()

    def answer(job):
        yield provider.sign(6050, job.tag("i"), about(job))

    with SdkRelay() as relay, model_server() as server:
        async with open_crowd(relay.url, answer) as crowd:
            options = {"model": server.spec(), "swarm": True, "relay": relay.url, **MASK}
            result = await local.run("FINAL(swarm_query(context))", text=NOTE, **options)
    assert result.answer == NOTE
    assert leaked(repr(crowd.events).encode()) == []
    assert "[EMAIL_1]" in repr(crowd.events)


async def test_nothing_is_sent_if_names_cannot_be_found(tmp_path, monkeypatch):
    monkeypatch.setenv("FRLM_NAME_MODELS", str(tmp_path))  # which holds no model
    async with open_league(tmp_path) as league:
        worker = await league.worker("a", echo)
        result = await league.run("FINAL(llm_query(context))", text=NOTE, mask=True)
    assert (result.status, worker.jobs) == ("failed", 0)
    assert "--mask cannot look for names, so the text was not sent" in result.error


async def test_a_job_that_got_past_masking_is_stopped_where_it_leaves(tmp_path, monkeypatch):
    def unmasked(self, mask, job, context):
        self._dispatcher.submit(job, context)

    monkeypatch.setattr(Masker, "submit", unmasked)
    async with open_league(tmp_path) as league:
        worker = await league.worker("a", echo)
        result = await league.run("FINAL(llm_query(context))", text=NOTE, mask=True)
    assert (worker.jobs, "had not been masked" in result.error) == (0, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_terms_come_from_a_file_as_people_save_it(tmp_path, wire, encoding):
    (path := tmp_path / "terms.txt").write_bytes("Falcon Ridge \r\n\r\nZoë\r\n".encode(encoding))
    async with open_league(tmp_path) as league:
        worker = await league.worker("a", echo)
        await league.run('llm_query("FALCON-ridge, zoë")', mask_terms=path)
        assert worker.backend.prompts == ["[TERM_1], [TERM_2]"]
        for data in (b"\n", "Zoë".encode("cp1252")):
            path.write_bytes(data)
            with pytest.raises(UsageError, match="the file of --mask-terms"):
                await league.run("pass", mask_terms=path)


@pytest.mark.slow
def test_a_run_without_it_imports_no_recogniser():
    code = "import sys, frlm.nodes.conductor, frlm.client.client; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "frlm_conductor.runs.parts" in modules.split()
    assert {"phonenumbers", "stdnum", "frlm_conductor.masking"}.isdisjoint(modules.split())


@pytest.mark.slow
def test_the_real_name_models_from_the_command_line(machine):
    machine.write("note.txt", f"{NOTE}\nthanks, and tell priya that the lift is fixed\n")
    shown = machine.json("inspect", "note.txt", "--mask", timeout_s=300)["files"][0]["text"]
    assert (leaked(shown.encode()), "priya" in shown) == (["Falcon"], False)
    assert "that the lift is fixed" in shown

    machine.conductor()
    with model_server() as server:
        machine.worker("--model", server.spec())
        machine.write("terms.txt", "Falcon Ridge\n")
        program = machine.write("copy.py", "FINAL(llm_query(context))")
        result = machine.json("run", program, "note.txt", "--mask-terms", "terms.txt")
    assert result["answer"].startswith(NOTE)
    assert leaked(repr(server.requests).encode()) == []
    assert machine.json("trace", "verify", result["run"])["intact"]


async def test_calls_that_are_asked_ahead_are_masked(tmp_path, wire):
    source = """
        said = []
        for n in range(12):
            said.append(llm_query(f"{n} Okafor"))
        FINAL(said)
    """
    async with open_league(tmp_path) as league:
        await league.worker("a", echo, slots=8)
        result = await league.run(source, mask=True, look_ahead=True)
    assert (result.answer, leaked(wire[0])) == ([f"{n} Okafor" for n in range(12)], [])


async def test_the_conductors_terms_are_masked_for_its_clients_and_never_shown_to_them(
    tmp_path, names
):
    source = "FINAL(llm_query(query))"
    async with open_front(tmp_path / "hub") as front:
        (front.home.path / "frlm.toml").write_text('mask_terms = ["Falcon", "Osprey"]')
        worker, registry = await front.worker("a", echo), front.conductor.registry
        access = front.access(front.invite("client"))
        laptop = Client(Home(tmp_path / "laptop"), front.store, access, Where.ELSEWHERE)
        joined = await front.run(source, client=laptop, query="Falcon one", mask_terms=["one"])
        body = {"query": "Falcon two", "source": source, "options": {"mask": False}}
        run = (await front.call("/v1/runs", body))[1]["run"]
        await until(lambda: registry.catalog.find(run).result)
        await laptop.rerun(joined.run, front.home.path / "program.py", mask_terms=["other"])
        for each in registry.catalog.newest_first():
            assert "Osprey" not in repr(registry.catalog.spec(each.run))
    assert joined.answer == "Falcon one"
    assert worker.backend.prompts == ["[TERM_1] [TERM_2]", "[TERM_1] two"]


async def test_a_price_for_models_is_not_paid_for_finding_names_or_for_a_check_function(
    tmp_path, names
):
    source = "FINAL(llm_query('Ines', verify={'check': lambda answer: True}))"
    async with open_league(tmp_path) as league:
        league.conductor.registry.services.prices.append("job=1")
        worker = await league.worker("a", echo)
        result = await league.run(source, mask=True, audit=0)
    assert (result.answer, worker.jobs, result.usage.cost) == ("Ines", 1, 1)
