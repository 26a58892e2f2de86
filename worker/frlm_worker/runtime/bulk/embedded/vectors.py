"""Texts as points: each one's embedding, beside its words."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from frlm_protocol.contexts import Gap
from frlm_protocol.embeddings import DIMENSIONS, EMBEDDER, MAX_TEXTS, prompt_of
from frlm_worker.runtime.bulk.items import answers
from frlm_worker.runtime.bulk.saving.student import MAX_READ_CHARS, Array, Features
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, SubQueryError

MAX_CALL_CHARS = 16_000


def embed(texts: Sequence[str]) -> tuple[Array, dict[int, Failed]]:
    """Vectors of unit length, and the texts that have none. Those are a gap, with rows of 0."""
    batches, chars = list[list[int]](), 0
    for at, text in enumerate(texts):
        chars += (size := min(len(text), MAX_READ_CHARS))
        if not batches or len(batches[-1]) == MAX_TEXTS or chars > MAX_CALL_CHARS:
            batches.append([])
            chars = size
        batches[-1].append(at)
    prompts = (prompt_of(texts[at][:MAX_READ_CHARS] for at in batch) for batch in batches)
    vectors, failed = np.zeros((len(texts), DIMENSIONS)), dict[int, Failed]()
    for batch, reply in zip(batches, answers(None, prompts, model=EMBEDDER), strict=True):
        if not isinstance(reply, Failed):
            try:
                numbers = np.frombuffer(base64.b64decode(reply), np.int8)
                vectors[batch] = numbers.reshape(len(batch), DIMENSIONS)
                continue
            except ValueError:
                reply = Failed("invalid", f"the reply of {EMBEDDER} is not a vector for each text")
        reply.dismiss()
        failed |= dict.fromkeys(batch, Failed(reply.kind, reply.message))
    if failed:
        why = next(iter(failed.values())).message
        current().added_gaps.add(Gap(f"{len(failed):,} items with no embedding", why, len(failed)))
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1), failed


def embed_all(texts: Sequence[str]) -> Array:
    """Like `embed`, but raises if any text gets no vector."""
    vectors, failed = embed(texts)
    for failure in failed.values():
        raise SubQueryError(failure.kind, failure.message)
    return vectors


class Space:
    """Only the terms of the texts that it is made from count, and the rare ones count most."""

    def __init__(self, texts: Sequence[str], word_weight: float) -> None:
        self._known, counts = np.unique(_terms(texts).indices, return_counts=True)
        self._rarities = sparse.diags(np.log(1 + len(texts) / counts))
        self._word_weight = word_weight

    def points(self, texts: Sequence[str], vectors: Array) -> Any:
        words = _terms(texts)[:, self._known].sign() @ self._rarities
        lengths = np.sqrt(np.asarray(words.power(2).sum(axis=1))[:, 0])
        scales = sparse.diags(self._word_weight / np.maximum(lengths, 1e-9))
        return sparse.hstack([sparse.csr_matrix(vectors), scales @ words], format="csr")


def _terms(texts: Sequence[str]) -> Any:
    return sparse.vstack(list(Features(texts).blocks()), format="csr")
