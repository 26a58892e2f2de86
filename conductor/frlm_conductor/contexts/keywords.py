"""Keyword search: BM25 over passages, in one SQLite FTS5 index that all contexts share.

The index holds no text and can be deleted at any time between runs. A passage's row id is its
text's id followed by its offset, so a search keeps to its own context without a join.
"""

import fcntl
import heapq
import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from frlm_conductor.contexts.cutting import Piece, cut
from frlm_protocol.calls import BYTES_PER_TOKEN
from frlm_protocol.contexts import Document, Extent
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.sessions import MAX_SEARCH_CHARS
from frlm_traces.store import Row, insert

# Raise it with any change to the schema, the cutting or the terms.
VERSION = 1
PASSAGE_TOKENS = 256
MAX_RESULTS = 10_000
_COMMIT_BYTES = 4 * 2**20
_BUSY_TIMEOUT_S = 60
_OFFSET_BITS = 40
# A term in over half of this many passages says nothing, and is the slowest kind to score.
_MANY_PASSAGES = 2000

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS texts (
    id INTEGER PRIMARY KEY,
    key TEXT UNIQUE NOT NULL,
    -- How far indexing has come, so that any process can take it up.
    next_byte INTEGER NOT NULL DEFAULT 0,
    next_line INTEGER NOT NULL DEFAULT 0,
    passages INTEGER NOT NULL DEFAULT 0
);
-- Lines count from 0, since one text can start on different lines in different contexts.
CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, end_byte, first_line, last_line);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    text, content = '', tokenize = 'porter unicode61 remove_diacritics 2'
);
"""
_OURS = f"rowid >> {_OFFSET_BITS} IN ours"


class KeywordIndex:
    """One context's view of the index. Its documents are added at the first search."""

    def __init__(
        self, home: Path, documents: Sequence[Document], read: Callable[[int, int, int], bytes]
    ) -> None:
        self._path = home / f"keywords-{VERSION}.db"
        self._documents = documents
        self._read = read

    def search(self, query: str, k: int) -> list[Extent]:
        from frlm_conductor.contexts.terms import terms_of

        if not 1 <= k <= MAX_RESULTS:
            raise UsageError(f"k is {k}, and a search gives from 1 to {MAX_RESULTS:,} fragments")
        if len(query) > MAX_SEARCH_CHARS:
            raise UsageError(
                f"the query has {len(query):,} characters, and a search takes at most "
                f"{MAX_SEARCH_CHARS:,}. Search for its key words."
            )
        with self._connection() as db:
            holders = self._add_documents(db)
            db.execute("BEGIN")  # every count below is of one state of the index
            db.execute("CREATE TEMP TABLE ours (id INTEGER PRIMARY KEY)")
            db.execute("INSERT INTO ours SELECT value FROM json_each(?)", [json.dumps([*holders])])
            # Ties go by place in the context, not by the order in which texts were indexed.
            ranked = (
                (-score, document, passage)
                for passage, score in _scores(db, terms_of(query)).items()
                for document in holders[passage >> _OFFSET_BITS]
            )
            best = heapq.nsmallest(k, ranked)
            return [self._extent(db, document, passage) for _, document, passage in best]

    def _extent(self, db: sqlite3.Connection, document: int, passage: int) -> Extent:
        _, end, first, last = db.execute(
            "SELECT * FROM passages WHERE id = ?", [passage]
        ).fetchone()
        line = self._documents[document].first_line
        return Extent(document, passage % 2**_OFFSET_BITS, end, line + first, line + last)

    def _add_documents(self, db: sqlite3.Connection) -> dict[int, list[int]]:
        """Indexes what is missing. Gives, by text id, the documents that have that text."""
        keys = json.dumps([d.blob or f"{d.version} {d.path}" for d in self._documents])
        known = (
            "SELECT given.key, texts.id, next_byte, next_line "
            "FROM json_each(?) AS given JOIN texts ON texts.key = given.value ORDER BY given.key"
        )
        rows = db.execute(known, [keys]).fetchall()
        if len(rows) < len(self._documents):
            db.execute("INSERT OR IGNORE INTO texts (key) SELECT value FROM json_each(?)", [keys])
            rows = db.execute(known, [keys]).fetchall()

        holders: dict[int, list[int]] = defaultdict(list)
        batch: dict[int, list[Piece]] = defaultdict(list)
        batch_bytes = 0
        for document, text, start, line in rows:
            holders[text].append(document)
            end = self._documents[document].size_bytes
            if start == end or len(holders[text]) > 1:
                continue
            read = partial(self._read, document)
            for piece in cut(read, start, end, line, PASSAGE_TOKENS * BYTES_PER_TOKEN):
                batch[text].append(piece)
                batch_bytes += len(piece.data)
                if batch_bytes >= _COMMIT_BYTES:
                    self._commit(db, batch)
                    batch, batch_bytes = defaultdict(list), 0
        if batch:
            self._commit(db, batch)
        return holders

    def _commit(self, db: sqlite3.Connection, batch: dict[int, list[Piece]]) -> None:
        from frlm_conductor.contexts.terms import spaced

        with db:
            db.execute("BEGIN IMMEDIATE")
            rows: list[tuple[int, Piece]] = []
            for text, pieces in sorted(batch.items()):
                # Another process may have indexed some of these meanwhile.
                (done,) = db.execute("SELECT next_byte FROM texts WHERE id = ?", [text]).fetchone()
                if new := [piece for piece in pieces if piece.start >= done]:
                    rows += [(text << _OFFSET_BITS | piece.start, piece) for piece in new]
                    last = new[-1]
                    db.execute(
                        "UPDATE texts SET next_byte = ?, next_line = ?, passages = passages + ? "
                        "WHERE id = ?",
                        [last.end, last.first_line + last.data.count(b"\n"), len(new), text],
                    )
            places = [(row, piece.end, piece.first_line, piece.last_line) for row, piece in rows]
            words = [(row, spaced(piece.data.decode(errors="replace"))) for row, piece in rows]
            insert(db, "INSERT INTO passages", places)
            insert(db, "INSERT INTO words (rowid, text)", words)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, _BUSY_TIMEOUT_S, isolation_level=None)) as db:
                # SQLite's busy timeout does not cover the switch to WAL, so openers take turns.
                with self._path.with_suffix(".lock").open("w") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    db.executescript(_SCHEMA)
                db.executescript("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;")
                yield db
        except (sqlite3.DatabaseError, OSError) as error:
            raise StorageError(
                f"cannot use the search index {self._path}: {error}. "
                "Free some space there, or delete the file and it will be built again."
            ) from error


def _scores(db: sqlite3.Connection, terms: Sequence[str]) -> dict[int, float]:
    """BM25 by passage, with each term weighed by how rare it is in this context alone.

    FTS5 weighs a term by its rarity in the whole index, so that factor is divided out.
    """
    all_passages, our_passages = db.execute(
        "SELECT total(passages), total(passages * (id IN ours)) FROM texts"
    ).fetchone()
    counting = f"SELECT count(*), total({_OURS}) FROM words WHERE words MATCH ?"
    phrases = [f'"{term}"' for term in terms]  # no term holds a quotation mark
    counts: list[Row] = [(phrase, *db.execute(counting, [phrase]).fetchone()) for phrase in phrases]
    present = [count for count in counts if count[2]]
    telling = [count for count in present if count[2] <= max(our_passages, _MANY_PASSAGES) / 2]

    scores: dict[int, float] = defaultdict(float)
    scoring = f"SELECT rowid, -bm25(words) FROM words WHERE words MATCH ? AND {_OURS}"
    for phrase, all_hits, our_hits in telling or present:
        their_weight = math.log((all_passages - all_hits + 0.5) / (all_hits + 0.5))
        our_weight = math.log(1 + (our_passages - our_hits + 0.5) / (our_hits + 0.5))
        scale = our_weight / (their_weight if their_weight > 0 else 1e-6)  # FTS5's floor
        # One row, because each row fetched gives up the GIL and may wait long to get it back.
        (hits,) = db.execute(
            f"WITH hits (id, score) AS MATERIALIZED ({scoring}) "
            "SELECT json_group_array(json_array(id, score)) FROM hits",
            [phrase],
        ).fetchone()
        for passage, score in json.loads(hits):
            scores[passage] += score * scale
    return scores
