from tests.promises.surface import PINNED, surface


def test_nothing_public_is_lost_or_added_unawares(tmp_path):
    found, pinned = surface(tmp_path), set(PINNED.read_text().splitlines())
    assert not sorted(pinned - found), "a release has promised these"
    assert not sorted(found - pinned), "to promise these, run `python -m tests.promises.surface`"
