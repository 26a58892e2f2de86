"""The student: a linear classifier over words, cheap enough to read a million rows."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.svm import LinearSVC

Array = NDArray[Any]

MAX_READ_CHARS = 2000  # of each text
MAX_TRAINING_ROWS = 20_000
_COLUMNS = 2**20
_BLOCK_ROWS = 20_000
_STEM_CHARS = 4
_OPENING_WORDS = 4
# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_DIGITS = str.maketrans("123456789", "0" * 9)


def terms(text: str) -> set[str]:
    """Its words, pairs of words, stems and opening words, and the shapes of its numbers."""
    words = _WORD.findall(text[:MAX_READ_CHARS].casefold())
    found = {*words, *map(" ".join, zip(["", *words], [*words, ""], strict=True))}
    found.update([word[:_STEM_CHARS] for word in words if not word.isdigit()])
    found.update([word.translate(_DIGITS) for word in words if not word.isalpha()])
    found.update([f"^{word}" for word in words[:_OPENING_WORDS]])
    return found


class Features:
    """The terms of every row, hashed. They take four bytes each."""

    def __init__(self, texts: Sequence[str]) -> None:
        hasher = FeatureHasher(_COLUMNS, input_type="string", alternate_sign=False)
        self._blocks: list[tuple[Array, Array]] = []
        for start in range(0, len(texts), _BLOCK_ROWS):
            block = hasher.transform(map(terms, texts[start : start + _BLOCK_ROWS]))
            self._blocks.append((block.indices.copy(), block.indptr))

    def blocks(self) -> Iterator[Any]:
        """Sparse matrices whose rows have unit length."""
        for indices, starts in self._blocks:
            lengths = np.diff(starts)
            values = np.repeat((lengths**-0.5).astype(np.float32), lengths)
            yield sparse.csr_matrix((values, indices, starts), shape=(len(lengths), _COLUMNS))

    def take(self, rows: Array) -> Any:
        """`rows` are in rising order."""
        homes, places = np.divmod(rows, _BLOCK_ROWS)
        parts = [block[places[homes == number]] for number, block in enumerate(self.blocks())]
        return sparse.vstack(parts, format="csr")


def fit_linear(points: Any, labels: Array) -> tuple[Array, Array]:
    """A linear classifier's weights and offsets, with a column for each label that occurs."""
    # liblinear's dual solver uses no BLAS, so a replay on another processor learns the same.
    learner = LinearSVC(C=1, dual=True, class_weight="balanced", tol=0.01, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # an unfinished fit is tested like any other
        learner.fit(points, labels)
    sides = np.array([-1, 1]) if len(learner.classes_) == 2 else 1
    return learner.coef_.T * sides, learner.intercept_ * sides


class Student:
    def __init__(self, features: Features, rows: Array, labels: Array, label_count: int) -> None:
        """Learns the `labels` of these `rows`, which are in rising order."""
        self._features = features
        taught = features.take(rows)
        self._known = np.unique(taught.indices)
        self._weights = np.zeros((len(self._known), label_count), np.float32)
        self._offsets = np.full(label_count, -10, np.float32)  # for a label that it never saw
        seen = np.unique(labels)
        if len(seen) < 2:
            self._offsets[seen] = 1
            return
        self._weights[:, seen], self._offsets[seen] = fit_linear(taught[:, self._known], labels)

    def guess(self) -> tuple[Array, Array]:
        """Each row's label, and by how much its score beats the next label's."""
        labels, margins = [], []
        for scores in self._scores():
            best = np.sort(scores, axis=1)[:, -2:]
            labels.append(scores.argmax(axis=1))
            margins.append(best[:, -1] - best[:, 0])
        return np.concatenate(labels), np.concatenate(margins)

    def score(self, label: int) -> Array:
        return np.concatenate([scores[:, label].copy() for scores in self._scores()])

    def _scores(self) -> Iterator[Array]:
        for block in self._features.blocks():
            yield (block[:, self._known] @ self._weights + self._offsets).round(4)
