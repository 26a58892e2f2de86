from tests.promises.surface import PINNED, surface


def test_nothing_that_a_release_promised_is_lost(tmp_path):
    assert not sorted(set(PINNED.read_text().splitlines()) - surface(tmp_path))
