"""Exporting, importing and deleting runs."""

import io
import json
import threading
from collections import defaultdict

import pytest

from frlm.home import Home
from frlm_conductor.contexts import gather
from frlm_conductor.contexts.forgetting import erase_runs
from frlm_protocol.errors import UsageError
from frlm_traces.catalog import Catalog
from frlm_traces.deleting import delete_runs
from frlm_traces.export import frames
from frlm_traces.export.perfetto import write_perfetto
from frlm_traces.export.program import as_program
from frlm_traces.export.unpacking import import_run
from frlm_traces.pins import Pin
from frlm_traces.receipts import each_line
from frlm_traces.run_lock import RunLock
from frlm_traces.store import Store
from frlm_traces.verify import verify_run
from tests.support.cli import Machine
from tests.support.local import Local
from tests.support.model_server import Answer, model_server
from tests.support.roots import cell, in_turn

PROGRAM = """
    twins = llm_query_batched(["same " * 100, "same " * 100, "cached"])
    FINAL([len(context), rlm_query("child", context="its text " * 50)[:5], twins[2]])
"""


async def exported(local, run):
    file = io.BytesIO()
    async with local.connect() as client:
        await client.export(run, file)
    return file.getvalue()


def imported(local, data):
    with Store(local.home) as store:
        return import_run(store, io.BytesIO(data), "run.frlm", "owner")


def on_disk(local):
    return b"".join(path.read_bytes() for path in local.home.rglob("*") if path.is_file())


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return Local(tmp_path / "other")


async def test_a_run_moves_to_another_store_as_data(local, other):
    with model_server(lambda request: request.prompt) as server:
        model = server.spec().replace("://", "://me:hunter2@")
        await local.run("llm_query('cached')", model=[model])
        result = await local.run(PROGRAM, text="x" * 5_000_000, model=[model], max_depth=0)
        data = await exported(local, result.run)
        assert b"hunter2" not in data
        entry, is_new = imported(other, data)
        assert (entry.run, is_new, imported(other, data)[1]) == (result.run, True, False)

        server.requests.clear()
        async with other.connect() as client:
            assert (await client.replay(result.run)).answer == result.answer
            with pytest.raises(UsageError, match="was imported"):
                await client.resume(result.run)
            edited = await client.rerun(result.run, other.program("llm_query('new')"))
            assert "was imported" in edited.error
            assert not server.requests
            same = await client.rerun(result.run, other.program(PROGRAM))
            assert (await client.resume(result.run, model=[model])).answer == result.answer
    with Store(other.home) as store:
        key = Home(other.home).key().public
        for run in (result.run, same.run):
            report = verify_run(store, Catalog(store).find(run), key)
            # The one that is unchecked came from the cache, and its source stayed behind.
            assert (report.problems, report.answers, report.unchecked) == ([], 3, 1)
        assert not store.query("SELECT * FROM cache")
        assert not list(each_line(store, key, None, lambda *bad: pytest.fail(str(bad))))


async def test_a_bad_file_is_refused_and_a_path_needs_leave(local, other, monkeypatch):
    monkeypatch.setattr(gather, "MAX_COPIED_BYTES", 1)
    (large := local.folder / "large.txt").write_text("line\n" * 20_000)
    with model_server(lambda request: request.prompt) as server:
        result = await local.run("FINAL(context[:4])", large, model=[server.spec()])
    data = await exported(local, result.run)
    records = list(frames.read_frames(io.BytesIO(data)))
    frames.write_frames(padded := io.BytesIO(), iter([*records, frames.Texts([b"stowaway"])]))
    line, middle = data.index(b"\n") + 1, len(data) // 2
    for bad, why in [
        (b"", "not a run file"),
        (data[:middle], "cut off"),
        (data[:-1], "cut off"),
        (data + b"\0", "damaged"),
        (data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :], "damaged"),
        (data[:line] + b"\xff" * 8, "the limit"),
        (data.replace(b"file 1", b"file 2", 1), "upgrade frlm"),
        (padded.getvalue(), "not the ones that it names"),
    ]:
        with pytest.raises(UsageError, match=f"cannot import run.frlm: .*{why}"):
            imported(other, bad)
    with Store(other.home) as store:
        assert not store.query("SELECT 1 FROM runs UNION SELECT 1 FROM blobs")
    assert not list(other.home.glob("unpacking-*"))

    imported(other, data)
    async with other.connect() as client:
        with pytest.raises(UsageError, match=r"large\.txt.*--allow-paths"):
            await client.replay(result.run)
        assert (await client.replay(result.run, allow_paths=True)).answer == "line"
        large.write_text("other")
        assert "large.txt' has changed" in (await client.replay(result.run, allow_paths=True)).error


async def test_a_root_run_becomes_a_program_and_a_perfetto_trace(local):
    replies = in_turn(
        cell("text = '''a\nb'''\n1 / 0"),
        cell("def ("),
        cell("FINAL('a guess')"),
        cell("n = 2\nraise ValueError"),
        cell("chunks = llm_query_batched([str(i) for i in range(8)])\nkept = chunks"),
        cell("FINAL([text, n, query, kept[7], len(list(chunks()))])"),
    )
    with (
        model_server(replies) as root,
        model_server(lambda request: Answer(request.prompt, delay_s=0.01)) as model,
    ):
        result = await local.ask('a "q"\n?', text="t", root=root.spec(), model=[model.spec()])
        with Store(local.home) as store:
            entry = Catalog(store).find("last")
            source = as_program(store, entry)
            write_perfetto(store, entry, trace := io.BytesIO())
        again = await local.run(source, text="t", model=[model.spec()])
    assert again.answer == result.answer == ["a\nb", 2, 'a "q"\n?', "7", 1]

    events, open_until = json.loads(trace.getvalue())["traceEvents"], defaultdict(list)
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["conductor", "worker local"]
    for event in (each for each in events if each["ph"] == "X"):
        stack, end = open_until[event["pid"], event["tid"]], event["ts"] + event["dur"]
        while stack and stack[-1] <= event["ts"]:
            stack.pop()
        assert not stack or end <= stack[-1]
        stack.append(end)


async def test_deleting_erases_what_no_other_run_holds(local):
    (shared := local.folder / "shared.txt").write_text("common words " * 100)
    (private := local.folder / "private.html").write_text("<p>" + "zanzibarsecret " * 100)
    program = "llm_query(context[-200:] + str(select_fragments('zanzibarsecret')))"
    with model_server(lambda request: request.prompt) as server:
        options = {"model": [server.spec()], "window": 100_000}
        gone = await local.run(program, shared, private, **options)
        large = await local.run("pass", text="zanzibarsecret " * 100_000, **options)
        kept = await local.run("FINAL(len(context))", shared, **options)
    assert gone.status == "complete"
    with Store(local.home) as store:
        entries = [Catalog(store).find(each.run) for each in (gone, large)]
        with RunLock(store, gone.run).hold(), pytest.raises(UsageError, match="still going"):
            delete_runs(store, entries)
        with Pin(store) as starting:
            waited = threading.Event()
            freed = erase_runs(store, entries, lambda: (waited.set(), starting.release()))
        assert waited.is_set()
        assert freed.size_bytes > 1_500_000
        assert b"zanzibar" not in on_disk(local)
        assert not list(local.home.glob("extracted/*"))
        assert not store.query("SELECT * FROM cache")
        assert verify_run(store, Catalog(store).find("last"), "").intact
    assert (await local.replay(kept.run)).answer == kept.answer


@pytest.mark.slow
def test_a_joined_client_fetches_its_run_and_replays_what_it_imports(machine, tmp_path):
    with model_server(lambda request: request.prompt) as server, Machine(tmp_path / "c") as client:
        machine.conductor("--model", server.spec())
        assert client("join", machine.invite("--role", "client")).returncode == 0
        run = client.json("run", client.write("p.py", "FINAL(llm_query('hello'))"))["run"]
        assert client.json("trace", "verify", "last")["intact"]
        for name in ("run.frlm", "run.html"):
            assert client.json("trace", "export", run, "--out", name)["bytes"]
        assert machine.json("trace", "delete", run)["runs"] == [run]
        assert client.json("trace", "import", "run.frlm") == {"run": run, "imported": True}
        assert client.json("trace", "replay", run)["answer"] == "hello"


async def test_a_child_s_context_travels_and_is_erased(local, other):
    with model_server(in_turn(cell("FINAL(len(context))"))) as root:
        program = "FINAL(rlm_query('q', context='zanzibar'[::-1] * 200))"
        result = await local.run(program, root=root.spec())
    entry, _ = imported(other, await exported(local, result.run))
    assert b"rabiznaz" * 200 in on_disk(other)
    assert (await other.replay(result.run)).answer == 1600
    with Store(other.home) as store:
        delete_runs(store, [entry])
    assert b"rabiznaz" not in on_disk(other)
