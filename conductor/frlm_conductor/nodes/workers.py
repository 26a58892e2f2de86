"""The conductor's side of one worker's link."""

import logging
from collections.abc import Callable

import trio

from frlm_conductor.money.prices import list_price
from frlm_conductor.nodes.admission import Member
from frlm_conductor.nodes.dispatcher import Dispatcher, WorkerChannel
from frlm_conductor.nodes.hosts import Hosts
from frlm_conductor.scheduling.fleet import OWNER, Worker
from frlm_conductor.scheduling.reputation import Reputation
from frlm_conductor.trust.reputations import Reputations
from frlm_protocol import work
from frlm_protocol.errors import PeerError
from frlm_protocol.invites import NOT_BY_RELAY

log = logging.getLogger("frlm.conductor")

_NOT_TRUSTED = (
    "a worker with --sandbox sees whole contexts, so it needs an invite from "
    "`frlm invite --trusted`; ask for one, or leave out --sandbox"
)


async def attend_worker(
    channel: WorkerChannel,
    member: Member,
    dispatcher: Dispatcher,
    hosts: Hosts,
    reputations: Reputations,
    on_models: Callable[[list[str]], None],
) -> None:
    """A validator is attended to as a worker is. Its lanes serve only checks."""
    scheduler = dispatcher.scheduler
    worker = Worker(
        member.id, member.name, member.operator, member.venue, member.trusted, member.run
    )
    worker.validator = member.role == "validator"
    worker.user = member.user
    if member.buyer:
        # Its record starts afresh with each run: one stranger's lies say nothing of the next.
        worker.buyer, worker.reputation = member.buyer, Reputation(trusted=False)
    is_invited = member.operator != OWNER and not member.run
    if is_invited:
        worker.reputation = reputations.of(member.operator, trusted=member.trusted)
    earlier = scheduler.fleet.workers.get(worker.id)
    if earlier in dispatcher.channels:
        dispatcher.channels[earlier].close()
    scheduler.join(worker, trio.current_time())
    dispatcher.channels[worker] = channel
    try:
        while True:
            messages = await channel.receive()
            scheduler.heard(worker, trio.current_time())
            for message in messages:
                match message:
                    case work.Results():
                        async with dispatcher.turnstile:
                            dispatcher.take(worker, member.key, message)
                    case work.SessionStarted() | work.SessionFrame() | work.EndSession():
                        hosts.take(channel, message)
                    case work.Offer() if message.sessions and member.relayed:
                        channel.post(work.Dismiss(NOT_BY_RELAY))
                        channel.close()
                    case work.Offer() if message.sessions and not worker.trusted:
                        channel.post(work.Dismiss(_NOT_TRUSTED))
                        channel.close()
                    case work.Offer():
                        if worker.trusted and not worker.lanes:  # no other gets a list price
                            await _look_up_prices(message)
                        if is_invited and not worker.lanes:
                            names = ", ".join(served.info.name for served in message.models)
                            log.info(
                                "%s %s joined with %s",
                                member.role,
                                worker.name,
                                names or "no model",
                            )
                        if not (worker.run or worker.validator):
                            on_models([served.info.name for served in message.models])
                        scheduler.offer(worker, message)
                        if message.sessions and not (worker.run or worker.validator):
                            hosts.open(worker, channel, message.sessions, message.service)
                        dispatcher.stir()
    except PeerError as error:
        if is_invited:
            log.info("%s %s left: %s", member.role, worker.name, error)
    finally:
        del dispatcher.channels[worker]
        hosts.close(worker, channel)
        if worker.left is None:
            scheduler.leave(worker, trio.current_time(), for_good=worker.run is not None)
        dispatcher.stir()


async def _look_up_prices(offer: work.Offer) -> None:
    for served in offer.models:
        if served.info.hosted:
            await trio.to_thread.run_sync(list_price, served.info.name, served.info.server)
