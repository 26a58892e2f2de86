"""The conductor's side of one worker's link."""

import logging

import trio

from frlm_conductor.nodes.admission import Member
from frlm_conductor.nodes.dispatcher import Dispatcher, WorkerChannel
from frlm_conductor.nodes.hosts import Hosts
from frlm_conductor.scheduling.fleet import Worker
from frlm_protocol import work
from frlm_protocol.errors import PeerError

log = logging.getLogger("frlm.conductor")


async def attend_worker(
    channel: WorkerChannel, member: Member, dispatcher: Dispatcher, hosts: Hosts
) -> None:
    scheduler = dispatcher.scheduler
    worker = Worker(
        member.id, member.name, member.operator, member.venue, member.trusted, member.run
    )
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
                        dispatcher.take(worker, member.key, message)
                    case work.SessionFrame() | work.EndSession():
                        hosts.take(channel, message)
                    case work.Offer():
                        if message.models and not worker.lanes and not worker.run:
                            names = ", ".join(served.info.name for served in message.models)
                            log.info("worker %s joined with %s", worker.name, names)
                        scheduler.offer(worker, message)
                        if message.sessions and worker.trusted and not worker.run:
                            hosts.open(worker.id, channel, message.sessions)
                        dispatcher.stir()
    except PeerError as error:
        if not worker.run:
            log.info("worker %s left: %s", worker.name, error)
    finally:
        del dispatcher.channels[worker]
        hosts.close(worker.id, channel)
        if worker.left is None:
            scheduler.leave(worker, trio.current_time(), for_good=worker.run is not None)
        dispatcher.stir()
