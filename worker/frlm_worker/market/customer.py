"""The market as a backend, so that it is routed, checked, paid for and replayed as a model is."""

import math
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress

import trio

from frlm_protocol.answers import read_answer
from frlm_protocol.calls import (
    BYTES_PER_TOKEN,
    MARKET,
    MAX_PROMPT_BYTES,
    STRANGERS,
    Failure,
    Kind,
    MarketEvent,
    ModelInfo,
    Outcome,
    Reply,
    Request,
    Usage,
    estimate_tokens,
)
from frlm_protocol.errors import LinkClosed, PeerError, Refused
from frlm_protocol.nostr import nip90
from frlm_protocol.nostr.delivery import deliver
from frlm_protocol.nostr.events import Event
from frlm_protocol.nostr.pool import Pool

SLOTS = 8
SILENCE_S = 30.0  # with no provider at work for this long, the request goes elsewhere or again
GRACE_S = 5.0  # after one stranger says no, for another to say yes
MAX_WAITING_EVENTS = 256
MAX_NOTICES = 8
_CANCELLING_S = 2.0
_MAX_SERVER_CHARS = 256
_NO_WALLET = "frlm holds no wallet, and paid nothing"


class Market:
    """One run's requests, under a key that is used for nothing else."""

    def __init__(self, pool: Pool, listed: Collection[str], notify: Callable[[str], None]) -> None:
        self.relays = [relay.url for relay in pool.relays]
        self._pool = pool
        self._listed = listed
        self._notify = notify
        self._asked_for_pay: set[str] = set()
        self._listeners: dict[str, Callable[[Event], None]] = {}

    def listening(self) -> AbstractContextManager[None]:
        wanted = {"kinds": [nip90.RESULT, nip90.FEEDBACK], "#p": [self._pool.signer.public]}
        return self._pool.subscription(wanted, self._hear)

    async def ask(self, request: Request, provider: str | None) -> Outcome:
        """Of one listed provider, or of all who are not listed."""
        pool = self._pool
        job = nip90.job_request(pool.signer, request, self.relays, provider)
        if (size := nip90.size_bytes(job)) > pool.content_chars:
            return Failure(
                Kind.TOO_LONG,
                f"the request is {size:,} bytes, and the relays take {pool.content_chars:,}; "
                "split it",
            )
        post, inbox = trio.open_memory_channel[Event](MAX_WAITING_EVENTS)

        def listen(event: Event) -> None:
            # A listed key is no stranger, or its one word could count as two votes.
            welcome = event.pubkey == provider if provider else event.pubkey not in self._listed
            if welcome and nip90.is_about(event, job):
                with suppress(trio.WouldBlock):
                    post.send_nowait(event)

        self._listeners[job.id] = listen
        try:
            await deliver(pool, job)
            return await self._follow(request, inbox, grace_s=0 if provider else GRACE_S)
        except Refused as refusal:
            return Failure(Kind.REFUSED, _explain(refusal, request))
        except LinkClosed as error:
            return Failure(Kind.BROKEN, str(error))
        finally:
            del self._listeners[job.id]
            with trio.CancelScope(shield=True), suppress(PeerError):
                await deliver(pool, nip90.cancellation(pool.signer, job), _CANCELLING_S)

    def _hear(self, event: Event) -> None:
        for job_id in self._listeners.keys() & nip90.values(event, "e"):
            self._listeners[job_id](event)

    async def _follow(
        self, request: Request, inbox: trio.MemoryReceiveChannel[Event], grace_s: float
    ) -> Outcome:
        """While some provider is at work, only the sub-query's own timeout ends the wait."""
        working: set[str] = set()
        failure = Failure(Kind.BROKEN, f"no provider took the request in {SILENCE_S:g} s")
        give_up = trio.current_time() + SILENCE_S
        with trio.CancelScope(deadline=give_up) as wait:
            async for event in inbox:
                outcome = self._read(request, event)
                if isinstance(outcome, Reply):
                    return outcome
                if outcome:
                    failure = outcome
                    working.discard(event.pubkey)
                    give_up = min(give_up, trio.current_time() + grace_s)
                elif len(working) < MAX_WAITING_EVENTS:
                    working.add(event.pubkey)
                wait.deadline = math.inf if working else give_up
        return failure

    def _read(self, request: Request, event: Event) -> Outcome | None:
        """None: it is at work. What feedback holds is at most a sample, and never the answer."""
        who = f"the provider {event.pubkey}"
        status, words = nip90.status_of(event)
        amount = nip90.amount_msats(event)
        price = "an amount that it does not state" if amount is None else f"{amount:,} msats"
        demand = f"{who} asks for {price}; {_NO_WALLET}"
        if amount or status == "payment-required":
            self._report(event.pubkey, demand)
        if status == "payment-required":
            return Failure(Kind.REFUSED, demand)
        if status == "error":
            return Failure(Kind.REFUSED, f"{who} reports an error: {words}")
        if event.kind == nip90.FEEDBACK or status == "partial":
            return None
        if nip90.is_encrypted(event) or not event.content.strip():
            return Failure(Kind.INVALID, f"{who} sent a result with no plain text")
        if isinstance(answer := read_answer(request, event.content), Failure):
            return Failure(answer.kind, f"from {who}, {answer.message}")
        sizes = request.size_bytes(), len(event.content.encode())
        usage = Usage(estimate_tokens(sizes[0]), estimate_tokens(sizes[1]), estimated=True)
        return Reply(event.content, usage, origin=MarketEvent(event.pubkey, event.id))

    def _report(self, provider: str, demand: str) -> None:
        if provider not in self._asked_for_pay and len(self._asked_for_pay) < MAX_NOTICES:
            self._asked_for_pay.add(provider)
            self._notify(f"On the swarm, {demand}.")


class MarketBackend:
    """What one operator offers there: a listed provider, or all strangers together."""

    def __init__(self, market: Market, provider: str | None) -> None:
        self._market = market
        self._provider = provider
        server = f"relays on which it is public: {', '.join(market.relays)}"
        self.info = ModelInfo(
            MARKET,
            f"{MARKET}/{provider or STRANGERS}",
            MAX_PROMPT_BYTES // BYTES_PER_TOKEN,  # the relays' limits come first
            SLOTS,
            server=server[:_MAX_SERVER_CHARS],
        )

    async def complete(self, request: Request) -> Outcome:
        # Whatever routing does, nothing is published that `swarm_query` did not make.
        if request.bid_msats is None:
            return Failure(Kind.REFUSED, "only swarm_query may ask the swarm")
        return await self._market.ask(request, self._provider)


def _explain(refusal: Refused, request: Request) -> str:
    why = f"no relay took the request: {refusal}"
    if (size := request.size_bytes()) > nip90.STRFRY_TAG_BYTES:
        limit = nip90.STRFRY_TAG_BYTES
        why += f". Its text is {size:,} bytes, and some relays take {limit:,}; split it"
    return why
