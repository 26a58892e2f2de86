import re

from tests.promises.releases import RELEASES, VERSION
from tests.promises.surface import PINNED, ROOT, shown, surface


def test_nothing_that_a_release_promised_is_lost(tmp_path):
    assert not sorted(set(PINNED.read_text().splitlines()) - surface(tmp_path))


def test_only_what_the_manual_shows_is_promised(tmp_path):
    (tmp_path / "README.md").write_text("Call `frlm.ask`, and read its `.answer` and its gaps.")
    kept = {"python frlm.ask(question) at 0", "json run: .answer", "command frlm ask --seed"}
    assert shown({*kept, "json run: .gaps", "python frlm.ask(here=)"}, tmp_path) == kept


def test_the_version_has_its_stored_home_its_changes_and_its_image():
    assert RELEASES[-1].name == VERSION
    assert f"\n## {VERSION}\n" in (ROOT / "CHANGELOG.md").read_text()
    deployed = "".join(path.read_text() for path in ROOT.glob("deploy/**/*") if path.is_file())
    assert set(re.findall(r"(?:frlm:|newTag: )(\d[\d.]+)", deployed)) == {VERSION}
