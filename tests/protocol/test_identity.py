import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from frlm_protocol.atomic import read_or_create
from frlm_protocol.errors import StorageError
from frlm_protocol.identity import NodeKey, verify


def test_a_signature_holds_for_one_key_purpose_and_message():
    key = NodeKey.generate()
    signature = key.sign("result", b"data")
    assert verify(key.public, "result", b"data", signature)
    assert not verify(key.public, "resul", b"tdata", signature)
    assert not verify(key.public, "result", b"other", signature)
    for public in (NodeKey.generate().public, key.public.upper(), "", "zz", "f" * 64):
        assert not verify(public, "result", b"data", signature)
    for forged in (b"", bytes(64), signature + b"x"):
        assert not verify(key.public, "result", b"data", forged)


def test_a_key_is_made_once_and_kept_private(tmp_path):
    path = tmp_path / "new" / "key"
    assert NodeKey.load(path).public == NodeKey.load(path).public
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_racing_creators_agree(tmp_path):
    both_creating = threading.Barrier(2)

    def load(content):
        def create():
            both_creating.wait(10)
            return content

        return read_or_create(tmp_path / "key", create)

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(load, [b"a", b"b"])) == {(tmp_path / "key").read_bytes()}


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff", b"frlm-node-key-1 12", b"frlm-node-key-1 " + b"0" * 64, b"v2 " + b"1" * 64],
)
def test_a_damaged_key_is_named_and_left_alone(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(StorageError, match="damaged"):
        NodeKey.load(tmp_path / "key")
    assert (tmp_path / "key").read_bytes() == content


def test_a_path_that_cannot_hold_a_key(tmp_path):
    with pytest.raises(StorageError, match="cannot keep a key"):
        NodeKey.load(tmp_path)


def test_python_starts_and_ends_with_warnings_as_errors():
    subprocess.run(
        [sys.executable, "-W", "error", "-c", "import frlm_protocol.identity"], check=True
    )
