from random import Random

import pytest

from frlm_conductor.scheduling.standing import HALF_LIFE_S, PROBATION_AUDITS, Standing


@pytest.mark.parametrize(
    ("evidence", "audits"), [("prefill", 3), ("same model", 5), ("other model", 15)]
)
def test_stronger_evidence_convicts_sooner_and_only_once(evidence, audits):
    standing = Standing()
    found = [standing.weigh(evidence, False, "why") for _ in range(20)]
    assert [n for n, convicted in enumerate(found, 1) if convicted] == [audits]
    assert (standing.quarantined, standing.score) == ("why", 0)


@pytest.mark.parametrize(
    ("evidence", "failing"), [("prefill", 0.005), ("same model", 0.02), ("other model", 0.25)]
)
def test_honest_differences_do_not_add_up(evidence, failing):
    standing, random = Standing(), Random(0)
    assert not any(standing.weigh(evidence, random.random() > failing, "") for _ in range(5000))


def test_a_good_record_buys_no_lies():
    standing = Standing()
    for _ in range(1000):
        standing.weigh("same model", True, "")
    assert [standing.weigh("same model", False, "why") for _ in range(5)][-1]


def test_the_trusted_are_neither_audited_nor_convicted():
    standing = Standing(trusted=True)
    assert not any(standing.weigh("prefill", False, "") for _ in range(10))
    assert standing.audit_rate(0.5) == 0


def test_audits_thin_out_with_a_record_and_return_with_suspicion():
    rates = [Standing(audits=audits).audit_rate(0.03) for audits in (0, 7, 79, 1000)]
    assert rates == [1, 1, 0.1, 0.03]
    assert Standing(audits=1000, suspicion=1).audit_rate(0.03) == 1
    assert Standing().audit_rate(0) == 0


def test_only_a_newcomer_or_a_suspect_waits_for_its_audits():
    assert Standing(audits=PROBATION_AUDITS, awaiting=PROBATION_AUDITS).held_back
    assert Standing(audits=100, awaiting=PROBATION_AUDITS, suspicion=1).held_back
    assert not Standing(audits=100, awaiting=PROBATION_AUDITS).held_back


@pytest.mark.parametrize("measure", ["completed", "agreed", "passed", "on time"])
def test_each_measure_lowers_the_score_and_fades(measure):
    standing = Standing(aged=1)
    for _ in range(50):
        standing.note(measure, False)
    assert standing.score < 0.6 * Standing().score
    assert 1 <= standing.slots(16) < 16
    standing.age(20 * HALF_LIFE_S)
    assert standing.score == pytest.approx(Standing().score, abs=0.01)


def test_quarantine_does_not_fade():
    standing = Standing(quarantined="why", aged=1)
    standing.age(100 * HALF_LIFE_S)
    assert standing.score == 0
