"""Answers that remember what was asked, so that `verify` needs to be told nothing more."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from frlm_protocol.calls import Request
from frlm_protocol.objective import as_in_text
from frlm_protocol.sessions import MAX_ROW_LINKS
from frlm_worker.runtime.jobs import Job


class Answer:
    """Pickling or copying one gives the plain value."""

    __slots__ = ()

    @property
    def worker(self) -> str | None:
        """The name of the worker that gave this answer."""
        return getattr(self, "_worker", None)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        plain = type(self).__bases__[-1]
        return plain, (plain(self),)


_SLOTS = ("_job", "_worker", "_order", "_confidence")
# Under the plain names, since those are what an error or SHOW_VARS should say.
ANSWER_TYPES: dict[type, type] = {
    plain: type(plain.__name__, (Answer, plain), {"__slots__": _SLOTS, "__module__": "builtins"})
    for plain in (str, dict, list)
}


def answer_to(job: Job, text: str) -> Any:
    if not isinstance(job.what, Request):
        return json.loads(text)
    value: Any = text if job.what.schema is None else json.loads(text)
    if job.policy and job.policy.quote and not job.what.labels:
        value = as_in_text(job.what, job.policy.quote, value)
    if kind := ANSWER_TYPES.get(type(value)):
        value = kind(value)
        value._job, value._worker, value._order = job, job.worker, job.order
        value._confidence = job.confidence
    return value


def forgetful(value: Any) -> Any:
    """The result without its request, so that keeping it does not keep the text."""
    if job_of(value) is None:
        return copy.copy(value)  # a `Failed` holds its request too, and its copy does not
    delattr(value, "_job")
    return value


def orders_in(row: Mapping[str, object]) -> tuple[int, ...]:
    """What links a row to its calls in the journal: it is an answer, or some of its values are."""
    answers = [each for each in (row, *row.values()) if isinstance(each, Answer)]
    orders = [getattr(answer, "_order", None) for answer in answers[:MAX_ROW_LINKS]]
    return tuple(order for order in orders if order is not None)


def job_of(value: object) -> Job | None:
    """What was asked, if this is a sub-query's answer."""
    return getattr(value, "_job", None) if isinstance(value, Answer) else None
