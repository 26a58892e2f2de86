import pytest

from frlm_protocol.tokens import cautious_tokens


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("", 0),
        ("The quick brown fox jumps over the dog. " * 100, 1000),
        ("2026-03-01," * 1000, 11_000),
        ("联盟" * 1000, 3000),
        ("😀" * 5000, 15_000),
    ],
    ids=["nothing", "English", "digits", "Chinese", "emoji"],
)
def test_what_a_text_may_come_to(text, tokens):
    assert cautious_tokens(text.encode()) == tokens
