"""A key goes only to the server that it was set for, and only its owner can read a home."""

import stat
from pathlib import Path

import pytest

from frlm.home import Home
from frlm.machine import checks
from frlm.services.service import Service, carried_variables
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import Options
from frlm_worker.models.remote.keys import choose_key
from frlm_worker.models.specs import parse_spec
from tests.support.cli import Machine
from tests.support.model_server import Answer, ModelServer, model_server

A, B = "http://127.0.0.1:1", "http://127.0.0.1:2"
AT_A, AT_B = f"openai:m@{A}/v1", f"openai:m@{B}/v1"
BARE = {"FRLM_API_KEY": "bare"}
BOTH = "FINAL([llm_query('hi', model=name) for name in ('one', 'two')])"


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        machine.write("one.py", "FINAL(llm_query('hi'))")
        machine.write("both.py", BOTH)
        machine.write("twice.py", "FINAL([llm_query('a'), llm_query('b')])")
        yield machine


@pytest.fixture
def heard(monkeypatch):
    """By port, every byte that a scripted server has been sent, its probes included."""
    by_port, converse = {}, ModelServer.converse

    async def listening(server, stream):
        receive = stream.receive_some

        async def receive_some(*size):
            data = await receive(*size)
            by_port[server.port] = by_port.get(server.port, b"") + data
            return data

        stream.receive_some = receive_some
        await converse(server, stream)

    monkeypatch.setattr(ModelServer, "converse", listening)
    return by_port


@pytest.mark.parametrize(
    ("specs", "environ", "sent"),
    [
        ([AT_A], BARE, ["bare"]),
        ([AT_A, f"ollama:other@{A}", "local:m"], BARE, ["bare", "bare", None]),
        ([AT_A, AT_B], BARE, [None, None]),
        ([AT_A, "ollama:m"], BARE, [None, None]),
        ([AT_A, "openai:gpt-5"], BARE, [None, None]),
        ([f"openai:m@{A}/x/v1", f"openai:m@{A}/y/v1"], BARE, [None, None]),
        ([AT_A, "openai:gpt-5"], BARE | {"OPENAI_API_KEY": "o"}, ["bare", "o"]),
        ([AT_A, "openai:m@http://me:pw@127.0.0.1:2/v1"], BARE, ["bare", None]),
        ([AT_A, AT_B], BARE | {"OPENAI_API_KEY": "o", "OPENAI_BASE_URL": A}, ["o", None]),
        ([AT_A, AT_B], {"FRLM_API_KEYS": f"{A}=a== ,\n{B}/v1/=b"}, ["a==", "b"]),
        ([AT_A, AT_B], BARE | {"FRLM_API_KEYS": f"{A}=a"}, ["a", None]),
        (["openai:m@http://127.0.0.1:11/v1"], {"FRLM_API_KEYS": f"{A}=a"}, [None]),
        (["openai:m@http://a.invalid:443"], {"FRLM_API_KEYS": "https://a.invalid=a"}, [None]),
        (
            [f"openai:m@{A}/{path}/v1" for path in ("x", "xy")],
            {"FRLM_API_KEYS": f"{A}/x=x {A}=a"},
            ["x", "a"],
        ),
        (
            ["anthropic:m", "anthropic:m@https://api.anthropic.com", "openai:m", AT_A],
            {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": A},
            ["k", None, None, None],
        ),
    ],
)
def test_which_server_gets_which_key(specs, environ, sent):
    specs = [*map(parse_spec, specs)]
    # A service gets a part of the environment, which must come to the same.
    for variables in (environ, carried_variables(specs, environ)):
        keys = [choose_key(spec, specs, variables) for spec in specs]
        assert [key and key.secret for key in keys] == sent


@pytest.mark.parametrize("value", ["sk-secret", "box:8000=sk-secret", f"{A}= sk-secret"])
def test_a_bad_list_of_keys_is_named_and_not_shown(value):
    with pytest.raises(UsageError, match="entry 1 of FRLM_API_KEYS") as raised:
        choose_key(parse_spec(AT_A), (), {"FRLM_API_KEYS": value})
    assert "sk-secret" not in str(raised.value)


def test_a_service_copies_only_its_own_servers_keys_and_prints_none():
    variables = carried_variables([parse_spec(AT_A)], BARE | {"FRLM_API_KEYS": f"{A}=a {B}=b"})
    assert variables == {"FRLM_API_KEYS": f"{A}=a"}
    spec = "openai:m@http://me:sk-secret@127.0.0.1:3/v1"
    variables["FRLM_MODEL"] = f"{AT_A},{spec}"
    shown = Service("worker", Path(), ("--root", spec), Path(), Path(), variables).without_secrets()
    assert shown.variables["FRLM_API_KEYS"] == "[hidden]" and "sk-secret" not in repr(shown)


def test_with_two_servers_a_bare_key_goes_to_neither_and_the_advice_works(machine, heard):
    with model_server(api_key="sk-one") as one, model_server() as two:
        machine.env["FRLM_API_KEY"] = "sk-one"
        models = ("--model", two.spec("two"), "--root", one.spec("one"))
        advice = f"set FRLM_API_KEYS='{one.url}=KEY'"
        assert advice in machine("run", "both.py", *models).stderr
        assert advice in machine("doctor", *models).stdout
        assert b"sk-one" not in heard[one.port]

        machine.env["FRLM_API_KEYS"] = f"{one.url}=sk-one"
        assert machine.json("run", "both.py", *models)["answer"] == ["hi", "hi"]
    assert b"sk-one" not in heard[two.port]


def test_a_worker_with_two_servers_gives_each_its_own_key(machine, heard):
    machine.conductor()
    with model_server(api_key="sk-one") as one, model_server(api_key="sk-two") as two:
        machine.env["FRLM_API_KEYS"] = f"{one.url}=sk-one {two.url}=sk-two"
        worker = machine.worker("--model", one.spec("one"), "--model", two.spec("two"))
        assert machine.json("run", "both.py")["answer"] == ["hi", "hi"]
    assert b"sk-two" not in heard[one.port] and b"sk-one" not in heard[two.port]
    assert "sk-" not in worker.err


def test_a_key_follows_no_redirect_and_enters_no_sandbox_or_journal(machine):
    machine.env["FRLM_API_KEY"] = "sk-secret"
    machine.write("env.py", "import os\nprint(os.environ)\nllm_query(str(os.environ))")
    with model_server() as other:
        moved = Answer(status=307, body="sk-secret", headers={"location": other.url})
        with model_server(lambda request: moved, api_key="sk-secret") as server:
            done = machine("run", "env.py", "--model", server.spec())
    assert "307" in done.stderr and not other.connections
    assert "TMPDIR" in server.requests[0].prompt
    assert "sk-secret" not in done.stderr + server.requests[0].prompt
    assert b"sk-secret" not in stored(machine.home)


@pytest.mark.parametrize("url", ["http://me:sk-secret@{}", "http://{}?key=sk-secret"])
def test_a_secret_in_a_url_is_not_recorded(machine, url):
    with model_server() as server:
        spec = "openai:m@" + url.format(server.url.removeprefix("http://"))
        stopped = machine.json("run", "twice.py", "--model", spec, "--max-calls", 1, status=1)
        resume = ("resume", stopped["run"], "--max-calls", 9)
        assert "give the whole spec again" in machine(*resume).stderr
        assert machine.json(*resume, "--model", spec)["answer"] == ["a", "b"]
    assert b"sk-secret" not in stored(machine.home)


def test_a_runs_bare_key_does_not_follow_it_to_another_server(machine, heard):
    machine.env["FRLM_API_KEY"] = "sk-one"
    with model_server(api_key="sk-one") as one, model_server() as two:
        start = ("run", "twice.py", "--no-cache", "--model", one.spec(), "--max-calls", 1)
        for models in ((), ("--model", two.spec())):
            run = machine.json(*start, status=1)["run"]
            assert machine.json("resume", run, "--max-calls", 9, *models)["answer"] == ["a", "b"]
    assert b"sk-one" not in heard[two.port]


@pytest.mark.slow
def test_the_owners_key_does_not_go_to_the_server_of_a_clients_run(machine, heard):
    machine.conductor()
    machine.env["FRLM_API_KEY"] = "sk-owner"
    with Machine(machine.folder / "guest") as guest, model_server() as server:
        assert guest("join", machine.invite("--role", "client")).returncode == 0
        run = guest.json("run", "../one.py", "--model", server.spec())["run"]
        assert "only the client that started" in machine("resume", run).stderr
        assert machine.json("trace", "replay", run, "--program", "one.py")["answer"] == "hi"
    assert b"sk-owner" not in heard[server.port]


def stored(home):
    return b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())


def readable_by_others(folder):
    """The files that hold something, and that another user could reach and open."""
    for path in folder.iterdir():
        if path.stat().st_mode & 0o077:
            if path.is_dir():
                yield from readable_by_others(path)
            elif path.stat().st_size:
                yield path.name


def test_a_home_that_holds_other_files_shows_only_those(machine):
    machine.write("home/notes.txt", "The user's own.")
    machine.write("home/frlm.toml", "slots = 2")
    for path in (machine.home, *machine.home.iterdir()):
        path.chmod(0o755)
    machine.write("big.txt", "A line about the outage.\n" * 50_000)
    machine.write("page.html", "<html><body><p>An outage</p></body></html>")
    machine.write("find.py", "FINAL(len(select_fragments('outage')))")
    with model_server() as server:
        machine.conductor("--model", server.spec())
        assert machine.json("run", "find.py", "big.txt", "page.html")["answer"]
        assert (machine.home / "journal.db-wal").stat().st_size
        assert list(readable_by_others(machine.home)) == ["notes.txt"]
    assert stat.S_IMODE(machine.home.stat().st_mode) == 0o755


async def test_an_earlier_releases_files_are_closed_and_doctor_checks_them(tmp_path):
    home = Home(tmp_path)
    names = "journal.db journal.db-wal journal.db-shm search-1.db search-1.vectors frlm.toml"
    names += " conductor.json provider-0123456789abcdef.db blobs/0 extracted/0 running/0.news"
    for name in (*names.split(), "keys/joined.json", "journal.md", "search-results.db"):
        (tmp_path / name).write_text("text")
    for path in (tmp_path, *tmp_path.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    subject = checks.Subject(home, Options(), print)
    with pytest.raises(checks.Fault, match=r"rights to .*journal\.db-wal"):
        await checks.keys(subject)

    Home(tmp_path)
    assert sorted(readable_by_others(tmp_path)) == ["journal.md", "search-results.db"]
    assert "only their owner" in await checks.keys(subject)


def test_a_node_takes_its_invite_from_a_variable_and_a_printed_unit_hides_it(machine):
    machine.conductor()
    code = machine.invite()
    printed = machine("service", "install", "--print", code)
    assert "worker" in printed.stdout
    assert code not in printed.stdout
    machine.env["FRLM_INVITE"] = code
    machine.start("worker", "--tool", "python").wait_for("has joined")
