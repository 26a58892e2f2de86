"""Labels from their names alone.

Each row comes with weak evidence for each label, as log-odds. Rows that are alike mostly share a
label, so each label's centre is fitted to the rows by expectation-maximisation, and a row's
nearness to the centres is added to its evidence. No row counts towards the centre that judges it.

The constants were chosen on the tuning parts of `benchmarks/no_key.py`.
"""

from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax

from frlm_worker.runtime.bulk.saving.student import Array

WORD_WEIGHT = 2.0
TRUST = 0.4
MIN_SEPARATION = 2.4  # in standard deviations; one group that is cut in two shows about 2
_ROUNDS = 25
_SHARPNESS = 50  # log-odds for each unit of nearness
_PRIOR_ROWS = 10  # a centre starts as this many average rows
_PRIOR_ROWS_OF_TWO = 20


class Groups:
    def __init__(self, points: Any, evidence: Array, trust: float) -> None:
        """`trust` is what the evidence is still worth once two labels' own groups are seen."""
        self._mean = np.asarray(points.mean(axis=0))[0]
        self._trust, self._is_pair = trust, evidence.shape[1] == 2
        self.separation = np.inf
        lengths = np.asarray(points.power(2).sum(axis=1))
        own = lengths - 2 * (points @ self._mean)[:, None] + self._mean @ self._mean
        shares = softmax(evidence, axis=1)
        for _ in range(_ROUNDS):
            self._sizes = shares.sum(axis=0)
            self._sums = points.T @ shares - np.outer(self._mean, self._sizes)
            self._lengths = ((self._sums**2).sum(axis=0) - (own * shares**2).sum(axis=0)).clip(0)
            nearness = self._nearness(points, own * shares, shares)
            for _ in range(3 if self._is_pair else 1):
                if self._is_pair:
                    self._fit_pair(nearness[:, :1] - nearness[:, 1:], shares)
                self.fitted = self._scores(nearness, evidence)
                shares = softmax(self.fitted, axis=1)

    def scores(self, points: Any, evidence: Array) -> Array:
        """For rows other than those that it was fitted to, whose scores are in `fitted`."""
        return self._scores(self._nearness(points, 0, 0), evidence)

    def _nearness(self, points: Any, own: Any, shares: Any) -> Array:
        products = points @ self._sums - self._mean @ self._sums - own
        sizes = self._sizes + _PRIOR_ROWS
        nearness: Array = products / (sizes - shares) - self._lengths / sizes**2 / 2
        return nearness

    def _fit_pair(self, places: Array, shares: Array) -> None:
        """Two labels lie on a line, where their spread can be measured and need not be assumed."""
        self._shares = shares.sum(axis=0)
        self._middles = (shares * places).sum(axis=0) / (self._shares + 1e-9)
        variance = (shares * (places - self._middles) ** 2).sum() / len(places) + 1e-9
        self.separation = abs(self._middles[0] - self._middles[1]) / variance**0.5
        self._variance = variance * (1 + _PRIOR_ROWS_OF_TWO / len(places))

    def _scores(self, nearness: Array, evidence: Array) -> Array:
        scores: Array
        if self._is_pair:
            distances = nearness[:, :1] - nearness[:, 1:] - self._middles
            fits = np.log(self._shares + 1) - distances**2 / self._variance / 2
            scores = fits + self._trust * evidence
        else:
            scores = _SHARPNESS * nearness + np.log(self._sizes + 1) + evidence
        return np.asarray(scores)


def confidences(scores: Array, evidence: Array) -> Array:
    """The chance that each row's best label is right.

    Groups alone are sure of too much, so the row's own evidence must bear them out.
    """
    chosen = scores.argmax(axis=1)
    grouped, alone = (np.clip(odds_of(each, chosen), -6, 6) for each in (scores, evidence))
    chances: Array = expit(0.55 * grouped + 0.15 * alone - 0.7)
    return chances


def odds_of(scores: Array, chosen: Array) -> Array:
    """The log-odds of each row's chosen label against all others."""
    logs = log_softmax(scores, axis=1)
    is_chosen = np.arange(scores.shape[1]) == chosen[:, None]
    odds: Array = logs[is_chosen] - logsumexp(np.where(is_chosen, -np.inf, logs), axis=1)
    return odds
