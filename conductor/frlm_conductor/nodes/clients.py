"""The conductor's side of one client's link."""

import trio

from frlm_conductor.nodes.admission import Member
from frlm_conductor.nodes.status import status
from frlm_conductor.runs.office import Office
from frlm_conductor.runs.run import Run
from frlm_protocol import control
from frlm_protocol.channel import Channel
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.tasks import background

PROGRESS_S = 0.2

ClientChannel = Channel[control.FromClient, control.ToClient]


async def attend_client(channel: ClientChannel, member: Member, office: Office) -> None:
    async with background() as following:
        while True:
            for order in await channel.receive():
                try:
                    match order:
                        case control.Start(run, spec):
                            started = await office.start(member.operator, run, spec)
                            following.start_soon(_follow, channel, started)
                        case control.Replay(run):
                            started = await office.replay(member.operator, run)
                            following.start_soon(_follow, channel, started)
                        case control.Cancel(run):
                            office.cancel(member.operator, run)
                        case control.GetStatus():
                            channel.post(status(office, member.operator))
                except (UsageError, StorageError) as error:
                    channel.post(control.Rejected(str(error), isinstance(error, UsageError)))


async def _follow(channel: ClientChannel, run: Run) -> None:
    try:
        while run.result is None:
            channel.post(run.progress())
            with trio.move_on_after(PROGRESS_S):
                await run.ended.wait()
    finally:
        # The client's own worker goes with it, and nobody else can take its place.
        if run.spec.has_own_worker:
            run.interrupt()
    channel.post(run.progress())
    if run.printed:
        channel.post(control.Printed(run.printed))
    channel.post(control.Finished(run.result))
