import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from arro3.core import Array, DataType, Table, list_array
from arro3.io import write_parquet

from frlm_conductor.contexts.readers import FORMATS, isolation
from frlm_conductor.contexts.readers.outcomes import NEEDS_EXTRA


def test_parquet_is_a_table_whose_every_row_is_a_record(read):
    def column(values, kind, as_kind=None):
        return Array(values, kind).cast(as_kind or kind)

    columns = {
        "2024": column(['a,"b"\nc', "Total"], DataType.string()),
        "n": column([2**60, None], DataType.int64()),
        "share": column([0.1, 2], DataType.float32()),
        "day": column([19754, 0], DataType.int32(), DataType.date32()),
        "at": column([1706745600, 1], DataType.int64(), DataType.timestamp("s", tz="+01:00")),
        "tags": list_array(
            column([0, 2, 2], DataType.int32()), column(["é", "b"], DataType.string())
        ),
    }
    write_parquet(Table.from_pydict(columns), "t.parquet")
    found = read({"cut.parquet": Path("t.parquet").read_bytes()[:-20]})
    assert [list(row.values()) for row in found.rows("t.parquet")] == [
        ['a,"b"\nc', str(2**60), "0.1", "2024-02-01", "2024-02-01 01:00:00+01:00", '["é", "b"]'],
        ["Total", "", "2.0", "1970-01-01", "1970-01-01 01:00:01+01:00", "[]"],
    ]
    assert found.documents["t.parquet"].table.columns == tuple(columns)
    assert list(found.gaps) == ["cut.parquet"]


def test_without_the_extra_parquet_is_a_gap_that_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "arro3.io", None)
    monkeypatch.delitem(sys.modules, "frlm_conductor.contexts.readers.parquet", raising=False)
    why = str(isolation._attempt(FORMATS[".parquet"], b""))
    assert (NEEDS_EXTRA in why, "pip install" in why, "arro3-io" in why) == (True, True, True)


def test_each_table_of_a_database_is_read_but_for_its_credentials(read):
    with closing(sqlite3.connect("app.db")) as database:
        database.executescript("""
            CREATE TABLE "my ""users" (id INTEGER PRIMARY KEY AUTOINCREMENT, photo, password_hash);
            INSERT INTO "my ""users" VALUES (7, x'00ff', 'pbkdf2$hunter2');
            CREATE VIEW everyone AS SELECT * FROM "my ""users";
            CREATE VIRTUAL TABLE notes USING fts5(body);
            INSERT INTO notes VALUES ('It broke');
        """)
    found = read({"zone.db": "@ IN NS a\n", "locked.sqlite": bytes(range(256))})
    assert set(found.texts) == {'app.db#my "users', "app.db#notes", "zone.db", "good.txt"}
    assert found.rows('app.db#my "users') == [{"id": "7", "photo": "00ff"}]
    assert found.rows("app.db#notes") == [{"body": "It broke"}]
    assert set(found.skips) == {"app.db#everyone", 'app.db#my "users (column password_hash)'}
    assert "encrypted" in found.gaps["locked.sqlite"]


def test_a_database_in_use_is_read_with_its_latest_rows(read):
    with closing(sqlite3.connect("live.sqlite", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n)")
        for count in (1, 2):
            database.execute("INSERT INTO t VALUES (1)")
            found = read()
            assert (len(found.rows("live.sqlite#t")), found.gaps) == (count, {})
    assert len(read().rows("live.sqlite#t")) == 2
