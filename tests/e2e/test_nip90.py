"""The `frlm` command against npm's nostr-tools, as a customer and as a provider."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import Process, wait_until
from tests.support.model_server import model_server
from tests.support.relays import SdkRelay

MODULES = Path.home() / ".cache/frlm-tests/nostr-tools/node_modules"
PEER = ["node", str(Path(__file__).parents[1] / "support/nip90_peer.cjs")]
ENV = {**os.environ, "NODE_PATH": str(MODULES)}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("node") and (MODULES / "nostr-tools").exists()),
        reason="needs node, and nostr-tools where .ci/run installs it",
    ),
]


def test_a_run_buys_from_nostr_tools_on_the_conductors_relay(machine):
    program = machine.write("buy.py", "FINAL(swarm_query('caf\\u00e9 \"ol\\u00e9\"', 'now'))")
    with SdkRelay() as relay:
        peer = Process([*PEER, "provider", relay.url], machine.folder / "peer", env=ENV)
        try:
            wait_until(lambda: "key" in peer.out, "the provider")
            machine.conductor("--relay", relay.url)
            done = machine("run", program, "--swarm")
            assert done.stdout == 'CAFÉ "OLÉ"\n\nNOW\n', done.stderr
            assert f"public: {relay.url}" in done.stderr
            wait_until(lambda: '"kind":5,' in peer.out, "the cancellation")
        finally:
            peer.kill()
            peer.wait()
        assert machine("trace", "verify", "last").returncode == 0
        published = machine("receipts", "last", "--publish", "--relay", relay.url)
        assert "Published 1 event" in published.stderr


@pytest.mark.parametrize("invited", [False, True])
def test_nostr_tools_buys_from_a_worker(machine, invited):
    with SdkRelay() as relay, model_server(lambda request: request.prompt[::-1]) as server:
        terms = "--nip90", "--relay", relay.url, "--allow-anyone", "--rate", 10
        terms += "--name", "stall", "--model", server.spec()
        if invited:
            machine.conductor()
        worker = machine.worker(*terms) if invited else machine.start("worker", *terms)
        worker.wait_for("serving NIP-90")
        for manner in ([], ["nip04"]):
            command = [*PEER, "customer", relay.url, "stressed", *manner]
            got = json.loads(subprocess.check_output(command, env=ENV, timeout=60))
            assert (got["name"], got["answer"], got["quotesJob"]) == ("stall", "desserts", True)
            assert got["statuses"][0] == "processing"
            assert ("stressed" in json.dumps(got["event"])) == (not manner)
        worker.terminate()
        assert worker.wait(30) == 0
