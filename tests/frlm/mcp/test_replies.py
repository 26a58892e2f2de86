from functools import reduce

import pytest

from frlm.mcp.replies import MAX_REPLY_CHARS, as_text, fit


def test_a_long_field_does_not_cost_a_short_one_anything():
    reply = {"answer": list(range(2000)), "sources": [{"file": "a.txt"}] * 5000}
    fitted = fit(reply)
    assert (fitted["answer"], fitted["cut"]) == (reply["answer"], ["sources"])
    assert fitted["sources"][-1] == "… and 4,000 more"
    assert fit({"answer": "x" * 39_000}) == {"answer": "x" * 39_000}


@pytest.mark.parametrize(
    "value",
    [
        lambda: "\0" * 10**5,
        lambda: "\ud800",
        lambda: {"k" * 10**5: 1},
        lambda: dict.fromkeys(map(str, range(10**4))),
        lambda: reduce(lambda inner, _: [inner], range(300), 0),
        lambda: reduce(lambda inner, _: [inner] * 2, range(12), "leaf"),
    ],
)
def test_any_shape_is_made_to_fit_and_said_to_be_cut(value):
    fitted = fit({"status": "complete", "answer": value(), "error": value()})
    assert len(as_text(fitted).encode().decode()) <= MAX_REPLY_CHARS
    assert (fitted["status"], fitted["cut"]) == ("complete", ["answer", "error"])
