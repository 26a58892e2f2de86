import pytest

from frlm import UsageError
from frlm.home import Home
from frlm.settings import resolve


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "frlm.toml").write_text("max-calls = 1\nmax_turns = 1\nseed = 1\nno-cache = true")
    monkeypatch.setenv("FRLM_MAX_CALLS", "2")
    monkeypatch.setenv("FRLM_MAX_TURNS", "2")
    monkeypatch.setenv("FRLM_VENUE", "edge, local")
    options = resolve(
        Home(tmp_path), {"max_calls": 0, "seed": None, "no_cache": False, "venue": ()}
    )
    assert (options.max_calls, options.max_turns, options.seed) == (0, 2, 1)
    assert (options.no_cache, options.venue) == (False, ("edge", "local"))


@pytest.mark.parametrize(
    ("file", "given", "message"),
    [
        ("", {"max_calls": "many"}, "--max-calls cannot be 'many'"),
        ("", {"max_calls": 10**30}, "--max-calls cannot be"),
        ("", {"timeout": "nan"}, "--timeout cannot be"),
        ("slots = 0", {}, r"slots in .*frlm\.toml cannot be 0"),
        ("colour = 1", {}, "is not an option"),
        ("version = 99", {}, "has version 99"),
        ("[", {}, "cannot read"),
    ],
)
def test_a_bad_value_is_named_with_where_it_came_from(tmp_path, file, given, message):
    (tmp_path / "frlm.toml").write_text(file)
    with pytest.raises(UsageError, match=message):
        resolve(Home(tmp_path), given)
