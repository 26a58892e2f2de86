"""The statistics, with no sandbox. `benchmarks/bulk.py` has many more seeds."""

import numpy as np
import pytest

from frlm_worker.runtime.bulk.saving import cascade, counting, pairing, proof
from frlm_worker.runtime.bulk.saving.cascade import FAILED, NO, UNASKED, YES, Teacher


def table(shares, size=3000, cued=(0, 1, 2)):
    """Texts, in which a row of a `cued` label has one of its label's words, and their labels."""
    random = np.random.default_rng(0)
    labels = np.sort(random.choice(len(shares), size, p=shares))
    words = ["".join(word) for word in random.choice([*"abcdefgh"], (200, 4))]
    cues = [["red", "pink"], ["dog", "cat"], ["up", "down"]]
    texts = [
        " ".join([*random.choice(words, 3), random.choice(cues[label if label in cued else 0])])
        for label in labels
    ]
    return texts, labels


def labelled(texts, labels, fidelity=0.95, seed=0):
    teacher = Teacher(texts, labels.__getitem__, labels.max() + 1)
    outcome = cascade.with_fidelity(teacher, fidelity, np.random.default_rng(seed))
    by_student = teacher.labels == UNASKED
    return np.where(by_student, outcome.guesses, teacher.labels), by_student, outcome


@pytest.mark.parametrize("error_rate", [0.06, 0.1, 0.5])
def test_the_proof_is_wrong_at_most_one_time_in_twenty_over_all_its_looks(error_rate):
    random, size, budget, misses, unread = np.random.default_rng(1), 4000, 200, 0, 0
    for _ in range(1000):
        mistakes = random.random(size) < error_rate
        found = proof.prove(size, budget, mistakes.__getitem__, random)
        mistakes[found.shuffled[: found.drawn]] = False
        misses += mistakes[: found.unread].sum() > budget
        unread += found.unread
    assert misses <= 50
    assert unread / 1000 > 0.5 * budget / error_rate


def test_a_learnable_task_takes_few_calls_and_the_same_ones_again():
    texts, labels = table([0.6, 0.3, 0.1])
    given, by_student, _ = labelled(texts, labels)
    assert (given == labels).mean() >= 0.95
    assert by_student.mean() > 0.8
    assert (labelled(texts, labels)[1] == by_student).all()


def test_the_model_labels_all_of_what_cannot_be_learnt():
    assert not labelled(*table([0.5, 0.5], cued=()))[1].any()


def test_a_rare_label_is_not_lost_though_fidelity_would_allow_it():
    texts, labels = table([0.68, 0.3, 0.02], cued=(0, 1))
    given, _, outcome = labelled(texts, labels)
    assert (given[labels == 2] == 2).mean() > 0.6
    assert min(outcome.recalls) >= cascade.MIN_RECALL


def test_one_class_works_and_a_model_that_always_fails_leaves_the_student_nothing():
    texts, labels = table([1.0], size=1000)
    assert labelled(texts, labels)[1].mean() > 0.5
    teacher = Teacher(texts, lambda rows: np.full(len(rows), FAILED), 2)
    cascade.with_fidelity(teacher, 0.9, np.random.default_rng(0))
    assert (teacher.labels == FAILED).all()


def test_recall_shows_the_model_the_rows_that_fit_and_few_others():
    texts, labels = table([0.9, 0.1])
    verdicts = np.where(labels == 1, YES, NO)
    teacher = Teacher(texts, verdicts.__getitem__, 2)
    cascade.with_recall(teacher, 0.9, np.random.default_rng(0))
    assert (teacher.labels == YES).sum() >= 0.9 * labels.sum()
    assert (teacher.labels == UNASKED).mean() > 0.6


@pytest.mark.slow
def test_intervals_keep_to_the_margin_and_a_student_makes_the_sample_smaller():
    calls = []
    for cued in ((0, 1), ()):
        texts, labels = table([0.6, 0.4], size=6000, cued=cued)
        teacher = Teacher(texts, labels.__getitem__, 2)
        counts = counting.within_margin(teacher, 0.02, np.random.default_rng(0))
        for (estimate, low, high), true in zip(counts, np.bincount(labels), strict=True):
            assert estimate - 120 <= low <= true <= high <= estimate + 120
        calls.append((teacher.labels != UNASKED).sum())
    assert 2 * calls[0] < calls[1] < 3000


def test_a_join_with_recall_finds_pairs_that_search_cannot():
    random = np.random.default_rng(0)
    left, right = (["".join(w) for w in random.choice([*"abcdefgh"], (300, 9))] for _ in "lr")
    right[:150] = left[:150]

    def ask(pairs):
        return np.where(pairs // 300 == pairs % 300, YES, NO)

    searched = pairing.join(left, right, ask, None, random)
    assert 150 <= len(searched.pairs) < 200
    assert searched.unasked > 85_000
    assert len(pairing.join(left, right, ask, 0.9, random).pairs) >= 270


@pytest.mark.slow
def test_a_label_that_the_proofs_sample_lacks_is_looked_for():
    texts, labels = table([0.7, 0.297, 0.003], size=20_000)
    for seed in range(4):
        given, by_student, _ = labelled(texts, labels, seed=seed)
        assert (given[labels == 2] == 2).mean() > 0.8
        assert by_student.mean() > 0.8


def test_a_count_that_a_limit_stops_is_still_of_all_the_rows():
    texts, labels = table([0.6, 0.4], cued=())
    allowed = iter(range(150))

    def ask(rows):
        order = np.random.default_rng(0).permutation(len(rows))
        said = np.full(len(rows), FAILED)
        for at, _ in zip(order, allowed, strict=False):
            said[at] = labels[rows[at]]
        return said

    counts = counting.within_margin(Teacher(texts, ask, 2), 0.02, np.random.default_rng(0))
    for (estimate, low, high), true in zip(counts, np.bincount(labels), strict=True):
        assert low <= true <= high
        assert abs(estimate - true) < 400
