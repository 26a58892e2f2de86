"""Real Nostr relays on loopback, each in a process of its own.

`python -m tests.support.relays PORT` runs nostr-sdk's, whose asynchronous half needs asyncio.
"""

import socket
import subprocess
import sys
from pathlib import Path

from tests.support.cli import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class SdkRelay:
    def __init__(self, *options):
        self.port = free_port()
        self.url = f"ws://127.0.0.1:{self.port}"
        self._options = options

    def __enter__(self):
        command = [sys.executable, "-m", __name__, str(self.port), *self._options]
        self._process = subprocess.Popen(command, cwd=Path(__file__).parents[2])
        wait_until(self._listens, "the relay")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


async def _serve(port, notes_per_minute=10**8):
    import asyncio

    import nostr_sdk as sdk

    limit = sdk.RateLimit(max_reqs=500, notes_per_minute=int(notes_per_minute))
    relay = sdk.LocalRelayBuilder().addr("127.0.0.1").port(int(port)).rate_limit(limit).build()
    await relay.run()
    await asyncio.Event().wait()


if __name__ == "__main__":
    import asyncio

    asyncio.run(_serve(*sys.argv[1:]))
