"""How quick a model is: as the journal's latest calls show, or else by a stated default."""

from collections import defaultdict

from msgspec import Struct

from frlm_protocol.calls import TOOL_PREFIX, ModelInfo
from frlm_traces.spans import Spans
from frlm_traces.store import Store

READS_PER_WRITE = 20  # a token takes about as long to write as this many take to read
RECENT_SPANS = 20_000
_MIN_CALLS = 5
# Tokens read in a second.
_SERVER_SLOT = 1000
_IN_PROCESS = 300
_TOOL = 4000


class Speed(Struct, frozen=True):
    """Of one slot of a server. A model in a worker's own process is one slot: calls share cores."""

    reads_per_s: float
    basis: str

    def seconds(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens + READS_PER_WRITE * output_tokens) / self.reads_per_s


class Speeds:
    def __init__(self, store: Store) -> None:
        # By model and server: each call's start and end, and its work in tokens read.
        self._calls: dict[tuple[str, str | None], list[tuple[int, int, int]]] = defaultdict(list)
        for span in Spans(store).latest("SubQuery.Execute", RECENT_SPANS):
            figures = span.attributes
            written = figures.get("gen_ai.usage.output_tokens", 0)
            work = figures.get("gen_ai.usage.input_tokens", 0) + READS_PER_WRITE * written
            if work and span.end_ns and not span.error:
                where = figures["gen_ai.request.model"], figures.get("server.address")
                self._calls[where].append((span.start_ns, span.end_ns, work))

    def of(self, info: ModelInfo) -> Speed:
        calls = self._calls[info.identity, info.server]
        if len(calls) < _MIN_CALLS:
            is_tool = info.name.startswith(TOOL_PREFIX)
            rate = _TOOL if is_tool else _SERVER_SLOT if info.server else _IN_PROCESS
            assumed = f"{rate:,} tokens read or {rate // READS_PER_WRITE} written a second"
            return Speed(rate, f"an assumed {assumed}")
        busy_ns = counted_until = 0
        for start, end, _ in sorted(calls):
            busy_ns += max(0, end - max(start, counted_until))
            counted_until = 0 if info.server else max(counted_until, end)
        rate_per_ns = sum(work for _, _, work in calls) / max(1, busy_ns)
        return Speed(rate_per_ns * 1e9, f"the speed of {len(calls):,} earlier calls")
