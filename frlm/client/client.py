"""What a user can ask of a conductor."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, Unpack, cast

import trio
from msgspec.structs import asdict, replace

from frlm import settings
from frlm.client.attending import carry_out, own_worker, watch
from frlm.client.events import Notice, OnEvent, ignore
from frlm.client.inputs import PathLike
from frlm.client.keywords import Options, Overrides
from frlm.client.lookups import lacks_pictures
from frlm.client.orders import Where, exchange, give, new_run_id, open_line
from frlm.client.output import out_file, without_output
from frlm.client.programs import is_name, named, read_program
from frlm.client.rows import Input, take_frames
from frlm.client.specifying import Specifier
from frlm.client.swarm import Consent, take_consent
from frlm.client.tools import Functions, describe_tools
from frlm.client.typed_answers import checker, spell_out_schema, typed
from frlm.frames import EmittedRows
from frlm.home import Home
from frlm.nodes.access import Access
from frlm.result import Result, with_rows
from frlm_protocol import control
from frlm_protocol.errors import LinkClosed, ModelError, UsageError
from frlm_protocol.runs import Estimate, Program, RunSummary
from frlm_protocol.runs import Options as RunOptions
from frlm_traces.store import Store


class Client:
    """Get one from `connect`. Its methods may be called from many tasks at once.

    A `run` is an id, the start of one, or "last". `on_event` is told how a run is going.
    Cancelling a call that started or resumed a run cancels the run. If `on_event` raises, the call
    ends with that exception, and a resident conductor goes on with the run.
    """

    def __init__(
        self,
        home: Home,
        store: Store,
        access: Access,
        where: Where,
        open_here: Callable[[], AbstractAsyncContextManager["Client"]] | None = None,
        *,
        keeps_rows: bool = False,
    ) -> None:
        self._open_here = open_here  # on a joined machine, a conductor in this process
        self._home = home
        self._access = access
        self._where = where
        self._specify = Specifier(home, store, access, where).specify
        self._carry_out = partial(carry_out, access, where, keep_rows=keeps_rows)
        self._is_detaching = False
        self._keeps_rows = keeps_rows

    def _skip_rows(self) -> None:
        """For fronts that never show `Result.rows`, which can take gigabytes."""
        self._carry_out = partial(self._carry_out, keep_rows=False)
        self._keeps_rows = False

    def _detach_runs(self) -> None:
        """For `--detach`: the runs that this client starts or resumes go on without it."""
        self._carry_out = partial(self._carry_out, detach=True)
        self._is_detaching = True

    async def ask(
        self,
        question: str,
        *paths: Input,
        program: str | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Answers a question: by the root loop if there is a root, else by a built-in program."""
        if not question.strip():
            raise UsageError("the question is empty; give one before the paths")
        schema, has_labels = options.get("schema"), options.get("labels") or options.get("gold")
        chosen = await named(self._access, program) if program else None
        if not (program in (None, "", "qa") and not has_labels and isinstance(schema, type)):
            return await self._start(question, chosen, paths, options)
        describe_tools(tools := options.get("tools") or ())
        options["tools"] = [*tools, checker(schema)]
        result = await self._start(question, chosen, paths, options)
        return with_rows(typed(result, schema), result._emitted)

    async def run(
        self,
        program: PathLike | Program,
        *paths: Input,
        query: str = "",
        **options: Unpack[Options],
    ) -> Result:
        """Runs the user's own file or folder, or else the published program of that name."""
        chosen = program if isinstance(program, Program) else await self._program(program)
        return await self._start(query, chosen, paths, options)

    async def estimate(
        self,
        query: str,
        *paths: Input,
        program: PathLike | None = None,
        **options: Unpack[Options],
    ) -> Estimate:
        """What `ask` would take, or `run` if `program` is a `Path`. No model is called."""
        if isinstance(program, os.PathLike):
            chosen: Program | None = read_program(Path(program))
        else:
            chosen = await named(self._access, program) if program else None
        return await self._estimate(query, chosen, paths, options)

    async def _estimate(
        self, query: str, program: Program | None, paths: Sequence[Input], options: Options
    ) -> Estimate:
        if open_here := await self._stand_in(options):
            async with open_here() as here:
                return await here._estimate(query, program, paths, options)
        options.pop("overwrite", None)
        options.pop("out", None)
        if options.pop("tools", None):
            raise UsageError("an estimate calls no tool, so it takes no tools=")
        spell_out_schema(options)
        files, _ = await take_frames(paths, options)
        earlier = await self._follow(options, files)
        on_event, given = options.pop("on_event", None) or ignore, dict(options)
        self._check_not_down(given.get("model"))
        self._consent(given)  # a dry run publishes nothing
        run = new_run_id()
        async with (
            self._specify(run, query, program, files, given, on_event) as spec,
            own_worker(self._access, run, spec.options, on_event, dry=True),
        ):
            order = control.DryRun(run, replace(spec, follows=earlier and earlier.summary.run))
            return (await give(self._access, order, control.Estimated)).estimate

    async def resume(
        self,
        run: str,
        *,
        retry_failed: bool = False,
        tools: Functions = (),
        allow_paths: bool = False,
        out: PathLike | None = None,
        overwrite: bool | None = None,
        on_event: OnEvent = ignore,
        **overrides: Unpack[Overrides],
    ) -> Result:
        """Goes on from a run's journal, under its recorded options but for those given."""
        found = await self._describe(run)
        # Before this call's own worker joins, since it would take the place of the live one.
        if found.summary.status == "running":
            raise UsageError(f"run {run} is still going; follow it with `frlm attach {run}`")
        describe_tools(tools)
        given = dict(overrides)
        consent = self._consent(given)
        options = settings.override(found.options, given)
        if self._where is Where.THIS_PROCESS and not (options.model or options.root):
            self._check_not_down(None)
            raise UsageError(_no_model(found))
        order = control.Resume(found.summary.run, options, retry_failed, allow_paths)
        with out_file(out, self._home, found.files, overwrite=overwrite) as file:
            return await self._carry_out(
                order, options, file, on_event, consent, earlier=found.options, tools=tools
            )

    async def attach(
        self,
        run: str,
        *,
        out: PathLike | None = None,
        overwrite: bool | None = None,
        on_event: OnEvent = ignore,
    ) -> Result:
        """Follows a run to its end."""
        return await self._watch(control.Attach, run, out, overwrite, on_event)

    async def replay(
        self,
        run: str,
        *,
        allow_paths: bool = False,
        out: PathLike | None = None,
        overwrite: bool | None = None,
        on_event: OnEvent = ignore,
    ) -> Result:
        """Runs a run's code again, with its journal answering."""
        order = partial(control.Replay, allow_paths=allow_paths)
        return await self._watch(order, run, out, overwrite, on_event)

    async def rerun(
        self,
        run: str,
        program: PathLike,
        *,
        allow_paths: bool = False,
        out: PathLike | None = None,
        overwrite: bool | None = None,
        on_event: OnEvent = ignore,
        **overrides: Unpack[Overrides],
    ) -> Result:
        """A new run of an edited program, which asks models only what `run` did not."""
        given = dict(overrides)
        edited, consent = await self._program(program), self._consent(given)
        found = await self._describe(run)
        options = settings.override(found.options, given)
        run_id, earlier = new_run_id(), found.summary.run
        order = control.Rerun(run_id, earlier, edited, options, allow_paths=allow_paths)
        with out_file(out, self._home, found.files, overwrite=overwrite) as file:
            if options.model or options.root or self._where is not Where.THIS_PROCESS:
                try:
                    return await self._carry_out(
                        order, options, file, on_event, consent, earlier=found.options
                    )
                except ModelError as error:
                    if given.get("model") or given.get("root"):
                        raise
                    why = str(error)
            else:
                why = _no_model(found)
            on_event(
                Notice(f"No model was at hand, so only recorded calls could be answered: {why}")
            )
            order = replace(order, unserved=f"run {earlier} has no answer to this call, and: {why}")
            return await self._carry_out(order, RunOptions(), file, on_event, consent)

    async def export(self, run: str, file: IO[bytes]) -> None:
        """Writes a run file, wherever the conductor is."""
        async with open_line(self._access) as line:
            await exchange(line, control.Export(await self._id(run)), control.Done)
            while piece := (await exchange(line, control.GetPiece(), control.ExportPiece)).data:
                await trio.to_thread.run_sync(file.write, piece)

    async def cancel(self, run: str) -> RunSummary:
        """Stops a run, which can be resumed. One that has ended stays as it is."""
        run = await self._id(run)
        await give(self._access, control.Cancel(run), control.Done)
        return await self.describe(run)

    async def delete(self, run: str, *more: str) -> list[str]:
        """Deletes runs, and the text that no other run holds, from the conductor. Gives their ids.

        If one is unknown or still going, none is deleted.
        """
        runs = list({await self._id(each): None for each in (run, *more)})
        await give(self._access, control.Delete(runs), control.Done)
        return runs

    async def describe(self, run: str) -> RunSummary:
        """A run as `runs` lists it."""
        return (await self._describe(run)).summary

    async def runs(self) -> list[RunSummary]:
        """The newest first."""
        return (await give(self._access, control.ListRuns(), control.Runs)).runs

    async def status(self) -> control.Status:
        """The conductor's workers, validators and runs, as `frlm status` shows them."""
        return await give(self._access, control.GetStatus(), control.Status)

    async def revoke(self, target: str) -> str:
        """Revokes the invite that an operator's id, or a node's name or id, leads to."""
        return (await give(self._access, control.Revoke(target), control.Done)).message

    @asynccontextmanager
    async def _replay_until(
        self, run: str, span: int, *, allow_paths: bool = False
    ) -> AsyncIterator[tuple[str, Callable[[str], Awaitable[control.Evaluated]]]]:
        """For the command line. Gives where a replay stopped, and what runs code there."""
        order = control.ReplayUntil(await self._id(run), span, allow_paths)
        async with open_line(self._access) as line:
            where = (await exchange(line, order, control.Done)).message
            yield where, lambda code: exchange(line, control.Evaluate(code), control.Evaluated)

    async def _start(
        self, query: str, program: Program | None, inputs: Sequence[Input], options: Options
    ) -> Result:
        paths, frames = await take_frames(inputs, options)
        result = await self._start_on_text(query, program, paths, options)
        return with_rows(result, EmittedRows(result._emitted.lines, frames))

    async def _start_on_text(
        self, query: str, program: Program | None, paths: Sequence[PathLike], options: Options
    ) -> Result:
        if open_here := await self._stand_in(options):
            async with open_here() as here:
                if self._is_detaching:
                    here._detach_runs()
                if not self._keeps_rows:
                    here._skip_rows()
                return await here._start(query, program, paths, options)
        spell_out_schema(options)
        earlier, tools = await self._follow(options, paths), options.pop("tools", None) or ()
        added = {"tools": describe_tools(tools), "follows": earlier and earlier.summary.run}
        out, overwrite = options.pop("out", None), options.pop("overwrite", None)
        on_event, given = options.pop("on_event", None) or ignore, dict(options)
        self._check_not_down(given.get("model"))
        consent = self._consent(given)
        with out_file(
            out, self._home, earlier.files if earlier else paths, overwrite=overwrite
        ) as file:
            screen = partial(without_output, file)

            async def attempt(*, may_skip_pictures: bool) -> Result:
                run = new_run_id()
                async with self._specify(
                    run,
                    query,
                    program,
                    paths,
                    dict(given),
                    on_event,
                    screen,
                    may_skip_pictures=may_skip_pictures,
                ) as spec:
                    order = control.Start(run, replace(spec, has_out=file is not None, **added))
                    return await self._carry_out(
                        order,
                        spec.options,
                        file,
                        on_event,
                        consent,
                        tools=tools,
                        earlier=earlier.options if earlier else None,
                    )

            # There can be no second try once this process has left, or has read its input.
            may_retry = not (self._is_detaching or file or earlier or "-" in paths)
            result = await attempt(may_skip_pictures=may_retry)
            if may_retry and lacks_pictures(result):
                on_event(
                    Notice(
                        "The other files gave no answer, so the pictures are read too.",
                        at_once=True,
                    )
                )
                return await attempt(may_skip_pictures=False)
            return result

    async def _stand_in(
        self, options: Options
    ) -> Callable[[], AbstractAsyncContextManager["Client"]] | None:
        """What runs it here, if it has its own model and the conductor that was joined is down."""
        if not self._open_here or options.get("follows"):
            return None
        if not settings.resolve(self._home, {"model": options.get("model")}).model:
            return None
        try:
            async with open_line(self._access):
                return None
        except LinkClosed as error:
            told = f"The conductor is down, so this run is made and kept on this machine: {error}"
            (options.get("on_event") or ignore)(Notice(told, at_once=True))
            return self._open_here

    def _check_not_down(self, model: object) -> None:
        """Raises LinkClosed, where the embedded model would take the place of a conductor's."""
        if (
            self._where is Where.THIS_PROCESS
            and not settings.resolve(self._home, {"model": model}).model
        ):
            from frlm.services import check_no_conductor

            check_no_conductor(self._home)

    async def _program(self, given: PathLike) -> Program:
        if is_name(given):
            return await named(self._access, str(given))
        return read_program(Path(given))

    async def _follow(
        self, options: Options, paths: Sequence[PathLike]
    ) -> control.Described | None:
        """Takes `follows` out of the options, and puts in those of that run that are not given."""
        if not (run := options.pop("follows", None)):
            return None
        found = await self._describe(run)
        if paths or options.get("text") is not None:
            raise UsageError(
                f"a follow-up has the text of run {found.summary.run}, and takes no more"
            )
        given = cast(dict[str, object], options)
        recorded = asdict(found.options)
        given.update({name: recorded[name] for name in recorded if given.get(name) in (None, ())})
        return found

    def _consent(self, given: dict[str, Any]) -> Consent | None:
        listening = self._home.listening() if self._where is Where.THIS_HOME else None
        return take_consent(given, listening.relays if listening else ())

    async def _watch(
        self,
        order: Callable[[str], control.Attach | control.Replay],
        run: str,
        out: PathLike | None,
        overwrite: bool | None,
        on_event: OnEvent,
    ) -> Result:
        found = await self._describe(run)
        with out_file(out, self._home, found.files, overwrite=overwrite) as file:
            return await watch(
                self._access, order(found.summary.run), file, on_event, keep_rows=self._keeps_rows
            )

    async def _id(self, run: str) -> str:
        return (await self._describe(run)).summary.run

    async def _describe(self, run: str) -> control.Described:
        return await give(self._access, control.Describe(run), control.Described)


def _no_model(found: control.Described) -> str:
    why = "was imported, so its models are not dialled"
    if not found.imported:
        why = "used a conductor's workers"
    return f"run {found.summary.run} {why}; start `frlm conductor`, or name a --model"
