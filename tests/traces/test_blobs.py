import pytest

from frlm_protocol.errors import StorageError
from frlm_traces.blobs import MAX_ROW_BYTES, Blobs, hash_of


@pytest.mark.parametrize("size_bytes", [0, 100, MAX_ROW_BYTES, MAX_ROW_BYTES + 1])
def test_a_value_is_stored_once_and_read_in_ranges(store, size_bytes):
    blobs, value = Blobs(store), (b"0123456789" * (size_bytes // 10 + 1))[:size_bytes]
    digest = hash_of(value)
    assert blobs.put([value, value]) == [digest, digest]
    assert store.query("SELECT count(*) FROM blobs") == [(1,)]
    assert (blobs.read(digest), blobs.read(digest, 3, 7)) == (value, value[3:7])
    assert (blobs.path(digest) is not None) == (size_bytes > MAX_ROW_BYTES)


def test_a_stream_that_breaks_leaves_no_file(store):
    def pieces():
        yield b"start"
        raise OSError("no space")

    with pytest.raises(StorageError, match="no space"):
        Blobs(store).put_stream(pieces())
    assert not list((store.home / "blobs").iterdir())


def test_a_missing_blob_is_an_error(store):
    blobs = Blobs(store)
    digest = blobs.put_stream([b"a", b"b"])
    blobs.path(digest).unlink()
    for missing in (digest, hash_of(b"never stored")):
        with pytest.raises(StorageError):
            blobs.read(missing)
