"""What every kind of sandbox must do. Each guard is aimed at something that its test made."""

import os
import socket
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
import trio

from frlm_protocol.errors import SandboxError
from frlm_protocol.sessions import MAX_SESSION_FRAME_BYTES
from frlm_worker.sandbox.process import open_sandboxes
from frlm_worker.sandbox.sandbox import SandboxEnded
from tests.support.cells import open_session
from tests.support.pods import microvm, open_test_pods


def open_e2b():
    from frlm_worker.e2b.sandboxes import open_e2b

    return open_e2b(memory_bytes=2**30)


KINDS = {
    "process": partial(open_sandboxes, memory_bytes=2**30),
    "firecracker": open_test_pods,
    "e2b": open_e2b,
}
MARKS = {"firecracker": microvm, "e2b": pytest.mark.slow}

# The others have none of their host's files. Their context comes over their channel.
with_host_files = pytest.mark.parametrize("kind", ["process"], indirect=True)


@pytest.fixture(params=[pytest.param(kind, marks=MARKS.get(kind, ())) for kind in KINDS])
def kind(request):
    if request.param == "e2b":
        request.getfixturevalue("e2b")
    return request.param


@pytest.fixture
async def sandboxes(kind, monkeypatch):
    monkeypatch.setenv("A_TEST_SECRET", "hunter2")
    async with KINDS[kind]() as sandboxes:
        yield sandboxes


async def assert_refused(session, *statements):
    await session.output("import fcntl, mmap, os, resource, socket, subprocess, warnings")
    await session.output("warnings.simplefilter('ignore')")  # 3.12 warns even of a refused fork
    for statement in statements:
        code = f"try: {statement}\nexcept OSError: print('refused')"
        assert await session.output(code) == "refused", statement


async def test_a_program_has_its_libraries_threads_and_time_zones(sandboxes):
    async with open_session(sandboxes) as session:
        output = await session.output("""
            import asyncio, datetime, hashlib, mimetypes, sqlite3, zlib, zoneinfo
            from concurrent.futures import ThreadPoolExecutor
            import numpy, pandas, regex
            mimetypes.init()
            asyncio.run(asyncio.sleep(0))
            sqlite3.connect("notes.db").execute("create table notes (text)")
            with ThreadPoolExecutor(16) as pool:
                pandas.DataFrame({"n": pool.map(abs, range(100))}).to_csv("n.csv")
            print(pandas.read_csv("n.csv").n.sum(), numpy.linalg.det(numpy.eye(3)))
            print(regex.findall(r"\\p{Greek}+", "a λόγος"))
            print(datetime.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")).tzname())
        """)
    assert output.splitlines() == ["4950 1.0", "['λόγος']", "CEST"]


@pytest.mark.slow
async def test_a_program_has_scipy_and_scikit_learn(sandboxes):
    async with open_session(sandboxes) as session:
        if session.sandbox.kind == "process" and not find_spec("sklearn"):
            pytest.skip("scikit-learn is not installed")
        output = await session.output("""
            from scipy import stats
            from sklearn.cluster import KMeans
            labels = KMeans(2).fit_predict([[0], [1], [10], [11]])
            print(stats.norm.cdf(0), labels[0] == labels[1] != labels[2])
        """)
    assert output == "0.5 True"


@with_host_files
async def test_a_readable_file_can_be_mapped_though_larger_than_memory(sandboxes, tmp_path):
    path = tmp_path / 'a "large" fïle'
    path.write_text("start")
    os.truncate(path, 10 * 2**30)
    async with open_session(sandboxes, [path]) as session:
        output = await session.output(f"""
            import mmap
            file = open({str(path)!r}, "rb")
            print(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)[:5])
        """)
    assert output == "b'start'"


@with_host_files
async def test_no_other_file_can_be_read_and_none_changed(sandboxes, tmp_path):
    given, other = tmp_path / "given", tmp_path / "other"
    given.write_text("given")
    other.write_text("other")
    before = given.stat()
    async with open_session(sandboxes, [given]) as session:
        await session.output(f"given, other = {str(given)!r}, {str(other)!r}")
        await assert_refused(
            session,
            "open(other)",
            "os.listdir(os.path.dirname(given))",
            "open(other + '-new', 'w')",
            "open(given, 'a')",
            "os.open(given, os.O_RDONLY | os.O_TRUNC)",
            "os.open(other, os.O_ACCMODE | os.O_TRUNC)",
            "os.truncate(given, 0)",
            "os.chmod(given, 0o777)",
            "os.fchmod(os.open(given, os.O_RDONLY), 0o777)",
            "os.utime(given, (0, 0))",
            "os.remove(given)",
            "os.rename(other, 'mine')",
            "os.link(other, 'mine')",
            "os.symlink(other, 'mine'); open('mine')",
            f"open({__file__!r})",  # on sys.path, in an editable install
        )
    assert (given.stat().st_ctime_ns, other.read_text()) == (before.st_ctime_ns, "other")


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX], ids=["ip", "unix"])
async def test_no_listener_can_be_reached(sandboxes, family, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    async with open_session(sandboxes) as session:
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            with socket.socket(family, kind) as listener:
                listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"{folder}/{kind}")
                if kind == socket.SOCK_STREAM:
                    listener.listen()
                address = listener.getsockname()
                await assert_refused(
                    session,
                    f"socket.socket({family}, {kind}).connect({address!r})",
                    f"socket.socketpair({family}, {kind})[0].sendto(b'x', {address!r})",
                )


async def test_no_process_can_be_started_signalled_or_read(sandboxes):
    other = await trio.lowlevel.open_process(["cat"], stdin=subprocess.PIPE, env={"A": "b"})
    async with other.stdin, open_session(sandboxes) as session:
        await assert_refused(
            session,
            "os.fork() or os._exit(0)",
            f"subprocess.run([{sys.executable!r}, '-V'])",
            f"os.execv({sys.executable!r}, ['python', '-V'])",
            f"os.kill({other.pid}, 15)",
            f"fcntl.fcntl(socket.socketpair()[0], fcntl.F_SETOWN, {other.pid})",
            f"os.setpriority(os.PRIO_PROCESS, {other.pid}, 5)",
            f"open('/proc/{other.pid}/environ')",
            f"open('/proc/{other.pid}/mem')",
        )
        seize = f"import ctypes; print(ctypes.CDLL(None).ptrace(0x4206, {other.pid}, 0, 0))"
        assert await session.output(seize) == "-1"
    assert await other.wait() == 0


async def test_the_environment_is_clean_and_the_same_each_time(sandboxes):
    async with open_session(sandboxes) as one, open_session(sandboxes) as two:
        assert "hunter2" not in await one.output("import os; print(os.environ)")
        code = "import sys; print(sys.flags.hash_randomization, sys.flags.utf8_mode, hash('a'))"
        assert await one.output(code) == await two.output(code)
        assert (await one.output(code)).startswith("0 1 ")


async def test_scratch_is_private_and_its_files_are_bounded(sandboxes):
    async with open_session(sandboxes) as one, open_session(sandboxes) as two:
        folder = await one.output("""
            import os, tempfile
            open("note", "w").close()
            assert os.path.samefile(".", os.path.expanduser("~"))
            assert os.path.samefile(".", tempfile.gettempdir())
            print(os.getcwd())
        """)
        await assert_refused(two, f"open({str(Path(folder, 'note'))!r})")
        await assert_refused(one, "open('note', 'w').truncate(2**31)")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a watchdog ends the sandbox")
async def test_a_memory_hog_gets_memory_error_and_cannot_lift_the_limit(sandboxes):
    async with open_session(sandboxes) as session:
        assert "MemoryError" in (await session.run("bytearray(2**31)")).error
        await assert_refused(
            session,
            "mmap.mmap(-1, 2**31)",
            *["os.memfd_create('m')"] * hasattr(os, "memfd_create"),  # conda's Python has none
            "resource.prlimit(0, resource.RLIMIT_DATA, (2**29, 2**29))",
        )
        assert (await session.run("resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))")).error


async def test_an_endless_loop_ends_only_its_cell(sandboxes):
    async with open_session(sandboxes, cell_timeout_s=1) as session:
        assert "--cell-timeout" in (await session.run("kept = 7\nwhile True: pass")).error
        assert await session.output("print(kept)") == "7"


async def test_a_cell_that_cannot_be_interrupted_ends_its_sandbox(sandboxes):
    async def run(code):
        async with open_session(sandboxes, cell_timeout_s=0.2) as session:
            with pytest.raises(SandboxEnded, match="--cell-timeout"):
                await session.run(code)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, "sum(range(10**15))")
        nursery.start_soon(
            run, "import time\nwhile True:\n try: time.sleep(99)\n except BaseException: pass"
        )


@pytest.mark.parametrize(
    ("code", "cause"),
    [("import ctypes; ctypes.string_at(0)", "crashed"), ("import os; os._exit(9)", "status 9")],
)
async def test_a_crash_is_explained_and_harms_no_other_sandbox(sandboxes, code, cause):
    async with open_session(sandboxes) as session, open_session(sandboxes) as other:
        for _ in range(2):
            with pytest.raises(SandboxEnded, match=cause):
                await session.run(code)
        assert await other.output("print(1)") == "1"


async def test_a_frame_past_the_limit_is_refused(sandboxes):
    async with open_session(sandboxes) as session:
        assert await session.output(f"print(len('{'x' * 2**21}'))") == str(2**21)
        with pytest.raises(SandboxEnded, match=f"{MAX_SESSION_FRAME_BYTES:,}"):
            await session.sandbox.send(bytes(MAX_SESSION_FRAME_BYTES + 1))


@pytest.mark.parametrize("name", ["missing", "."])
async def test_only_a_file_can_be_made_readable(sandboxes, tmp_path, name):
    with pytest.raises(SandboxError, match=tmp_path.name):
        async with sandboxes.start([str(tmp_path / name)], 1.0):
            pass


async def test_many_run_at_once(sandboxes, kind):
    outputs, all_answered = set(), trio.Event()
    many = 4 if kind == "e2b" else 32  # the stand-in starts two interpreters for each

    async def run(number):
        async with open_session(sandboxes) as session:
            outputs.add(await session.output(f"print({number})"))
            if len(outputs) == many:
                all_answered.set()
            await all_answered.wait()

    async with trio.open_nursery() as nursery:
        for number in range(many):
            nursery.start_soon(run, number)
    assert outputs == {str(number) for number in range(many)}
