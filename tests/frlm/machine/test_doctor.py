import sqlite3
import time
from contextlib import closing
from functools import partial

import pytest
from msgspec.structs import replace

from frlm.home import Home
from frlm.machine import checks
from frlm_protocol.errors import FrlmError
from frlm_protocol.invites import InviteCode
from frlm_protocol.runs import Options
from frlm_traces.store import Store
from tests.support.model_server import model_server


@pytest.fixture
def subject(stand_in):
    return checks.Subject(Home(), Options(), print)


@pytest.mark.slow
def test_a_healthy_machine_and_its_links(machine, stand_in):
    stand_in("timedatectl", "echo yes")
    machine.conductor()
    code = machine.invite()
    with model_server() as server:
        report = machine.json("doctor", code, "--model", server.spec())
        assert not server.requests
        machine.worker("--model", server.spec(), code=code)  # the invite's one use is left
    seen = {each["check"]: each["detail"] for each in report["checks"]}
    assert report["ok"] and "denied" in seen["sandbox"] and "opens" in seen["model"]
    assert "answers" in seen["conductor"] and "pins" in seen["invite"]

    done = machine("doctor", replace(InviteCode.decode(code), pin=bytes(32)).encode())
    assert done.returncode == 1 and done.stdout.count("FAULT") == 1
    assert "another certificate" in done.stdout and "is not on disk" in done.stdout
    assert not (machine.folder / "models").exists()


def test_every_fault_is_reported_with_its_remedy(machine, stand_in):
    stand_in("timedatectl", "echo no")
    Home().key()
    machine.home.chmod(0o777)
    machine.write("home/frlm.toml", "slots = 'many'")
    machine.write("home/journal.db", "not a database" * 100)
    with model_server(api_key="wanted") as server:
        report = machine.json("doctor", "nonsense", "--root", server.spec(), status=1)
    faults = {each["check"]: each["mend"] for each in report["checks"] if not each["ok"]}
    assert set(faults) == {"store", "keys", "settings", "clock", "model", "invite"}
    assert all(faults.values()) and "chmod" in faults["keys"]


async def test_a_sandbox_that_confines_nothing_is_a_fault(subject, monkeypatch):
    monkeypatch.setattr(checks, "open_sandboxes", partial(checks.open_sandboxes, confined=False))
    with pytest.raises(FrlmError, match="was not given"):
        await checks.sandbox(subject)


async def test_a_clock_behind_the_journal_is_a_fault(subject):
    assert "does not say" in await checks.clock(subject)
    with Store(subject.home.path) as store, store.transaction() as db:
        db.execute(
            "INSERT INTO runs (id, client, query, program, started, spec) VALUES (1,1,1,1,?,1)",
            (time.time() + 3600,),
        )
    with pytest.raises(FrlmError, match="before the newest run"):
        await checks.clock(subject)


async def test_a_full_disk_and_a_journal_without_wal_are_faults(subject, monkeypatch):
    monkeypatch.setattr(checks, "MIN_FREE_BYTES", 2**70)
    with pytest.raises(FrlmError, match="free, under"):
        await checks.writable(subject)
    await checks.store(subject)
    with closing(sqlite3.connect(subject.home.path / "journal.db")) as db:
        db.execute("PRAGMA journal_mode = DELETE")
    with pytest.raises(FrlmError, match="not WAL"):
        await checks.store(subject)
