"""A student labels the rows that it is sure of, and the model labels the rest.

The model first labels the rows that teach the student most. The student is then fixed, and a fresh
random sample proves how many rows it may keep. After that, rows only pass from it to the model,
which can only take mistakes away.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from frlm_worker.runtime.bulk.saving.proof import forecast, looks, prove
from frlm_worker.runtime.bulk.saving.student import MAX_TRAINING_ROWS, Array, Features, Student

FAILED, UNASKED = -1, -2
YES, NO = 0, 1
FIRST_ROWS = 100
MIN_RECALL = 0.8  # of each label, as estimated
MIN_AGREEMENT = 0.7  # a student that does worse on the rows that it would keep has not learnt
MAX_SEEKING_ROWS = 3000  # sampled in search of a label that the model has yet to give
_SEEKING_SHARE = 0.1  # of the rows, at most
_MIN_BATCH = 48
_BATCH_SHARE = 0.1  # of the rows that were asked so far
_RANDOM_EVERY = 6  # one row of a batch in so many is random, and shows how the student is doing
_ROUNDS_REMEMBERED = 4

Ask = Callable[[Array], Array]  # for these rows, the number of the model's label, or FAILED
Examples = Sequence[tuple[str, int]]


class Outcome(NamedTuple):
    guesses: Array  # these two count only for rows that were not asked
    confidences: Array
    recalls: list[float | None]  # for each label; None if no row was seen to have it


class Teacher:
    """The model's labels so far, and the students that learn them."""

    def __init__(
        self, texts: Sequence[str], ask: Ask, label_count: int, examples: Examples = ()
    ) -> None:
        self.labels = np.full(len(texts), UNASKED)
        self.label_count = label_count
        self._ask = ask
        self._features = Features([*texts, *(text for text, _ in examples)])
        self._examples = np.array([label for _, label in examples], int)

    def ask(self, rows: Array) -> Array:
        """No row is asked twice."""
        if len(new := np.unique(rows[self.labels[rows] == UNASKED])):
            self.labels[new] = self._ask(new)
        return self.labels[rows]

    def unasked(self) -> Array:
        return np.flatnonzero(self.labels == UNASKED)

    def student(self, without: Array | None = None) -> Student:
        labels = np.concatenate([self.labels, self._examples])
        if without is not None:
            labels[without] = UNASKED
        rows = np.flatnonzero(labels >= 0)
        rows = rows[:: len(rows) // MAX_TRAINING_ROWS + 1]
        return Student(self._features, rows, labels[rows], self.label_count)


def with_fidelity(teacher: Teacher, fidelity: float, random: np.random.Generator) -> Outcome:
    """At least that share of the rows end with the model's label, but for `proof.RISK`."""
    budget = math.floor(round((1 - fidelity) * len(teacher.labels), 6))
    cascade = _Cascade(teacher, Student.guess, lambda: budget, random)
    cascade.run()
    if cascade.agreement() < min(fidelity, MIN_AGREEMENT):
        cascade.kept[:] = False
    cascade.seek_unseen_labels()
    cascade.mend_recalls(min(fidelity, MIN_RECALL))
    return cascade.finish()


def with_recall(teacher: Teacher, recall: float, random: np.random.Generator) -> Outcome:
    """The model is shown at least that share of the rows to which it would say YES."""

    def guess(student: Student) -> tuple[Array, Array]:
        scores = student.score(YES)
        return np.full(len(scores), NO), np.maximum(1 - scores, 0)

    def budget() -> int:
        return may_miss(int((teacher.labels == YES).sum()), recall)

    cascade = _Cascade(teacher, guess, budget, random)
    cascade.run()
    return cascade.finish()


def may_miss(found: int, recall: float) -> int:
    return math.floor(round(found * (1 - recall) / recall, 6))


class _Cascade:
    def __init__(
        self,
        teacher: Teacher,
        guess: Callable[[Student], tuple[Array, Array]],
        budget: Callable[[], int],
        random: np.random.Generator,
    ) -> None:
        self._teacher, self._guess, self._budget, self._random = teacher, guess, budget, random
        # The margins of rows that a student had not seen, and whether it was wrong about them.
        self._trials: deque[tuple[Array, Array]] = deque(maxlen=_ROUNDS_REMEMBERED)
        self.kept = np.zeros(len(teacher.labels), bool)  # the student's, with those sampled there

    def run(self) -> None:
        rows = self._learn()
        proof = prove(len(rows), self._budget(), lambda at: self._test(rows[at]), self._random)
        self.kept[rows[: proof.unread]] = True
        self._shuffled, self._drawn = rows[proof.shuffled], proof.drawn

    def _learn(self) -> Array:
        """Gives the rows that are still unasked, those of which the student is surest first."""
        teacher, size = self._teacher, len(self._teacher.labels)
        teacher.ask(self._random.choice(size, min(size, FIRST_ROWS), replace=False))
        while True:
            self._guesses, self._margins = self._guess(teacher.student())
            rows = self._random.permutation(teacher.unasked())  # so that ties are in no order
            rows = rows[np.argsort(-self._margins[rows], kind="stable")]
            batch = max(_MIN_BATCH, int(_BATCH_SHARE * (size - len(rows))))
            if not len(rows) or (len(self._trials) > 1 and self._has_learnt(rows, batch)):
                return rows
            drawn = self._random.choice(rows, min(len(rows), batch // _RANDOM_EVERY), replace=False)
            self._test(np.union1d(drawn, self._least_sure(rows, batch - len(drawn))))

    def _has_learnt(self, rows: Array, batch: int) -> bool:
        """Whether to stop teaching.

        It goes on while its rows would be asked anyway, or more may make the proof much cheaper.
        """
        budget = self._budget()
        calls, cut = forecast(len(rows), budget, self._risks(rows))
        least = min((look.drawn for look in looks(len(rows), budget)), default=0)
        return len(rows) - cut < 3 * batch and calls - least < 4 * batch

    def _least_sure(self, rows: Array, count: int) -> Array:
        """Rows with one margin are mostly copies, and the second of those teaches nothing."""
        last = rows[::-1][: 20 * count]
        is_copy = np.diff(self._margins[last], prepend=-1) == 0
        return last[np.argsort(is_copy, kind="stable")[:count]]

    def _test(self, rows: Array) -> Array:
        """Asks the model about these rows, and gives which were guessed wrong or failed."""
        wrong: Array = self._teacher.ask(rows) != self._guesses[rows]
        self._trials.append((self._margins[rows], wrong))
        return wrong

    def _risks(self, rows: Array) -> Array:
        """Each row's chance of a wrong guess, going by its margin."""
        margins, wrong = map(np.concatenate, zip(*self._trials, strict=True))
        # Each outcome is given half a trial more, so that no chance is 0 or 1.
        margins, wrong = np.append(margins, [np.median(margins)] * 2), np.append(wrong, [0, 1])
        weights = np.append(np.ones(len(wrong) - 2), [0.5, 0.5])
        # Heavy weights make the penalty light. Its own parameter is renamed in scikit-learn 1.10.
        fit = LogisticRegression().fit(np.sqrt(margins)[:, None], wrong, 100 * weights)
        slope, offset = round(float(fit.coef_[0, 0]), 2), round(float(fit.intercept_[0]), 2)
        risks: Array = 1 / (1 + np.exp(-offset - slope * np.sqrt(self._margins[rows], dtype=float)))
        return risks

    def _checked(self) -> Array:
        """A random sample of the kept rows, with the model's labels."""
        drawn = self._shuffled[: self._drawn]
        rows: Array = drawn[self.kept[drawn]]
        self._teacher.ask(rows)
        return rows

    def agreement(self) -> float:
        rows = self._checked()
        return float((self._teacher.labels[rows] == self._guesses[rows]).sum() / max(1, len(rows)))

    def seek_unseen_labels(self) -> None:
        """The proof's sample can be so small that a label of thousands of rows is not in it."""
        most = min(len(self._shuffled), MAX_SEEKING_ROWS, int(_SEEKING_SHARE * len(self.kept)))
        while None in self._recalls() and self._drawn < most:
            self._drawn = min(most, self._drawn + max(_MIN_BATCH, self._drawn // 4))

    def mend_recalls(self, least: float) -> None:
        """Hands the model the likeliest rows of each label that the student often misses.

        A new student chooses them. It does not learn from the sample, whose own misses it would
        then choose first. Where no miss was seen, only the sample's size is at fault, so it grows.
        """
        teacher, step = self._teacher, _MIN_BATCH
        while poor := [n for n, each in enumerate(self._recalls()) if (each or 1) < least]:
            checked = self._checked()
            missed = teacher.labels[checked]
            missed = missed[missed != self._guesses[checked]]
            is_spent = self._drawn >= len(self._shuffled)
            if mending := [label for label in poor if label in missed or is_spent]:
                if any((teacher.labels == n).sum() == (missed == n).sum() for n in mending):
                    # Only the sample has that label, so it is learnt from and a new one is drawn.
                    self._shuffled, checked = self._shuffled[self._drawn :], checked[:0]
                student = teacher.student(without=checked)
            for label in mending:
                rows = np.flatnonzero(self.kept & (self._guesses[: len(self.kept)] != label))
                order = np.argsort(-student.score(label)[rows], kind="stable")
                self.kept[rows[order[:step]]] = False
                step += step // 4
            self._drawn += 1 + self._drawn // 8

    def _recalls(self) -> list[float | None]:
        """Each label has half a miss more than was seen, so a small sample cannot clear it."""
        checked, labels = self._checked(), self._teacher.labels
        self._teacher.ask(np.flatnonzero(~self.kept))
        guessed = self._guesses[np.flatnonzero(labels == UNASKED)]
        recalls: list[float | None] = []
        for label in range(self._teacher.label_count):
            is_given, is_true = self._guesses[checked] == label, labels[checked] == label
            given = int((guessed == label).sum())
            precision = ((is_given & is_true).sum() + 0.5) / (is_given.sum() + 1)
            miss_rate = ((~is_given & is_true).sum() + 0.5) / ((~is_given).sum() + 1)
            asked, missed = int((labels == label).sum()), miss_rate * (len(guessed) - given)
            found = asked + precision * given
            recalls.append(float(found / (found + missed)) if asked else None)
        return recalls

    def finish(self) -> Outcome:
        recalls, rows = self._recalls(), np.arange(len(self.kept))
        risks = self._risks(rows) if self._trials else np.zeros(len(rows))
        return Outcome(self._guesses[rows], 1 - risks, recalls)
