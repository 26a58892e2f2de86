"""The search database: each text once, cut into passages, with their words in SQLite's FTS5.

A passage's id is its text's id followed by its offset. So a search keeps to its own context without
a join, and a passage that is cut again has the id that its vector knows it by.
"""

import fcntl
import hashlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from frlm_conductor.contexts.cutting import Piece, cut
from frlm_protocol.atomic import create_private
from frlm_protocol.calls import BYTES_PER_TOKEN
from frlm_protocol.codec import encode
from frlm_protocol.contexts import Document, Extent
from frlm_protocol.errors import StorageError
from frlm_traces.store import insert

# Raise it with any change to the schema, the cutting, the terms or the embedding model.
VERSION = 3
PASSAGE_TOKENS = 256
OFFSET_BITS = 40
_COMMIT_BYTES = 4 * 2**20
_BUSY_TIMEOUT_S = 60

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS texts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
CREATE TABLE IF NOT EXISTS makers (
    id INTEGER PRIMARY KEY, client, operator, venue, trusted,
    UNIQUE (client, operator, venue, trusted)
);
CREATE TABLE IF NOT EXISTS vectors (
    slot INTEGER PRIMARY KEY, passage INTEGER, maker INTEGER, UNIQUE (passage, maker)
);
"""

Read = Callable[[int, int, int], bytes]
OnProgress = Callable[[int, int], None]
Holders = dict[int, list[int]]  # by text id, the documents that have that text


def database_path(home: Path) -> Path:
    return home / f"search-{VERSION}.db"


@contextmanager
def connection(home: Path, *, alone: bool = False) -> Iterator[sqlite3.Connection]:
    """With `alone`, it waits for all other connections to close, and keeps new ones waiting."""
    path = database_path(home)
    try:
        with path.with_suffix(".use").open("w") as use:
            fcntl.flock(use, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            with ExitStack() as held:
                # SQLite's busy timeout does not cover the switch to WAL, so openers take turns.
                with path.with_suffix(".lock").open("w") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    create_private(path)
                    db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
                    held.enter_context(closing(db))
                    db.executescript(_SCHEMA)
                db.executescript("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;")
                yield db
    except (sqlite3.DatabaseError, OSError) as error:
        raise StorageError(
            f"cannot use the search index {path}: {error}. "
            "Free some space there, or delete the file and it will be built again."
        ) from error


def keys_of(documents: Iterable[Document]) -> str:
    """As JSON. Documents with the same key have the same passages."""

    def key(document: Document) -> str:
        text = document.blob or f"{document.version} {document.path}"
        if not (document.pages or document.table):
            return text
        return f"{text} {hashlib.sha256(encode([document.pages, document.table])).hexdigest()}"

    return json.dumps([key(document) for document in documents])


class Passages:
    """One context's passages, for as long as a connection lasts."""

    def __init__(
        self, db: sqlite3.Connection, documents: Sequence[Document], holders: Holders
    ) -> None:
        self.db = db
        self._documents = documents
        self._holders = holders
        db.execute("BEGIN")  # all that is read from here on is of one state of the index
        db.execute("CREATE TEMP TABLE ours (id INTEGER PRIMARY KEY)")
        db.execute("INSERT INTO ours SELECT value FROM json_each(?)", [json.dumps([*holders])])

    def documents_with(self, passage: int) -> list[int]:
        return self._holders[passage >> OFFSET_BITS]

    def extent(self, document: int, passage: int) -> Extent:
        query = "SELECT end_byte, first_line, last_line FROM passages WHERE id = ?"
        end, first, last = self.db.execute(query, [passage]).fetchone()
        source, start = self._documents[document], passage % 2**OFFSET_BITS
        lines = source.first_line + first, source.first_line + last
        return Extent(document, start, end, *lines, source.page_at(start))


def add_documents(
    db: sqlite3.Connection, documents: Sequence[Document], read: Read, on_progress: OnProgress
) -> Holders:
    """Indexes what is missing. Progress is in bytes."""
    keys = keys_of(documents)
    known = (
        "SELECT json_group_array(json_array(given.key, texts.id, next_byte, next_line)) "
        "FROM json_each(?) AS given JOIN texts ON texts.key = given.value"
    )
    rows = json.loads(db.execute(known, [keys]).fetchone()[0])
    if len(rows) < len(documents):
        db.execute("INSERT OR IGNORE INTO texts (key) SELECT value FROM json_each(?)", [keys])
        rows = json.loads(db.execute(known, [keys]).fetchone()[0])

    holders: Holders = defaultdict(list)
    unfinished = []
    for document, text, start, line in sorted(rows):
        if text not in holders and start < documents[document].size_bytes:
            unfinished.append((document, text, start, line))
        holders[text].append(document)

    total_bytes = sum(documents[each].size_bytes - start for each, _, start, _ in unfinished)
    done_bytes = committed_bytes = 0
    batch: dict[int, list[Piece]] = defaultdict(list)
    max_bytes = PASSAGE_TOKENS * BYTES_PER_TOKEN
    for document, text, start, line in unfinished:
        source = documents[document]
        for piece in cut(
            partial(read, document), start, source.size_bytes, line, max_bytes, source
        ):
            batch[text].append(piece)
            done_bytes += len(piece.data)
            if done_bytes - committed_bytes >= _COMMIT_BYTES or done_bytes == total_bytes:
                _commit(db, batch)
                on_progress(done_bytes, total_bytes)
                batch, committed_bytes = defaultdict(list), done_bytes
    return holders


def _commit(db: sqlite3.Connection, batch: dict[int, list[Piece]]) -> None:
    from frlm_conductor.contexts.search.terms import spaced

    with db:
        db.execute("BEGIN IMMEDIATE")
        rows: list[tuple[int, Piece]] = []
        for text, pieces in sorted(batch.items()):
            # Another process may have indexed some of these meanwhile.
            (done,) = db.execute("SELECT next_byte FROM texts WHERE id = ?", [text]).fetchone()
            if new := [piece for piece in pieces if piece.start >= done]:
                rows += [(text << OFFSET_BITS | piece.start, piece) for piece in new]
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


def drop_texts(db: sqlite3.Connection, texts: Sequence[int]) -> None:
    """FTS5 can drop a row only if given its text, which may be gone. So all rows are dropped.

    Every other text keeps its id, and is cut again when it is next searched.
    """
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.executemany("DELETE FROM texts WHERE id = ?", [[text] for text in texts])
        db.execute("UPDATE texts SET next_byte = 0, next_line = 0, passages = 0")
        db.execute("DELETE FROM passages")
        db.execute("INSERT INTO words (words) VALUES ('delete-all')")
    db.execute("VACUUM")  # or the words would linger in free pages
