"""Under `--mask`, every job of a run comes here before the scheduler sees it.

A call is masked for all who get it, so that their answers can be compared. Or else it is kept to
private lanes: when no others could have it, or when it cannot be masked.
"""

from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec
import trio
from msgspec.structs import replace
from trio.to_thread import run_sync as in_thread

from frlm_conductor.masking.requests import PIECE_CHARS, Draft
from frlm_conductor.masking.table import Table
from frlm_conductor.nodes.dispatcher import Dispatcher, JobContext
from frlm_conductor.runs.calls import Call
from frlm_conductor.scheduling.fleet import Route
from frlm_conductor.scheduling.jobs import Job, State
from frlm_protocol.answers import read_answer
from frlm_protocol.calls import TOOL_PREFIX, Failure, Kind, Request, estimate_tokens
from frlm_protocol.checks import CHECKER, Check, Function, Grade, Policy
from frlm_protocol.codec import encode
from frlm_protocol.errors import ModelError
from frlm_protocol.masks import Masked
from frlm_protocol.names import NAMES, SEPARATOR, NameWord
from frlm_protocol.tasks import open_nursery
from frlm_traces.recording import Recording
from frlm_traces.tracing import Span

# Their replies are places in the text, which placeholders would shift.
_NEVER_MASKED = (NAMES, f"{TOOL_PREFIX}reader")
_NAMES_TIMEOUT_S = 3600.0  # the first job waits for the models' download
_FIRST_NAMES = "looking for names to mask; the first time, that downloads 870 MB of models"
_OPEN_JOBS = 2
_KEPT_PIECES = 4096
_NAME_WORDS = msgspec.json.Decoder(list[list[NameWord]])


@dataclass(eq=False)
class CallMask:
    """How one call's jobs are sent."""

    request: Request
    claimed: str | None
    span: Span
    is_private: bool
    masked: Masked | Failure | None = None
    answers: dict[str, str] = field(default_factory=dict)  # each as it was with its placeholders
    held: list[tuple[Job, JobContext]] = field(default_factory=list)

    def as_sent(self, check: Check) -> Check:
        """A validator is shown answers as their workers wrote them."""
        if self.is_private or isinstance(check, Function):
            return check
        if isinstance(check, Grade):
            check = replace(check, other=self.answers[check.other])
        return replace(check, answer=self.answers[check.answer])


class Masker:
    def __init__(self, dispatcher: Dispatcher, terms: Sequence[str]) -> None:
        self.table = Table(terms)
        self._dispatcher = dispatcher
        self._fleet = dispatcher.scheduler.fleet
        self.obstacle: str | None = None
        self._waiting: deque[CallMask] = deque()
        self._arrived = trio.Event()
        self._found: OrderedDict[str, list[NameWord]] = OrderedDict()  # by piece

    def carry_over(self, recording: Recording, *, counted: bool) -> None:
        for values in recording.placeholders():
            self.table.carry_over(values, counted=counted)

    def plan(self, call: Call, span: Span) -> CallMask:
        is_private = self._keeps_private(call.request, call.route, call.policy)
        return CallMask(call.request, call.claimed, span, is_private)

    def _keeps_private(self, request: Request, route: Route, policy: Policy | None) -> bool:
        if request.picture or request.model in _NEVER_MASKED:
            return True
        lanes = self._fleet.serving(route)
        if (request.model or "").startswith(TOOL_PREFIX):  # they do better with the real text
            return any(lane.is_private for lane in lanes)
        if policy and (policy.tier == "attested" or policy.judge):
            lanes = [*lanes, *(lane for lane in self._fleet.lanes() if lane.worker.validator)]
        return bool(self._fleet.serving(route)) and all(lane.is_private for lane in lanes)

    def submit(self, mask: CallMask, job: Job, context: JobContext) -> None:
        """A check function is a part of the program, and sees the real text as that does."""
        if mask.is_private or job.route.model == CHECKER:
            job.route = job.route.kept_private
            if job.route.model == NAMES:
                job.timeout_s = _NAMES_TIMEOUT_S
            self._dispatcher.submit(job, context)
            return
        self._dispatcher.hold(job, context)
        mask.held.append((job, context))
        if mask.masked:
            self._release(mask)
        elif len(mask.held) == 1:
            self._waiting.append(mask)
            self._arrived.set()

    async def keep_masking(self, ask: Callable[[Request], Awaitable[str | Failure]]) -> None:
        """`ask` has a private worker find names. Raises ModelError, with nothing more sent."""
        while True:
            await self._arrived.wait()
            self._arrived = trio.Event()
            while masks := self._next_batch():
                drafts = await in_thread(_drafts, masks)
                found = await self._find([p for each in drafts for p in each.pieces()], ask)
                if isinstance(found, Failure):
                    results: Sequence[tuple[Masked, str | None] | Failure] = [found] * len(masks)
                else:
                    results = await in_thread(self._finish, drafts, found)
                for mask, result in zip(masks, results, strict=True):
                    _note(mask, result)
                    self._release(mask)

    def _next_batch(self) -> list[CallMask]:
        masks, size = [], 0
        while self._waiting and size < _OPEN_JOBS * PIECE_CHARS:
            mask = self._waiting.popleft()
            mask.held = [each for each in mask.held if each[0].state is State.NEW]
            if mask.held:
                masks.append(mask)
                size += mask.request.size_bytes()
        return masks

    async def _find(
        self, pieces: list[str], ask: Callable[[Request], Awaitable[str | Failure]]
    ) -> dict[str, list[NameWord]] | Failure:
        found = {piece: self._found.pop(piece) for piece in set(pieces) if piece in self._found}
        jobs: list[list[str]] = [[]]
        for piece in dict.fromkeys(piece for piece in pieces if piece not in found):
            if jobs[-1] and sum(map(len, jobs[-1])) + len(piece) > PIECE_CHARS:
                jobs.append([])
            jobs[-1].append(piece)
        failures: list[Failure] = []
        self.obstacle = None if self._found else _FIRST_NAMES

        async def work() -> None:
            while jobs and not failures and (some := jobs.pop()):
                reply = await ask(Request(SEPARATOR.join(some), model=NAMES, max_tokens=1))
                if isinstance(reply, Failure):
                    failures.append(reply)
                else:
                    found.update(zip(some, _NAME_WORDS.decode(reply), strict=True))

        async with open_nursery() as nursery:
            for _ in range(_OPEN_JOBS):
                nursery.start_soon(work)
        if failures and failures[0].kind in (Kind.LIMIT, Kind.CANCELLED):
            return failures[0]
        if failures:
            raise ModelError(
                f"--mask cannot look for names, so the text was not sent: {failures[0].message}"
            )
        self._found.update(found)
        self.obstacle = None
        while len(self._found) > _KEPT_PIECES:
            self._found.popitem(last=False)
        return found

    def _finish(
        self, drafts: list[Draft], found: dict[str, list[NameWord]]
    ) -> list[tuple[Masked, str | None] | Failure]:
        """All are studied first, so that what one of them shows to be a detail leaves in none."""
        for draft in drafts:
            draft.study(self.table, found)
        return [draft.finish(self.table) for draft in drafts]

    def _release(self, mask: CallMask) -> None:
        held, mask.held, masked = mask.held, [], mask.masked
        assert masked
        for job, context in held:
            if isinstance(masked, Failure):
                self._dispatcher.cancel(job, masked)
            elif job.state is State.NEW:
                size_bytes = masked.request.size_bytes()
                job.size_bytes += size_bytes - job.request.size_bytes()
                if context.check:
                    check = mask.as_sent(context.check)
                    job.size_bytes += len(encode(check)) - len(encode(context.check))
                    context.check = check
                job.request, context.digest = masked.request, masked.request.digest()
                job.resize(estimate_tokens(size_bytes))
                context.unmask = partial(_unmask, mask, masked)
                self._dispatcher.submit(job, context)


def _drafts(masks: list[CallMask]) -> list[Draft]:
    return [Draft(mask.request, _claimed(mask)) for mask in masks]


def _claimed(mask: CallMask) -> str | None:
    answer = None if mask.claimed is None else read_answer(mask.request, mask.claimed)
    return answer if isinstance(answer, str) else None


def _note(mask: CallMask, result: tuple[Masked, str | None] | Failure) -> None:
    if isinstance(result, Failure):
        mask.masked = result
        return
    mask.masked, masked_claim = result
    mask.span.payloads.update(
        sent=msgspec.json.encode(mask.masked.request),
        placeholders=msgspec.json.encode(mask.masked.values),
    )
    if (claimed := _claimed(mask)) is not None:
        mask.answers[claimed] = masked_claim or ""


def _unmask(mask: CallMask, masked: Masked, reply: str) -> str | Failure:
    read = masked.read(mask.request, reply)
    if isinstance(read, Failure):
        return read
    mask.answers.setdefault(read[1], read[0])
    return read[1]
