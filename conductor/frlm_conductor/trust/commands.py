"""What a verification asks to have done, and what it ends with."""

from dataclasses import dataclass
from typing import Literal

from frlm_conductor.scheduling.fleet import Lane
from frlm_conductor.scheduling.jobs import Attempt, Job
from frlm_protocol.attestations import Finding
from frlm_protocol.calls import Failure
from frlm_protocol.checks import Check, Tier, Verdict


@dataclass(eq=False, slots=True)
class Vote:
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


@dataclass(slots=True)
class Accepted:
    vote: Vote
    voters: list[Vote]  # all that gave this answer
    tier: Tier | None
    rests_on: tuple[str, ...]  # the strangers whose word it needs; none if an arbiter vouches
    unaudited: bool = False  # nobody could have audited its worker


# The checks that the trace shows. Each is filled in between its `Begin` and its `End`.


@dataclass(eq=False, slots=True)
class Poll:
    """Several workers answer the same request."""

    needed: int
    most: int
    audit: bool
    votes: int = 0
    agreed: bool | None = None  # None: there was nobody to disagree


@dataclass(eq=False, slots=True)
class Review:
    """A validator examines an answer, or else it is put to the program's objective checks."""

    vote: Vote | None
    objective: bool = False
    check: Check | None = None
    attestation: str | None = None  # as the validator signed it
    finding: Finding | None = None
    validator: Lane | None = None
    verdict: Verdict | None = None


Step = Poll | Review


@dataclass(slots=True)
class Submit:
    job: Job
    step: Step | None  # the check that it is a part of
    check: Check | None  # what a validator is asked


@dataclass(slots=True)
class Withdraw:
    job: Job
    failure: Failure


@dataclass(slots=True)
class Begin:
    step: Step


@dataclass(slots=True)
class End:
    step: Step


@dataclass(slots=True)
class IssueReceipt:
    attempt: Attempt
    payable: bool
    checked: bool


@dataclass(slots=True)
class NoteVerdict:
    """What the checks made of one reply. A later one replaces it, unless that is only a dispute."""

    attempt: Attempt
    status: Literal["upheld", "rejected", "disputed"]
    why: str = ""


@dataclass(slots=True)
class TrustChanged:
    """The operator was quarantined or released, or a dispute of its began or ended."""

    operator: str
    lasting: bool  # else it binds this run alone


Command = Submit | Withdraw | Begin | End | IssueReceipt | NoteVerdict | TrustChanged
