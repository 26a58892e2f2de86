"""What is particular to sandboxes that are processes: their lifetime, and what they inherit."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trio

from frlm_protocol.errors import SandboxError
from frlm_worker.sandbox import process
from frlm_worker.sandbox.process import open_sandboxes
from frlm_worker.sandbox.sandbox import SandboxEnded, SandboxLost
from tests.support.cells import open_session

WHEREABOUTS = "import os; print(os.getppid(), os.getpid(), os.getcwd())"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="tests a Linux mechanism")


def is_gone(whereabouts):
    _, pid, folder = whereabouts.split(maxsplit=2)
    with suppress(psutil.NoSuchProcess):
        if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
            return False
    return not Path(folder).exists()


async def wait_until_gone(whereabouts):
    with trio.fail_after(20):
        while not is_gone(whereabouts):
            await trio.sleep(0.01)


async def test_leaving_removes_the_process_and_whatever_it_wrote():
    async with open_sandboxes() as sandboxes:
        with trio.CancelScope() as scope:
            async with open_session(sandboxes) as session:
                whereabouts = await session.output(WHEREABOUTS)
                await session.output("os.makedirs('a/b'); open('a/b/c', 'w').close()")
                scope.cancel()
                await trio.sleep_forever()
        assert is_gone(whereabouts)


async def test_nothing_outlives_a_killed_worker():
    script = f"""if True:
        import trio
        from frlm_worker.sandbox.process import open_sandboxes
        from tests.support.cells import open_session
        async def main():
            async with open_sandboxes() as sandboxes, open_session(sandboxes) as session:
                whereabouts = await session.output({WHEREABOUTS!r})
                await session.begin("sum(range(10**15))")
                print(whereabouts, flush=True)
                await trio.sleep_forever()
        trio.run(main)
    """
    worker = await trio.lowlevel.open_process(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]
    )
    async with worker.stdout:
        whereabouts = (await worker.stdout.receive_some()).decode().strip()
        assert not is_gone(whereabouts)
        worker.kill()
        await worker.wait()
    await wait_until_gone(whereabouts)


@linux_only
async def test_a_killed_zygote_takes_its_sandboxes_and_is_replaced():
    async with open_sandboxes() as sandboxes:
        async with open_session(sandboxes) as session:
            whereabouts = await session.output(WHEREABOUTS)
            os.kill(int(whereabouts.split()[0]), 9)
            with pytest.raises(SandboxLost, match="lost"):
                await session.sandbox.receive()
        await wait_until_gone(whereabouts)
        async with open_session(sandboxes) as session:
            assert await session.output("print(1)") == "1"


async def test_it_inherits_no_socket_terminal_or_module_of_the_users(tmp_path, monkeypatch):
    (tmp_path / "socket.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    async with (
        open_sandboxes() as sandboxes,
        open_session(sandboxes),
        open_session(sandboxes) as session,
    ):
        zygote, pid, _ = (await session.output(WHEREABOUTS)).split(maxsplit=2)
        assert os.getsid(0) not in (os.getsid(int(zygote)), os.getsid(int(pid)))
        sockets = await session.output("""
            import sys
            assert not {"trio", "numpy"} & set(sys.modules)
            import stat
            def is_socket(descriptor):
                try: return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
                except OSError: return False
            print(sum(map(is_socket, range(1024))))
        """)
    assert sockets == "1"


async def test_a_zygote_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setattr(process, "_BOOTSTRAP", "import a_missing_module")
    async with open_sandboxes() as sandboxes:
        for _ in range(2):
            with pytest.raises(SandboxError, match="a_missing_module"):
                async with open_session(sandboxes):
                    pass


@linux_only
async def test_without_landlock_only_the_flag_starts_a_program(monkeypatch, tmp_path):
    # A kernel without Landlock answers as it does for any call that it does not know.
    without = "import frlm_worker.sandbox.linux as linux; linux._CREATE_RULESET = 9999\nmain("
    monkeypatch.setattr(process, "_BOOTSTRAP", process._BOOTSTRAP.replace("main(", without))
    async with open_sandboxes() as sandboxes:
        with pytest.raises(SandboxError, match=r"Landlock.*--no-sandbox"):
            async with open_session(sandboxes):
                pass
    (tmp_path / "file").write_text("text")
    async with open_sandboxes(confined=False) as sandboxes, open_session(sandboxes) as session:
        assert await session.output(f"print(open({str(tmp_path / 'file')!r}).read())") == "text"


@pytest.mark.slow
async def test_a_thread_that_burns_cpu_after_its_cell_is_stopped(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 0.005)
    async with open_sandboxes() as sandboxes, open_session(sandboxes) as session:
        await session.output("import threading\ndef spin():\n while True: pass")
        await session.output("threading.Thread(target=spin, daemon=True).start()")
        with trio.fail_after(30), pytest.raises(SandboxEnded, match="--cell-timeout"):
            await session.sandbox.receive()


@linux_only
async def test_memory_that_the_rlimit_misses_ends_the_sandbox():
    async with (
        open_sandboxes(memory_bytes=128 * 2**20) as sandboxes,
        open_session(sandboxes) as session,
    ):
        with pytest.raises(SandboxEnded, match=r"out of memory.*128 MiB"):
            await session.run("""
                import ctypes, mmap, time
                kept = []
                for _ in range(16):
                    kept.append(mmap.mmap(-1, 2**24, mmap.MAP_PRIVATE))
                    start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(kept[-1])))
                    ctypes.memset(start, 1, 2**24)
                    ctypes.CDLL(None).mprotect(start, 2**24, mmap.PROT_READ)
                time.sleep(30)
            """)


async def test_an_overfull_scratch_folder_ends_the_sandbox():
    async with open_sandboxes() as sandboxes, open_session(sandboxes) as session:
        with pytest.raises(SandboxEnded, match="2,048 MiB"):
            await session.run("""
                import time
                for name in "abc":
                    open(name, "w").truncate(2**30)
                time.sleep(30)
            """)
