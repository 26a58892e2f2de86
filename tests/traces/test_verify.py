"""`frlm trace verify` and `frlm receipts`, on real runs whose journal is then edited."""

import csv
import json
import shutil

import msgpack
import msgspec
import pytest
import trio
from click.testing import CliRunner

from frlm.cli import frlm
from frlm.home import Home
from frlm_conductor.scheduling.reputation import Reputation
from frlm_protocol.identity import NodeKey
from frlm_protocol.money import nanos
from frlm_traces.catalog import Catalog
from frlm_traces.seals import row_digest, seal_run
from frlm_traces.spans import Spans, span_key
from frlm_traces.store import Store
from frlm_traces.verify import verify_run
from tests.support.local import Local
from tests.support.model_server import error, model_server

PROGRAM = """
    llm_query("long", "text " * 100, max_tokens=500, temperature=1)
    llm_query_batched(["twin", "twin", "refuse"])
    llm_query("label", labels=["yes", "no"], verify="attested")
    FINAL(llm_query_batched([f"more {n}" for n in range(4)]))
"""


def script(request):
    return error(400) if request.prompt == "refuse" else "Yes."


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A home with two runs. The last used the first as a cache, stopped, and was resumed."""
    local = Local(tmp_path_factory.mktemp("recorded"))
    (notes := local.folder / "notes.txt").write_text("The lease ends in May.")

    async def record(options):
        async with local.connect() as client:
            await client.run(local.program("FINAL(llm_query('more 0'))"), **options)
            first = await client.run(local.program(PROGRAM), notes, max_calls=7, **options)
            assert first.stopped_by == "max-calls"
            await client.resume(first.run, max_calls=100)

    with model_server(script) as server, model_server(script) as root:
        trio.run(record, {"model": server.spec(), "root": root.spec("big"), "price": "job=0.01"})
    return local.home


class Copy:
    def __init__(self, store):
        self.store, self.key = store, Home(store.home).key()
        self.entry = Catalog(store).find("last")
        self.spans = list(Spans(store).of_run(self.entry.number))

    def first(self, name, payload=None):
        return next(s for s in self.spans if s.name == name and payload in (None, *s.payloads))

    def edit(self, sql, *parameters):
        with self.store.transaction() as db:
            db.execute(sql, parameters)

    def change(self, span, column, **changes):
        packed = msgpack.packb({**getattr(span, column), **changes})
        self.edit(f"UPDATE spans SET {column} = ? WHERE key = ?", packed, span.key)

    def redigest(self):
        for row in self.store.query("SELECT * FROM spans"):
            self.edit("INSERT OR REPLACE INTO digests VALUES (?,?)", row[0], row_digest(row))

    def reseal(self, key=None):
        """As whoever holds the conductor's key could."""
        self.redigest()
        self.edit("DELETE FROM seals")
        seal_run(self.store, key or self.key, self.entry.number, self.entry.result)

    def verify(self):
        return verify_run(self.store, Catalog(self.store).find("last"), self.key.public)

    def problems(self):
        return [(problem.span, problem.why) for problem in self.verify().problems]

    def command(self, *arguments):
        env = {"FRLM_HOME": str(self.store.home)}
        return CliRunner().invoke(
            frlm, arguments, env=env, standalone_mode=False, catch_exceptions=False
        )


@pytest.fixture
def copy(recorded, tmp_path):
    with Store(shutil.copytree(recorded, tmp_path / "home")) as store:
        yield Copy(store)


def test_an_untouched_run_is_intact(copy):
    report = copy.verify()
    assert (report.problems, report.unchecked, report.own_key) == ([], 0, True)
    assert (report.results, report.answers, report.attestations, report.receipts) == (8, 8, 1, 8)
    done = copy.command("trace", "verify", "last")
    assert done.return_value == 0
    assert f"this machine's conductor, with the key {copy.key.public}" in done.stdout


def test_any_span_that_is_altered_or_removed_is_named(copy):
    for span in copy.spans:
        (row,) = copy.store.query("SELECT * FROM spans WHERE key = ?", span.key)
        copy.edit("UPDATE spans SET start_ns = start_ns + 1 WHERE key = ?", span.key)
        assert copy.problems() == [(span.id, "it was altered")]
        copy.edit("UPDATE spans SET attributes = x'c1', payloads = 7 WHERE key = ?", span.key)
        assert (span.id, "it was altered") in copy.problems()
        copy.edit("DELETE FROM spans WHERE key = ?", span.key)
        assert copy.problems() == [(span.id, "it was removed")]
        copy.edit("INSERT INTO spans VALUES (?,?,?,?,?,?,?,?,?,?)", *row)


@pytest.mark.parametrize("span_id", [0, 9999])
def test_an_added_span_is_named_and_the_command_fails(copy, span_id):
    _, *row = copy.store.query("SELECT * FROM spans WHERE key = ?", copy.spans[0].key)[0]
    key = span_key(copy.entry.number, span_id)
    copy.edit("INSERT INTO spans VALUES (?,?,?,?,?,?,?,?,?,?)", key, *row)
    done = copy.command("trace", "verify")
    assert (done.return_value, done.stdout.splitlines()[0]) == (1, f"Span {span_id}: it was added")


def test_mending_the_digests_does_not_hide_an_edit_even_after_a_resume(copy):
    copy.edit("UPDATE spans SET error = 'x' WHERE key = ?", copy.spans[0].key)
    copy.redigest()
    seal_run(copy.store, copy.key, copy.entry.number, copy.entry.result)
    ((_, why),) = copy.problems()
    assert why.startswith("the digests of spans 1 to ")


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("DELETE FROM seals", "the run has no seal"),
        ("UPDATE seals SET signature = zeroblob(64)", "the seal is broken"),
        ("UPDATE seals SET data = 'text'", "the seal is broken"),
        ("UPDATE runs SET result = NULL", "the run has not ended"),
        (
            "UPDATE runs SET result = (SELECT result FROM runs WHERE number = 1)",
            "result is altered",
        ),
        ("UPDATE blobs SET data = x'00'", "the text of its fragment is altered"),
        ("DELETE FROM blobs", "notes.txt is altered or missing"),
    ],
)
def test_other_damage_is_named(copy, sql, why):
    copy.edit(sql)
    assert [each for _, each in copy.problems() if why in each]


@pytest.mark.parametrize(
    ("name", "payload", "why"),
    [
        ("SubQuery.Execute", "reply", "its worker signed no such result"),
        ("SubQuery.Execute", "signature", "its worker signed no such result"),
        ("SubQuery.Submit", "prompt", "its worker signed no such result"),
        ("SubQuery.Submit", "answer", "its answer does not follow from the signed reply"),
        ("Verify.Attest", "check", "its attestation is about another request or check"),
        ("Receipt.Emit", "signature", "its receipts do not have the conductor's signature"),
    ],
)
def test_even_the_conductor_cannot_change_what_others_signed(copy, name, payload, why):
    span = copy.first(name, payload)
    copy.change(span, "payloads", **{payload: b"forged"})
    copy.reseal()
    assert (span.id, why) in copy.problems()


def test_an_attestation_is_held_to_its_answer_and_a_receipt_to_its_span(copy):
    attest = copy.first("Verify.Attest")
    attempt = next(span for span in copy.spans if span.id == attest.cause)
    copy.change(attempt, "payloads", reply=b"no")
    copy.change(attempt, "attributes", **{"frlm.cost_nanos": 1})
    copy.reseal()
    problems = copy.problems()
    assert (attest.id, "its attestation is about another answer") in problems
    assert f"its receipt for span {attempt.id} does not match that span" in dict(problems).values()


def test_a_seal_by_another_key_is_said_to_be_so(copy):
    copy.reseal(other := NodeKey.generate())
    done = copy.command("trace", "verify")
    assert done.return_value == 1
    assert f"ANOTHER conductor, with the key {other.public}" in done.stdout


def test_an_answer_cached_from_a_run_that_is_gone_is_unchecked(copy):
    copy.edit("DELETE FROM spans WHERE key < ?", span_key(copy.entry.number, 0))
    report = copy.verify()
    assert (report.intact, report.unchecked, report.answers) == (True, 1, 7)


def owed(copy, *arguments):
    return json.loads(copy.command("receipts", *arguments, "--json").stdout)


def test_receipts_sum_to_what_the_runs_cost(copy, tmp_path):
    by_run = {each["run"]: each for each in owed(copy, "--by", "run")}
    assert by_run[copy.entry.run]["payable_nanos"] == nanos(copy.entry.result.usage.cost) > 0
    (day,) = owed(copy, "--by", "day")
    assert day["receipts"] == sum(each["receipts"] for each in owed(copy)) == 9
    assert "$0.08" in copy.command("receipts", "--by", "run").stdout.splitlines()[-1]
    copy.command("receipts", "last", "--out", str(out := tmp_path / "each.csv"))
    rows = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    amounts = sorted((row["status"], row["cost_usd"]) for row in rows)
    assert amounts == [("payable", "0.010000000")] * 7 + [("void", "0.000000000")]


def test_a_quarantined_operators_unchecked_receipts_are_withheld(copy):
    operator = copy.first("SubQuery.Execute").attributes["frlm.operator"]
    record = msgspec.json.encode(Reputation(quarantined="it lied"))
    copy.edit("INSERT OR REPLACE INTO standings VALUES (?,?)", operator, record)
    (run,) = owed(copy, "last", "--by", "run")
    assert (run["payable_nanos"], run["withheld_nanos"]) == (nanos(0.02), nanos(0.05))


def test_copied_or_forged_receipts_are_left_out(copy):
    span, before = copy.first("Receipt.Emit"), owed(copy)
    _, *row = copy.store.query("SELECT * FROM spans WHERE key = ?", span.key)[0]
    copy.edit("INSERT INTO spans VALUES (?,?,?,?,?,?,?,?,?,?)", span.key + 9000, *row)
    assert owed(copy) == before
    copy.change(span, "payloads", signature=bytes(64))
    done = copy.command("receipts")
    assert done.return_value == 1
    assert f"span {span.id} of run {copy.entry.run}" in done.stderr
    assert owed(copy) != before
