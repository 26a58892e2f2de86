"""Is this the answer that the request should get? By one prefill if possible, else by a re-run."""

from msgspec.structs import replace

from frlm_protocol.agreement import compare
from frlm_protocol.answers import read_answer
from frlm_protocol.calls import Failure, Kind, Request, Usage, estimate_tokens
from frlm_protocol.checks import Audit
from frlm_validator.grading import grade, grading_request
from frlm_validator.opinions import Opinion, could_not
from frlm_worker.models.backend import Backend, Score, Scorer

MAX_HONEST_GAP_NATS = 0.75  # docs/experiments.md has the measurements
SPARE_TOKENS = 300  # what the conductor reserves beyond the request and the answer
SHOWN_CHARS = 200


async def audit(backend: Backend, request: Request, check: Audit) -> Opinion | Failure:
    if request.temperature:
        return Opinion("rerun", "unchecked", "a sampled request has no one right answer")
    if not (isinstance(backend, Scorer) and backend.info.identity == check.model):
        return await _rerun(backend, request, check)
    score = await backend.score(request, check.answer)
    if isinstance(score, Failure):
        if request.schema and score.kind is Kind.REFUSED:
            return await _rerun(backend, request, check)
        return could_not("prefill", score)
    opinion = _judge(score)
    if opinion.status == "failed" and request.schema:
        return await _unless_respelt(backend, request, check, opinion)
    return opinion


def _judge(score: Score) -> Opinion:
    reason = (
        f"the answer is up to {score.gap_nats:.2f} nats less likely than the model's own choice; "
        f"rounding explains {MAX_HONEST_GAP_NATS}"
    )
    honest = score.gap_nats <= MAX_HONEST_GAP_NATS
    return Opinion("prefill", "passed" if honest else "failed", reason, score.gap_nats, score.usage)


async def _unless_respelt(
    backend: Backend, request: Request, check: Audit, failed: Opinion
) -> Opinion | Failure:
    """A value has lost its spelling (1.50 arrives as 1.5), which alone can fail a prefill."""
    outcome = await backend.complete(request)
    # The backend still remembers the prompt, so only the reply is new work.
    usage = Usage(failed.usage.input_tokens, outcome.usage.output_tokens)
    own = outcome if isinstance(outcome, Failure) else read_answer(request, outcome.text)
    if isinstance(own, Failure):
        if isinstance(could_not("prefill", own), Failure):
            return Failure(own.kind, own.message, usage, own.retry_after_s)
    elif compare(request, check.answer, own).agree:
        return Opinion("rerun", "passed", "a re-run gave the same value", 0.0, usage)
    return replace(failed, usage=usage)


async def _rerun(backend: Backend, request: Request, check: Audit) -> Opinion | Failure:
    reply = await backend.complete(request)
    if isinstance(reply, Failure):
        return could_not("rerun", reply)
    own = read_answer(request, reply.text)
    if isinstance(own, Failure):
        return Opinion("rerun", "unchecked", f"in a re-run, {own.message}", usage=reply.usage)
    found = compare(request, check.answer, own)
    gave = f"a re-run gave {own[:SHOWN_CHARS]!r}"
    if found.agree:
        return Opinion("rerun", "passed", "a re-run agrees", found.divergence, reply.usage)
    same_model = backend.info.identity == check.model
    if request.labels or request.schema or (same_model and found.contradict):
        return Opinion("rerun", "failed", gave, found.divergence, reply.usage)

    assert request.max_tokens is not None
    left_tokens = request.max_tokens - reply.usage.output_tokens
    grading = grading_request(request, check.answer, own, max(left_tokens, 1))
    # A second call is reserved for only where the models differ. Else it must fit in the spare.
    extra_tokens = estimate_tokens(grading.size_bytes() - len(check.answer.encode()))
    if left_tokens < 1 or (same_model and extra_tokens > SPARE_TOKENS):
        reason = f"{gave}, and too few tokens were left to grade it"
        return Opinion("rerun", "unchecked", reason, found.divergence, reply.usage)
    graded = await grade(backend, grading)
    usage = _sum(reply.usage, graded.usage)
    if isinstance(graded, Failure):
        return Failure(graded.kind, graded.message, usage, graded.retry_after_s)
    return Opinion("grade", graded.status, f"{gave}; {graded.reason}", found.divergence, usage)


def _sum(a: Usage, b: Usage) -> Usage:
    return Usage(
        a.input_tokens + b.input_tokens,
        a.output_tokens + b.output_tokens,
        a.estimated or b.estimated,
    )
