"""Labels from examples, with confidences and an accuracy that come from cross-validation."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from frlm_worker.runtime.bulk.saving.student import Array, fit_linear

WORD_WEIGHT = 1.2
FOLDS = 10
_SHARPNESSES = np.geomspace(0.05, 30, 40)


class Learner:
    def __init__(self, points: Any, labels: Array, label_count: int) -> None:
        """The last `label_count` points are the labels' own names, so that each has an example."""
        labels = np.concatenate([labels, np.arange(label_count)])
        self._weights = fit_linear(points, labels)
        examples = np.argsort(labels[:-label_count], kind="stable")
        self.tried = np.zeros((len(examples), label_count))
        """Each example's scores, from a classifier that had not seen it."""
        for fold in range(min(FOLDS, len(examples))):
            unseen = examples[fold::FOLDS]
            seen = np.setdiff1d(np.arange(len(labels)), unseen)
            self.tried[unseen] = _scores(points[unseen], fit_linear(points[seen], labels[seen]))

    def scores(self, points: Any) -> Array:
        return _scores(points, self._weights)


def _scores(points: Any, weights: tuple[Array, Array]) -> Array:
    scores: Array = points @ weights[0] + weights[1]
    return scores


class Trial(NamedTuple):
    """How scores did on the examples."""

    sharpness: float  # which turns them into log-odds
    accuracy: float
    kappa: float  # Cohen's: 0 is no better than chance, and 1 is always right


def trial(scores: Array, labels: Array) -> Trial:
    """As in Platt's scaling, no target is quite 1, so a few easy examples give no certainty."""
    size, count = scores.shape
    targets = (np.eye(count)[labels] * size + 2 / count) / (size + 2)
    sharpness = max(_SHARPNESSES, key=lambda s: (targets * log_softmax(s * scores, axis=1)).sum())
    guesses = scores.argmax(axis=1)
    accuracy = (guesses == labels).mean()
    chance = np.bincount(guesses, None, count) @ np.bincount(labels, None, count) / size**2
    return Trial(sharpness, float(accuracy), (accuracy - chance) / max(1 - chance, 1e-9))


def confidences(scores: Array, tried: Trial) -> Array:
    chances: Array = softmax(tried.sharpness * scores, axis=1).max(axis=1)
    return chances
