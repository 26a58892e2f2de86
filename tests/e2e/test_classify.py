"""Tables from end to end: `classify`, `emit` and `--out`."""

import csv
import json

import openpyxl
import pytest
import xlsxwriter

from frlm_protocol.errors import UsageError
from tests.support.cli import Machine, wait_until
from tests.support.model_server import Answer, error, model_server

TICKETS = """\
id,Text,Label
007,The invoice is wrong,Billing
2,=1+1 crashes it,bug
3,,bug
4,refuse this,bug
5,No invoice page loads,bug
"""


def label(request):
    text = request.prompt.rpartition("\n\n")[2]
    if "refuse" in text:
        return error(400)
    return "billing" if "invoice" in text else "bug"


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


async def test_classify_scores_resumes_and_replays(local, tmp_path):
    (tickets := tmp_path / "tickets.csv").write_text(TICKETS)
    out, again = tmp_path / "out.csv", tmp_path / "again.csv"
    with model_server(label) as server:
        async with local.connect() as client:
            given = {"labels": "bug=it is broken,billing", "gold": "LABEL", "model": server.spec()}
            first = await client.ask("Which team?", tickets, out=out, max_calls=1, **given)
            assert [row[4] for row in read_csv(out)[1:]] == ["ok", *["failed: limit"] * 4]
            result = await client.resume(first.run, max_calls=100, out=out)
            await client.replay(first.run, out=again)
            with pytest.raises(UsageError, match="overwrite the input"):
                await client.attach(first.run, out=tickets)
            with pytest.raises(UsageError, match="'id', 'Text', 'Label'"):
                await client.ask("Which team?", tickets, column="body", **given)
            by_column = await client.ask("Which team?", tickets, column="text", **given)

    assert read_csv(out) == [
        ["id", "Text", "Label", "frlm_label", "status", "worker"],
        ["007", "The invoice is wrong", "Billing", "billing", "ok", "local"],
        ["2", "'=1+1 crashes it", "bug", "bug", "ok", "local"],
        ["3", "", "bug", "bug", "ok", "local"],
        ["4", "refuse this", "bug", "", "failed: refused", ""],
        ["5", "No invoice page loads", "bug", "billing", "ok", "local"],
    ]
    assert again.read_bytes() == out.read_bytes()
    assert result.status == "partial"
    assert "tickets.csv:5-5" in result.gaps[0].what
    assert all(r.prompt.startswith("Which team?\nbug: it is broken") for r in server.requests)
    assert not any("Label" in request.prompt for request in server.requests)
    assert by_column.answer == {
        "rows": 5,
        "counts": {"bug": 1, "billing": 2},
        "empty": 1,
        "failed": 1,
        "accuracy": 0.6667,
        "scored": 3,
        "by_label": {
            "bug": {"gold": 2, "precision": 1.0, "recall": 0.5},
            "billing": {"gold": 1, "precision": 0.5, "recall": 1.0},
        },
    }


async def test_what_reaches_the_file(local, tmp_path):
    (out := tmp_path / "out.jsonl").write_text("old\n")
    text = "".join(f"invoice {number}\n\n" for number in range(50))

    def written(path=out):
        return [json.loads(line) for line in path.read_text().splitlines()]

    with model_server(label) as server:
        async with local.connect() as client:
            given = {"model": server.spec(), "out": out, "overwrite": True, "text": text}

            async def run(source, **more):
                return await client.run(local.program(source), **given, **more)

            assert (await run("1 / 0")).status == "failed"
            assert out.read_text() == "old\n"
            crash = await run("import os\nfor n in range(300): emit({'n': n})\nos._exit(1)")
            assert (crash.status, out.read_text()) == ("failed", "old\n")
            assert written(tmp_path / "out.partial.jsonl") == [{"n": n} for n in range(300)]
            await run("FINAL([{'a': 1}, {'b': 2}])")
            assert written() == [{"a": 1}, {"b": 2}]
            assert "the limit" in (await run("emit({'a': 'x' * 2**22})")).error
            assert (await run("FINAL(len(chunks(16)))", sample=2)).answer == 2

            for _ in ("asked", "from the cache"):
                result = await client.ask("Team?", labels=["bug", "billing"], sample=5, **given)
                assert (result.sample, result.answer["counts"]) == (5, {"bug": 0, "billing": 5})
                assert {row["worker"] for row in written()} == {"local"}
            assert len(server.requests) == 5


@pytest.mark.slow
def test_a_remote_client_is_killed_and_its_workbook_is_written_whole(machine, tmp_path):
    held = {"invoice 30"}

    def script(request):
        return Answer(hang=True) if request.prompt.endswith(tuple(held)) else label(request)

    with model_server(script) as server, Machine(tmp_path / "laptop") as laptop:
        machine.conductor()
        assert laptop("join", machine.invite("--role", "client")).returncode == 0
        laptop.write("t.csv", "id,text\n" + "".join(f"{n},invoice {n}\n" for n in range(60)))
        flags = "--labels", "bug,billing", "--model", server.spec(), "--out", "o.xlsx"
        asking = laptop.start("ask", "Team?", "t.csv", *flags).wait_for("o.xlsx.partial.jsonl")
        partial = laptop.folder / "o.xlsx.partial.jsonl"
        wait_until(lambda: partial.read_text().count("\n") == 30)
        asking.kill()
        held.clear()
        wait_until(lambda: not machine.json("status")["runs"])
        assert laptop.json("resume", "last", "--out", "o.xlsx")["answer"]["counts"]["billing"] == 60
    ids = [row[0] for row in openpyxl.load_workbook(laptop.folder / "o.xlsx").active.values]
    assert ids == ["id", *map(str, range(60))]
    assert not partial.exists()


@pytest.mark.slow
def test_forty_thousand_tickets_from_excel(machine):
    tickets = [(f"{n:06}", f"{'crash' if n % 4 else 'invoice'} number {n}") for n in range(40_000)]
    with xlsxwriter.Workbook(machine.folder / "tickets.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([("Ticket", "Body"), *tickets]):
            sheet.write_row(number, 0, row)
    with model_server(label, record=False) as server:
        result = machine.json(
            *("ask", "Which team?", "tickets.xlsx", "--labels", "bug,billing", "--column", "body"),
            *("--model", server.spec(), "--out", "out.xlsx"),
            timeout_s=600,
        )
    assert result["answer"]["counts"] == {"bug": 30_000, "billing": 10_000}
    header, *rows = openpyxl.load_workbook(machine.folder / "out.xlsx").active.values
    assert header == ("Ticket", "Body", "label", "status", "worker")
    assert rows == [
        (id, body, "billing" if "invoice" in body else "bug", "ok", "local") for id, body in tickets
    ]
