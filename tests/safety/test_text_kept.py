"""An estimate or a refused run keeps no text, and a client can delete what it uploaded."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trio

from frlm import FrlmError, UsageError
from frlm_conductor.nodes.tokens import create_token
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store
from tests.support.cli import FRLM, Machine, wait_until
from tests.support.http import fetch, open_front
from tests.support.model_server import model_server

WORD = "zanzibar"  # which the search index's stemmer leaves as it is
SEARCH = "FINAL([len(context), len(select_fragments('invoice'))])"
CONDUCTOR = f"the conductor on {socket.gethostname()}"


def holding(home, word=WORD):
    """The files with the word in their bytes, so free pages and write-ahead logs count too."""
    found = []
    for folder, _, names in os.walk(home):
        for path in (Path(folder, name) for name in names):
            try:
                if word.encode() in path.read_bytes():
                    found.append(str(path.relative_to(home)))
            except FileNotFoundError:
                found.append(f"{path}, which is being removed")
    return found


def write_files(folder):
    """One for each place where text is stored: a row, a blob file and the extraction cache."""
    (folder := folder / "files").mkdir()
    (folder / "small.txt").write_text(f"An invoice from {WORD}.\n")
    (folder / "large.txt").write_text(f"The invoice went to {WORD}.\n" * 40_000)
    (folder / "page.html").write_text(f"<p>{WORD} sent an invoice</p>")
    (folder / "table.csv").write_text(f"{WORD},amount\ninvoice,1\nbill,2\n")
    return folder


@contextmanager
def dead_server():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield f"openai:m@http://127.0.0.1:{ours.getsockname()[1]}/v1"


async def test_an_estimate_keeps_no_text_and_takes_none_from_a_run(local):
    files = write_files(local.folder)
    child = f"rlm_query('invoice?', context=[{WORD!r} * 50, 'invoice']); {SEARCH}"
    with model_server() as server:
        async with local.connect() as client:
            estimate = partial(client.estimate, "", files, model=server.spec(), root=server.spec())
            await estimate(program=local.program(child))
            assert not holding(local.home)
            assert not list(local.home.glob("extracted/*"))

            run = await client.run(local.program(SEARCH), files, model=server.spec())
            kept = {name.split("/")[0].split("-")[0] for name in holding(local.home)}
            assert kept >= {"blobs", "search"}
            assert list(local.home.glob("extracted/*"))

            (files / "new.txt").write_text("An invoice from timbuktu.")
            await estimate(program=local.program(SEARCH))
            assert not holding(local.home, "timbuktu")
            assert (await client.replay(run.run)).answer == run.answer


async def test_a_refused_run_keeps_no_text(local):
    files = write_files(local.folder)
    with model_server() as server, dead_server() as dead:
        async with local.connect() as client:
            for options, why in [
                ({"labels": ["a", "b"], "column": "missing"}, "missing"),
                ({"model": dead}, "127.0.0.1"),
                ({"out": files / "table.csv"}, "table.csv"),
                ({"max_provider_cost": ["nobody"]}, "nobody"),  # the conductor's refusal
            ]:
                with pytest.raises(FrlmError, match=why):
                    await client.ask("q", files, **{"model": server.spec(), **options})
                assert not holding(local.home), why
            assert await client.runs() == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_is_ended_while_reading_keeps_no_text(machine, how):
    files, program = write_files(machine.folder), machine.write("p.py", "FINAL(1)")
    with model_server() as server:
        # Its input stays open, so it is still reading when the signal comes.
        arguments = "run", program, files, "-", "--model", server.spec()
        with subprocess.Popen(
            [FRLM, *arguments], cwd=machine.folder, env=machine.env, stdin=subprocess.PIPE
        ) as reading:
            wait_until(lambda: holding(machine.home))
            reading.send_signal(how)
            assert reading.wait(60) != 0
        if how == signal.SIGKILL:  # it could not tidy up, so the next command does
            machine.json("run", program, "--model", server.spec())
    assert not holding(machine.home)


@pytest.mark.slow
def test_a_joined_client_is_told_who_has_its_text_and_can_delete_it(machine, tmp_path_factory):
    with (
        model_server() as server,
        dead_server() as dead,
        Machine(tmp_path_factory.mktemp("laptop")) as laptop,
    ):
        conductor = machine.conductor("--model", server.spec())
        owners = machine.json("run", machine.write("p.py", "FINAL(1)"))
        assert owners["seen_by"] == []
        assert laptop("join", machine.invite("--role", "client")).returncode == 0
        job = "run", laptop.write("p.py", SEARCH), write_files(laptop.folder)

        assert f"Text was sent to: {CONDUCTOR}" in laptop(*job, "--estimate").stderr
        assert not holding(machine.home)
        assert laptop(*job, "--model", dead).returncode != 0
        wait_until(lambda: not holding(machine.home))

        result = laptop.json(*job)
        assert [reader["worker"] for reader in result["seen_by"]] == [CONDUCTOR]
        assert f"Text was sent to: {CONDUCTOR}" in laptop("attach", "last").stderr
        assert laptop.json(*job, "--estimate")["seen_by"] == result["seen_by"]
        assert holding(machine.home)
        assert not holding(laptop.home)

        refused = laptop("trace", "delete", result["run"], owners["run"])
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "there is no run" in refused.stderr
        laptop.json("trace", "export", "last", "--out", "run.frlm")
        laptop.json("trace", "import", "run.frlm")
        assert laptop.json("trace", "delete", result["run"])["runs"] == [result["run"]]
        assert not holding(machine.home) + holding(laptop.home)
        assert [run["run"] for run in machine.json("trace", "list")] == [owners["run"]]

        conductor.kill()
        laptop.json("trace", "import", "run.frlm")
        unheard = laptop("trace", "delete", result["run"])
        assert (unheard.returncode != 0, unheard.stdout) == (True, "")
        assert "may still have" in unheard.stderr


async def test_a_token_deletes_its_own_run_and_leaves_another_s_text(tmp_path):
    async with open_front(tmp_path) as front:
        other = create_token(front.store)

        async def start(token, source, **options):
            body = {"source": source, "text": WORD, "options": options}
            return await front.call("/v1/runs", body, token)

        async def delete(run, token):
            call = partial(fetch, front.port, f"/v1/runs/{run}", token, method="DELETE")
            status, text = await trio.to_thread.run_sync(call)
            return status, json.loads(text)

        assert (await start(other, "FINAL(1)", agree="no such way"))[0] == 400
        assert not holding(front.home.path)

        tokens = front.token, other
        ours, theirs = [(await start(each, "llm_query('waits')"))[1]["run"] for each in tokens]
        assert (await delete(ours, front.token))[0] == 409
        for run in (ours, theirs):
            await front.client.cancel(run)
        assert (await delete(theirs, front.token))[0] == 404
        assert await delete(ours, front.token) == (200, {"deleted": ours})
        assert (await front.client.replay(theirs)).run == theirs
        assert holding(front.home.path)
        assert await delete(theirs, other) == (200, {"deleted": theirs})
        assert not holding(front.home.path)


async def test_deleting_erases_old_indexes_and_text_that_no_run_holds(local):
    with model_server() as server:
        run = await local.run("FINAL(1)", model=server.spec())
    for name in ("search-1.db", "search-1.db-wal", "search-1.vectors"):
        (local.home / name).write_text(WORD)
    with Store(local.home) as store:
        Blobs(store).put([WORD.encode(), WORD.encode() * 200_000])  # as 0.1.0's estimates did
    async with local.connect() as client:
        with pytest.raises(UsageError, match="there is no run"):
            await client.delete(run.run, "missing")
        assert await client.delete("last") == [run.run]
    assert not holding(local.home)


def test_the_viewer_s_token_is_not_in_the_browser_s_arguments(machine):
    with model_server() as server:
        machine.json("run", machine.write("p.py", "FINAL(1)"), "--model", server.spec())
    script = machine.write(
        "browser.py", "import sys; print('opened', sys.argv[1], file=sys.stderr)"
    )
    machine.env["BROWSER"] = f"{sys.executable} {script} %s"
    viewer = machine.start("trace", "view").wait_for("opened")
    address = viewer.out.strip()
    page = Path(urlsplit(wait_until(lambda: viewer.err.partition("opened")[2].strip())).path)
    assert urlsplit(address).path not in viewer.err
    assert address in page.read_text()
    assert page.parent.stat().st_mode & 0o077 == 0
