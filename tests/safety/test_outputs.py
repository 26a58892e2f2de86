"""No file of the user's is lost or changed. Each feature that writes one is tested here."""

import csv
import json
import signal
import threading
import time
import zipfile

import openpyxl
import pytest
import trio

import frlm
from frlm_traces import journal
from tests.support.cli import WAIT_S, Machine, wait_until
from tests.support.model_server import Answer, error, model_server

ROWS, HELD_FROM = 12, 5
TICKETS = "id,text\n" + "".join(f"{n},ticket {n}\n" for n in range(ROWS))
IDS = [str(n) for n in range(ROWS)]


class Labeller:
    """A server that can hold back or refuse the answers for all but the first rows."""

    def __init__(self):
        self.flowing = threading.Event()
        self.flowing.set()
        self.refuses_from = ROWS

    async def answer(self, request):
        number = int(request.prompt.rpartition("ticket ")[2].split()[0])
        while number >= HELD_FROM and not self.flowing.is_set():
            await trio.sleep(0.02)
        return error(400) if number >= self.refuses_from else "bug"

    def command(self, *more, source="t.csv"):
        flags = "--labels", "bug,billing", "--column", "text", "--no-cache"
        return "ask", "Team?", source, *flags, "--model", self.server.spec(), *more


@pytest.fixture
def labeller(machine):
    machine.write("t.csv", TICKETS)
    labeller = Labeller()
    with model_server(labeller.answer) as labeller.server:
        yield labeller


def read(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def ids(path):
    header, *rows = read(path)
    assert header[0] == "id"
    return [row[0] for row in rows]


def refused(done, why):
    assert (done.returncode, why in done.stderr) == (2, True), done.stderr


def start_held(machine, labeller, out, live):
    """A run that has written its first rows to `live`, and waits for the rest."""
    labeller.flowing.clear()
    process, path = machine.start(*labeller.command("--out", out)), machine.folder / live
    lines = HELD_FROM + live.endswith(".csv")
    wait_until(lambda: path.exists() and path.read_text().count("\n") == lines, live)
    return process


@pytest.mark.slow
def test_every_command_keeps_a_file_that_is_not_its_own(machine, labeller):
    assert machine(*labeller.command()).returncode == 0
    labeller.server.requests.clear()
    mine = machine.folder / machine.write("mine.csv", "precious\n")
    commands = [labeller.command(), ("resume", "last"), ("attach", "last"), ("receipts",)]
    commands += [("trace", "replay", "last"), ("trace", "export")]
    for command in commands:
        refused(machine(*command, "--out", mine), "--overwrite")
    assert (mine.read_text(), labeller.server.requests) == ("precious\n", [])
    mine.chmod(0o640)
    for command in commands:
        mine.write_text("precious\n")
        assert machine(*command, "--out", mine, "--overwrite").returncode == 0
        assert b"precious" not in mine.read_bytes()
    assert mine.stat().st_mode & 0o777 == 0o640
    assert machine("attach", "last", "--out", mine).returncode == 0  # it is frlm's own by now
    assert ids(mine) == IDS
    assert not list(machine.folder.glob(".*"))


@pytest.mark.slow
def test_an_input_is_never_replaced(machine, labeller):
    source = machine.folder / machine.write("in/t.csv", TICKETS)
    (machine.folder / "soft.csv").symlink_to(source)
    (machine.folder / "hard.csv").hardlink_to(source)
    for given, out in [("in/t.csv", "soft.csv"), ("in", "hard.csv"), ("in", "in/../in/t.csv")]:
        done = machine(*labeller.command("--out", out, "--overwrite", source=given))
        refused(done, "overwrite the input")
    assert not labeller.server.requests
    assert machine(*labeller.command(source="in")).returncode == 0
    with Machine(machine.folder / "elsewhere") as elsewhere:
        elsewhere.env = machine.env
        for command in (("attach", "last"), ("trace", "export"), ("receipts", "last")):
            refused(elsewhere(*command, "--out", source, "--overwrite"), "overwrite the input")
    assert source.read_text() == TICKETS


def test_nor_is_an_archive_that_inputs_lie_in(machine, labeller):
    source = machine.folder / "in.zip"
    with zipfile.ZipFile(source, "w") as archive:
        archive.writestr("2024/t.csv", TICKETS)
    assert machine(*labeller.command(source="in.zip")).returncode == 0
    with Machine(machine.folder / "elsewhere") as elsewhere:
        elsewhere.env = machine.env
        for at in (machine, elsewhere):
            refused(at("trace", "export", "--out", source, "--overwrite"), "overwrite the input")
    assert zipfile.is_zipfile(source)


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_a_nightly_job_does_not_read_its_last_result(machine, labeller, name):
    machine.write("in/t.csv", TICKETS)
    out = machine.folder / "in" / name
    command = labeller.command("--out", f"in/{name}", source="in")
    assert machine.json(*command)["skipped"] == []
    assert [skip["what"] for skip in machine.json(*command)["skipped"]] == [f"in/{name}"]
    assert ids(out) == IDS


def test_an_output_that_was_edited_is_the_user_s(machine, labeller):
    out = machine.folder / "out.csv"
    assert machine(*labeller.command("--out", out)).returncode == 0
    refused(machine(*labeller.command("--out", out, source=out)), "overwrite the input")
    out.write_bytes(edited := out.read_bytes().replace(b"bug", b"BUG", 1))
    refused(machine(*labeller.command("--out", out)), "has changed since")
    assert out.read_bytes() == edited


def test_a_job_run_again_with_the_server_down_keeps_the_good_file(machine, labeller):
    with model_server(lambda _: "bug") as labeller.server:
        command = labeller.command("--out", "out.csv", "--overwrite")
        assert machine(*command).returncode == 0
    good = (machine.folder / "out.csv").read_bytes()
    assert machine(*command, "--timeout", "1").returncode != 0
    assert (machine.folder / "out.csv").read_bytes() == good


@pytest.mark.slow
def test_a_run_that_lacks_results_does_not_blank_a_good_file(machine, labeller):
    out, spare = machine.folder / "out.csv", machine.folder / "out.partial-2.csv"
    mine = machine.folder / machine.write("out.partial.csv", "precious\n")
    assert machine(*labeller.command("--out", "out.csv")).returncode == 0
    good = out.read_bytes()
    for labeller.refuses_from in (0, HELD_FROM):
        done = machine(*labeller.command("--out", "out.csv", "--overwrite"))
        assert "Kept out.csv as it was" in done.stderr
        assert spare.name in done.stderr
        assert (out.read_bytes(), ids(spare)) == (good, IDS)
    labeller.refuses_from = ROWS
    assert machine("resume", "last", "--retry-failed", "--out", "out.csv").returncode == 0
    assert (out.read_bytes(), spare.exists(), mine.read_text()) == (good, False, "precious\n")


CATCHES = """
try:
    emit({"label": llm_query("ticket 0")})
except SubQueryError:
    emit({"label": ""})
FINAL("done")
"""


@pytest.mark.parametrize(("source", "status"), [(CATCHES, 0), ("emit({'label': ''})\n1 / 0", 1)])
def test_nor_does_a_program_that_crashes_or_hides_its_errors(machine, labeller, source, status):
    labeller.refuses_from = 0
    out = machine.folder / machine.write("out.jsonl", "good\n")
    flags = "--model", labeller.server.spec(), "--out", out, "--overwrite"
    assert machine("run", machine.write("p.py", source), *flags).returncode == status
    assert out.read_text() == "good\n"
    assert json.loads((machine.folder / "out.partial.jsonl").read_text()) == {"label": ""}


def test_one_run_at_a_time_and_a_lock_dies_with_its_process(machine, labeller):
    first, out = start_held(machine, labeller, "out.csv", "out.csv"), machine.folder / "out.csv"
    with Machine(machine.folder / "other") as other, model_server(labeller.answer) as unused:
        flags = "--labels", "a,b", "--model", unused.spec(), "--out", out, "--overwrite"
        refused(other("ask", "Team?", "../t.csv", *flags), "another frlm command is writing")
        assert not unused.requests
    first.kill()
    first.wait()
    labeller.flowing.set()
    assert machine("resume", "last", "--out", out).returncode == 0
    assert ids(out) == IDS
    assert not list(machine.folder.glob(".~lock*"))


def test_a_file_that_is_moved_away_in_mid_run_is_written_again_whole(machine, labeller):
    process, out = start_held(machine, labeller, "out.csv", "out.csv"), machine.folder / "out.csv"
    moved = out.rename(machine.folder / "moved.csv")
    labeller.flowing.set()
    assert process.wait() == 0
    assert (ids(out), ids(moved)) == (IDS, IDS[:HELD_FROM])


def test_a_file_that_is_edited_in_mid_run_is_kept(machine, labeller):
    process, out = start_held(machine, labeller, "out.csv", "out.csv"), machine.folder / "out.csv"
    out.write_text("precious\n")
    labeller.flowing.set()
    assert process.wait() == 1
    assert "out.partial.csv" in process.err
    assert (out.read_text(), ids(machine.folder / "out.partial.csv")) == ("precious\n", IDS)


def test_a_stopped_run_gives_a_workbook_and_replaces_none(machine, labeller):
    for stop, name in [(signal.SIGINT, "o.xlsx"), (signal.SIGTERM, "o.partial.xlsx")]:
        process = start_held(machine, labeller, "o.xlsx", "o.xlsx.partial.jsonl")
        process.send_signal(stop)
        process.wait()
        assert f"to {name}" in process.err
        assert ids(machine.folder / name) == IDS[:HELD_FROM]
        labeller.flowing.set()
        if stop == signal.SIGINT:
            assert machine("resume", "last", "--out", "o.xlsx").returncode == 0
        assert ids(machine.folder / "o.xlsx") == IDS
        assert not (machine.folder / "o.xlsx.partial.jsonl").exists()


async def test_a_stopped_run_writes_the_rows_that_it_had_just_emitted(machine, monkeypatch):
    asked, write = threading.Event(), journal._write

    def slow_disk(store, spans, rows):
        if any("rows" in payloads for _, payloads in spans):
            asked.wait(WAIT_S)
            time.sleep(0.5)
        write(store, spans, rows)

    async def stop_when_asked():
        await server.until(asked.is_set)
        nursery.cancel_scope.cancel()

    monkeypatch.setattr(journal, "_write", slow_disk)
    program = machine.write("p.py", f"for n in range({ROWS}): emit(dict(id=n))\nllm_query('Go')")
    out = machine.folder / "out.csv"
    with model_server(lambda _: asked.set() or Answer(hang=True)) as server:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_when_asked)
            async with frlm.connect(home=machine.home) as client:
                await client.run(machine.folder / program, model=server.spec(), out=out)
    assert ids(out) == IDS


def test_the_user_s_cells_pass_through_and_formulas_stay_text(machine, labeller):
    machine.write("t.csv", "phone,refund,note,text\n+44 20 7946 0000,-$5.00,=1+1,ticket 0\n")
    assert machine(*labeller.command("--out", "out.csv")).returncode == 0
    assert read(machine.folder / "out.csv")[1][:3] == ["+44 20 7946 0000", "-$5.00", "'=1+1"]


def test_no_match_gives_no_row(machine):
    with model_server(lambda _: '{"matches": []}') as server:
        flags = "--program", "extract", "--model", server.spec(), "--out", "out.csv"
        machine.json("ask", "refunds", machine.write("a.txt", "Nothing of note.\n"), *flags)
    assert read(machine.folder / "out.csv") == [["file", "page", "lines", "quote"]]


def test_python_has_the_same_rules(machine, labeller, monkeypatch, caplog):
    monkeypatch.setenv("FRLM_HOME", str(machine.home))
    mine = machine.folder / machine.write("mine.csv", "precious\n")
    given = {"labels": "bug,billing", "model": labeller.server.spec(), "out": mine}
    with pytest.raises(frlm.UsageError, match="overwrite"):
        frlm.ask("Team?", machine.folder / "t.csv", **given)
    assert (mine.read_text(), labeller.server.requests) == ("precious\n", [])
    frlm.ask("Team?", machine.folder / "t.csv", **given, overwrite=True)
    good = mine.read_bytes()
    assert ids(mine) == IDS
    labeller.refuses_from = 0
    frlm.ask("Team?", machine.folder / "t.csv", **given, no_cache=True)
    assert mine.read_bytes() == good
    assert "mine.partial.csv" in caplog.text
