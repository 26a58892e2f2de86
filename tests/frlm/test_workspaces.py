"""`--workspace` and `shell`, through a real conductor and real namespaces."""

import io
import socket
import tarfile

import pytest

import frlm
from frlm.client import snapshots
from frlm_conductor.runs import workspace
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.workspaces import Command, Done, Piece
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store
from frlm_worker.sandbox.process import open_sandboxes
from tests.support.model_server import model_server
from tests.support.repositories import contents, git, needs_namespaces, repository
from tests.support.roots import cell, in_turn

pytestmark = needs_namespaces
slow = pytest.mark.slow

FILES = {
    "calc.py": b"def add(a, b):\n    return a - b\n",
    "test_calc.py": b"from calc import add\nassert add(1, 2) == 3\n",
    "dos \xe9.txt": b"one\r\ntwo\r\n",
    ".gitignore": b"build/\n",
}
# No command gives the same output or files twice.
RESUMED = """
    noted = shell("mkdir build; date +%N | tee build/stamp /tmp/stamp stamp; rm calc.py").stdout
    shell("chmod +x test_calc.py; ln -s stamp link; git add -A; git commit -qm second")
    if llm_query_batched(["a", "b"])[1]:
        later = shell("cat stamp link build/stamp /tmp/stamp; git log --format=%s; ls")
        FINAL([noted, later.stdout])
    FINAL([noted])
"""


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo", FILES)


async def test_a_root_mends_a_test_and_the_user_gets_a_patch_and_an_untouched_repository(
    local, repo
):
    (repo / "draft.txt").write_text("not yet committed\n")
    hook = repo / ".git/hooks/post-checkout"
    hook.write_text(f"#!/bin/sh\ntouch {repo}/hooked\n")
    hook.chmod(0o755)
    git(repo, "config", "core.fsmonitor", str(hook))
    before = contents(repo)
    mends = r"""
        shell("sed -i 's/a - b/a + b/' calc.py; sed -i s/two/2/ dos*; echo more >> draft.txt")
        shell(r"printf '\0\1' > new.bin; mkdir build; touch build/x; rm -rf .git")
        FINAL(shell("python test_calc.py").returncode)
    """
    replies = in_turn(cell("print(shell('python test_calc.py'))"), cell(mends))
    with model_server(replies) as root:
        async with local.connect() as client:
            result = await client.ask("Mend it", workspace=repo, root=root.spec("root"))
    assert (result.status, result.answer) == ("complete", 0)
    assert "shell(command" in root.requests[0].messages[0]["content"]
    assert "AssertionError\n[returncode 1]" in root.requests[1].messages[-1]["content"]
    assert contents(repo) == before

    git(repo, "config", "--unset", "core.fsmonitor")
    git(repo, "apply", given=result.files["workspace.patch"])
    assert b"a + b" in (repo / "calc.py").read_bytes()
    assert (repo / "dos \xe9.txt").read_bytes() == b"one\r\n2\r\n"
    assert (repo / "draft.txt").read_text() == "not yet committed\nmore\n"
    assert (repo / "new.bin").read_bytes() == b"\0\1"
    assert not (repo / "build").exists()


async def test_the_patch_loses_no_file_and_meets_none_that_stayed_behind(
    local, repo, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "git").mkdir()
    (tmp_path / "git/ignore").write_text("*.log")
    (repo / ".git/info/exclude").write_text(".coverage")
    (repo / "build").mkdir()
    for name in (".coverage", ".env", "run.log", "build/kept"):
        (repo / name).write_text("mine")
    (repo / ".gitattributes").write_text("*.c ident\n")
    (repo / "a.c").write_text("$Id: 1 $\n")
    git(repo, "add", "-f", "build/kept")
    git(repo, "commit", "-qm", "second")
    program = """
        shell("echo new | tee .coverage .env run.log; git mv build/kept build/moved; echo >> a.c")
        shell("git init new; git init new/inner; mkdir new/build; touch new/{a,inner/b,build/c}")
    """
    with model_server() as server:
        async with local.connect() as client:
            result = await client.run(local.program(program), workspace=repo, model=server.spec())
    before = contents(repo)
    git(repo, "--git-dir=/dev/null", "apply", given=result.files["workspace.patch"])
    changed = {path for path, _ in before.items() ^ contents(repo).items()}
    names = "a.c", "build/kept", "build/moved", "new/a", "new/inner/b"
    assert changed == {str(repo / name) for name in names}


async def test_a_command_cannot_keep_a_change_out_of_the_patch(local, repo):
    program = """
        shell("mkdir -p /.frlm/git/info; echo one > /.frlm/git/info/exclude; touch one")
        shell("echo two > /tmp/rules; git config --system core.excludesFile /tmp/rules; touch two")
    """
    with model_server() as server:
        async with local.connect() as client:
            result = await client.run(local.program(program), workspace=repo, model=server.spec())
    git(repo, "apply", given=result.files["workspace.patch"])
    assert git(repo, "status", "--short") == b"?? one\n?? two\n"


@pytest.mark.parametrize(("flags", "commits"), [([], b"1\n"), (["--sparse"], b"0\n")])
def test_a_partial_clone_is_copied_and_nothing_is_fetched(tmp_path, flags, commits):
    source = repository(tmp_path / "source", {"a": b"old", "lib/b": b"b"})
    (source / "a").write_text("new")
    git(source, "commit", "-qam", "second")
    git(source, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", *flags, source.as_uri(), "repo")
    before = contents(tmp_path / "repo")
    with Store(tmp_path / "home") as store:
        snapshot = snapshots.take_snapshot(tmp_path / "repo", Blobs(store))
        with tarfile.open(fileobj=io.BytesIO(Blobs(store).read(snapshot.blob))) as tar:
            tar.extractall(tmp_path / "copy", filter="data")
    assert (tmp_path / "copy/a").read_text() == "new"
    assert git(tmp_path / "copy", "rev-list", "--all", "--count") == commits
    assert contents(tmp_path / "repo") == before


@pytest.mark.parametrize("is_kept", [True, pytest.param(False, marks=slow)])
async def test_a_resume_has_the_files_and_a_replay_the_patch_though_commands_differ(
    local, repo, monkeypatch, is_kept
):
    if not is_kept:
        monkeypatch.setattr(workspace, "MAX_KEPT_BYTES", 0)
    with model_server() as server:
        async with local.connect() as client:
            given = {"workspace": repo, "model": server.spec(), "max_calls": 1}
            first = await client.run(local.program(RESUMED), **given)
            (repo / "later.txt").touch()
            resumed = await client.resume(first.run, max_calls=2)
            monkeypatch.setattr(workspace.Workspace, "open", None)
            replayed = await client.replay(first.run)
    (noted,), lines = first.answer, resumed.answer[1].splitlines()
    assert resumed.answer[0] == noted
    assert lines[: 4 if is_kept else 2] == noted.split() * (4 if is_kept else 2)
    listed = ["build", "dos \xe9.txt", "link", "stamp", "test_calc.py"]
    assert lines[4:] == ["second", "first", *listed]
    assert f"+{noted}".encode() in first.files["workspace.patch"]
    assert first.files == resumed.files == replayed.files
    assert replayed.answer == resumed.answer


@slow
async def test_a_run_whose_timeout_cut_a_command_off_replays_to_the_same_end(local, repo):
    program = local.program("shell('sleep 100')")
    with model_server() as server:
        async with local.connect() as client:
            result = await client.run(program, workspace=repo, model=server.spec(), timeout=3)
            replayed = await client.replay(result.run)
    assert replayed.error == result.error == "the run reached --timeout 3"


@slow
async def test_a_command_is_confined_and_bounded(local, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for commands")
    (outside := tmp_path / "outside.txt").write_text("private")
    key = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    with socket.create_server(("127.0.0.1", 0)) as listener, model_server() as server:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        commands = {
            "reads": f"cat {outside}",
            "changes": f"chmod 777 {outside} {repo}/calc.py",
            "installs": 'python -c "import os, trio; assert os.access(trio.__file__, os.W_OK)"',
            "connects": f'python -c "{connect}"',
            "variables": "env",
            "imports": "mkdir src; echo 'print(7)' > src/trio.py; python -m trio; rm -r src",
            "serves": "python -c 'import socket as s; "
            'l = s.create_server(("localhost", 0)); s.create_connection(l.getsockname())\'',
            "leaves": "setsid sleep 100 & echo left",
            "left": "ls -d /proc/[0-9]* | wc -l",
            "floods": "seq 1000000",
            "forks": "python -c 'import os\nfor _ in range(600): "
            'os.posix_spawn("/bin/sleep", ["sleep", "99"], {})\'',
            "writes": "echo kept > kept",
            "breaks": "echo lost > kept; head -c 20000000 /dev/urandom > large",
            "after": "cat kept; ls large",
            "prints a key": f"echo token = {key}",
        }
        program = f"""
            done = {{name: shell(command) for name, command in {commands!r}.items()}}
            done["waits"] = shell("echo started; sleep 100", timeout=2)
            FINAL({{name: list(vars(each).values()) for name, each in done.items()}})
        """
        async with local.connect() as client:
            result = await client.run(local.program(program), workspace=repo, model=server.spec())
    done = result.answer
    assert "No such file" in done["reads"][2]
    assert done["changes"][2].count("No such file") == 2
    assert "AssertionError" in done["installs"][2]
    assert "ConnectionRefusedError" in done["connects"][2]
    assert "PATH=" in done["variables"][1]
    assert "not for commands" not in done["variables"][1]
    assert done["imports"][1] == "7\n"
    assert done["serves"][0] == 0
    assert done["leaves"] == [0, "left\n", ""]
    assert int(done["left"][1]) <= 4
    assert done["floods"][1].startswith("1\n")
    assert done["floods"][1].endswith("\n1000000\n")
    assert "[5,840,320 bytes are left out here]" in done["floods"][1]
    assert "BlockingIOError" in done["forks"][2]
    assert done["breaks"][0] == 137
    assert "undone" in done["breaks"][2]
    assert done["after"][:2] == [2, "kept\n"]
    assert done["prints a key"][1].startswith("token = ")
    assert key not in done["prints a key"][1]
    assert done["waits"][:2] == [124, "started\n"]


@slow
async def test_a_child_starts_from_its_parents_files_and_a_follow_up_keeps_them(local, repo):
    def reply(request):
        text = str(request.messages[1:])
        if "Second question" in text:
            return cell("FINAL(shell('cat who').stdout)")
        if "Parent" not in text:
            return cell("FINAL(shell('cat who; echo child > who').stdout)")
        return cell("""
            shell("date +%N > who")
            FINAL([rlm_query("Who?"), shell("cat who").stdout])
        """)

    with model_server(reply) as root:
        async with local.connect() as client:
            result = await client.ask("Parent", workspace=repo, root=root.spec("root"))
            replayed = await client.replay(result.run)
            later = await client.ask("Second question", follows=result.run)
    assert result.answer == [later.answer] * 2
    assert later.answer.strip().isdigit()
    assert replayed.files == result.files
    (child,) = [patch for name, patch in result.files.items() if name.startswith("children/")]
    assert b"+child" in child
    assert b"+child" not in result.files["workspace.patch"]
    assert later.files == {"workspace.patch": result.files["workspace.patch"]}


@slow
async def test_look_ahead_runs_no_command(local, repo, monkeypatch):
    ran, execute = [], workspace.Workspace._execute

    async def noting(self, command):
        ran.append(command.text)
        return await execute(self, command)

    monkeypatch.setattr(workspace.Workspace, "_execute", noting)
    program = """
        for number in range(6):
            llm_query(f"ask {number}")
            shell(f"echo {number} >> log")
        FINAL(shell("cat log").stdout.split())
    """
    with model_server() as server:
        async with local.connect() as client:
            given = {"workspace": repo, "model": server.spec(), "look_ahead": True}
            result = await client.run(local.program(program), **given)
    assert result.answer == list("012345")
    assert ran == [*(f"echo {number} >> log" for number in range(6)), "cat log"]


async def test_what_cannot_be_a_workspace_is_refused(local, repo, tmp_path, monkeypatch):
    (repo / "part").mkdir()
    program = local.program("shell('true')")
    with model_server() as server:
        async with local.connect() as client:
            assert "--workspace" in (await client.run(program, model=server.spec())).error
            with pytest.raises(frlm.UsageError, match="needs a --root"):
                await client.ask("Why?", workspace=repo, model=server.spec())
            monkeypatch.setattr(snapshots, "MAX_SNAPSHOT_BYTES", 10)
            for path, why in [
                (repo / "calc.py", "is none"),
                (tmp_path, "not a git repository"),
                (repo / "part", "is a part of"),
                (repo, "at most"),
            ]:
                with pytest.raises(frlm.UsageError, match=why):
                    await client.run(program, workspace=path, model=server.spec())


def test_a_snapshot_holds_no_secret_or_outside_file(tmp_path):
    repo = repository(tmp_path / "repo", {**FILES, "lib/a": b"a"})
    repository(repo / "nested", {"b": b"b"})
    git(repo, "remote", "add", "origin", "https://user:hunter2@example.com/x")
    (repo / ".env").write_text("PASSWORD=hunter2")
    (repo / "build").mkdir()
    (repo / "build/out").write_text("hunter2")
    (repo / "lib").rename(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/a").write_text("hunter2")
    (repo / "lib").symlink_to(tmp_path / "elsewhere")
    with Store(tmp_path / "home") as store:
        snapshot = snapshots.take_snapshot(repo, blobs := Blobs(store))
        assert snapshots.take_snapshot(repo, blobs) == snapshot
        data = blobs.path(snapshot.blob).read_bytes()
        with tarfile.open(blobs.path(snapshot.blob)) as tar:
            names = {name for name in tar.getnames() if not name.startswith(".git/")}
    assert names == {*FILES, "lib", "nested/b"}
    assert b"hunter2" not in data
    assert str(repo).encode() not in data


@slow
async def test_the_memory_of_a_commands_processes_is_bounded_together(repo, tmp_path):
    hog = "python -c 'import time; held = b\"x\" * 150 * 2**20; time.sleep(99)'"
    with Store(tmp_path / "home") as store:
        archive = Blobs(store).read(snapshots.take_snapshot(repo, Blobs(store)).blob)
    async with open_sandboxes(memory_bytes=2**28) as sandboxes, sandboxes.start_workspace() as copy:
        for order in (Piece(archive), Piece(b""), Command(f"{hog} & {hog}", 50)):
            await copy.send(encode(order))
            done = Decoder(Done).decode(await copy.receive())
    assert (done.returncode, b"over 256 MiB" in done.stderr) == (137, True)
