"""A session's root turns. The journal knows each by its number."""

from msgspec.structs import replace

from frlm_conductor.runs.call_spans import keep_request
from frlm_conductor.runs.caller import Call
from frlm_conductor.runs.earlier import with_earlier_answers
from frlm_conductor.runs.shared import Diverged, Shared, limit_failure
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
        # A user who asks again wants the root to try again, so its turns are never shareable.
        call = Call(request, digest, shared.routes.root, span)
        if shared.earlier:
            with_earlier_answers(shared.earlier, [call], shared.services.reputations.is_quarantined)
        value = await shared.caller.ask(call)
        await shared.journal.durable()
        return value
