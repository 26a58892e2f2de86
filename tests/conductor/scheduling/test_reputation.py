from random import Random

import pytest

from frlm_conductor.scheduling.reputation import HALF_LIFE_S, PROBATION_AUDITS, Reputation


@pytest.mark.parametrize(
    ("evidence", "audits"), [("prefill", 3), ("same model", 5), ("other model", 15)]
)
def test_stronger_evidence_is_proof_sooner(evidence, audits):
    record = Reputation()
    assert [record.note_audit(evidence, False) for _ in range(20)].index(True) + 1 == audits


@pytest.mark.parametrize(
    ("evidence", "failing"), [("prefill", 0.005), ("same model", 0.2), ("other model", 0.25)]
)
def test_honest_differences_do_not_add_up(evidence, failing):
    record, random = Reputation(), Random(0)
    assert not any(record.note_audit(evidence, random.random() > failing) for _ in range(5000))


def test_a_long_good_record_buys_no_more_lies_than_a_short_one():
    def lies_until_proof(passes):
        record = Reputation()
        for _ in range(passes):
            record.note_audit("same model", True)
        return [record.note_audit("same model", False) for _ in range(20)].index(True) + 1

    assert lies_until_proof(1000) == lies_until_proof(1) == 12


def test_the_trusted_are_not_audited():
    assert Reputation(trusted=True).audit_rate(0.5) == 0


def test_audits_thin_out_with_a_record_and_return_with_suspicion():
    rates = [Reputation(audits=audits).audit_rate(0.03) for audits in (0, 7, 79, 1000)]
    assert rates == [1, 1, 0.1, 0.03]
    assert Reputation(audits=1000, suspicion=1).audit_rate(0.03) == 1
    assert Reputation().audit_rate(0) == 0


def test_only_a_newcomer_or_a_suspect_waits_for_its_audits():
    assert Reputation(audits=PROBATION_AUDITS, awaiting=PROBATION_AUDITS).held_back
    assert Reputation(audits=100, awaiting=PROBATION_AUDITS, suspicion=1).held_back
    assert not Reputation(audits=100, awaiting=PROBATION_AUDITS).held_back


@pytest.mark.parametrize("measure", ["completed", "agreed", "passed", "on time"])
def test_each_measure_lowers_the_score_and_fades(measure):
    record = Reputation(aged=1)
    for _ in range(50):
        record.note(measure, False)
    assert record.score < 0.6 * Reputation().score
    assert 1 <= record.slots(16) < 16
    record.age(20 * HALF_LIFE_S)
    assert record.score == pytest.approx(Reputation().score, abs=0.01)


def test_quarantine_does_not_fade():
    record = Reputation(quarantined="why", aged=1)
    record.age(100 * HALF_LIFE_S)
    assert record.score == 0
