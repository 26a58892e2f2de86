"""A run from start to end: its top session, its deadline, and the result that it leaves."""

import logging
import math
from functools import cached_property, partial

import trio
from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_conductor.root.loop import Ending
from frlm_conductor.runs.checkpoints import Checkpoint
from frlm_conductor.runs.services import Services
from frlm_conductor.runs.session import Session, record_ending
from frlm_conductor.runs.shared import SUSPECT, Diverged, Shared, limit_failure
from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.contexts import Gap
from frlm_protocol.control import Progress
from frlm_protocol.errors import FrlmError, StorageError
from frlm_protocol.runs import RunResult, RunSpec
from frlm_protocol.tasks import background
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.journal import Journal
from frlm_traces.marker import Marker
from frlm_traces.recording import Recording
from frlm_traces.seals import seal_run
from frlm_traces.tracing import Span, Trace

log = logging.getLogger("frlm.conductor")

# After --timeout every call fails, and the program has this long to answer with what it has.
TIMEOUT_GRACE_S = 2.0
MAX_GAPS = 1000
MAX_SOURCES = 100_000
_BUSY_CALLS = 512


class Run:
    def __init__(
        self,
        services: Services,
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
        self.followers = 0
        self.ended = trio.Event()
        self._entry = entry
        self._scope = trio.CancelScope()
        self._stop_reason: str | None = None
        self._keep_result = not replaying
        self._journal = Journal(None if replaying else services.store)
        self._shared = Shared(
            services, spec, route, self._journal, recording, self.stop, replaying=replaying
        )
        self._shared.earlier = earlier
        self.confirmation = self._shared.confirmation
        if replaying and entry.result:
            self._shared.gaps += [gap for gap in entry.result.gaps if gap.why.startswith(SUSPECT)]
            self._shared.stopped_by = entry.result.stopped_by
        self.first_span_id = recording.last_id + 1 if recording else 1
        self._trace = Trace(entry.run, entry.number, self._journal, self.first_span_id)

    def stop(self, reason: str) -> None:
        """Ends the run as failed."""
        self._stop_reason = self._stop_reason or reason
        self._scope.cancel()

    def stop_at(self, checkpoint: Checkpoint) -> None:
        """For a replay that has yet to begin."""
        self._shared.checkpoint = checkpoint

    def interrupt(self) -> None:
        """Ends the run as a crash would, with no result."""
        if not self._scope.cancel_called:
            self._keep_result = False
        self.stop("the run was interrupted")

    async def flush(self) -> None:
        """Waits until what the run has written so far is on disk, or the run has ended."""
        durable = trio.Event()
        self._journal.when_durable(durable.set)
        while not (durable.is_set() or self.ended.is_set()):
            await trio.sleep(0.01)

    def progress(self) -> Progress:
        tally, scheduler = self._shared.tally, self._shared.services.dispatcher.scheduler
        account = self._shared.account
        return Progress(
            run=self.id,
            done=tally.done,
            total=tally.asked,
            failed=tally.failed,
            cached=tally.cached,
            turns=tally.turns,
            usage=self._shared.account.usage(),
            # Until the end, a worker with the name that matches nothing may yet join.
            warnings=account.warnings() + (account.unmatched() if self.result else ()),
            question=self.confirmation.question,
            indexing=self._shared.indexing,
            waiting=self._shared.waiting
            or scheduler.obstacle(self.id)
            or self._shared.services.hosts.obstacle(invited=self._shared.hosted),
        )

    async def perform(self) -> None:
        services = self._shared.services
        span = self._trace.start("Run.Init", {"frlm.depth": 0, "frlm.run": self.id})
        span.show()
        self._journal.before_commit = partial(
            self._shared.account.sign_receipts, services.key, self.id, span, self._journal
        )
        try:
            ending = await self._answer(span)
        finally:
            self._shared.caller.cancel_all()
            self._shared.output.flush()
            if not self._shared.replaying:
                services.dispatcher.scheduler.forget(self.id)
            with trio.CancelScope(shield=True):
                problem = await self._commit()
        if ending.final is not None:
            self._shared.output.finish(span)
        record_ending(span, ending)
        span.end(ending.error)
        result = self._conclude(ending)
        if problem := problem or await self._commit(result):
            result = replace(result, status="failed", error=problem)
        self.result = result

    @cached_property
    def _context(self) -> Context:
        return Context(self.spec.manifest, self._shared.services.store)

    async def _answer(self, span: Span) -> Ending:
        shared, spec = self._shared, self.spec
        session = Session(shared, "", 0, spec.query, self._context, span)
        try:
            with self._scope:
                async with background() as nursery:
                    nursery.start_soon(self._journal.keep_committing, self._is_busy)
                    marker = Marker(shared.services.store, self.id)
                    nursery.start_soon(self._trace.keep_showing, marker.is_watched)
                    nursery.start_soon(self._keep_deadline)
                    await nursery.start(shared.caller.hold_inquiries)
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
        return Ending(
            None, error=self._stop_reason or limit_failure("timeout", spec.options).message
        )

    def _is_busy(self) -> bool:
        return self._shared.caller.count_open() >= _BUSY_CALLS

    async def _keep_deadline(self) -> None:
        in_time = self._shared.replaying and self._shared.stopped_by != "timeout"
        timeout_s = None if in_time or self._shared.checkpoint.is_set else self.spec.options.timeout
        await trio.sleep(timeout_s or math.inf)
        self._shared.halt("timeout")
        await trio.sleep(TIMEOUT_GRACE_S)
        self._scope.cancel()

    def _conclude(self, ending: Ending) -> RunResult:
        shared = self._shared
        if not shared.replaying:
            shared.gaps += shared.suspects()
        shared.gaps += self._context.late_gaps
        failed = self._stop_reason is not None or (ending.final is None and not shared.stopped_by)
        lacking = shared.stopped_by or shared.gaps
        return RunResult(
            run=self.id,
            status="failed" if failed else "partial" if lacking else "complete",
            answer=ending.final or "null",
            error=ending.error,
            stopped_by=shared.stopped_by,
            gaps=_bounded(shared.gaps),
            sources=tuple(shared.sources)[:MAX_SOURCES],
            usage=shared.account.usage(),
            seen_by=tuple(shared.account.readers),
            sample=self.spec.arguments.sample,
            skipped=self.spec.manifest.skips,
            blanked=self._context.blanked,
        )

    async def _commit(self, result: RunResult | None = None) -> str | None:
        """Writes what is left to write. Says why, if it cannot."""
        try:
            await self._journal.commit()
            if result and self._keep_result:
                store, key = self._shared.services.store, self._shared.services.key
                await trio.to_thread.run_sync(seal_run, store, key, self._entry.number, result)
                await trio.to_thread.run_sync(Catalog(store).finish, result)
        except StorageError as error:
            return self._give_up_writing(error)
        return None

    def _give_up_writing(self, error: StorageError) -> str:
        self._shared.caller.drop_unwritten()
        return f"{error} Once there is room, go on with `frlm resume {self.id}`."


def _bounded(gaps: list[Gap]) -> tuple[Gap, ...]:
    if len(gaps) <= MAX_GAPS:
        return tuple(gaps)
    more = sum(gap.count for gap in gaps[MAX_GAPS:])
    return (*gaps[:MAX_GAPS], Gap(f"{more:,} more", f"only {MAX_GAPS:,} gaps are listed", more))
