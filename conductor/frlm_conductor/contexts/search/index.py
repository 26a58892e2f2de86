"""One context's view of the indexes. Its documents are added at the first search."""

import fcntl
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from frlm_conductor.contexts.search import keywords, vectors
from frlm_conductor.contexts.search.passages import (
    OnProgress,
    Passages,
    Read,
    add_documents,
    connection,
    database_path,
    drop_texts,
    keys_of,
)
from frlm_conductor.contexts.search.vectors import Accepts, VectorProvenance
from frlm_protocol.contexts import MAX_WHOLE_BYTES, Document, Extent
from frlm_protocol.errors import UsageError
from frlm_protocol.sessions import MAX_SEARCH_CHARS

MAX_RESULTS = 10_000
# Reciprocal rank fusion reads this far down each ranking, and adds this to each rank.
FUSION_DEPTH = 100
_RANK_OFFSET = 60


class Unembedded(NamedTuple):
    passage: int
    extent: Extent


def _unheard(done: int, total: int) -> None:
    pass


class Index:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, home: Path, documents: Sequence[Document], read: Read) -> None:
        self._home = home
        self._documents = documents
        self._read = read

    def check(self, query: str, k: int) -> None:
        """Refuses a search that is over a limit."""
        if not 1 <= k <= MAX_RESULTS:
            raise UsageError(f"k is {k}, and a search gives from 1 to {MAX_RESULTS:,} fragments")
        if len(query) > MAX_SEARCH_CHARS:
            raise UsageError(
                f"the query has {len(query):,} characters, and a search takes at most "
                f"{MAX_SEARCH_CHARS:,}. Search for its key words."
            )
        if (size_bytes := sum(source.size_bytes for source in self._documents)) > MAX_WHOLE_BYTES:
            raise UsageError(
                f"the context is too large to index: {size_bytes:,} bytes, the limit "
                f"{MAX_WHOLE_BYTES:,}. Search it with grep(), or name fewer files."
            )

    def by_keyword(self, query: str, k: int, on_progress: OnProgress = _unheard) -> list[Extent]:
        """At most `k` passages that share words with the query, best first."""
        from frlm_conductor.contexts.search.terms import terms_of

        self.check(query, k)
        with self._passages(on_progress) as passages:
            return _best(passages, keywords.scores(passages, terms_of(query), k), k)

    def unembedded(self, accepts: Accepts, on_progress: OnProgress = _unheard) -> list[Unembedded]:
        """The passages that have no vector of an accepted provenance."""
        with self._passages(on_progress) as passages:
            return [
                Unembedded(passage, passages.extent(passages.documents_with(passage)[0], passage))
                for passage, slot in vectors.slots_of(self._home, passages, accepts).items()
                if slot is None
            ]

    def texts(self, some: Sequence[Unembedded]) -> list[str]:
        data = (self._read(at.document, at.start, at.end) for _, at in some)
        return [each.decode(errors="replace") for each in data]

    def keep(
        self, some: Sequence[Unembedded], their_vectors: bytes, provenance: VectorProvenance
    ) -> None:
        with connection(self._home) as db:
            vectors.store(
                self._home, db, [each.passage for each in some], their_vectors, provenance
            )

    def by_embedding(self, query: bytes, k: int, accepts: Accepts) -> list[Extent] | None:
        """The `k` passages nearest to a vector, best first. None while any is unembedded."""
        with self._passages(_unheard) as passages:
            slots = vectors.slots_of(self._home, passages, accepts)
            if None in slots.values():
                return None
            return _best(passages, vectors.scores(self._home, slots, query, k), k)

    @contextmanager
    def _passages(self, on_progress: OnProgress) -> Iterator[Passages]:
        with connection(self._home) as db:
            holders = add_documents(db, self._documents, self._read, on_progress)
            yield Passages(db, self._documents, holders)


def fused(rankings: Iterable[Sequence[Extent]], k: int) -> list[Extent]:
    """Reciprocal rank fusion: what stands high in several rankings comes first."""
    scores: dict[Extent, float] = defaultdict(float)
    for ranking in rankings:
        for rank, extent in enumerate(ranking, 1):
            scores[extent] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores, key=lambda extent: -scores[extent])[:k]


def keep_only(home: Path, documents: Iterable[Document]) -> None:
    """Erases all other texts' words and vectors, once the searches under way have ended.

    These documents keep their vectors, and have their words indexed again when next searched.
    """
    for path in home.glob("search-[0-9]*.*"):
        if path.stem != database_path(home).stem:  # another version's, which is never read
            path.unlink(missing_ok=True)
    if not database_path(home).exists():
        return
    with connection(home, alone=True) as db:
        others = "SELECT id FROM texts WHERE key NOT IN (SELECT value FROM json_each(?))"
        if texts := [text for (text,) in db.execute(others, [keys_of(documents)])]:
            vectors.drop_vectors(home, db, texts)
            drop_texts(db, texts)


def size_bytes(home: Path) -> int:
    return sum(path.stat().st_size for path in home.glob("search-[0-9]*.*"))


def discard(home: Path) -> None:
    """Removes the whole index, which searches build again. No run may be going."""
    with database_path(home).with_suffix(".use").open("w") as use:
        fcntl.flock(use, fcntl.LOCK_EX)
        for path in home.glob("search-[0-9]*.*"):
            if path.suffix not in (".use", ".lock"):
                path.unlink()


def disown(home: Path, operator: str) -> None:
    """No search uses this operator's vectors again."""
    if database_path(home).exists():
        with connection(home) as db:
            vectors.disown(db, operator)


def _best(passages: Passages, scores: dict[int, float], k: int) -> list[Extent]:
    # Ties go by place in the context, not by the order in which texts were indexed.
    ranked = (
        (-score, document, passage)
        for passage, score in scores.items()
        for document in passages.documents_with(passage)
    )
    best = heapq.nsmallest(k, ranked)
    return [passages.extent(document, passage) for _, document, passage in best]
