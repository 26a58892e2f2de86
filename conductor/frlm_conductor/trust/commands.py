"""What a verification asks to have done, and what it ends with."""

from typing import Literal

from msgspec import Struct

from frlm_conductor.scheduling.fleet import Lane
from frlm_conductor.scheduling.jobs import Attempt, Job
from frlm_protocol.attestations import Finding
from frlm_protocol.calls import Failure
from frlm_protocol.checks import Check, Tier, Verdict


class Vote(Struct, eq=False):
    """A worker's or validator's answer, and what the checks have made of it."""

    answer: str
    attempt: Attempt
    lane: Lane
    operator: str
    confidence: float | None = None  # of a label that was scored
    audited: bool = False  # a second opinion came, whatever it said
    passed: bool | None = None
    confirmed: bool = False  # an arbiter passed it
    refuted: str | None = None  # how its own model showed it to be wrong


class Accepted(Struct):
    vote: Vote
    voters: list[Vote]  # all that gave this answer
    tier: Tier | None
    rests_on: tuple[str, ...]  # the strangers whose word it needs; none if an arbiter vouches
    unaudited: bool = False  # nobody could have audited its worker


# The checks that the trace shows. Each is filled in between its `Begin` and its `End`.


class Poll(Struct, eq=False):
    """Several workers answer the same request."""

    needed: int
    most: int
    audit: bool
    votes: int = 0
    agreed: bool | None = None  # None: there was nobody to disagree


class Review(Struct, eq=False):
    """A validator examines an answer, or else it is put to the program's objective checks."""

    vote: Vote | None
    objective: bool = False
    check: Check | None = None
    attestation: str | None = None  # as the validator signed it
    finding: Finding | None = None
    validator: Lane | None = None
    verdict: Verdict | None = None


Step = Poll | Review


class Submit(Struct):
    job: Job
    step: Step | None  # the check that it is a part of
    check: Check | None  # what a validator is asked


class Withdraw(Struct):
    job: Job
    failure: Failure


class Begin(Struct):
    step: Step


class End(Struct):
    step: Step


class IssueReceipt(Struct):
    attempt: Attempt
    payable: bool
    checked: bool


class NoteVerdict(Struct):
    """What the checks made of one reply. A later one replaces it, unless that is only a dispute."""

    attempt: Attempt
    status: Literal["upheld", "rejected", "disputed"]
    why: str = ""


class TrustChanged(Struct):
    """The operator was quarantined or released, or a dispute of its began or ended."""

    operator: str
    lasting: bool  # else it binds this run alone


Command = Submit | Withdraw | Begin | End | IssueReceipt | NoteVerdict | TrustChanged
