"""A session's searches. The vectors that they need are made by workers, as calls of the run."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import trio
from trio.to_thread import run_sync as in_thread

from frlm_conductor.contexts.search.index import FUSION_DEPTH, Index, Unembedded, fused
from frlm_conductor.contexts.search.passages import PASSAGE_TOKENS
from frlm_conductor.contexts.search.vectors import VectorProvenance
from frlm_conductor.runs.parts import RunParts
from frlm_conductor.runs.replay import NOT_RECORDED
from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.contexts import Extent
from frlm_protocol.control import Indexing
from frlm_protocol.embeddings import DIMENSIONS, EMBEDDER, MAX_TEXTS, prompt_of
from frlm_protocol.sessions import Search
from frlm_protocol.tasks import open_nursery
from frlm_traces.span_schema import Attributes
from frlm_traces.tracing import Span

MAX_OPEN_JOBS = 64
_MAX_TOKENS = 1  # the tool writes none, so none need be reserved
# Leave room: an invalid byte decodes to U+FFFD, which takes three bytes.
_ROOM_PER_PASSAGE_TOKENS = 4 * PASSAGE_TOKENS
_MASKED = " masked"  # vectors of masked text are of use only to a run with --mask
_HOW_TO_ADD = (
    f"add `--model {EMBEDDER}` to this run, start `frlm worker $(frlm invite) --tool embedding`, "
    'or search with by="keyword"'
)


class NoVectors(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(f"cannot search by embedding: {failure.message}")
        self.kind = failure.kind


class Searches:
    def __init__(self, run: RunParts, index: Index) -> None:
        self._run = run
        self._index = index
        self._route = run.routes.workers(EMBEDDER)
        if run.policy(None):
            # Vectors differ a little between processors, so no agreement or audit can check them.
            self._route = replace(self._route, trusted_only=True)

    async def find(self, search: Search, span: Span) -> list[Extent]:
        """Raises UsageError or NoVectors."""
        query, k = search.query, search.k
        self._index.check(query, k)
        try:
            if search.by == "keyword":
                return await self._by_keyword(query, k)
            if search.by == "embedding":
                return await self._by_embedding(query, k, span)
            depth = max(k, FUSION_DEPTH)
            nearest = await self._by_embedding(query, depth, span)
            return fused([await self._by_keyword(query, depth), nearest], k)
        finally:
            self._run.state.indexing = None

    async def _by_keyword(self, query: str, k: int) -> list[Extent]:
        show = partial(self._show, "keywords")
        return await in_thread(self._index.by_keyword, query, k, show, abandon_on_cancel=True)

    async def _by_embedding(self, query: str, k: int, span: Span) -> list[Extent]:
        if not query.strip():
            return []
        # The query goes first, so that a run with no embedder hears of it before any indexing.
        vector, provenance = await self._embed([query], span)
        index, show = self._index, partial(self._show, "keywords")
        while True:
            async with self._run.embedding_turn:
                missing = await in_thread(
                    index.unembedded, self._accepts, show, abandon_on_cancel=True
                )
                await self._embed_all(missing, span)
            if provenance is None:
                return await self._by_keyword(query, k)
            # None only if an operator was quarantined meanwhile, or a text was dropped.
            found = await in_thread(index.by_embedding, vector, k, self._accepts)
            if found is not None:
                return found

    async def _embed_all(self, missing: list[Unembedded], span: Span) -> None:
        """Each job's vectors are kept as they come, so a build that stops goes on from there."""
        if not missing:
            return
        room = await self._run.window_tokens(self._route) // _ROOM_PER_PASSAGE_TOKENS
        size = min(max(room, 1), MAX_TEXTS)
        jobs = (missing[start : start + size] for start in range(0, len(missing), size))
        done, one_writer = 0, trio.CapacityLimiter(1)
        errors: list[Exception] = []

        async def work(jobs: Iterator[list[Unembedded]]) -> None:
            nonlocal done
            for some in jobs:
                texts = await in_thread(self._index.texts, some, limiter=one_writer)
                try:
                    vectors, provenance = await self._embed(texts, span)
                except NoVectors as error:
                    errors.append(error)
                    return
                if provenance:
                    await in_thread(self._index.keep, some, vectors, provenance, limiter=one_writer)
                done += len(some)
                self._show("embeddings", done, len(missing))
                if errors:
                    return

        self._show("embeddings", 0, len(missing))
        async with open_nursery() as nursery:
            for _ in range(MAX_OPEN_JOBS):
                nursery.start_soon(work, jobs)
        if errors:
            raise errors[0]

    async def _embed(
        self, texts: Sequence[str], parent: Span
    ) -> tuple[bytes, VectorProvenance | None]:
        """In a dry run the call is only counted, so there are no vectors and no provenance."""
        run = self._run
        request = Request(prompt_of(texts), model=EMBEDDER, max_tokens=_MAX_TOKENS)
        if refusal := NOT_RECORDED if run.replay.is_replay else run.state.admit_call():
            raise NoVectors(refusal)
        run.replay.went_live = True
        # It has no journal key, since a replay needs only what the search found.
        asked: Attributes = {
            "gen_ai.request.model": EMBEDDER,
            "gen_ai.request.max_tokens": _MAX_TOKENS,
            "frlm.size": len(texts),
        }
        span = run.recorder.open_call(parent, "SubQuery.Submit", asked, request)
        record = await run.ask(request, self._route, span)  # the index is these calls' cache
        if isinstance(record.value, Failure):
            raise NoVectors(self._explained(record.value))
        if record.accepted is None:
            return b"", None
        worker = record.accepted.vote.lane.worker
        try:
            vectors = base64.b64decode(record.value.text, validate=True)
        except ValueError:
            vectors = b""
        if len(vectors) != len(texts) * DIMENSIONS:
            why = f"the worker {worker.name} did not reply with a vector for each text"
            raise NoVectors(Failure(Kind.INVALID, why))
        was_masked = "sent" in span.payloads
        client = self._route.client + _MASKED * was_masked
        return vectors, VectorProvenance(client, worker.operator, worker.venue, worker.trusted)

    def _explained(self, failure: Failure) -> Failure:
        if failure.kind is not Kind.NO_WORKER:
            return failure
        who = "trusted worker" if self._route.trusted_only else "worker"
        why = f"no {who} that this run may use serves {EMBEDDER}; {_HOW_TO_ADD}"
        return Failure(failure.kind, why)

    def _accepts(self, provenance: VectorProvenance) -> bool:
        route = self._route
        return (
            provenance.client in (route.client, route.client + _MASKED * route.masks)
            and route.allows(provenance.venue, provenance.trusted)
            and not self._run.pool.is_quarantined(provenance.operator)
        )

    def _show(self, index: str, done: int, total: int) -> None:
        self._run.state.indexing = Indexing(index, done, total)
