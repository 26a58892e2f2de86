import pytest

from frlm_protocol.answers import check_request, read_answer
from frlm_protocol.calls import Kind, Request

SPAM = ("Spam", "not spam")
MOOD = ("positive", "negative")
YES_NO = ("yes", "no")


def test_plain_text_is_unchanged():
    assert check_request(Request("p")) is None
    assert read_answer(Request("p"), " ```x``` \n") == " ```x``` \n"


@pytest.mark.parametrize(
    ("labels", "text", "meant"),
    [
        (SPAM, "spam", "Spam"),
        (SPAM, ' **"SPAM."**\n', "Spam"),
        (SPAM, "**Label:** not_spam", "not spam"),
        (SPAM, "This message is not spam.", "not spam"),
        (SPAM, "I would call this spam.", "Spam"),
        (SPAM, "Spam. It does not come from a known sender.", "Spam"),
        (YES_NO, "No, it does not.", "no"),
        (YES_NO, "The answer is no.", "no"),
        (("A", "B"), "It is a clear case of B.", "B"),
        (("C", "C++", "C#"), "It is written in C++.", "C++"),
        (("1", "-1"), "Score: -1", "-1"),
        (("us", "US"), "US.", "US"),
        (("?", "!"), "?", "?"),
        (("垃圾", "正常"), "正常。", "正常"),
    ],
)
def test_the_label_meant_is_given_as_the_caller_spelled_it(labels, text, meant):
    assert read_answer(Request("p", labels=labels), text) == meant


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        (SPAM, "spam or not spam"),
        (SPAM, "This isn't spam."),
        (SPAM, "non-spam"),
        (SPAM, "Spam: no"),
        (SPAM, "Spam? Hard to say."),
        (SPAM, "spammy"),
        (MOOD, "It is not very positive."),
        (MOOD, "Maybe positive."),
        (MOOD, ""),
        (YES_NO, "No idea."),
        (YES_NO, "There is no way to tell."),
        (("1", "2"), "1.5"),
        (("us", "US"), "Us"),
    ],
)
def test_doubt_is_invalid(labels, text):
    assert read_answer(Request("p", labels=labels), text).kind is Kind.INVALID


@pytest.mark.parametrize(
    "fields", [{"labels": ()}, {"labels": ("a", " ")}, {"labels": ("a",), "schema": "{}"}]
)
def test_a_request_that_no_reply_could_satisfy_is_refused(fields):
    assert check_request(Request("p", **fields)).kind is Kind.REFUSED
