"""A quick set of seeds. `python -m benchmarks.simulation` plays 100,000."""

import pytest

from frlm_conductor.money import ledger
from frlm_conductor.money.account import Account
from frlm_conductor.runs import calls
from frlm_conductor.runs.replay import Replay
from frlm_conductor.runs.state import RunState
from frlm_conductor.scheduling.fleet import Lane
from frlm_conductor.trust.verification import Verification
from frlm_conductor.trust.verifiers import VerifierPool
from frlm_protocol.calls import Failure
from tests.simulation.casts import calm, cast, large, one_batch
from tests.simulation.invariants import Invariant
from tests.simulation.world import Broken


class Census(Invariant):
    """What has happened at least once, which shows that the seeds reach it."""

    seen = None

    def recorded(self, call, value):
        self.seen.add(value.kind.value if isinstance(value, Failure) else "answer")

    def ended(self, attempt, outcome, call):
        if attempt.hedge:
            self.seen.add("hedge")
        if attempt.waits or attempt.waited_s:
            self.seen.add("dropped on standby" if attempt.waits else "begun from standby")

    def trust_changed(self, operator, call):
        record = self.world.conductor.reputations.of(operator)
        self.seen.add(
            "quarantine" if record.quarantined else "dispute" if record.disputed_with else "release"
        )

    def concluded(self, run):
        self.seen |= {run.result.status, run.result.stopped_by}
        self.seen |= {gap.why.partition(":")[0] for gap in run.result.gaps}

    def closed(self, execution):
        if execution.recording.entries:
            self.seen.add("resume")
        if execution.account.unconfirmed_nanos:
            self.seen.add("unconfirmed")


def test_every_invariant_holds():
    seen = set()
    for world in [*map(cast, range(600)), *map(large, range(1, 16))]:
        world.watch(Census).seen = seen
        world.play()
    assert seen >= {
        *("answer", "timeout", "cancelled", "too_long", "no_worker", "refused", "unverified"),
        *("max-cost", "max-total-tokens", "max-query-cost", "max-provider-cost", "max-calls"),
        *("quarantine", "dispute", "release", "suspect", "hedge", "resume", "unconfirmed"),
        *("complete", "partial", "dropped on standby", "begun from standby"),
    }


@pytest.mark.slow
def test_fan_out_twenty_at_depth_three_finishes_on_four_sandboxes():
    plan = one_batch(1)
    for depth in (1, 2, 3):
        plan = plan._replace(children=[plan] * 20, depths_below=depth)
    (run,) = calm(0, plan, {"trusted": True, "latency_s": 0.02}).play().runs
    assert (run.result.status, len(run.used)) == ("complete", 1 + 20 + 20**2 + 20**3)


def test_a_seed_repeats():
    def story(seed):
        world = large(seed).play()
        return list(map(world.story, world.histories))

    assert story(7) == story(7) != story(8)


def followers_end_twice(monkeypatch):
    end = calls.Calls._end

    def twice(self, call, value, *more, **options):
        follows = call.phase is calls.Phase.FOLLOWING
        end(self, call, value, *more, **options)
        if follows:
            self.commands.append((call, calls.Record(value)))

    monkeypatch.setattr(calls.Calls, "_end", twice)


def unreported_attempts_are_free(monkeypatch):
    monkeypatch.setattr(ledger.CallBudget, "forfeit", lambda self, each: self._release(each, 0, 0))


def a_resume_forgets_what_was_in_flight(monkeypatch):
    carry_over = Account.carry_over

    def forgetful(self, recording):
        recording.unconfirmed.clear()
        carry_over(self, recording)

    monkeypatch.setattr(Account, "carry_over", forgetful)


def used_lies_are_not_marked(monkeypatch):
    monkeypatch.setattr(RunState, "mark_suspects", lambda *_: None)


def a_refuted_answer_may_be_repeated(monkeypatch):
    doubt = Verification._doubt

    def lenient(self, found):
        suspect = found.vote.refuted or self._pool.objection(found.rests_on)
        return doubt(self, found) if suspect else None

    monkeypatch.setattr(Verification, "_doubt", lenient)


def the_validator_is_never_asked(monkeypatch):
    monkeypatch.setattr(VerifierPool, "arbiter", lambda *_: None)


def refusals_are_not_journalled(monkeypatch):
    monkeypatch.setattr(Replay, "admitted", lambda *_, **__: False)


def pools_have_no_bottom(monkeypatch):
    monkeypatch.setattr(Lane, "has_room", lambda *_: True)


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (followers_end_twice, "a call ends twice"),
        (unreported_attempts_are_free, "the bill passes --max-"),
        (a_resume_forgets_what_was_in_flight, "the bill passes --max-"),
        (used_lies_are_not_marked, "a caught lie stands unmarked"),
        (a_refuted_answer_may_be_repeated, "a refuted answer is given"),
        (the_validator_is_never_asked, "strangers quarantine"),
        (refusals_are_not_journalled, "and its replay"),
        (pools_have_no_bottom, "a pool overflows"),
    ],
)
def test_a_planted_bug_is_caught_with_its_seed_and_history(monkeypatch, plant, complaint):
    plant(monkeypatch)
    history = "" if plant is refusals_are_not_journalled else r".*\n.* asks "  # it made no call
    with pytest.raises(Broken, match=rf"seed \d+, .*{complaint}{history}"):
        for seed in range(10_000):
            cast(seed).play()
