from tests.promises.surface import PINNED, shown, surface


def test_nothing_that_a_release_promised_is_lost(tmp_path):
    assert not sorted(set(PINNED.read_text().splitlines()) - surface(tmp_path))


def test_only_what_the_manual_shows_is_promised(tmp_path):
    (tmp_path / "README.md").write_text("Call `frlm.ask`, and read its `.answer` and its gaps.")
    kept = {"python frlm.ask(question) at 0", "json run: .answer", "command frlm ask --seed"}
    assert shown({*kept, "json run: .gaps", "python frlm.ask(here=)"}, tmp_path) == kept
