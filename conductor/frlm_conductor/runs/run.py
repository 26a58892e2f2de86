"""A run from start to end: its top session, its deadline, and the result that it leaves."""

import logging
import math
from functools import partial

import trio
from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_conductor.root.loop import Ending
from frlm_conductor.runs.executor import Executor
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.replay import Diverged, Mode, Replay, refusals_after
from frlm_conductor.runs.services import Services
from frlm_conductor.runs.session import Session, record_ending
from frlm_conductor.runs.state import SUSPECT, limit_failure
from frlm_conductor.scheduling.finish_within import FinishWithin
from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.control import Progress
from frlm_protocol.errors import FrlmError, StorageError
from frlm_protocol.runs import RunResult, RunSpec
from frlm_protocol.tasks import background
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.journal import Journal
from frlm_traces.recording import Recording
from frlm_traces.seals import seal_run
from frlm_traces.totals import Totals, write_totals
from frlm_traces.tracing import Span, Trace

log = logging.getLogger("frlm.conductor")

# After --timeout every call fails, and the program has this long to answer with what it has.
TIMEOUT_GRACE_S = 2.0
_BUSY_CALLS = 512


class Run:
    def __init__(
        self,
        services: Services,
        executor: Executor,
        entry: Entry,
        spec: RunSpec,
        route: Route,
        recording: Recording | None = None,
        *,
        replaying: bool = False,
        earlier: Recording | None = None,
    ) -> None:
        self.id = entry.run
        self.number = entry.number
        self.client = entry.client
        self.spec = spec
        self.result: RunResult | None = None
        self.printed = ""
        self.ended = trio.Event()
        self._scope = trio.CancelScope()
        self._keep_result = not replaying
        self._concluding = False
        self._last_warnings: tuple[str, ...] = ()
        self._top: Span | None = None  # the span of its top session
        self._deadline: FinishWithin | None = None
        self._context = Context(spec.manifest, services.store)
        self._journal = Journal(None if replaying else services.store)
        replay, stored = Replay(Mode.LIVE), entry.result if replaying else None
        if stored and recording:
            met = (
                stored.stopped_by == "max-calls" or recording.sub_queries >= spec.options.max_calls
            )
            counted_out = bool(stored.stopped_by) and met and not recording.refused
            refusals = refusals_after(stored.stopped_by, spec.options, counted_out=counted_out)
            replay = Replay(Mode.REPLAY, refusals)
        self.parts = RunParts(
            services, executor, spec, route, self._journal, replay, self.stop, recording, earlier
        )
        if stored:
            self.parts.state.gaps += [gap for gap in stored.gaps if gap.why.startswith(SUSPECT)]
            self.parts.state.stopped_by, self.parts.state.cached = stored.stopped_by, stored.cached
        self.first_span_id = recording.last_id + 1 if recording else 1
        self._trace = Trace(entry.number, self._journal, self.first_span_id)

    def stop(self, reason: str) -> None:
        """Ends the run as failed."""
        self.parts.state.stop(reason)
        self._scope.cancel()

    def interrupt(self) -> None:
        """Ends the run as a crash would, with no result."""
        if not self._scope.cancel_called:
            self._keep_result = False
        self.stop("the run was interrupted")

    async def flush(self) -> None:
        """Waits until what the run has written so far is on disk, and its result if it has one."""
        durable = trio.Event()
        self._journal.when_durable(durable.set)
        while not self.ended.is_set() and (self._concluding or not durable.is_set()):
            await trio.sleep(0.01)

    def show_open_spans(self) -> None:
        if not self._concluding:
            self._trace.show_open()
            self._write_totals(final=False)

    def _write_totals(self, *, final: bool) -> None:
        if not self._top:
            return
        state, usage = self.parts.state, self.parts.account.usage()
        asked = state.asked + state.total("unsent")
        answered = sum(session.answers.total() for session in state.sessions.values())
        totals = Totals(asked, answered, state.cached, state.unanswered(), usage, final)
        write_totals(self._top, totals)

    def progress(self) -> Progress:
        state, account, services = self.parts.state, self.parts.account, self.parts.services
        flags = ", ".join(self.spec.held_to)
        held = (f"the conductor's settings hold this run to {flags}",) if flags else ()
        late: tuple[str, ...] = ()
        if self._deadline and self._deadline.is_out_of_reach:
            within = self.spec.options.finish_within
            late = (f"at its workers' speed, the run cannot meet --finish-within {within}",)
        return Progress(
            run=self.id,
            done=state.total("done"),
            total=state.asked,
            failed=state.total("failed"),
            cached=state.cached,
            turns=state.total("turns"),
            usage=account.usage(),
            warnings=held + late + account.warnings() + self._last_warnings,
            question=state.question,
            indexing=state.indexing,
            waiting=state.waiting
            or (self.parts.masker and self.parts.masker.obstacle)
            or services.dispatcher.scheduler.obstacle(self.id)
            or services.hosts.obstacle(self.number, invited=self.parts.is_hosted),
        )

    async def perform(self) -> None:
        parts, started = self.parts, trio.current_time()
        if (within_s := self.spec.options.finish_within_s()) and not parts.replay.is_replay:
            state = parts.state
            self._deadline = FinishWithin(started, within_s, lambda: state.asked - state.admitted)
            parts.services.dispatcher.scheduler.finish_within[self.id] = self._deadline
        span = self._top = self._trace.start("Run.Init", {"frlm.depth": 0, "frlm.run": self.id})
        self._write_totals(final=False)
        self._journal.before_commit = partial(parts.recorder.close_books, span)
        try:
            ending = await self._answer(span)
            self._concluding = True
            parts.executor.cancel_all(parts.caller)
            if not parts.replay.is_replay:
                await parts.services.dispatcher.await_reports(self.id)
        finally:
            parts.executor.cancel_all(parts.caller)
            parts.rows.flush()
            if not parts.replay.is_replay:
                parts.services.dispatcher.forget(self.id)
            self._write_totals(final=True)
            with trio.CancelScope(shield=True):
                problem = await self._commit()
        if ending.final is not None:
            parts.rows.finish(span)
        record_ending(span, ending)
        span.end(ending.error)
        if not parts.replay.is_replay:
            parts.state.mark_suspects(parts.pool.objection)
        parts.state.gaps += self._context.late_gaps
        result = replace(
            parts.state.conclude(self.id, ending.final, ending.error),
            blanked=self._context.blanked,
            masked=parts.masker and parts.masker.table.counts(),
            usage=parts.account.usage(),
            seen_by=tuple(parts.account.readers),
        )
        if problem := problem or await self._commit(result):
            result = replace(result, status="failed", error=problem)
        # Until the end, a worker with the name that matches nothing may yet join.
        self._last_warnings = parts.account.unmatched()
        self._last_warnings += parts.state.about_look_ahead(trio.current_time() - started)
        self.result = result

    async def _answer(self, span: Span) -> Ending:
        parts, spec, store = self.parts, self.spec, self.parts.services.store
        session = Session(parts, "", spec.query, self._context, store, span)
        try:
            with self._scope:
                async with background() as nursery:
                    nursery.start_soon(self._journal.keep_committing, self._is_busy)
                    nursery.start_soon(self._keep_deadline)
                    if parts.masker:
                        await trio.to_thread.run_sync(self._recall_placeholders)
                        nursery.start_soon(parts.keep_masking, span)
                    ending = await session.answer(spec.program)
                    self.printed = session.printed
                    return ending
        except Diverged as error:
            where = f" at span {error.span_id}" if error.span_id else ""
            self.stop(f"the replay parts from the journal{where}: {error}")
        except StorageError as error:
            self.stop(self._give_up_writing(error))
        except FrlmError as error:
            self.stop(str(error))
        except Exception:
            # A fault of frlm's own in one run must not end the others.
            log.exception("run %s met a fault in frlm itself", self.id)
            self.stop("frlm itself failed; the conductor's log has the traceback")
        error_text = parts.state.error or limit_failure("timeout", spec.options).message
        return Ending(None, error=error_text)

    def _recall_placeholders(self) -> None:
        """Those from before a resume, and those of the run that this one goes on from."""
        parts, store, follows = self.parts, self.parts.services.store, self.spec.follows
        assert parts.masker
        earlier = parts.earlier
        if follows and Catalog(store).has(follows):
            earlier = Recording(store, Catalog(store).find(follows).number, ())
        for recording in filter(None, (parts.recording, earlier)):
            parts.masker.carry_over(recording, counted=recording is parts.recording)

    def _is_busy(self) -> bool:
        """A priced attempt is sent only after a commit, so that must not wait."""
        parts = self.parts
        return parts.caller.open_calls >= _BUSY_CALLS and not parts.recorder.has_priced_attempts

    async def _keep_deadline(self) -> None:
        replay, timeout_s = self.parts.replay, self.spec.options.timeout
        if replay.is_replay and (replay.has_breakpoint or self.parts.state.stopped_by != "timeout"):
            return
        await trio.sleep(timeout_s or math.inf)
        self.parts.halt("timeout")
        await trio.sleep(TIMEOUT_GRACE_S)
        self._scope.cancel()

    async def _commit(self, result: RunResult | None = None) -> str | None:
        """Writes what is left to write. Says why, if it cannot."""
        try:
            await self._journal.commit()
            if result and self._keep_result:
                store, key = self.parts.services.store, self.parts.services.key
                await trio.to_thread.run_sync(seal_run, store, key, self.number, result)
                await trio.to_thread.run_sync(Catalog(store).finish, result)
        except StorageError as error:
            return self._give_up_writing(error)
        return None

    def _give_up_writing(self, error: StorageError) -> str:
        self.parts.executor.calls.journal_failed(self.parts.caller)
        return f"{error} Once there is room, go on with `frlm resume {self.id}`."
