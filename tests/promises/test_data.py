import re
import sqlite3
import urllib.request
from contextlib import closing

import pytest
from msgspec.structs import replace

import frlm
from frlm import settings
from frlm.home import Home
from frlm_conductor.money.quotas import today
from frlm_conductor.nodes.tokens import admit_token
from frlm_protocol.handshake import Hello
from frlm_protocol.invites import InviteCode
from frlm_protocol.links.tls import Certificate
from frlm_traces.catalog import Catalog
from frlm_traces.store import Store
from tests.promises.releases import FILES, RELEASES, script, unpack, unpack_swarm
from tests.promises.swarms import MACHINES, machines
from tests.support.model_server import model_server
from tests.support.tracing import Tracer

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def assert_same(now, then):
    """A later release may report more."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_same(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_same(*pair)
    else:
        assert now == then


def assert_replays(machine, result):
    status = 0 if result["status"] == "complete" else 3
    replayed = machine.json("trace", "replay", result["run"], status=status)
    assert_same(replayed, {key: result[key] for key in ("status", "answer", "sources", "gaps")})
    assert Tracer(machine.home).json("verify", result["run"])["intact"]


def test_its_runs_replay_and_its_ledger_is_whole(release, machine):
    then = unpack(release, machine.folder)
    assert len(then["runs"]) >= 3
    for result in then["runs"].values():
        assert_replays(machine, result)
    assert_same(machine.json("receipts", "--by", "worker"), then["receipts"])


def test_its_run_file_is_imported_and_replays(release, machine, tmp_path_factory):
    then = unpack(release, tmp_path_factory.mktemp("elsewhere"))
    Tracer(machine.home)("import", release / "run.frlm")
    assert_replays(machine, next(iter(then["runs"].values())))


async def test_its_stopped_run_resumes(release, local):
    *_, (stopped, then) = unpack(release, local.folder)["runs"].items()
    with model_server(script) as server:
        async with frlm.connect(home=local.home) as client:
            resumed = await client.resume(stopped, max_calls=10, model=server.spec())
            assert sorted(request.prompt for request in server.requests) == list("ghij")
            again = await client.run(local.program(FILES["ten.py"]), model=server.spec())
    assert resumed.answer == again.answer == list("ABCDEFGHIJ")
    # Its cache entries are another server's, unless this one happens to have the same port.
    if release.name == "0.1.0" or server.url not in [each["server"] for each in then["seen_by"]]:
        assert sorted(request.prompt for request in server.requests[4:]) == list("abcdef")


def test_its_keys_settings_and_token_hold(release, machine):
    then = unpack(release, machine.folder)
    home, invite = Home(machine.home), InviteCode.decode(then["invite"])
    assert (invite.conductor, invite.pin) == (home.key().public, Certificate.load(home.keys).pin)
    assert settings.resolve(home, {}).max_turns == 7

    conductor = machine.conductor("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    url = re.search(r"serving (http://\S+)", conductor.err)[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {then['token']}")]
    for path in ("/healthz", "/metrics", "/v1/openapi.json", "/v1/runs"):
        with opener.open(url + path) as response:
            assert response.status == 200


async def test_its_root_run_resumes_without_asking_the_root_again(release, local):
    run, then = next(iter(unpack(release, local.folder)["runs"].items()))
    with model_server(script) as server:
        async with frlm.connect(home=local.home) as client:
            resumed = await client.resume(run, root=server.spec("root"), model=server.spec())
    assert (resumed.status, resumed.answer, server.requests) == ("complete", then["answer"], [])


def test_its_token_and_clients_become_users_with_their_runs(release, machine):
    then = unpack(release, machine.folder)
    run, client = next(iter(then["runs"])), "c" * 12
    with closing(sqlite3.connect(machine.home / "journal.db")) as db, db:
        if db.execute("PRAGMA user_version").fetchone() != (1,):
            pytest.skip("this release had users")
        ((token,),) = db.execute("SELECT id FROM tokens")
        db.execute("INSERT INTO invites VALUES (?,'client','edge',0,1,0,0,NULL,'web')", [client])
        db.execute("UPDATE runs SET client = ? WHERE id = ?", [token, run])
        db.execute("INSERT INTO spending VALUES (?,?,?)", [today(), token, 2 * 10**9])

    figures = "team", "quota", "team_quota", "spent"
    users = {u["name"]: [*map(u.get, figures)] for u in machine.json("users", "list")}
    assert users == {token: ["ops", 5, 9, 2], client: ["web", None, None, 0]}
    machine.json("users", "set", token, "--name", "ana")
    assert [each["user"] for each in machine.json("token", "--list")] == ["ana"]
    assert [each["user"] for each in machine.json("receipts", run, "--by", "user")] == ["ana"]
    assert [each["team"] for each in machine.json("receipts", run, "--by", "team")] == ["ops"]
    with Store(machine.home) as store:
        holder = admit_token(store, "key", Hello("client", "front", then["token"].encode()))
        assert [each.run for each in Catalog(store).newest_first(holder.client)] == [run]


def test_its_runs_are_listed_and_shown_however_they_ended(release, tmp_path):
    runs = unpack_swarm(release, tmp_path)["runs"]
    tracer = Tracer(tmp_path / "conductor/home")
    listed = {each["run"]: each["status"] for each in tracer.json("list")}
    ends = {"finished": "complete", "cancelled": "failed", "unfinished": "interrupted"}
    assert listed == {runs[name]: status for name, status in ends.items()}
    for name, step in ("finished", "b → B"), ("cancelled", "d → D"), ("unfinished", "f → F"):
        assert step in tracer("show", runs[name])


@pytest.mark.slow
def test_its_swarm_goes_on_where_it_was_cut_off(release, tmp_path):
    then = unpack_swarm(release, tmp_path)
    with model_server(script) as server, machines(tmp_path, (*MACHINES, "new")) as made:
        conductor, worker, client, new = made
        assert_same(conductor.json("receipts", "--by", "run"), then["receipts"])
        conductor.conductor("--listen", "127.0.0.1:0")  # its old port may be taken here
        here = {"addresses": Home(conductor.home).listening().addresses}
        Home(client.home).join(replace(Home(client.home).joined(), **here))
        codes = {
            name: replace(InviteCode.decode(code), **here).encode()
            for name, code in then["invites"].items()
        }
        model, runs = ("--model", server.spec()), then["runs"]

        # The used invite admits no second key, so this is the key that it had.
        worker.worker("--name", "laptop", *model, code=codes["used"])
        assert "used up" in new("worker", codes["used"], *model).stderr
        assert "revoked" in worker("worker", codes["revoked"], "--name", "gone", *model).stderr

        assert client.json("attach", runs["unfinished"])["answer"] == list("EFZ")
        assert client.json("resume", runs["cancelled"])["answer"] == list("CDX")
        assert client.json("trace", "replay", runs["finished"])["answer"] == list("AB")
        assert [request.prompt for request in server.requests] == ["z", "x"]
        new.worker(*model, code=codes["unused"])
    for run in runs.values():
        assert Tracer(conductor.home).json("verify", run)["intact"]
