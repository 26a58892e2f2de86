"""Counts from a random sample, with a student's guesses to make the intervals narrower.

A label's count is the student's count, corrected by the mistakes that the sample shows. That is a
difference of paired proportions, whose interval is Tango's (1998), here with corrections for
continuity and for sampling without replacement. With no student it is Wilson's.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from frlm_worker.runtime.bulk.saving.cascade import FAILED, FIRST_ROWS, Teacher
from frlm_worker.runtime.bulk.saving.student import Array

# The first look is planned to be enough. Each later one spends half of what is left of 5%.
_FIRST_RISK, _LATER_RISK = 0.04, 0.01
_PLAN_MARGIN = 1.15
_FOLDS = 4


class Interval(NamedTuple):
    estimate: int
    low: int
    high: int


def within_margin(teacher: Teacher, margin: float, random: np.random.Generator) -> list[Interval]:
    """For each label, an interval that is at most `margin` of the rows from its estimate."""
    size = len(teacher.labels)
    guesses, planned = _learn(teacher, margin, random)
    rows, risk = random.permutation(teacher.unasked()), _FIRST_RISK
    later_risk = _LATER_RISK
    while True:
        teacher.ask(sample := rows[:planned])
        counts = _intervals(teacher, guesses, rows, sample, risk)
        widest = max(max(each.high - each.estimate, each.estimate - each.low) for each in counts)
        if widest <= margin * size or planned >= len(rows):
            return _shared_out(counts, size) if (teacher.labels == FAILED).any() else counts
        risk = later_risk = later_risk / 2
        planned = math.ceil(planned * 1.5)


def _shared_out(counts: list[Interval], size: int) -> list[Interval]:
    """The estimates take rows that failed to be like the others. The intervals do not."""
    scale = size / max(1, sum(each.estimate for each in counts))
    return [
        Interval(min(max(round(estimate * scale), low), high), low, high)
        for estimate, low, high in counts
    ]


def _learn(
    teacher: Teacher, margin: float, random: np.random.Generator
) -> tuple[Array | None, int]:
    """The guesses, if they help, and the size of sample that should then be enough."""
    size, taught = len(teacher.labels), FIRST_ROWS
    shuffled = random.permutation(size)
    while True:
        labels = teacher.ask(rows := shuffled[:taught])
        guessed = np.empty(len(rows), int)
        for fold in range(_FOLDS):
            unseen = rows[fold::_FOLDS]
            guessed[fold::_FOLDS] = teacher.student(unseen).guess()[0][unseen]
        each = np.arange(teacher.label_count)[:, None]
        alone = _plan((labels == each) * 1, size, margin)
        helped = _plan((labels == each) * 1 - (guessed == each), size, margin)
        if min(alone, helped) < 4 * taught or (helped >= alone and taught >= 4 * FIRST_ROWS):
            return (teacher.student().guess()[0], helped) if helped < alone else (None, alone)
        taught *= 2


def _plan(values: Array, size: int, margin: float) -> int:
    """`values` has a line for each label, of what the sample would measure on each known row."""
    known = values.shape[1]
    left = size - known
    if left <= 0:
        return 0
    variance = values.var(axis=1).max()
    variance = min(variance + 1.5 * math.sqrt((variance + 1 / known) / known), max(variance, 0.25))
    width = margin * size / left
    needed = _PLAN_MARGIN * ndtri(_FIRST_RISK / 2) ** 2 * (variance + width) / width**2
    return math.ceil(float(needed / (1 + needed / left)))


def _intervals(
    teacher: Teacher, guesses: Array | None, rows: Array, sample: Array, risk: float
) -> list[Interval]:
    """A row that failed may have any label, so it raises every upper end and no lower one."""
    labels, found = teacher.labels, []
    said, failed = labels[sample], int((labels == FAILED).sum())
    unread = len(rows) - len(sample)
    for label in range(teacher.label_count):
        known = int((labels == label).sum())
        if not unread:
            found.append(Interval(known, known, known + failed))
            continue
        given = np.zeros(len(labels), bool) if guesses is None else guesses == label
        base = known - int((said == label).sum()) + int(given[rows].sum())
        ends = []
        for is_true in (said == label, (said == label) | (said == FAILED)):
            missed, added = (is_true & ~given[sample]).sum(), (~is_true & given[sample]).sum()
            shares = _tango(missed, added, len(sample), len(rows), risk, guesses is not None)
            ends.append([base + len(rows) * share for share in shares])
        low = max(known, math.floor(ends[0][0]))
        high = math.ceil(ends[1][2]) + failed - int((said == FAILED).sum())
        high = max(low, min(high, known + failed + unread))
        found.append(Interval(min(max(round(ends[0][1]), low), high), low, high))
    return found


def _tango(
    ups: int, downs: int, drawn: int, size: int, risk: float, is_paired: bool
) -> tuple[float, float, float]:
    """The lower end, estimate and upper end of the mean of values that are 1, 0 or -1."""
    critical = -ndtri(risk / 2) * math.sqrt(1 - drawn / size)

    def is_plausible(mean: float) -> bool:
        linear = (2 * drawn - ups + downs) * mean - ups - downs
        root = math.sqrt(max(0, linear**2 + 8 * drawn * downs * mean * (1 - mean)))
        down_share = (root - linear) / (4 * drawn) if is_paired else 0
        spread = math.sqrt(max(0, drawn * (2 * down_share + mean * (1 - mean))))
        return bool(abs(ups - downs - drawn * mean) - 0.5 <= critical * spread)

    def end(inside: float, outside: float) -> float:
        for _ in range(40):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_plausible(middle) else (inside, middle)
        return outside

    estimate = (ups - downs) / drawn
    return end(estimate, -1), estimate, end(estimate, 1)
