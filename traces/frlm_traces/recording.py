"""What a run's journal can answer when its program runs again.

A span that a program depends on has a `frlm.place`. Where a resumed run wrote a place twice, the
later span holds.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any

from frlm_protocol.calls import Failure, Kind
from frlm_protocol.runs import Reader
from frlm_traces.emitted import Emitted
from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.store import Store


class Recording:
    def __init__(
        self,
        store: Store,
        run_number: int,
        forget: Container[Kind],
        is_cheat: Callable[[str | None], bool] = lambda operator: False,
    ) -> None:
        """Failures of a kind in `forget`, and a cheat's unchecked answers, count as never given."""
        self._spans = Spans(store)
        self.emitted = Emitted(store, run_number)
        self._keys: dict[str, int] = {}
        self.last_id = self.last_order = self.sub_queries = 0
        # By (operator, model, server): calls, input tokens, output tokens and nanos.
        self.usage: defaultdict[tuple[str, str, str | None], list[int]] = defaultdict(
            lambda: [0] * 4
        )
        self.readers: dict[Reader, None] = {}
        for span in self._spans.of_run(run_number):
            figures = span.attributes
            self.last_id = span.id
            self.last_order = max(self.last_order, figures.get("frlm.order", 0))
            if span.end_ns is not None and (place := figures.get("frlm.place")):
                forgotten = figures.get("error.type") in forget or is_cheat(
                    figures.get("frlm.unchecked")
                )
                if span.name == "SubQuery.Submit":
                    self.sub_queries += (not forgotten) - (place in self._keys)
                if forgotten:
                    self._keys.pop(place, None)
                else:
                    self._keys[place] = span.key
            if span.name == "SubQuery.Execute":
                self._count(figures)
            for _, _, host in span.events:
                if host.get("frlm.sandbox.hosted"):
                    reader = Reader(host["frlm.worker.name"], host["frlm.operator"], None)
                    self.readers[reader] = None

    def _count(self, attempt: dict[str, Any]) -> None:
        operator, server = attempt["frlm.operator"], attempt.get("server.address")
        self.readers[Reader(attempt["frlm.worker.name"], operator, server)] = None
        if "gen_ai.usage.input_tokens" in attempt:
            sums = self.usage[operator, attempt["gen_ai.request.model"], server]
            sums[0] += 1
            sums[1] += attempt["gen_ai.usage.input_tokens"]
            sums[2] += attempt["gen_ai.usage.output_tokens"]
            sums[3] += attempt.get("frlm.cost_nanos", 0)

    def at(self, places: Sequence[str]) -> list[StoredSpan | None]:
        keys = [self._keys.get(place, 0) for place in places]
        found = self._spans.get([key for key in keys if key])
        return [found.get(key) for key in keys]

    def payload(self, span: StoredSpan, name: str) -> bytes:
        return self._spans.payload(span, name)

    def text(self, span: StoredSpan, name: str) -> str | None:
        return self._spans.text(span, name)

    def value(self, span: StoredSpan) -> str | Failure:
        """How a sub-query or a root turn ended."""
        if kind := span.attributes.get("error.type"):
            return Failure(Kind(kind), span.error or "")
        return self.payload(span, "answer").decode()
