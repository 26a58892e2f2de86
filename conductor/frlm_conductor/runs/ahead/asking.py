"""Starts one cell's early calls, and gives up those that the cell never claims."""

from collections.abc import Callable, Sequence

from frlm_conductor.runs.ahead.early_calls import only_asks
from frlm_conductor.runs.calls import CANCELLED, Ahead, Caller, Calls, Record
from frlm_conductor.runs.executor import TracedCall
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.scheduling.fleet import Route
from frlm_protocol.calls import Failure, Request
from frlm_protocol.checks import Policy
from frlm_traces.tracing import Span


class Asking:
    def __init__(self, run: RunParts, cell: Span) -> None:
        assert run.early_calls
        self.run = run
        self.early_calls = run.early_calls
        self._cell = cell
        self._keys: list[str] = []

    def ask(
        self,
        key: str,
        request: Request,
        route: Route,
        policy: Policy | None,
        *,
        shareable: bool,
        on_end: Callable[[TracedCall, Record], None] = lambda call, record: None,
    ) -> None:
        run = self.run
        span = run.recorder.open_early_call(self._cell, request)
        early_call = run.new_call(
            request, request.digest(), route, span, on_end, policy, shareable=shareable
        )
        early_call.ahead = Ahead()
        self.early_calls.add(key, early_call)
        self._keys.append(key)
        run.executor.start([early_call])

    def close(self) -> None:
        # The last first, or one that follows an identical one would take its place.
        for early_call in filter(None, map(self.early_calls.drop, reversed(self._keys))):
            assert early_call.ahead
            if not early_call.ahead.is_needed:
                self.run.recorder.leave_unused(early_call.span, early_call.ahead.tally)
                self.run.executor.cancel(early_call)


class EarlyExecutor:
    """For a child run that is tried ahead of its time: each of its calls is asked as an early call.

    The trial itself is thrown away. The real child runs in its turn, and claims the answers.
    A call that may not be asked early gets no answer, so the trial goes no further.
    """

    def __init__(self, asking: Asking) -> None:
        self.calls = Calls[TracedCall]()  # none is ever open
        self.is_over = False
        self._asking = asking

    def start(self, calls: Sequence[TracedCall]) -> None:
        for call in calls:
            key = str(call.span.figures.get("frlm.place", ""))
            if call.earlier:
                call.on_end(call, Record(call.earlier))
            elif key and self._may_ask(key, call):
                self._asking.ask(
                    key,
                    call.request,
                    call.route,
                    call.policy,
                    shareable=call.cache_key is not None,
                    on_end=lambda _, record, call=call: call.on_end(call, record),  # type: ignore[misc]
                )

    def cancel(self, call: TracedCall) -> None:
        pass

    def cancel_all(self, caller: Caller, failure: Failure = CANCELLED) -> None:
        pass

    def _may_ask(self, key: str, call: TracedCall) -> bool:
        if self.is_over or key in self._asking.early_calls.waiting or call.claimed is not None:
            return False
        return only_asks(call.request) and self._asking.run.may_ask_early(call.request, call.policy)
