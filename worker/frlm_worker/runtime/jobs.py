"""Sub-queries and child runs, made from a program's arguments, and the groups that it waits for."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from msgspec import Struct
from msgspec.structs import replace

from frlm_protocol.calls import MAX_PROMPT_BYTES, Failure, Kind, Request, Venue
from frlm_protocol.checks import Policy
from frlm_protocol.sessions import MAX_SESSION_FRAME_BYTES, Part
from frlm_worker.runtime.arguments import (
    checked_count,
    checked_labels,
    checked_model,
    checked_number,
    checked_venue,
)
from frlm_worker.runtime.pictures import Picture
from frlm_worker.runtime.values import Failed, Fragment, checked_text, json_text, size_bytes

MAX_CHILD_BYTES = MAX_SESSION_FRAME_BYTES - 1024
_PART_OVERHEAD_BYTES = 24

PolicyLike = str | Callable[..., object] | Mapping[str, Any]
Outcome = str | Failure
FIRST = -1  # the order of an outcome that was decided here
LAST = 2**63  # and of one that a replay lacks, which matters only when nothing else is left


class Options(TypedDict, total=False):
    """How a sub-query is asked."""

    model: str | None
    """The name of the model that must answer."""
    venue: Venue | None
    """Where it must be answered: "local", "edge" or "datacenter", within the run's `--venue`."""
    labels: Sequence[str] | None
    """The answer is exactly one of these."""
    max_tokens: int | None
    """A cap on the reply. A reply that reaches it fails as "cut_short"."""
    temperature: float | None
    """From 0 to 2."""
    verify: PolicyLike | None
    """How the answer is checked: a tier, "N/M", a function, or a dict of checks."""


class Child(Struct, frozen=True):
    prompt: str
    parts: list[Part] | None


class Job(Struct, gc=False):
    """A sub-query or a child run."""

    what: Request | Child
    size_bytes: int
    fragment: Fragment | None = None
    policy: Policy | None = None
    claimed: str | None = None  # an answer to check, in place of asking for one
    check_bytes: int = 0  # of those two and a picture, which are sent beside the prompt
    venue: Venue | None = None
    worker: str | None = None  # who answered it
    order: int | None = None  # its result's, by which the journal knows it
    fault: Failure | None = None  # its picture could not be made
    confidence: float | None = None

    @property
    def wire_bytes(self) -> int:
        return self.size_bytes + self.check_bytes

    def refusal(self) -> Failure | None:
        """Why this cannot be sent, if it cannot."""
        if self.fault:
            return self.fault
        if isinstance(self.what, Request):
            name, limit = "prompt", MAX_PROMPT_BYTES
        else:
            name, limit = "child run's context", MAX_CHILD_BYTES
        return too_long(name, self.size_bytes, limit) if self.size_bytes > limit else None

    def key(self) -> int:
        """Equal for jobs that ask the same thing, whatever their model, cap and temperature."""
        what = self.what
        if isinstance(what, Request):
            return hash((what.prompt, what.fragment, what.schema, what.labels, what.picture))
        return hash((what.prompt, what.parts and tuple(part.text for part in what.parts)))


def too_long(name: str, size: int, limit: int) -> Failure:
    return Failure(Kind.TOO_LONG, f"the {name} is {size:,} bytes, the limit {limit:,}; split it")


class Template:
    """What the sub-queries of one call share, checked once."""

    def __init__(
        self,
        schema: Mapping[str, Any] | None = None,
        policy: Policy | None = None,
        /,
        **options: Unpack[Options],
    ) -> None:
        for name in options:
            if name not in Options.__annotations__:
                known = ", ".join(["schema", *Options.__annotations__])
                raise TypeError(f"a sub-query has no option {name!r}; it has {known}")
        if schema is not None and not isinstance(schema, Mapping):
            raise TypeError(f"schema must be a JSON Schema as a dict, not {type(schema).__name__}")
        if policy and isinstance(policy.quote, str) and schema is None:
            raise ValueError(f"quote names the field {policy.quote!r}, but there is no schema")
        self._policy = policy
        self._venue = checked_venue(options.get("venue"))
        self._check_bytes = size_bytes(policy.function or "") if policy else 0
        max_tokens, temperature = options.get("max_tokens"), options.get("temperature")
        self._shared = (
            checked_model(options.get("model")),
            None if schema is None else json.dumps(json.loads(json_text(schema))),
            checked_labels(options.get("labels")),
            None if max_tokens is None else checked_count("max_tokens", max_tokens),
            None if temperature is None else checked_number("temperature", temperature, 2),
        )
        self._shared_bytes = Request("", None, (), *self._shared).size_bytes()

    def job(self, prompt: object, fragment: object = None) -> Job:
        if isinstance(fragment, Picture):
            return _with_picture(self.job(prompt), fragment)
        prompt = checked_text("the prompt", prompt)
        size = self._shared_bytes + size_bytes(prompt)
        text = None
        if fragment is not None:
            text = checked_text("the fragment", fragment)
            size += len("\n\n") + size_bytes(text)
        elif self._policy and self._policy.quote:
            raise ValueError("a quote is looked for in the fragment, and there is none; give one")
        request = Request(prompt, text, (), *self._shared)
        source = fragment if isinstance(fragment, Fragment) else None
        return Job(request, size, source, self._policy, None, self._check_bytes, self._venue)


def _with_picture(job: Job, picture: Picture) -> Job:
    """A file that cannot be shown fails its own sub-query, and not the batch."""
    try:
        jpeg = picture._jpeg()
    except ValueError as error:
        job.fault = Failure(Kind.REFUSED, str(error))
    else:
        job.what = replace(job.what, picture=jpeg)
        job.check_bytes += len(jpeg)
    return job


def child_job(prompt: object, context: object) -> Job:
    prompt = checked_text("the prompt", prompt)
    parts = None if context is None else parts_of(context)
    size = size_bytes(prompt) + sum(
        size_bytes(part.name) + size_bytes(part.text) + _PART_OVERHEAD_BYTES for part in parts or ()
    )
    return Job(Child(prompt, parts), size, context if isinstance(context, Fragment) else None)


def parts_of(context: object) -> list[Part]:
    """The documents that a child run gets for this value."""
    if isinstance(context, str | Failed):
        return [_part("context", context)]
    if isinstance(context, list | tuple) and all(isinstance(item, str) for item in context):
        return [_part(f"part-{number}", item) for number, item in enumerate(context, 1)]
    if isinstance(context, Mapping) and all(
        isinstance(name, str) and isinstance(text, str) for name, text in context.items()
    ):
        return [
            Part(checked_text("a name", name), checked_text("the context", text))
            for name, text in context.items()
        ]
    return [Part("context.json", json_text(context))]


def _part(name: str, text: object) -> Part:
    if isinstance(text, Fragment):
        return Part(text.file, text, text.lines[0], text.page)
    return Part(name, checked_text("the context", text))


class Group:
    """The jobs of one batch, or a single job. Their ids are consecutive until one is reopened."""

    def __init__(self, jobs: list[Job], first_id: int, batch: int | None) -> None:
        self.jobs = jobs
        self.first_id = first_id
        self.batch = batch
        self.outcomes: list[Outcome | None] = [None] * len(jobs)
        self.orders = [LAST] * len(jobs)
        self.sent = 0  # the jobs from this slot on are held back
        self.unsettled = len(jobs)
        self.successes = 0
        self.withdrawn = False
        self.informed = False  # the program had read some outcome when it asked for these
        self.reopened: dict[int, int] = {}  # the slot of each id that replaced another
        self._latest_ids: dict[int, int] = {}  # by slot, for those only
        # For a future only.
        self.is_future = False
        self.seen = False
        self.watchers: tuple[list[tuple[int, int]], ...] = ()  # heaps of (order, id)

    def slot_of(self, id: int) -> int:
        return self.reopened.get(id, id - self.first_id)

    def holds_success(self, id: int) -> bool:
        slot = self.slot_of(id)
        return (
            0 <= slot < len(self.jobs)
            and self._latest_ids.get(slot, id) == id
            and isinstance(self.outcomes[slot], str)
        )

    def reopen(self, slot: int, id: int) -> None:
        """Forgets a success. The job's next result will come under this id."""
        self.outcomes[slot], self.orders[slot] = None, LAST
        self.successes -= 1
        self.unsettled += 1
        self.reopened[id], self._latest_ids[slot] = slot, id
