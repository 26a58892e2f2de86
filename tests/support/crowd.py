"""Other people on a relay: each has a key, hears everything, and does as a script says."""

from contextlib import asynccontextmanager

import trio

from frlm_protocol.identity import NodeKey
from frlm_protocol.nostr.delivery import deliver
from frlm_protocol.nostr.events import Signer
from frlm_protocol.nostr.pool import open_pool


def somebody():
    return Signer(NodeKey.generate().secret)


def about(job):
    return [["e", job.id], ["p", job.pubkey]]


class Crowd:
    def __init__(self, pool, script):
        self.events = []
        self._pool = pool
        self._script = script

    def hear(self, event):
        self.events.append(event)
        if event.kind == 5050:
            for reply in self._script(event):
                self._pool.publish(reply)

    def of(self, kind, job=None):
        return [e for e in self.events if e.kind == kind and (not job or e.tag("e") == job.id)]

    async def send(self, event):
        await deliver(self._pool, event)
        return event

    async def until(self, condition):
        with trio.fail_after(30):
            while not (value := condition()):
                await trio.sleep(0.01)
        return value


@asynccontextmanager
async def open_crowd(url, script=lambda job: ()):
    """It hears nothing that the relay held before."""
    async with open_pool([url], NodeKey.generate().secret) as pool:
        crowd = Crowd(pool, script)
        with pool.subscription(
            {"kinds": [5, 5050, 6050, 7000, 30078, 31990], "limit": 0}, crowd.hear
        ):
            await pool.ready()
            yield crowd
