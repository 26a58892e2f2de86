"""A session's copy of the `--workspace`, and the commands that run in it.

The journal holds each command's output, and what it did to the files. So a replay runs nothing and
needs no copy. A copy is made only when a command must really run, and is first given those changes.
"""

import hashlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import trio
from trio.to_thread import run_sync as in_thread

from frlm_conductor.contexts.secrets.blanking import blanked
from frlm_conductor.nodes.hosts import HostedSandbox, SandboxDied
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.replay import Action, Diverged, JournalKeys, Mode, Step
from frlm_protocol.codec import Decoder, encode
from frlm_protocol.contexts import Document
from frlm_protocol.errors import FrlmError, SandboxError
from frlm_protocol.sessions import CHECKPOINT, Found, Shell
from frlm_protocol.workspaces import KILLED, Apply, Command, Done, Match, Order, Piece
from frlm_traces.blobs import Blobs
from frlm_traces.recording import Recording
from frlm_traces.spans import StoredSpan
from frlm_traces.tracing import Span

PATCH = "workspace.patch"
MAX_COMMANDS = 10_000
MAX_KEPT_BYTES = 64 * 2**20  # of one session's changes. Later commands run again in a new copy
_PIECE_BYTES = 8 * 2**20
_PATIENCE_S = 300.0  # for the workspace's own work, beside a command's
_DONE = Decoder(Done)

OpenCopy = Callable[[], AbstractAsyncContextManager[HostedSandbox]]


@dataclass(frozen=True)
class Files:
    """The state of a workspace: a snapshot, and what has been done to it."""

    snapshot: Document
    blobs: Blobs
    steps: tuple[Apply | Command, ...] = ()
    patch: bytes = b""
    digest: str = ""  # of the steps
    depth: int = 0  # how many steps had been taken when `patch` was made

    def after(self, command: Command, done: Done, depth: int) -> "Files":
        if done.patch is None:
            return self
        step = command if done.changes is None else Apply(done.changes)
        digest = hashlib.sha256(encode([self.digest, step, done.patch])).hexdigest()[:32]
        # A replay of a program with threads may come to the commands in another order.
        patch, depth = (done.patch, depth + 1) if depth >= self.depth else (self.patch, self.depth)
        return Files(self.snapshot, self.blobs, (*self.steps, step), patch, digest, depth)

    @property
    def kept_bytes(self) -> int:
        return sum(len(step.changes) for step in self.steps if isinstance(step, Apply))


class Workspace:
    def __init__(
        self, run: RunParts, files: Files, open_copy: OpenCopy, nursery: trio.Nursery
    ) -> None:
        self.files = files
        self._run = run
        self._open_copy = open_copy
        self._nursery = nursery
        self._copy: HostedSandbox | None = None  # if there is one, it holds `files`
        self._dropped = trio.Event()
        self._commands = 0

    async def answer(self, asked: Shell, keys: JournalKeys, cell: Span) -> Found:
        """Raises Diverged, SandboxError or SandboxLost."""
        run, key = self._run, keys.of_action(asked)
        if run.is_throwaway:
            raise FrlmError("look-ahead runs no command")
        self._commands += 1
        if self._commands > MAX_COMMANDS:
            return Found(0, error=f"a session runs at most {MAX_COMMANDS:,} commands")
        recorded = self._recorded(run.recording, key)
        action = run.decide(Step.LOOKUP, keys.path, key, recorded)
        if action is Action.BREAK:
            return Found(0, error=CHECKPOINT.message)
        limit_s = run.spec.options.cell_timeout
        command = Command(asked.command, min(asked.timeout_s or limit_s, limit_s))
        if recorded and run.recording:
            done = self._take(command, run.recording, recorded)
        elif action is Action.LIVE:
            done = await self._record(command, key, cell)
        else:
            raise Diverged(f"the journal has no answer to the command {asked.command!r:.200}")
        return Found(0, data=(b"%d" % done.returncode, done.stdout, done.stderr))

    def _recorded(self, recording: Recording | None, key: str) -> StoredSpan | None:
        """A command's result stands only for the files that it met, unless none may run again."""
        span, replay = recording and recording.at([key])[0], self._run.replay
        is_bound = replay.mode is Mode.REPLAY or replay.is_rebuilding
        if span and (is_bound or span.attributes["frlm.shell.files"] == self.files.digest):
            return span
        return None

    def _take(self, command: Command, recording: Recording, span: StoredSpan) -> Done:
        kept = {name: recording.payload(span, name) for name in span.payloads}
        output = span.attributes["process.exit.code"], kept["stdout"], kept["stderr"]
        done = Done(*output, kept.get("changes"), kept.get("patch"))
        if done.patch is not None:
            self._drop()
        self.files = self.files.after(command, done, span.attributes["frlm.shell.depth"])
        return done

    async def _record(self, command: Command, key: str, cell: Span) -> Done:
        run, before = self._run, self.files
        with cell.child("Env.Shell", {}) as span:
            span.payloads["command"] = command.text.encode()
            if run.earlier and (source := self._recorded(run.earlier, key)):
                span.event("Memory.CacheHit", {"frlm.source": source.key})
                done = self._take(command, run.earlier, source)
            else:
                span.show()
                run.replay.went_live = True
                done = await self._execute(command)
                self.files = before.after(command, done, before.depth)
            span.payloads.update(stdout=done.stdout, stderr=done.stderr)
            if done.patch is not None:
                span.payloads["patch"] = done.patch
            if done.changes:
                span.payloads["changes"] = done.changes
            span.set({"frlm.place": key, "process.exit.code": done.returncode})
            span.set({"frlm.shell.files": before.digest, "frlm.shell.depth": before.depth})
        await run.journal.durable()
        return done

    async def _execute(self, command: Command) -> Done:
        await self.open()
        try:
            done = await self._order(command)
        except SandboxDied as error:
            self._drop()
            note = f"[The command is undone, since it broke the workspace: {error}]\n"
            return Done(KILLED, stderr=note.encode())
        done.stdout = await in_thread(blanked, done.stdout)
        done.stderr = await in_thread(blanked, done.stderr)
        if self.files.kept_bytes + len(done.changes or b"") > MAX_KEPT_BYTES:
            done.changes = None
        return done

    async def open(self) -> None:
        """Makes the copy, if there is none. Raises SandboxError or SandboxLost."""
        if self._copy:
            return
        self._dropped = trio.Event()
        self._copy = await self._nursery.start(self._keep_copy, self._dropped)
        files, blob = self.files, self.files.snapshot.blob or ""
        try:
            for at in range(0, files.snapshot.size_bytes, _PIECE_BYTES):
                piece = await in_thread(files.blobs.read, blob, at, at + _PIECE_BYTES)
                await self._order(Piece(piece))
            for order in (Piece(b""), *files.steps):
                await self._order(order)
            if files.steps:
                await self._order(Match(files.patch))
        except SandboxDied as error:
            self._drop()
            raise SandboxError(f"The workspace cannot be made: {error}") from None

    async def _keep_copy(
        self, dropped: trio.Event, task_status: trio.TaskStatus[HostedSandbox]
    ) -> None:
        async with self._open_copy() as copy:
            task_status.started(copy)
            await dropped.wait()

    def _drop(self) -> None:
        self._copy = None
        self._dropped.set()

    async def _order(self, order: Order) -> Done:
        assert self._copy
        self._copy.post(order)
        done = Done(error="it stopped answering")
        with trio.move_on_after(_PATIENCE_S + getattr(order, "timeout_s", 0)):
            done = _DONE.decode(await self._copy.receive_frame())
        if done.error:
            raise SandboxDied(done.error)
        return done


def patch_name(path: str) -> str:
    """Among the run's results, for the session with that path."""
    return f"children/{hashlib.sha256(path.encode()).hexdigest()[:8]}.patch" if path else PATCH
