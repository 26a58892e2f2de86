"""What a user can ask of a conductor."""

import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import IO, Any

import trio
from msgspec.structs import replace

from frlm import settings
from frlm.client.arguments import program_for, take_arguments, with_columns
from frlm.client.events import Event, Notice, OnEvent, Preparing, Started, ignore
from frlm.client.inputs import PathLike, built_in, read_context, read_program, upload
from frlm.client.orders import T, exchange, follow, open_line
from frlm.client.output import Copier, out_file
from frlm.client.swarm import Consent, join_swarm, take_consent
from frlm.home import Home
from frlm.nodes.access import Access
from frlm.nodes.outlines import embedded_outlines
from frlm.nodes.worker import open_models
from frlm.result import Result
from frlm.tables.outfile import OutFile
from frlm_conductor.contexts.context import Context
from frlm_protocol import control
from frlm_protocol.errors import FrlmError, ModelError, UsageError
from frlm_protocol.runs import Estimate, Options, Program, RunResult, RunSpec, RunSummary
from frlm_protocol.tasks import background
from frlm_traces.pins import Pin
from frlm_traces.store import Store
from frlm_validator import validator_agent
from frlm_worker.agent import Agent
from frlm_worker.models.specs import EMBEDDED, parse_spec

MAX_QUERY_BYTES = 8 * 2**20
_CANCEL_WAIT_S = 5
_SMALL_MODEL = (
    "This used the small embedded model, whose answers are estimates. A larger one will do "
    "better: name it with --model, as in --model openai:qwen3@http://127.0.0.1:8000/v1"
)


class Where(Enum):
    """Where the conductor is."""

    THIS_PROCESS = auto()
    THIS_HOME = auto()
    ELSEWHERE = auto()


class Client:
    """Get one from `connect`. Its methods may be called from many tasks at once.

    A `run` is an id, the start of one, or "last". `on_event` is told how a run is going.
    Cancelling a call that started or resumed a run cancels the run.
    """

    def __init__(self, home: Home, store: Store, access: Access, where: Where) -> None:
        self._home = home
        self._store = store
        self._access = access
        self._where = where

    async def ask(
        self, question: str, *paths: PathLike, program: str | None = None, **arguments: Any
    ) -> Result:
        """Answers a question: by the root loop if there is a root, else by a built-in program."""
        if not question.strip():
            raise UsageError("the question is empty")
        chosen = built_in(program) if program else None
        return await self._start(question, chosen, paths, **arguments)

    async def run(
        self, program: PathLike, *paths: PathLike, query: str = "", **arguments: Any
    ) -> Result:
        """Runs the user's own program."""
        return await self._start(query, read_program(Path(program)), paths, **arguments)

    async def estimate(
        self,
        query: str,
        *paths: PathLike,
        program: PathLike | None = None,
        on_event: OnEvent = ignore,
        **given: Any,
    ) -> Estimate:
        """What `ask` would take, or `run` if `program` is a `Path`. No model is called."""
        if isinstance(program, os.PathLike):
            chosen: Program | None = read_program(Path(program))
        else:
            chosen = built_in(program) if program else None
        given.pop("out", None)
        self._consent(given)  # a dry run publishes nothing
        spec = await self._specify(query, chosen, paths, on_event=on_event, **given)
        order = control.DryRun(secrets.token_hex(6), spec)
        async with self._own_worker(order.run, spec.options, on_event, dry=True):
            return (await self._order(order, control.Estimated)).estimate

    async def resume(
        self,
        run: str,
        *,
        retry_failed: bool = False,
        allow_paths: bool = False,
        out: PathLike | None = None,
        on_event: OnEvent = ignore,
        **given: object,
    ) -> Result:
        """Goes on from a run's journal, under its recorded options but for those given."""
        found = await self._order(control.Describe(run), control.Described)
        # Before this call's own worker joins, since it would take the place of the live one.
        if found.summary.status == "running":
            raise UsageError(f"run {run} is still going; follow it with `frlm attach {run}`")
        consent = self._consent(given)
        options = settings.override(found.options, given)
        if self._where is Where.THIS_PROCESS and not (options.model or options.root):
            raise UsageError(_no_model(found))
        order = control.Resume(found.summary.run, options, retry_failed, allow_paths)
        return await self._carry_out(order, options, out_file(out, found.files), on_event, consent)

    async def attach(
        self, run: str, *, out: PathLike | None = None, on_event: OnEvent = ignore
    ) -> Result:
        """Follows a run to its end."""
        return await self._watch(control.Attach, run, out, on_event)

    async def replay(
        self,
        run: str,
        *,
        allow_paths: bool = False,
        out: PathLike | None = None,
        on_event: OnEvent = ignore,
    ) -> Result:
        """Runs a run's code again, with its journal answering."""
        order = partial(control.Replay, allow_paths=allow_paths)
        return await self._watch(order, run, out, on_event)

    @asynccontextmanager
    async def replay_until(
        self, run: str, span: int, *, allow_paths: bool = False
    ) -> AsyncIterator[tuple[str, Callable[[str], Awaitable[control.Evaluated]]]]:
        """Stops a replay at a span. Gives where that is, and what runs code in its sandbox."""
        order = control.ReplayUntil(await self._id(run), span, allow_paths)
        async with open_line(self._access) as line:
            where = (await exchange(line, order, control.Done)).message
            yield where, lambda code: exchange(line, control.Evaluate(code), control.Evaluated)

    async def rerun(
        self,
        run: str,
        program: PathLike,
        *,
        allow_paths: bool = False,
        out: PathLike | None = None,
        on_event: OnEvent = ignore,
        **given: object,
    ) -> Result:
        """A new run of an edited program, which asks models only what `run` did not."""
        edited, consent = read_program(Path(program)), self._consent(given)
        found = await self._order(control.Describe(run), control.Described)
        options, file = settings.override(found.options, given), out_file(out, found.files)
        run_id, earlier = secrets.token_hex(6), found.summary.run
        order = control.Rerun(run_id, earlier, edited, options, allow_paths=allow_paths)
        if options.model or options.root or self._where is not Where.THIS_PROCESS:
            try:
                return await self._carry_out(order, options, file, on_event, consent)
            except ModelError as error:
                if given.get("model") or given.get("root"):
                    raise
                why = str(error)
        else:
            why = _no_model(found)
        on_event(Notice(f"No model was at hand, so only recorded calls could be answered: {why}"))
        order = replace(order, unserved=f"run {earlier} has no answer to this call, and: {why}")
        return await self._carry_out(order, Options(), file, on_event, consent)

    async def export(self, run: str, file: IO[bytes]) -> None:
        """Writes a run file, wherever the conductor is."""
        async with open_line(self._access) as line:
            await exchange(line, control.Export(await self._id(run)), control.Done)
            while piece := (await exchange(line, control.GetPiece(), control.Piece)).data:
                await trio.to_thread.run_sync(file.write, piece)

    async def cancel(self, run: str) -> RunSummary:
        """Stops a run, which can be resumed. One that has ended stays as it is."""
        run = await self._id(run)
        await self._order(control.Cancel(run), control.Done)
        return (await self._order(control.Describe(run), control.Described)).summary

    async def runs(self) -> list[RunSummary]:
        """The newest first."""
        return (await self._order(control.ListRuns(), control.Runs)).runs

    async def status(self) -> control.Status:
        return await self._order(control.GetStatus(), control.Status)

    async def revoke(self, target: str) -> str:
        """Revokes the invite that an operator's id, or a node's name or id, leads to."""
        return (await self._order(control.Revoke(target), control.Done)).message

    async def _start(
        self,
        query: str,
        program: Program | None,
        paths: Sequence[PathLike],
        *,
        out: PathLike | None = None,
        on_event: OnEvent = ignore,
        **given: Any,
    ) -> Result:
        file = out_file(out, paths)
        consent = self._consent(given)
        async with Pin(self._store) as pin:

            def heard(event: Event) -> None:
                if isinstance(event, Started):
                    pin.release()  # the run now names its texts
                on_event(event)

            spec = await self._specify(query, program, paths, on_event=on_event, **given)
            if file:
                file.refuse_inputs(spec.manifest.files())
            order = control.Start(secrets.token_hex(6), spec)
            return await self._carry_out(order, spec.options, file, heard, consent)

    def _consent(self, given: dict[str, Any]) -> Consent | None:
        listening = self._home.listening() if self._where is Where.THIS_HOME else None
        return take_consent(given, listening.relays if listening else ())

    async def _specify(
        self,
        query: str,
        program: Program | None,
        paths: Sequence[PathLike],
        *,
        text: str | None = None,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        encoding: str | None = None,
        on_event: OnEvent = ignore,
        **given: object,
    ) -> RunSpec:
        arguments = take_arguments(given)
        options = settings.resolve(self._home, given)
        for each in (*options.model, *filter(None, [options.root])):
            parse_spec(each)
        options.policy()
        program = program_for(arguments, program, has_root=bool(options.root))
        query = query.encode(errors="replace").decode()
        if len(query.encode()) > MAX_QUERY_BYTES:
            raise UsageError(f"a question is at most {MAX_QUERY_BYTES:,} bytes; put text in a file")
        read = partial(read_context, self._store, paths, text, include, exclude, encoding)
        manifest = await trio.to_thread.run_sync(read, abandon_on_cancel=True)
        arguments = with_columns(arguments, manifest)
        if self._where is Where.ELSEWHERE:
            async with open_line(self._access) as line:
                manifest = await upload(line, Context(manifest, self._store), on_event)
        if self._where is Where.THIS_PROCESS and not (options.model or options.root):
            options = replace(options, model=(EMBEDDED,))
        return RunSpec(query, manifest, options, program, built_in("qa"), arguments)

    @asynccontextmanager
    async def _own_worker(
        self, run: str, options: Options, on_event: OnEvent, *, dry: bool = False
    ) -> AsyncIterator[bool]:
        """`--model` and `--root` are served from this process, so that their keys stay here."""
        access = self._access
        outlines = embedded_outlines(options) if dry else []
        opening = open_models(options, lambda *step: on_event(Preparing(*step)))
        async with (
            nullcontext(outlines) if outlines else opening as models,
            background() as nursery,
        ):
            if models:
                agent = Agent(access.key, access.conductor, models, sandboxes=None)
                nursery.start_soon(access.stay, agent.serve, "worker", "local", run)
                checker = validator_agent(access.key, access.conductor, models, sandboxes=None)
                nursery.start_soon(access.stay, checker.serve, "validator", "local", run)
            yield bool(models)

    async def _carry_out(
        self,
        order: control.Start | control.Rerun | control.Resume,
        options: Options,
        out: OutFile | None,
        on_event: OnEvent,
        consent: Consent | None = None,
    ) -> Result:
        async with (
            self._own_worker(order.run, options, on_event) as has_models,
            join_swarm(consent, self._access, order.run, on_event),
        ):
            held_here = has_models or consent is not None
            try:
                result = await self._follow(order, out, on_event, held_here=held_here)
            except BaseException as error:
                if self._where is not Where.THIS_PROCESS and not isinstance(error, Exception):
                    with trio.move_on_after(_CANCEL_WAIT_S, shield=True), suppress(FrlmError):
                        await self._order(control.Cancel(order.run), control.Done)
                raise
        if EMBEDDED in options.model and result.usage.output_tokens:  # its tools write none
            on_event(Notice(_SMALL_MODEL))
        return Result.of(result)

    async def _watch(
        self,
        order: Callable[[str], control.Attach | control.Replay],
        run: str,
        out: PathLike | None,
        on_event: OnEvent,
    ) -> Result:
        found = await self._order(control.Describe(run), control.Described)
        file = out_file(out, found.files)
        return Result.of(await self._follow(order(found.summary.run), file, on_event))

    async def _follow(
        self,
        order: control.Following,
        out: OutFile | None,
        on_event: OnEvent,
        *,
        held_here: bool = False,
    ) -> RunResult:
        started = Started(order.run, held_here or out is not None)
        wait = partial(follow, self._access, order, started, on_event)
        if out is None:
            return await wait()
        return await Copier(self._access, order.run, out, on_event).beside(wait)

    async def _id(self, run: str) -> str:
        return (await self._order(control.Describe(run), control.Described)).summary.run

    async def _order(self, order: control.FromClient, expected: type[T]) -> T:
        async with open_line(self._access) as line:
            return await exchange(line, order, expected)


def _no_model(found: control.Described) -> str:
    why = "was imported, so its models are not dialled"
    if not found.imported:
        why = "used a conductor's workers"
    return f"run {found.summary.run} {why}; start `frlm conductor`, or name a --model"
