"""The real `frlm` command, in real processes, under a home of the test's own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

FRLM = str(Path(sys.executable).with_name("frlm"))
WAIT_S = 60
_KEPT = ("FRLM_MODEL_CACHE",)
_DROPPED = ("FRLM_", "OPENAI_", "ANTHROPIC_", "OLLAMA_", "OTEL_")


def wait_until(condition, what="the condition", timeout_s=WAIT_S):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return value


class Process(subprocess.Popen):
    """A command in the background, with its output in files."""

    def __init__(self, command, log, **options):
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, **options)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.err or self.poll() is not None, repr(text))
        assert text in self.err, self.err
        return self

    def json(self, timeout_s=WAIT_S):
        self.wait(timeout_s)
        assert self.out, self.err
        return json.loads(self.out)


class Machine:
    """One FRLM_HOME and a working folder. Leaving the block ends every process that it started."""

    def __init__(self, folder, frlm=FRLM):
        self.folder, self.frlm = Path(folder), frlm
        self.folder.mkdir(parents=True, exist_ok=True)
        self.home = self.folder / "home"
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT or not name.startswith(_DROPPED)
        }
        self.env["FRLM_HOME"] = str(self.home)
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.send_signal(signal.SIGCONT)
            process.terminate()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()
            process.wait()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    def __call__(self, *arguments, timeout_s=WAIT_S, **options):
        return subprocess.run(
            [self.frlm, *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=timeout_s,
            **({} if "input" in options else {"stdin": subprocess.DEVNULL}),
            **options,
        )

    def json(self, *arguments, status=0, **options):
        done = self(*arguments, "--json", **options)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    def start(self, *arguments, prefix=()):
        return self._spawn([*prefix, self.frlm, *arguments], self.folder)

    def start_module(self, module, *arguments):
        """One of the tests' or the benchmarks' own."""
        return self._spawn([sys.executable, "-m", module, *arguments], Path(__file__).parents[2])

    def _spawn(self, command, folder):
        log = self.folder / f"process-{len(self._processes)}"
        self._processes.append(Process(list(map(str, command)), log, cwd=folder, env=self.env))
        return self._processes[-1]

    def conductor(self, *arguments):
        """Listens on a free port, or on the same one again after a restart."""
        first = () if (self.home / "conductor.json").exists() else ("--listen", "127.0.0.1:0")
        return self.start("conductor", *first, *arguments).wait_for("listening on")

    def invite(self, *arguments):
        done = self("invite", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def worker(self, *arguments, code=None):
        return self.start("worker", code or self.invite(), *arguments).wait_for("has joined")
