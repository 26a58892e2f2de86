"""Counts a false refusal as a failed audit, once the answer that refutes it has been checked.

One stranger's answer proves nothing, since a liar answers what an honest worker has to refuse.
"""

from weakref import WeakKeyDictionary

from frlm_conductor.scheduling.blame import MAX_VERDICTS
from frlm_conductor.scheduling.fleet import Lane, Route
from frlm_conductor.scheduling.jobs import Attempt
from frlm_conductor.trust.commands import Accepted, Vote
from frlm_conductor.trust.evidence import Findings
from frlm_conductor.trust.verifiers import VerifierPool


class FalseRefusals:
    def __init__(self) -> None:
        self._refuted_at: WeakKeyDictionary[Lane, float] = WeakKeyDictionary()

    def answered(self, answer: Attempt) -> None:
        """Keeps those of its job's blames that are evidence, and has the answer audited."""
        evidence = []
        for blame in answer.job.blames:
            lane = blame.attempt.lane
            # Refusals that were out at the same time may all have had one passing cause.
            is_new = blame.attempt.started >= self._refuted_at.get(lane, 0.0)
            if is_new and blame.failure.kind in MAX_VERDICTS and not lane.worker.trusted:
                self._refuted_at[lane] = answer.started
                evidence.append(blame)
        answer.job.blames = tuple(evidence)
        if evidence and not (worker := answer.lane.worker).trusted:
            worker.reputation.owed = max(worker.reputation.owed, 1)

    def accepted(
        self, accepted: Accepted, route: Route, pool: VerifierPool, findings: Findings
    ) -> None:
        voters = accepted.voters
        for attempt, failure in (blame for vote in voters for blame in vote.attempt.job.blames):
            lane = attempt.lane
            refusal = Vote("", attempt, lane, lane.worker.operator)
            if not accepted.rests_on:
                why = f"it said {failure.kind} of a request that its model answers"
                findings.ruled(refusal, False, why, accepted.vote.lane, voters)
            elif len(voters) > 1 and not pool.arbiter(lane, route):
                findings.voted(refusal, False, voters, binding=True)
