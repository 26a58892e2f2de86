"""How a result is to be checked, and what a validator is asked."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from frlm_protocol.calls import TOOL_PREFIX

MAX_VOTERS = 15
MAX_CHECK_CHARS = 65_536
# The lane on which a validator runs check functions, which need no model.
CHECKER = f"{TOOL_PREFIX}check"

Tier = Literal["best-effort", "redundant", "attested"]
Status = Literal["passed", "failed", "unchecked"]
Voters = Annotated[int, Meta(ge=1, le=MAX_VOTERS)]


class Policy(Struct, frozen=True, omit_defaults=True):
    """What is None comes from the run's options."""

    tier: Tier | None = None
    agree: tuple[Voters, Voters] | None = None  # N of M
    judge: bool | None = None  # free text that is not similar may still agree, by a model's grade
    # Objective checks, at any tier.
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")] | None = None
    quote: bool | str = False  # the answer, or each field of this name, occurs in the fragment
    function: Annotated[str, Meta(max_length=MAX_CHECK_CHARS)] | None = None  # defines `check`


class _Check(Struct, frozen=True):
    answer: str  # JSON text, if the request has a schema


class Audit(_Check, frozen=True, tag="Audit"):
    """Is this what the request should get? `model` is the identity that is said to have made it."""

    model: str | None = None


class Grade(_Check, frozen=True, tag="Grade"):
    """Do the two answers say the same?"""

    other: str = ""


class Function(_Check, frozen=True, tag="Function"):
    """Does the caller's own function accept it?"""

    source: str = ""


Check = Audit | Grade | Function


class Verdict(Struct, frozen=True):
    """What a program's `verify` gets."""

    status: Status
    reason: str
