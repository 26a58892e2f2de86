"""Real Nostr relays on loopback, each in a process of its own. Enter one again to restart it.

`python -m tests.support.relays PORT` runs nostr-sdk's, whose asynchronous half needs asyncio.
"""

import atexit
import json
import shutil
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.cli import wait_until
from tests.support.ports import free_port


class _Relay:
    def __init__(self):
        self.port = free_port()
        self.url = f"ws://127.0.0.1:{self.port}"

    def __enter__(self):
        self._process = self._start()
        wait_until(lambda: self._listens() or self._process.poll() is not None, "the relay")
        assert self._process.poll() is None, "the relay did not start"
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class SdkRelay(_Relay):
    """`auth` is READ, WRITE or BOTH, for NIP-42. `record` is a file for the events it is sent."""

    def __init__(self, notes_per_minute=10**8, *, auth="", record=""):
        super().__init__()
        self._options = [str(notes_per_minute), auth, str(record)]

    def _start(self):
        command = [sys.executable, "-m", __name__, str(self.port), *self._options]
        return subprocess.Popen(command, cwd=Path(__file__).parents[2])


class PythonRelay(_Relay):
    """The `nostr-relay` package. It takes 4,096 characters, and does not say so beforehand."""

    program = shutil.which("nostr-relay")

    def __init__(self, folder):
        super().__init__()
        self._folder = Path(folder)

    def _start(self):
        checks = [f"nostr_relay.validators.is_{x}" for x in ("not_too_large", "signed", "recent")]
        config = {
            "storage": {"sqlalchemy.url": "sqlite+aiosqlite:///relay.db", "validators": checks},
            "gunicorn": {"bind": f"127.0.0.1:{self.port}"},
        }
        (self._folder / "relay.yaml").write_text(json.dumps(config))
        command = [self.program, "-c", "relay.yaml", "serve", "--use-uvicorn"]
        with (self._folder / "relay.log").open("a") as log:
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)


@cache
def shared_relay():
    """One for all the tests that neither stop it nor set its options."""
    relay = SdkRelay().__enter__()
    atexit.register(relay.kill)
    return relay


async def _serve(port, notes_per_minute=10**8, auth="", record=""):
    import asyncio

    import nostr_sdk as sdk

    class Recorder(sdk.WritePolicy):
        async def admit_event(self, event, socket_addr):
            print(event.as_json(), file=recording, flush=True)
            return sdk.WritePolicyResult.ACCEPT()

    limit = sdk.RateLimit(max_reqs=500, notes_per_minute=int(notes_per_minute))
    builder = sdk.LocalRelayBuilder().addr("127.0.0.1").port(int(port)).rate_limit(limit)
    if auth:
        mode = sdk.LocalRelayBuilderNip42Mode[auth]
        builder = builder.nip42(sdk.LocalRelayBuilderNip42(mode=mode))
    if record:
        recording = Path(record).open("a")  # noqa: ASYNC230, SIM115
        sdk.uniffi_set_event_loop(asyncio.get_running_loop())
        builder = builder.write_policy(Recorder())
    relay = builder.build()
    await relay.run()
    await asyncio.Event().wait()


if __name__ == "__main__":
    import asyncio

    asyncio.run(_serve(*sys.argv[1:]))
