"""The part of the program API that asks models: sub-queries, futures and child runs."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, TypeVar, Unpack, cast, overload

from msgspec.structs import replace

from frlm_protocol.calls import MARKET, MAX_PROMPT_BYTES, TOOL_PREFIX, Failure
from frlm_protocol.sessions import UNANSWERED
from frlm_worker.runtime.answers import answer_to, forgetful
from frlm_worker.runtime.arguments import (
    checked_count,
    checked_items,
    checked_name,
    checked_number,
    pairs,
)
from frlm_worker.runtime.jobs import Group, Job, Options, Outcome, Template, child_job, parts_of
from frlm_worker.runtime.lazy import LazyText
from frlm_worker.runtime.pictures import Picture
from frlm_worker.runtime.policies import checked_policy
from frlm_worker.runtime.session import current
from frlm_worker.runtime.texts import joined
from frlm_worker.runtime.values import Failed, SubQueryError

# Of a batch that is made as it goes, the sandbox holds about this much at once.
WAVE_BYTES = 32 * 2**20

T = TypeVar("T")
Schema = Mapping[str, Any]
Subject = str | Picture | None
Prompts = Iterable[str | tuple[str, Subject]]


@overload
def llm_query(
    prompt: str, fragment: Subject = None, *, schema: None = None, **options: Unpack[Options]
) -> str: ...
@overload
def llm_query(
    prompt: str, fragment: Subject = None, *, schema: Schema, **options: Unpack[Options]
) -> Any: ...
def llm_query(
    prompt: str,
    fragment: Subject = None,
    *,
    schema: Schema | None = None,
    **options: Unpack[Options],
) -> Any:
    """Asks a model one question, about `fragment` if there is one, which may be a `Picture`.

    Returns text, or with `schema` (a JSON Schema) a value that fits it. The options are `model`,
    `venue`, `labels`, `max_tokens`, `temperature` and `verify`. Raises `SubQueryError` if there is
    no answer, or none that passes its checks.
    """
    job = _template(schema, options).job(prompt, fragment)
    return _value(job, current().dispatcher.run_one(job))


@overload
def llm_query_batched(
    prompts: Prompts,
    *,
    quorum: float | None = None,
    schema: None = None,
    **options: Unpack[Options],
) -> list[str | Failed]: ...
@overload
def llm_query_batched(
    prompts: Prompts, *, quorum: float | None = None, schema: Schema, **options: Unpack[Options]
) -> list[Any]: ...
def llm_query_batched(
    prompts: Prompts,
    *,
    quorum: float | None = None,
    schema: Schema | None = None,
    **options: Unpack[Options],
) -> list[Any]:
    """Asks many questions at once. Each is a prompt, or a (prompt, fragment) pair.

    Returns the results in order, with a `Failed` wherever there is none. With `quorum`, a share
    of the batch, it returns once that many have succeeded and cancels the rest.

    On a lazy context a generator is asked in waves, each with that quorum. If it takes more than
    one, the answers do not remember their requests, which would keep all the text.
    """
    share = current().opened.quorum if quorum is None else checked_number("quorum", quorum, 1)
    if not share:
        raise ValueError("quorum must be above 0: it is the share of the batch to wait for")
    template = _template(schema, options)
    jobs = (template.job(*pair) for pair in pairs("prompts", prompts))
    if isinstance(prompts, list | tuple) or not current().documents.is_lazy:
        return _run_batch(list(jobs), share)
    return _run_waves(jobs, share)


class Future(Generic[T]):
    """A sub-query that is under way."""

    __slots__ = ("_group",)

    def __init__(self, group: Group) -> None:
        self._group = group

    def result(self) -> T:
        """Waits for the answer. Raises `SubQueryError` if there is none."""
        return cast(T, _value(self._group.jobs[0], current().dispatcher.outcome(self._group)))

    def exception(self) -> SubQueryError | None:
        """Waits, and returns what `result` would raise."""
        got = current().dispatcher.outcome(self._group)
        return SubQueryError(got.kind, got.message) if isinstance(got, Failure) else None

    def cancel(self) -> bool:
        """Withdraws the sub-query. False if the program has already seen its result."""
        return current().dispatcher.cancel(self._group)

    def cancelled(self) -> bool:
        return self._group.withdrawn

    def __repr__(self) -> str:
        return f"<Future of {self._group.jobs[0].what.prompt[:40]!r}>"


@overload
def submit(
    prompt: str, fragment: Subject = None, *, schema: None = None, **options: Unpack[Options]
) -> Future[str]: ...
@overload
def submit(
    prompt: str, fragment: Subject = None, *, schema: Schema, **options: Unpack[Options]
) -> Future[Any]: ...
def submit(
    prompt: str,
    fragment: Subject = None,
    *,
    schema: Schema | None = None,
    **options: Unpack[Options],
) -> Future[Any]:
    """Starts an `llm_query` and returns at once."""
    return Future(current().dispatcher.submit(_template(schema, options).job(prompt, fragment)))


def as_completed(futures: Iterable[Future[T]]) -> Iterator[Future[T]]:
    """Yields each future as it ends, whether it succeeded, failed or was cancelled."""
    by_group = {}
    for future in futures:
        if not isinstance(future, Future):
            raise TypeError(f"as_completed takes futures from submit, not {type(future).__name__}")
        by_group[future._group] = future
    return (by_group[group] for group in current().dispatcher.in_order(list(by_group)))


def call_tool(name: str, text: str) -> str:
    """Gives `text` to a tool that a worker's owner has enabled, and returns its output.

    Raises `SubQueryError` if the tool fails, or no worker has it.
    """
    return llm_query(text, model=TOOL_PREFIX + checked_name("the tool's name", name))


def swarm_query(
    prompt: str,
    fragment: str | None = None,
    *,
    schema: Schema | None = None,
    bid_msats: int = 0,
    **options: Unpack[Options],
) -> Any:
    """An `llm_query` that is published on Nostr relays, for anyone to read and to answer.

    Raises `SubQueryError` unless the run was given `--swarm`. No bid is ever paid.
    """
    if options.get("model") is not None:
        raise TypeError("swarm_query takes no model; choose providers with --swarm-provider")
    if isinstance(fragment, Picture):
        raise TypeError("swarm_query takes no picture; use llm_query")
    options["model"] = MARKET
    job = _template(schema, options).job(prompt, fragment)
    bid = 0 if bid_msats == 0 else checked_count("bid_msats", bid_msats)
    job.what = replace(job.what, bid_msats=bid)
    return _value(job, current().dispatcher.run_one(job))


def rlm_query(prompt: str, *, context: object = None) -> Any:
    """Starts a child run with its own environment, and returns its final value.

    `context` is text, a fragment, a list of those, a dict of name to text, or any JSON value; by
    default it is this run's. At the deepest level this is an `llm_query` about that text. Raises
    `SubQueryError` if there is no answer.
    """
    job = _recursion(prompt, context)
    return _value(job, current().dispatcher.run_one(job))


def rlm_query_batched(
    prompts: Iterable[str | tuple[str, object]], *, contexts: Iterable[object] | None = None
) -> list[Any]:
    """Starts many child runs. Each is a prompt, or a (prompt, context) pair.

    `contexts` is another way to give one context for each prompt. Returns the final values in
    order, with a `Failed` wherever there is none.
    """
    items = list(pairs("prompts", prompts))
    if contexts is not None:
        given = list(checked_items("contexts", contexts))
        if len(given) != len(items):
            raise ValueError(f"{len(items)} prompts have {len(given)} contexts; give one for each")
        if any(context is not None for _, context in items):
            raise ValueError("give (prompt, context) pairs or contexts=, not both")
        items = [(prompt, context) for (prompt, _), context in zip(items, given, strict=True)]
    return _run_batch([_recursion(*item) for item in items])


def _template(schema: Schema | None, options: Options) -> Template:
    policy = options.get("verify")
    return Template(schema, None if policy is None else checked_policy(policy), **options)


def _recursion(prompt: object, context: object) -> Job:
    session = current()
    if isinstance(context, LazyText) and context.is_whole_context:
        context = None
    if session.opened.may_recurse:
        return child_job(prompt, context)
    if context is None:
        if session.documents.size_bytes > MAX_PROMPT_BYTES:  # its size alone gets it refused
            return Job(Template().job(prompt).what, session.documents.size_bytes)
        context = session.context
    elif not isinstance(context, str):
        context = joined([(part.name, part.text) for part in parts_of(context)])
    return Template().job(prompt, context or None)


def _run_waves(jobs: Iterable[Job], quorum: float) -> list[Any]:
    """Where a wave ends depends on sizes alone, so a replay makes the same batches."""
    results: list[Any] = []
    wave: list[Job] = []
    size_bytes = 0
    for job in jobs:
        if size_bytes >= WAVE_BYTES:
            results += map(forgetful, _run_batch(wave, quorum, len(results)))
            wave, size_bytes = [], 0
        wave.append(job)
        size_bytes += job.size_bytes
    last = _run_batch(wave, quorum, len(results))
    return [*results, *map(forgetful, last)] if results else last


def _run_batch(jobs: list[Job], quorum: float = 1.0, first_slot: int = 0) -> list[Any]:
    outcomes = current().dispatcher.run_batch(jobs, quorum, first_slot)
    return [
        Failed(got.kind, got.message, partial(current().dispatcher.dismiss, job))
        if isinstance(got, Failure)
        else _value(job, got)
        for job, got in zip(jobs, outcomes, strict=True)
    ]


def _value(job: Job, outcome: Outcome) -> Any:
    if isinstance(outcome, Failure):
        raise SubQueryError(outcome.kind, outcome.message)
    if job.order == UNANSWERED and (tracker := current().tracker):
        return tracker.answer()
    return answer_to(job, outcome)
