"""Scoring a claimed answer: on a tiny real network, and on scripted scores."""

import numpy as np
import pytest

from frlm_protocol.calls import Kind, Request
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.local import open_backend
from frlm_worker.models.local.retracing import BLOCK_TOKENS, retrace

PIECES = ["", "a", "b", "ab", "\n"]  # the first is the end mark


class Chat:
    def encode_text(self, text):
        return [PIECES.index(piece.replace("+", "ab")) for piece in text.replace("ab", "+")]

    def decode(self, tokens):
        return "".join(PIECES[token] for token in tokens)


def gap(would_write, claimed):
    """The model prefers its own next piece by 5 nats, wherever it is."""
    path = [*map(PIECES.index, would_write), *[0] * 200]
    steps = retrace(Chat(), [], claimed, [0], None, 200)
    query = next(steps)
    with pytest.raises(StopIteration) as end:
        while True:
            size = len(query.tokens) + 1
            query = steps.send(5 * np.eye(len(PIECES))[path[size - query.positions : size]])
    return end.value.value.gap_nats


def test_the_models_own_text_has_no_gap_however_it_was_spelt():
    assert gap(["ab", "b"], "abb") == 0
    assert gap(["\n", "a", "b", "b", "\n"], "abb") == 0
    assert gap(["b"] * (2 * BLOCK_TOKENS + 1), "b" * (2 * BLOCK_TOKENS + 1)) == 0


def test_another_word_an_early_end_and_a_late_one_all_show():
    assert gap(["b", "b"], "ba") == gap(["b", "b"], "b") == gap(["b"], "bb") == 5
    assert gap(["b"] * 100, "b" * 99 + "a") == 5


async def test_labels_and_values_are_scored_as_they_were_chosen(build_tiny, tmp_path):
    build_tiny()
    spec = ModelSpec("local", str(tmp_path / "tiny"))
    async with open_backend(spec, ModelOptions(window_tokens=400)) as backend:
        for request, answers in (
            (Request("which", labels=("a", "b"), max_tokens=4), {"a", "b"}),
            (Request("which", schema='{"enum": [[1, 2], [3, 4]]}'), {"[1, 2]", "[3, 4]"}),
        ):
            own = (await backend.complete(request)).text
            [other] = answers - {own}
            assert (await backend.score(request, own.replace(" ", ""))).gap_nats < 0.01
            assert (await backend.score(request, other.replace(" ", ""))).gap_nats > 0.01
        assert (await backend.score(Request("q"), "x" * 500)).kind is Kind.TOO_LONG
