"""Bounding a home, and a home whose disk is full or whose files are damaged."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from frlm_traces import full_disk
from frlm_traces.catalog import Catalog
from frlm_traces.deleting import delete_runs
from frlm_traces.run_lock import RunLock
from frlm_traces.store import Store
from tests.support.cli import Machine
from tests.support.model_server import model_server

DAY_S = 86_400
COUNT = "FINAL([llm_query(context[:20]), context.count('\\n')])"


def lines(seed, size_bytes):
    return random.Random(seed).randbytes(size_bytes // 3).hex("\n")


@pytest.fixture(scope="module")
def server():
    with model_server() as server:
        yield server


def run(machine, server, name, *more):
    options = "--model", server.spec(), "--price", "input=100,output=400"
    return machine.json("run", "count.py", name, *options, *more)


@pytest.fixture(scope="module")
def first_home(tmp_path_factory, server):
    """Three runs, 30, 20 and 10 days old. The last one's text is a file in blobs/."""
    with Machine(tmp_path_factory.mktemp("first")) as machine:
        machine.write("count.py", COUNT)
        machine.results = [
            run(machine, server, machine.write(f"{seed}.txt", lines(seed, size_bytes)))
            for seed, size_bytes in enumerate([900_000, 900_000, 1_200_000])
        ]
        with closing(sqlite3.connect(machine.home / "journal.db")) as db, db:
            db.execute("UPDATE runs SET ended = ended - (40 - 10 * number) * ?", [DAY_S])
        return machine


@pytest.fixture
def used(machine, first_home):
    shutil.copytree(first_home.folder, machine.folder, dirs_exist_ok=True)
    machine.runs = [result["run"] for result in first_home.results]
    return machine


@pytest.fixture
def full(used, first_home):
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", used.home]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this machine does not allow mounting")
    try:
        shutil.copytree(first_home.home, used.home, dirs_exist_ok=True)
        yield used
    finally:
        subprocess.run(["umount", "--lazy", used.home], check=True)


def fill(home):
    with suppress(OSError), (home / "ballast").open("ab", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    assert shutil.disk_usage(home).free == 0


def left(machine):
    with Store(machine.home) as store:
        assert store.query("PRAGMA integrity_check") == [("ok",)]
        return [entry.run for entry in Catalog(store).newest_first()][::-1]


def on_disk(home):
    return sum(path.stat().st_size for path in home.rglob("*") if path.is_file())


@pytest.mark.slow
def test_pruning_takes_the_oldest_gives_space_back_and_keeps_the_totals(used):
    totals = used.json("receipts", "--by", "run")
    assert [row["payable_nanos"] > 0 for row in totals] == [True] * 3
    assert used.json("trace", "prune", "--max-age", "25d")["runs"] == used.runs[:1]
    assert used.json("trace", "prune", "--max-size", "1.5 mb")["runs"] == used.runs[1:2]
    assert on_disk(used.home) < 1_500_000
    assert used.json("receipts", "--by", "run") == totals
    assert used("trace", "verify", "last").returncode == 0


def test_deleting_keeps_what_quotas_count_and_drops_older_spending(used):
    with Store(used.home) as store:
        spent = store.query("SELECT day, sum(nanos) FROM spending GROUP BY day")
        store.query("INSERT INTO spending VALUES (1, 'someone', 5)")
        delete_runs(store, Catalog(store).newest_first())
        assert spent == store.query("SELECT day, sum(nanos) FROM spending GROUP BY day") != []


def test_a_live_run_is_never_pruned(used):
    with Store(used.home) as store, RunLock(store, used.runs[0]).hold():
        done = used("trace", "prune", "--max-age", "1s", "--max-size", "1KB")
    assert (done.returncode, left(used)) == (0, used.runs[:1])
    assert "still over the size" in done.stderr


@pytest.mark.parametrize(
    "flags", [[], ["--max-age", "30"], ["--max-age", "6m"], ["--max-size", "0GB"]]
)
def test_a_bound_that_is_missing_or_unclear_deletes_nothing(used, flags):
    assert (used("trace", "prune", *flags).returncode, left(used)) == (2, used.runs)


def test_settings_prune_after_a_run_but_not_that_run_nor_on_a_look(used, server):
    used.write("home/frlm.toml", 'trace_max_size = "1KB"')
    assert len(used.json("trace", "list")) == 3
    assert [run(used, server, "0.txt")["run"]] == left(used)


def test_a_resident_conductor_prunes_by_its_settings(used):
    used.env["FRLM_TRACE_MAX_AGE"] = "1w 7d"
    used.conductor().wait_for("pruned 2")
    assert left(used) == used.runs[2:]


@pytest.mark.parametrize("how", ["prune", "delete"])
def test_space_is_freed_on_a_full_disk(full, how):
    fill(full.home)
    assert "frlm trace prune" in full("trace", "list").stderr
    what = full.runs[:1] if how == "delete" else ["--max-age", "25d"]
    assert full.json("trace", how, *what)["runs"] == full.runs[:1]
    assert shutil.disk_usage(full.home).free > 800_000
    assert left(full) == full.runs[1:]
    assert len(full.json("receipts", "--by", "run")) == (3 if how == "prune" else 2)


def test_what_was_only_in_the_log_outlasts_a_deletion_on_a_full_disk(full):
    crash = "db.execute('INSERT INTO teams (name) VALUES (?)', ['x' * 200_000]); os._exit(0)"
    opening = "import os, sqlite3; db = sqlite3.connect('journal.db', isolation_level=None)"
    subprocess.run([sys.executable, "-c", f"{opening}; {crash}"], cwd=full.home, check=True)
    fill(full.home)
    full.json("trace", "delete", full.runs[0])
    with Store(full.home) as store:
        assert store.query("SELECT length(name) FROM teams") == [(200_000,)]


def test_a_crash_while_the_smaller_journal_is_put_in_place_loses_nothing(full, monkeypatch):
    def half(source, target):
        target.write(source.read(200_000))
        raise KeyboardInterrupt

    fill(full.home)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfileobj", half)
        with full_disk.open_to_free_space(full.home) as store:
            delete_runs(store, [Catalog(store).find(full.runs[0])])
    assert left(full) == full.runs[1:]


def test_a_read_only_or_damaged_store_is_not_called_full(full):
    subprocess.run(["mount", "-o", "remount,ro", full.home], check=True)
    read_only = full("trace", "delete", "last").stderr
    subprocess.run(["mount", "-o", "remount,rw", full.home], check=True)
    (full.home / "journal.db").write_bytes(b"no database" * 1000)
    damaged = full("trace", "delete", "last").stderr
    assert "read-only" in read_only and "is damaged" in damaged
    assert "space" not in (read_only + damaged).replace(str(full.home), "")


def test_a_truncated_text_stops_its_old_run_and_a_new_one_mends_it(used, server, first_home):
    (blob,) = (used.home / "blobs").iterdir()
    os.truncate(blob, blob.stat().st_size // 2)
    replay = used("trace", "replay", "last")
    assert (replay.returncode, replay.stdout) == (1, "")
    assert "stored copy of 2.txt is damaged" in replay.stderr
    answer = first_home.results[2]["answer"]
    assert run(used, server, "2.txt")["answer"] == answer
    assert used.json("trace", "replay", used.runs[2])["answer"] == answer
