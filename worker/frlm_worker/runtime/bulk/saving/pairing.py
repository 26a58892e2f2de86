"""A join by search: the model is asked about the pairs that look most alike, while that pays.

A pair's number is `left * len(right) + right`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

from frlm_worker.runtime.bulk.saving.cascade import NO, YES, Ask, may_miss
from frlm_worker.runtime.bulk.saving.proof import prove
from frlm_worker.runtime.bulk.saving.student import MAX_READ_CHARS, Array

MAX_NEIGHBOURS = 200  # of each item
_DRY_SHARE = 0.005  # a step that adds less to the pairs found is dry
_DRY_STEPS = 3  # in a row, which end the search
_BLOCK_PAIRS = 2**22
_ASKED_AT_ONCE = 2**16


class Joined(NamedTuple):
    pairs: list[int]
    unasked: int


def join(
    left: Sequence[str],
    right: Sequence[str],
    ask: Ask,
    recall: float | None,
    random: np.random.Generator,
) -> Joined:
    """With `recall`, a sample of all other pairs then shows how many more must be asked."""
    size, found, asked = len(left) * len(right), list[int](), 0

    def answers(pairs: Array) -> Array:
        nonlocal asked
        said = ask(pairs)
        found.extend(pairs[said == YES].tolist())
        asked += len(pairs)
        return said

    candidates = _candidates(left, right)
    step, dry = max(len(left), len(right)), 0
    while asked < len(candidates) and dry < _DRY_STEPS:
        before = len(found)
        answers(candidates[asked : asked + step])
        dry = dry + 1 if len(found) - before <= _DRY_SHARE * before else 0
    if recall is not None:
        is_other = np.ones(size, bool)
        is_other[candidates] = False
        rest = np.concatenate([np.flatnonzero(is_other), candidates[asked:][::-1]])
        budget = may_miss(len(found), recall)
        proof = prove(len(rest), budget, lambda places: answers(rest[places]) != NO, random)
        is_due = np.arange(len(rest)) >= proof.unread
        is_due[proof.shuffled[: proof.drawn]] = False
        due = rest[is_due][::-1]
        for start in range(0, len(due), _ASKED_AT_ONCE):
            answers(due[start : start + _ASKED_AT_ONCE])
    return Joined(sorted(found), size - asked)


def _candidates(left: Sequence[str], right: Sequence[str]) -> Array:
    """Every item's nearest on the other side, then every item's second nearest, and so on."""
    grams = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), alternate_sign=False, norm=None, dtype=np.float32
    ).transform(text[:MAX_READ_CHARS] for text in (*left, *right))
    vectors = TfidfTransformer(sublinear_tf=True).fit_transform(grams)
    lefts, rights = vectors[: len(left)], vectors[len(left) :]
    across, back = _nearest(lefts, rights), _nearest(rights, lefts)
    sides = (
        np.arange(len(left))[:, None] * len(right) + across,
        back * len(right) + np.arange(len(right))[:, None],
    )
    # The shorter side has more partners for each item, so its list is gone through faster.
    depths = [np.broadcast_to(np.arange(side.shape[1]) * len(side), side.shape) for side in sides]
    order = np.argsort(np.concatenate([each.ravel() for each in depths]), kind="stable")
    pairs = np.concatenate([side.ravel() for side in sides])[order]
    return pairs[np.sort(np.unique(pairs, return_index=True)[1])]


def _nearest(vectors: Any, others: Any) -> Array:
    count, others_count = vectors.shape[0], others.shape[0]
    rows, most = max(1, _BLOCK_PAIRS // others_count), MAX_NEIGHBOURS * -(-others_count // count)
    columns = others.T.tocsr()
    blocks = ((vectors[at : at + rows] @ columns).toarray() for at in range(0, count, rows))
    return np.vstack([np.argsort(-b.round(4), kind="stable")[:, :most].copy() for b in blocks])
