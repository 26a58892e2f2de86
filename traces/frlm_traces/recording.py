"""What a run's journal can answer when its program runs again.

A span that a program depends on has a `frlm.place`. Where a resumed run wrote a place twice, the
later span holds.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Final

from msgspec import json

from frlm_protocol.calls import Kind
from frlm_protocol.runs import Reader
from frlm_traces.emitted import Emitted
from frlm_traces.span_schema import Attributes
from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.store import Store

REFUSED: Final = "Run.Limit"  # the span of the first step of a session that a limit refused
BARRED: Final = "Verify.Barred"  # the event in which a run caught an operator, for that run alone
EARLY_CALL: Final = "SubQuery.Ahead"  # the span of a call that --look-ahead asked
CLAIM: Final = "SubQuery.Claim"  # the event in which the program's call took that one's answer
UNUSED: Final = "frlm.unused"  # on an early call that no call claimed
# On an attempt whose end nobody saw: the most that it could have come to.
UNCONFIRMED_NANOS: Final = "frlm.unconfirmed_nanos"
UNCONFIRMED_TOKENS: Final = "frlm.unconfirmed_tokens"


class Recording:
    def __init__(
        self,
        store: Store,
        run_number: int,
        forget: Container[Kind],
        objection: Callable[[Sequence[str]], str | None] | None = None,
    ) -> None:
        """Failures of a kind in `forget` count as never given.

        With `objection`, so do answers on the word of operators that it names or the run caught.
        """
        self._spans = Spans(store)
        self.emitted = Emitted(store, run_number)
        self._keys: dict[str, int] = {}
        self._unchecked: dict[str, str] = {}  # by place, the operators whose word it rests on
        self.refused: set[str] = set()  # places
        self.forgotten: set[str] = set()  # places with a result that counts as never given
        self.last_id = self.last_order = self.sub_queries = 0
        self._masked: list[int] = []  # the keys of the calls that were masked
        self.unused_calls = self.unused_nanos = self.unused_tokens = 0
        barred: set[str] = set()
        unused: set[int | None] = set()  # early calls, and the spans under them
        # By (operator, model, server): calls, input tokens, output tokens and nanos.
        self.usage: defaultdict[tuple[str, str, str | None], list[int]] = defaultdict(
            lambda: [0] * 4
        )
        self.unconfirmed: dict[tuple[str, str, str | None], tuple[int, int]] = {}  # nanos, tokens
        self.readers: dict[Reader, None] = {}
        for span in self._spans.of_run(run_number):
            figures = span.attributes
            self.last_id = span.id
            self.last_order = max(self.last_order, figures.get("frlm.order", 0))
            if span.end_ns is not None and (place := figures.get("frlm.place")):
                self._note(place, span, forgotten=figures.get("error.type") in forget)
            if UNUSED in figures or span.parent in unused:
                unused.add(span.id)
                self.unused_calls += "gen_ai.usage.input_tokens" in figures
                self.unused_nanos += figures.get("frlm.cost_nanos", 0)
                self.unused_tokens += figures.get("gen_ai.usage.input_tokens", 0)
                self.unused_tokens += figures.get("gen_ai.usage.output_tokens", 0)
            if span.name == "SubQuery.Execute":
                self._count(figures)
            elif "placeholders" in span.payloads:
                self._masked.append(span.key)
            for name, _, event in span.events:
                if name == BARRED:
                    barred.add(event["frlm.operator"])
                if event.get("frlm.sandbox.hosted"):
                    host = event["frlm.worker.name"], event["frlm.operator"]
                    self.readers[Reader(*host, event.get("server.address"))] = None
        if objection:
            names = [each for each in self.relied_on() if objection(each) or barred & set(each)]
            doubted = set(map(" ".join, names))
            for place in [place for place, by in self._unchecked.items() if by in doubted]:
                del self._keys[place], self._unchecked[place]
                self.forgotten.add(place)
                self.sub_queries -= 1

    def relied_on(self) -> dict[tuple[str, ...], int]:
        """How many answers rest on the word of each group of untrusted operators."""
        return {tuple(by.split()): n for by, n in Counter(self._unchecked.values()).items()}

    def placeholders(self) -> Iterator[dict[str, str]]:
        """For each call that was masked, its placeholders and their values."""
        for key in self._masked:
            values = self.payload(self._spans.get([key])[key], "placeholders")
            yield json.decode(values, type=dict[str, str])

    def _note(self, place: str, span: StoredSpan, *, forgotten: bool) -> None:
        if span.name == "SubQuery.Submit":
            self.sub_queries += (not forgotten) - (
                place in self._keys and place not in self.refused
            )
        if span.name == REFUSED:
            self.refused.add(place)
        else:
            self.refused.discard(place)
        self._unchecked.pop(place, None)
        if forgotten:
            self._keys.pop(place, None)
            self.forgotten.add(place)
            return
        self.forgotten.discard(place)
        self._keys[place] = span.key
        if operators := span.attributes.get("frlm.unchecked"):
            self._unchecked[place] = sys.intern(operators)

    def _count(self, attempt: Attributes) -> None:
        operator, server = attempt["frlm.operator"], attempt.get("server.address")
        self.readers[Reader(attempt["frlm.worker.name"], operator, server)] = None
        lane = operator, attempt["gen_ai.request.model"], server
        if UNCONFIRMED_TOKENS in attempt:
            cost, tokens = self.unconfirmed.get(lane, (0, 0))
            self.unconfirmed[lane] = (
                cost + attempt[UNCONFIRMED_NANOS],
                tokens + attempt[UNCONFIRMED_TOKENS],
            )
        if "gen_ai.usage.input_tokens" in attempt:
            sums = self.usage[lane]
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
