"""Serves other people's text-generation requests, on the slots and terms of a worker's models."""

import logging
import math
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import NoReturn

import msgspec
import trio

from frlm_protocol import work
from frlm_protocol.calls import Failure, Kind, Outcome, Positive, Request, estimate_tokens
from frlm_protocol.errors import PeerError, ProtocolError
from frlm_protocol.nostr import nip90
from frlm_protocol.nostr.delivery import deliver
from frlm_protocol.nostr.events import Event
from frlm_protocol.nostr.pool import Pool
from frlm_protocol.tasks import open_nursery
from frlm_worker.agent import DRAIN_S
from frlm_worker.market.gate import MAX_AGE_S, Audience, Gate
from frlm_worker.pacing.model import Admitted, Model

log = logging.getLogger("frlm.provider")

MAX_OPEN_JOBS = 64
MAX_REPLY_TOKENS = 2048
JOB_TIMEOUT_S = 300.0
_REMEMBERED_DELETIONS = 4096
_TURN_S = 0.05
_ANNOUNCE_S = 1.0

_Name = tuple[str, str]  # a request's author and id, since only its author may delete it


class Provider:
    def __init__(self, pool: Pool, gate: Gate, audience: Audience, models: Sequence[Model]) -> None:
        self._pool = pool
        self._signer = pool.signer
        self._gate = gate
        self._audience = audience
        self._models = {model.backend.info.name: model for model in models}
        self._jobs: dict[_Name, trio.CancelScope] = {}
        self._deleted: OrderedDict[_Name, None] = OrderedDict()
        self._paused: str | None = None
        self._draining = False
        self._worked = -math.inf

    def pause(self, why: str | None) -> None:
        self._paused = why

    def idle_s(self) -> float:
        return 0.0 if self._jobs else trio.current_time() - self._worked

    async def drain(self) -> None:
        self._draining = True
        with trio.move_on_after(DRAIN_S):
            while self._jobs:
                await trio.sleep(_TURN_S)

    async def serve(self, name: str) -> NoReturn:
        wanted = {"kinds": [nip90.REQUEST, nip90.DELETION], "since": int(time.time()) - MAX_AGE_S}
        if not self._audience.rate:
            wanted["authors"] = sorted(self._audience.listed)
        async with open_nursery() as nursery:
            with self._pool.subscription(wanted, lambda event: self._hear(event, nursery)):
                await self._keep_announcing(name)

    async def _keep_announcing(self, name: str) -> NoReturn:
        """On each new connection, since a relay that restarts may have lost it."""
        about = f"Text generation with {', '.join(self._models)}, free of charge."
        told: dict[str, int] = {}
        await self._pool.ready()
        while True:
            for relay in self._pool.relays:
                if relay.connected and told.get(relay.url) != relay.connections:
                    told[relay.url] = relay.connections
                    relay.publish(nip90.announcement(self._signer, name, about))
                    log.info("serving NIP-90 requests on %s as %s", relay.url, self._signer.public)
            await trio.sleep(_ANNOUNCE_S)

    def _hear(self, event: Event, nursery: trio.Nursery) -> None:
        if event.kind == nip90.DELETION:
            for job_id in nip90.values(event, "e"):
                self._delete((event.pubkey, job_id[:64]))
        elif self._is_open_to_us(event) and self._gate.admits(event, time.time()):
            scope = self._jobs[event.pubkey, event.id] = trio.CancelScope()
            nursery.start_soon(self._attend, event, scope)

    def _delete(self, name: _Name) -> None:
        if name in self._jobs:
            self._jobs[name].cancel()
        self._deleted[name] = None  # it may have overtaken its request
        if len(self._deleted) > _REMEMBERED_DELETIONS:
            self._deleted.popitem(last=False)

    def _is_open_to_us(self, job: Event) -> bool:
        if job.kind != nip90.REQUEST or (job.pubkey, job.id) in self._deleted:
            return False
        if self._draining or len(self._jobs) >= MAX_OPEN_JOBS:
            return False
        if named := nip90.values(job, "p"):
            return self._signer.public in named
        return not (self._paused or nip90.is_encrypted(job))

    async def _attend(self, job: Event, scope: trio.CancelScope) -> None:
        try:
            with scope:
                try:
                    await self._answer(job)
                except PeerError as error:
                    await deliver(
                        self._pool, nip90.feedback(self._signer, job, "error", str(error))
                    )
        except PeerError as error:
            log.info("cannot answer the request %s: %s", job.id, error)
        finally:
            self._worked = trio.current_time()
            del self._jobs[job.pubkey, job.id]

    async def _answer(self, job: Event) -> None:
        """Raises PeerError, in words for the customer."""
        pool, signer = self._pool, self._signer
        if self._paused:  # why is the owner's own business
            raise ProtocolError("this provider is taking no jobs just now")
        order = nip90.read_order(signer, job)
        model = self._models.get(order.params.get("model") or next(iter(self._models)))
        if model is None:
            if job.tag("p"):
                raise ProtocolError(f"the models here are {', '.join(self._models)}")
            return  # another provider may have it
        request = _bounded(order, model)
        pool.publish(nip90.feedback(signer, job, "processing"))
        outcome: Outcome = Failure(Kind.TIMEOUT, f"no answer in {JOB_TIMEOUT_S:g} s")
        with trio.move_on_after(JOB_TIMEOUT_S):
            outcome = await _complete(model, request)
        if isinstance(outcome, Failure):
            # The message may name the owner's server or account.
            log.info("the request %s failed: %s", job.id, outcome.message)
            raise ProtocolError(f"the model gave no answer: {outcome.kind.replace('_', ' ')}")
        result = nip90.job_result(signer, job, outcome.text, pool.content_chars)
        if nip90.size_bytes(result) > pool.content_chars:
            raise ProtocolError(f"the answer is over the relays' {pool.content_chars:,} bytes")
        try:
            await deliver(pool, result)
        except PeerError as error:
            log.info("the result of %s is lost: %s", job.id, error)
            raise ProtocolError("no relay took the result") from None
        pool.publish(nip90.feedback(signer, job, "success"))


def _bounded(order: nip90.Order, model: Model) -> Request:
    info = model.served(trio.current_time()).info
    tokens = estimate_tokens(len(order.text.encode()))
    if tokens >= info.window_tokens:
        raise ProtocolError(f"the text is about {tokens} tokens, the limit {info.window_tokens}")
    most = min(MAX_REPLY_TOKENS, info.window_tokens - tokens, info.max_output_tokens or 2**40)
    try:
        asked = msgspec.convert(order.params.get("max_tokens", most), Positive, strict=False)
        fields = {"prompt": order.text, "max_tokens": min(asked, most)}
        fields["temperature"] = order.params.get("temperature")
        return msgspec.convert(fields, Request, strict=False)
    except msgspec.ValidationError:
        why = "max_tokens is a whole number above 0, and temperature is from 0 to 2"
        raise ProtocolError(why) from None


async def _complete(model: Model, request: Request) -> Outcome:
    admitted, outcome = await _turn(model, request), None
    try:
        outcome = await model.backend.complete(request)
    except Exception as error:
        # A stranger's prompt that trips a backend must not end the worker.
        log.exception("a model's backend failed")
        outcome = Failure(Kind.BROKEN, repr(error))
    finally:
        model.finish(admitted, outcome, trio.current_time())
    return outcome


async def _turn(model: Model, request: Request) -> Admitted:
    """Waits for a slot, and for --rpm and --tpm. A conductor's jobs count against the same."""
    job = work.Assign(0, 0, request, request.max_tokens or MAX_REPLY_TOKENS)
    await trio.lowlevel.checkpoint()
    while True:
        if model.concurrency.running < model.concurrency.slots:
            admitted = model.admit(job, trio.current_time())
            if isinstance(admitted, Admitted):
                return admitted
        await trio.sleep(_TURN_S)
