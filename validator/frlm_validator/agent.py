"""A worker's agent whose jobs are examined instead of completed."""

from collections.abc import Sequence
from functools import partial

from msgspec import json
from msgspec.structs import replace

from frlm_protocol.attestations import Finding, attest, check_digest
from frlm_protocol.calls import Failure, Kind, Outcome, Reply
from frlm_protocol.checks import CHECKER, Audit, Function, Grade
from frlm_protocol.identity import NodeKey
from frlm_protocol.work import Assign
from frlm_validator.audits import audit
from frlm_validator.functions import Checker
from frlm_validator.grading import grade, grading_request
from frlm_worker.agent import Agent
from frlm_worker.models.backend import Backend
from frlm_worker.pacing.model import Model
from frlm_worker.sandbox.sandbox import Sandboxes

MAX_REASON_CHARS = 1000


def validator_agent(
    key: NodeKey, conductor: str, models: Sequence[Model], sandboxes: Sandboxes | None
) -> Agent:
    """It offers each backend once, in order, and then CHECKER if it has sandboxes.

    The models may serve a worker too: only their backends and allowances are shared.
    """
    lanes = [model.for_checks() for model in {id(each.backend): each for each in models}.values()]
    if sandboxes is not None:
        lanes.append(Model(Checker(sandboxes)))
    return Agent(key, conductor, lanes, None, partial(_examine, key, conductor))


async def _examine(key: NodeKey, conductor: str, backend: Backend, job: Assign) -> Outcome:
    request = replace(job.request, max_tokens=job.max_tokens)
    match check := job.check:
        case Audit():
            opinion = await audit(backend, request, check)
        case Grade(answer, other):
            opinion = await grade(backend, grading_request(request, answer, other, job.max_tokens))
        case Function() if isinstance(backend, Checker):
            opinion = await backend.replay(request, check)
        case Function():
            return Failure(Kind.REFUSED, f"a check function runs only on {CHECKER}")
        case _:
            return Failure(Kind.REFUSED, "a validator takes only checks")
    if isinstance(opinion, Failure):
        return opinion
    finding = Finding(
        conductor,
        job.request.digest().hex(),
        check_digest(check),
        key.public,
        backend.info.identity,
        opinion.method,
        opinion.status,
        opinion.divergence,
        opinion.reason[:MAX_REASON_CHARS],
    )
    return Reply(json.encode(attest(key, finding)).decode(), opinion.usage)
