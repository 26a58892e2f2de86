"""How a program says that a result is to be checked: `verify=`, and `verify` itself."""

import json
import re
from collections.abc import Mapping
from typing import Any, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from frlm_protocol import checks
from frlm_protocol.calls import MAX_REPLY_BYTES, Failure, Request
from frlm_protocol.checks import MAX_VOTERS, Policy, Status, Tier
from frlm_protocol.sessions import UNANSWERED
from frlm_worker.runtime.ahead.unknown import Needed
from frlm_worker.runtime.answers import job_of
from frlm_worker.runtime.arguments import checked_count, checked_name
from frlm_worker.runtime.jobs import Job, PolicyLike, Template
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import checked_text, json_text, size_bytes

_KEYS = ("tier", "agree", "judge", "sha256", "quote", "check")
_TIERS = get_args(Tier)


class Verdict(Struct, frozen=True):
    """What `verify` found. It is truthy only if the result passed."""

    status: Status
    """One of "passed", "failed" and "unchecked"."""
    reason: str

    def __bool__(self) -> bool:
        return self.status == "passed"


def verify(
    result: object, policy: PolicyLike, *, prompt: str | None = None, fragment: str | None = None
) -> Verdict:
    """Checks a result that the program already has. The policy is as for `verify=`, plus `schema`.

    An answer that is text, a dict or a list remembers its request. For any other value, give
    `prompt` and `fragment` if the policy needs them.
    """
    fields = _fields(policy)
    schema = fields.pop("schema", None)
    checked = checked_policy(fields)
    asked = job_of(result)
    request = Request("") if asked is None else asked.what
    assert isinstance(request, Request)
    if asked is None and prompt is None:
        checked = _without_request(checked, schema)
    if fragment is None and asked is not None:
        fragment = request.fragment
    # Text is read as a model's reply would be, unless a schema has it stand for a JSON string.
    wants_string = isinstance(schema, Mapping) and schema.get("type") == "string"
    is_text = isinstance(result, str) and request.schema is None and not wants_string
    claimed = checked_text("the result", result) if is_text else json_text(result)
    if (size := size_bytes(claimed)) > MAX_REPLY_BYTES:
        raise ValueError(
            f"the result is {size:,} bytes, the limit {MAX_REPLY_BYTES:,}; verify it in parts"
        )
    if schema is None and not is_text:
        schema = json.loads(request.schema or "{}")
    template = Template(
        schema,
        checked,
        model=request.model,
        venue=None if asked is None else asked.venue,
        labels=request.labels,
        max_tokens=request.max_tokens,
        temperature=request.temperature,
    )
    job = template.job(request.prompt if prompt is None else prompt, fragment)
    # The swarm may be asked again what it was asked before, and nothing else.
    is_same = prompt is None and fragment == request.fragment
    bid, picture = request.bid_msats if is_same else None, request.picture
    job.what = replace(job.what, bid_msats=bid, picture=picture)
    size += len(picture or b"")
    return _verdict(replace(job, claimed=claimed, check_bytes=job.check_bytes + size))


def _verdict(job: Job) -> Verdict:
    outcome = current().dispatcher.run_one(job)
    if isinstance(outcome, Failure):
        return Verdict("unchecked", f"{outcome.kind}: {outcome.message}")
    if job.order == UNANSWERED:
        raise Needed
    found = msgspec.json.decode(outcome, type=checks.Verdict)
    return Verdict(found.status, found.reason)


def _without_request(policy: Policy, schema: object) -> Policy:
    if policy.tier not in (None, "best-effort") or policy.judge:
        raise ValueError(
            "this policy asks the question again, and the value is not a sub-query's own text, "
            "dict or list; give prompt=, and fragment= if it had one"
        )
    if schema is None and not (policy.sha256 or policy.quote or policy.function):
        raise ValueError("the policy has nothing to check; give sha256, check, schema or quote")
    return replace(policy, tier="best-effort")  # the run's tier would ask the empty prompt


def checked_policy(policy: object) -> Policy:
    fields = _fields(policy)
    for key in fields:
        if key == "schema":
            raise TypeError("only verify() takes a schema in its policy; give schema= instead")
        if key not in _KEYS:
            raise TypeError(f"a policy has no key {key!r}; it has {', '.join(_KEYS)}")
    tier, agree, judge, sha256, quote, check = map(fields.get, _KEYS)
    if tier is not None and tier not in _TIERS:
        raise ValueError(f"there is no tier {tier!r:.80}; use {', '.join(_TIERS)}, or 'N/M'")
    if agree is not None and tier not in (None, "redundant"):
        raise ValueError(f"agree is for the redundant tier, not {tier}; leave one of them out")
    if judge is not None and not isinstance(judge, bool):
        raise TypeError(f"judge must be True or False, not {type(judge).__name__}")
    if sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", checked_text("sha256", sha256)):
        raise ValueError(f"sha256 must be 64 hexadecimal digits, not {sha256!r:.80}")
    if not isinstance(quote, bool | str | None):
        raise TypeError(f"quote must be True or a field's name, not {type(quote).__name__}")
    return Policy(
        tier=tier if agree is None else "redundant",
        agree=None if agree is None else _agreement(agree),
        judge=judge,
        sha256=None if sha256 is None else sha256.lower(),
        quote=checked_name("quote", quote) if isinstance(quote, str) else bool(quote),
        function=None if check is None else current().functions.check_source(check),
    )


def _fields(policy: object) -> dict[str, Any]:
    if isinstance(policy, str):
        return {"agree" if "/" in policy else "tier": policy}
    if isinstance(policy, Mapping):
        return dict(policy)
    if callable(policy):
        return {"check": policy}
    raise TypeError(
        f"a policy is a tier's name, 'N/M', a function or a dict, not {type(policy).__name__}"
    )


def _agreement(agree: object) -> tuple[int, int]:
    if isinstance(agree, str):
        if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", agree)):
            raise ValueError(f"agree must look like '2/3', not {agree!r:.80}")
        agree = int(match[1]), int(match[2])
    if not isinstance(agree, tuple | list) or len(agree) != 2:
        raise TypeError(f"agree must be 'N/M' or a pair, not {agree!r:.80}")
    needed, voters = (checked_count("each number in agree", number) for number in agree)
    if not voters / 2 < needed <= voters <= MAX_VOTERS:
        raise ValueError(
            f"agree is {needed}/{voters}; N must be more than half of M and at most M, "
            f"and M at most {MAX_VOTERS}"
        )
    return needed, voters
