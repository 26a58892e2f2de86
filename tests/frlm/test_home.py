import pytest

from frlm.home import Home, Listening
from frlm_protocol.errors import StorageError


def test_the_address_is_read_back_and_a_damaged_one_is_forgotten(tmp_path):
    home, listening = Home(tmp_path), Listening("127.0.0.1", 1, ("127.0.0.1:1",))
    home.record(listening)
    assert home.listening() == listening
    (tmp_path / "conductor.json").write_text("{")
    assert home.listening() is None


@pytest.mark.parametrize(
    ("name", "read"), [("conductor.json", Home.listening), ("keys/joined.json", Home.joined)]
)
def test_a_file_from_a_later_release_is_refused(tmp_path, name, read):
    home = Home(tmp_path)
    (tmp_path / name).write_text('{"version": 2}')
    with pytest.raises(StorageError, match=r"format 2.*Upgrade"):
        read(home)
