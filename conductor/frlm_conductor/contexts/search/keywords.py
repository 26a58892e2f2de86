"""Keyword scores: BM25, with each term weighed by how rare it is in one context alone.

Scoring a match costs far more than passing over it. So the rarest terms find the
candidates, and the common ones only reorder the best of those.
"""

import heapq
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from frlm_conductor.contexts.search.passages import OFFSET_BITS, Passages

# A term in over half of the passages says nothing, and is left out if it has more than a few
# matches. Once it has many, being in over an eighth is enough.
_FEW_MATCHES = 1000
_MANY_MATCHES = 10_000
_FINDING_MATCHES = 4000
_SHORTLIST = 1000
_OURS = f"rowid >> {OFFSET_BITS} IN ours"


class _Term(NamedTuple):
    matches: int
    phrase: str
    scale: float  # from FTS5's weight, which is by rarity in the whole index, to ours


def scores(passages: Passages, terms: Sequence[str], k: int) -> dict[int, float]:
    """By passage. There are at least `k`, if that many have one of the terms."""
    total: dict[int, float] = defaultdict(float)

    def add(term: _Term, condition: str) -> None:
        scoring = f"SELECT rowid, -bm25(words) FROM words WHERE words MATCH ? AND {condition}"
        # One row, because each row fetched gives up the GIL and may wait long to get it back.
        (hits,) = passages.db.execute(
            f"WITH hits (id, score) AS MATERIALIZED ({scoring}) "
            "SELECT json_group_array(json_array(id, score)) FROM hits",
            [term.phrase],
        ).fetchone()
        for passage, score in json.loads(hits):
            total[passage] += score * term.scale

    left, matches = _weighed(passages, terms), 0
    while left and (len(total) < k or matches + left[-1].matches <= _FINDING_MATCHES):
        matches += left[-1].matches
        add(left.pop(), _OURS)
    if left:
        # Ties go by place in the context, not by the order in which texts were indexed.
        shortlist = heapq.nsmallest(
            max(k, _SHORTLIST),
            total,
            key=lambda each: (-total[each], passages.documents_with(each)[0], each),
        )
        passages.db.execute("CREATE TEMP TABLE shortlist (id INTEGER PRIMARY KEY)")
        fill = "INSERT INTO shortlist SELECT value FROM json_each(?)"
        passages.db.execute(fill, [json.dumps(shortlist)])
        for term in left:
            # The plus keeps SQLite from starting the search anew for each passage.
            add(term, "+rowid IN shortlist")
    return total


def _weighed(passages: Passages, terms: Sequence[str]) -> list[_Term]:
    """The terms that are worth looking for, the rarest last."""
    all_passages, our_passages = passages.db.execute(
        "SELECT total(passages), total(passages * (id IN ours)) FROM texts"
    ).fetchone()
    ours = "count(*)" if our_passages == all_passages else f"total({_OURS})"
    counting = f"SELECT count(*), {ours} FROM words WHERE words MATCH ?"
    present = []
    for term in terms:
        phrase = f'"{term}"'  # no term holds a quotation mark
        all_hits, our_hits = passages.db.execute(counting, [phrase]).fetchone()
        if our_hits:
            their_weight = math.log((all_passages - all_hits + 0.5) / (all_hits + 0.5))
            our_weight = math.log(1 + (our_passages - our_hits + 0.5) / (our_hits + 0.5))
            scale = our_weight / (their_weight if their_weight > 0 else 1e-6)  # FTS5's floor
            present.append(_Term(our_hits, phrase, scale))
    most = max(_FEW_MATCHES, min(our_passages / 2, _MANY_MATCHES), our_passages / 8)
    telling = [term for term in present if term.matches <= most]
    return sorted(telling or present, reverse=True)
