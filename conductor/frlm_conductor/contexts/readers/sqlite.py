"""SQLite databases: each table as a table."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from frlm_conductor.contexts.readers.databases import as_table
from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_conductor.contexts.secrets.columns import is_credential_column
from frlm_protocol.contexts import Gap, Skip

SIGNATURE = b"SQLite format 3\0"
_INDEX_SUFFIXES = ("data", "idx", "content", "docsize", "config", "segments", "segdir", "stat")


def convert(data: bytes) -> Iterator[Converted]:
    if not data.startswith(SIGNATURE):
        raise Unreadable("encrypted, or not an SQLite database; save its tables as CSV")
    with closing(sqlite3.connect(":memory:")) as database:
        # Bytes 18 and 19 may ask for a write-ahead log, which a database in memory cannot have.
        database.deserialize(data[:18] + b"\1\1" + data[20:])
        database.execute("PRAGMA trusted_schema = OFF")
        listed = database.execute(
            "SELECT name, type, rootpage FROM sqlite_master "
            "WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
        ).fetchall()
        virtual = [name for name, kind, page in listed if kind == "table" and not page]
        indexes = {f"{name}_{suffix}" for name in virtual for suffix in _INDEX_SUFFIXES}
        database.text_factory = lambda text: text.decode(errors="backslashreplace")
        for name, kind, _ in listed:
            if kind == "view":
                yield Skip(f"#{name}", "a view of other tables")
            elif name not in indexes:
                try:
                    yield from _table(database, name)
                except sqlite3.Error as error:
                    yield Gap(f"#{name}", f"SQLite cannot read this table ({error})")


def snapshot(path: str) -> bytes:
    """The database as its readers see it, with what is still in its write-ahead log."""
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as database:
            return database.serialize()
    except sqlite3.Error as error:
        raise Unreadable(f"its -wal file cannot be read ({error}); close its program") from None


def _table(database: sqlite3.Connection, name: str) -> Iterator[Converted]:
    quoted = name.replace('"', '""')
    rows = database.execute(f'SELECT * FROM "{quoted}"')
    names = [column[0] for column in rows.description]
    # An application's database keeps its users' credentials beside its records.
    kept = [at for at, column in enumerate(names) if not is_credential_column(column)]
    for column in filter(is_credential_column, names):
        yield Skip(f"#{name} (column {column})", "likely a secret")
    if kept:
        values = ([row[at] for at in kept] for row in rows)
        yield as_table([names[at] for at in kept], values, f"#{name}")
