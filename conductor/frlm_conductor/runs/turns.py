"""A session's root turns. The journal knows each by its number."""

import trio
from msgspec.structs import replace

from frlm_conductor.runs.caller import Call
from frlm_conductor.runs.earlier import with_earlier_answers
from frlm_conductor.runs.shared import Diverged, Shared, limit_failure
from frlm_conductor.runs.subqueries import keep_request
from frlm_protocol.calls import Failure, Request
from frlm_traces.tracing import Span


class Turns:
    def __init__(self, shared: Shared, path: str, session: Span) -> None:
        self.last_span_id: int | None = None
        self._shared = shared
        self._path = path
        self._session = session
        self._number = 0

    async def take(self, request: Request) -> str | Failure:
        shared, recording = self._shared, self._shared.recording
        self._number += 1
        shared.tally.turns += 1
        shared.tally.portions[self._path].turns += 1
        place, digest = f"{self._path}/turn{self._number}", request.digest()
        shared.checkpoint.reached(place)
        # A resumed run reuses a turn only if it follows from the same history. That leaves out the
        # system prompt, which names the limits that a resume is meant to raise.
        history_hash = replace(request, history=request.history[1:]).digest().hex()
        if (
            recording
            and (earlier := recording.at([place])[0])
            and (shared.replaying or earlier.attributes["frlm.request"] == history_hash)
        ):
            self.last_span_id = earlier.id
            return recording.value(earlier)
        if shared.replaying:
            if shared.stopped_by:
                return limit_failure(shared.stopped_by, shared.options)
            raise Diverged(f"the journal has no root turn {self._number}").within(self.last_span_id)
        if shared.halted:
            return shared.halted
        shared.gone_live = True
        attributes = {"frlm.place": place, "frlm.request": history_hash}
        span = self._session.child("Run.Decode", {**attributes, "frlm.turn": self._number})
        keep_request(span, request)
        span.show()
        self.last_span_id = span.id
        value = await self._call(request, digest, span)
        await shared.journal.durable()
        return value

    async def _call(self, request: Request, digest: bytes, span: Span) -> str | Failure:
        values: list[str | Failure] = []
        ended = trio.Event()

        def done(_call: Call, value: str | Failure) -> None:
            values.append(value)
            ended.set()

        # A user who asks again wants the root to try again, so its turns are never cached.
        call = Call(request, digest, self._shared.routes.root, span, done, shareable=False)
        if earlier := self._shared.earlier:
            with_earlier_answers(earlier, [call], self._shared.services.reputations.is_quarantined)
        self._shared.caller.start([call])
        try:
            await ended.wait()
        finally:
            self._shared.caller.cancel(call)
        return values[0]
