from concurrent.futures import ThreadPoolExecutor

import pytest

from frlm_protocol.errors import StorageError
from frlm_traces.store import VERSION, Store, insert


def test_a_transaction_that_raises_leaves_nothing(store):
    with pytest.raises(KeyError), store.transaction() as db:
        insert(db, "INSERT INTO blobs", [("a", b"")])
        raise KeyError
    assert store.query("SELECT * FROM blobs") == []


def test_many_writers_share_a_new_folder(tmp_path):
    def write(writer):
        with Store(tmp_path) as store, store.transaction() as db:
            insert(db, "INSERT INTO blobs", [(f"{writer}.{n}", b"") for n in range(1100)])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    with Store(tmp_path) as store:
        assert store.query("SELECT count(*) FROM blobs") == [(6600,)]


def test_a_newer_format_is_refused(store):
    store.query(f"PRAGMA user_version = {VERSION + 1}")
    with pytest.raises(StorageError, match="Upgrade frlm"):
        Store(store.home)


def test_a_file_that_is_no_database_is_explained_and_kept(tmp_path):
    (tmp_path / "journal.db").write_text("something else " * 100)
    with pytest.raises(StorageError, match="is damaged"):
        Store(tmp_path)
    assert (tmp_path / "journal.db").read_text() == "something else " * 100
