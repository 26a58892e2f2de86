import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from frlm_protocol.agreement import MAX_COMPARED_CHARS, compare
from frlm_protocol.calls import Request
from tests.support.properties import steady

TEXT, LABELS, VALUE = Request("q"), Request("q", labels=("a", "A")), Request("q", schema="{}")
LONG = (
    "The review found that the storage cluster lost power during routine work on the cooling "
    "plant, and the team restored service from backups later in the evening, which was {}."
)


def verdict(request, a, b):
    found = compare(request, a, b)
    assert found == compare(request, b, a)
    assert 0 <= found.divergence <= 1
    assert not (found.agree and found.contradict)
    return "agree" if found.agree else "contradict" if found.contradict else "neither"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("The capital is Paris.", "the  capital is **Paris**"),
        ("The answer is 42.", "42"),
        ("It cost 1,000 euros", "It cost 1000.00 euros"),
        ("twenty-one thousand three hundred and five rows", "21305 rows"),
        ("minus five degrees", "\u22125 degrees"),
        ("2.5 million", "2,500,000"),
        ("It isn't safe", "It is not safe"),
        ("We can't go", "We cannot go"),
        ("caf\u00e9", "cafe\u0301"),
        (LONG.format("safe"), LONG.format("quite safe")),
    ],
)
def test_free_text_that_agrees(a, b):
    assert verdict(TEXT, a, b) == "agree"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("The capital is Paris", "The capital is Lyon"),
        ("There were 3 outages", "There were four outages"),
        ("5", "-5"),
        ("5 mW", "5 MW"),
        ("1.5", "15"),
        (".5", "5"),
        ("Yes, it was DNS.", "No, the disk filled."),
        ("The answer is A", "The answer is B"),
        ("banana", "The disk filled."),
        (LONG.format("safe"), LONG.format("not safe")),
        (LONG.format("safe"), LONG.format("unsafe")),
        (LONG.format("day 12"), LONG.format("day 13")),
    ],
)
def test_free_text_that_contradicts(a, b):
    assert verdict(TEXT, a, b) == "contradict"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Alice paid Bob", "Bob paid Alice"),
        ("Paris", "The capital of France is Paris."),
        ("The outage was big", "The outage was large"),
        ("The cause was a DNS error.", "A DNS error brought the service down for 3 hours."),
        ("Nothing is said, no.", "The text does not mention DNS."),
        ("Python 3.10", "Python 3.1"),
        ("No.", "No, it does not."),
        ("2.50", "2.5"),
        ("x < y", "x > y"),
        ("x - y", "x * y"),
        ("3 of 5", "5 of 3"),
        ("...", "!"),
        (LONG.format("approved"), LONG.format("rejected")),
        (LONG.format("safe"), LONG.format("never safe")),
        (LONG.format("safe"), LONG.format("safe, unsafe")),
        (LONG.format("late"), LONG.format("2 late")),
    ],
)
def test_free_text_that_does_neither(a, b):
    assert verdict(TEXT, a, b) == "neither"


def test_very_long_text_agrees_only_if_it_is_the_same():
    text = "word " * MAX_COMPARED_CHARS
    assert verdict(TEXT, text, text.replace(" ", "\n")) == "agree"
    assert verdict(TEXT, text + "yes", text + "no") == "neither"


def test_labels_and_values_compare_exactly():
    assert verdict(LABELS, "a", " a\n") == "agree"
    assert verdict(LABELS, "a", "A") == "contradict"
    assert verdict(VALUE, '{"a":1,"b":[" \u00e9"]}', '{"b":["e\u0301"],"a":1.0}') == "agree"
    for a, b in [
        ("[true]", "[1]"),
        ("[1,2]", "[2,1]"),
        ('"1"', "1"),
        ("{}", "[]"),
        ("9007199254740993", "9007199254740992.0"),
        ("[" * 100_000, "1"),
    ]:
        assert verdict(VALUE, a, b) == "contradict"


PIECES = st.sampled_from(
    [*"-.,01 \u0663\u00b2\u017f\u0131", "one", "ix", "hundred", " million", "n't"]
)


@settings(steady, max_examples=200)
@given(st.lists(PIECES).map("".join) | st.text(), st.lists(PIECES).map("".join))
def test_any_texts_can_be_compared(a, b):
    assert verdict(TEXT, a, a) == "agree"
    assert verdict(TEXT, f"{a} ; 7", f"{a} ; 8") != "agree"
    assert verdict(TEXT, a, b) in ("agree", "contradict", "neither")
