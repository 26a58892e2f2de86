import pytest

from frlm.cli import terminal


@pytest.mark.parametrize("mark", ["\x1b", "\r", "\x08", "\x9b", "\u202e", "\ud800"], ids=ascii)
def test_control_characters_are_spelled_out(capsys, mark):
    terminal.show(f"a{mark}b")
    terminal.say(f"a{mark}b")
    assert capsys.readouterr() == (f"a{ascii(mark)[1:-1]}b\n",) * 2


def test_ordinary_text_is_left_alone():
    assert terminal.inert("naïve\t日本語\r\nnext") == "naïve\t日本語\nnext"


def test_a_cell_of_a_table_stays_on_one_short_line():
    _, row = terminal.table(("A", "B"), [("one\ntwo\x1b", "x" * 500)]).splitlines()
    assert row == "one two\\x1b  " + "x" * 79 + "…"
