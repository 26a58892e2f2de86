"""A month on a team's conductor, on real processes whose wall clock the test moves."""

import json
import shutil
import struct
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from tests.e2e.test_operations import back_up, pytestmark, start  # noqa: F401
from tests.support.cli import Machine
from tests.support.http import fetch
from tests.support.model_server import Answer, count_tokens, model_server

SHIFTED_CLOCK = """
    import mmap, os, struct, time

    with open(os.path.join(os.path.dirname(__file__), "shift"), "rb") as file:
        shift = mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)
    real_ns = time.time_ns
    time.time_ns = lambda: real_ns() + struct.unpack("q", shift[:])[0]
    time.time = lambda: time.time_ns() / 1e9
"""
MAIN = """
    from wording import prompts
    FINAL(sum(map(bool, llm_query_batched(prompts(params), max_tokens=16))))
"""
WORDING = """
    def prompts(params):
        return [f"{params['who']} {params['tag']} {n}" for n in range(int(params["calls"]))]
"""
PRICE, NANOS = "input=100,output=1000", (100_000, 1_000_000)  # for a million tokens; for one
TEAMS = {"ana": "data", "ben": "data", "cy": "legal"}


class Office:
    def __init__(self, hub, stack):
        self.hub, self._stack, self.port = hub, stack, None
        hub.write("clock/sitecustomize.py", SHIFTED_CLOCK)
        (hub.folder / "clock/shift").write_bytes(bytes(8))
        hub.env["PYTHONPATH"] = str(hub.folder / "clock")

    def on(self, month, day):
        noon_ns = int(datetime(2040, month, day, 12, tzinfo=UTC).timestamp()) * 10**9
        with (self.hub.folder / "clock/shift").open("r+b") as file:
            file.write(struct.pack("q", noon_ns - time.time_ns()))

    def open(self):
        self.conductor, self.port = start(self.hub, "--price", PRICE)

    def close(self):
        self.conductor.terminate()
        assert self.conductor.wait() == 0
        assert "Traceback" not in self.conductor.err

    def code(self, user):
        return self.hub.invite("--role", "client", "--user", user, "--expires", 2000)

    def laptop(self, name, user):
        machine = self._stack.enter_context(Machine(self.hub.folder / name))
        assert machine("join", self.code(user)).returncode == 0
        return machine

    def get(self, path, token, body=None):
        status, text = fetch(self.port, path, token, body)
        return json.loads(text) if status == 200 else status

    def chat(self, token, who, tag, calls):
        body = {
            "model": "frlm/nightly",
            "messages": [{"role": "user", "content": "Go."}],
            "options": {"param": {"who": who, "tag": tag, "calls": str(calls)}},
        }
        return self.get("/v1/chat/completions", token, body)["frlm"]


def nightly(machine, who, tag, calls, status=0):
    flags = [f"--param={each}" for each in (f"who={who}", f"tag={tag}", f"calls={calls}")]
    return machine.json("run", "nightly", *flags, status=status)


def runs(machine):
    return {each["run"] for each in machine.json("trace", "list")}


def counted(requests, group):
    """Tokens read and written, and their price, for each group of users."""
    sums = {}
    for request in requests:
        read, written = count_tokens(request, Answer(request.prompt))
        cost = read * NANOS[0] + written * NANOS[1]
        amounts = Counter(input_tokens=read, output_tokens=written, total_nanos=cost)
        sums.setdefault(group(request.prompt.split()[0]), Counter()).update(amounts)
    return sums


@pytest.mark.timeout(900)
def test_a_month(machine):
    with ExitStack() as stack:
        server, hub, office = stack.enter_context(model_server()), machine, Office(machine, stack)
        office.on(3, 1)
        office.open()
        worker = hub.worker("--model", server.spec(), code=hub.invite("--trusted"))
        hub.json("users", "add", "ana", "--quota", 0.1, "--team", "data", "--team-quota", 50)
        hub.json("users", "add", "ben", "--team", "data")
        hub.json("users", "add", "cy", "--team", "legal", "--team-quota", "none")
        hub.write("nightly/main.py", MAIN)
        hub.write("nightly/wording.py", WORDING)
        hub.json("programs", "add", "nightly", "nightly")
        ana = office.laptop("ana", "ana")
        ben, cy = (hub.json("token", "--user", user)["token"] for user in ("ben", "cy"))

        # A quota is reached, and raised.
        first = nightly(ana, "ana", "first", 40, status=3)
        assert first["stopped_by"] == "quota"
        hub.json("users", "set", "ana", "--quota", 5)
        assert ana.json("resume", first["run"])["answer"] == 40
        bens, cys = office.chat(ben, "ben", "first", 7), office.chat(cy, "cy", "first", 5)

        # A laptop is lost. On the next, the runs and the cache are still hers.
        office.on(3, 9)
        (lost,) = [i for i in hub.json("invite", "--list") if i["user"] == "ana"]
        hub.json("revoke", lost["id"])
        assert "revoked" in ana.json("status", status=1)["error"]
        ana = office.laptop("ana-2", "ana")
        second = nightly(ana, "ana", "first", 43)
        assert (second["cached"], second["usage"]["calls"]) == (40, 3)
        you = ana.json("status")["you"]
        assert (you["name"], you["quota"]) == ("ana", 5)
        assert you["spent"] == pytest.approx(second["usage"]["cost"])

        # The conductor is down for a night, and comes back with a new key.
        office.on(3, 15)
        office.close()
        assert nightly(ana, "ana", "down", 1, status=4)["status"] == "down"
        for name in ("conductor.key", "certificate.pem"):
            (hub.home / "keys" / name).unlink()
        worker.terminate()
        office.open()
        hub.worker("--name", "new", "--model", server.spec(), code=hub.invite("--trusted"))
        assert ana("join", office.code("ana")).returncode == 0
        third, bens_last = nightly(ana, "ana", "third", 4), office.chat(ben, "ben", "last", 2)
        bens_spare = office.code("ben")

        # Somebody leaves.
        office.on(3, 22)
        assert {each["run"] for each in office.get("/v1/runs", ben)["runs"]} == {
            bens["run"], bens_last["run"]
        }  # fmt: skip
        assert office.get(f"/v1/runs/{first['run']}", ben) == 404
        hub.json("users", "remove", "ben")
        assert office.get("/v1/runs", ben) == 401
        assert (
            "revoked" in stack.enter_context(Machine(hub.folder / "b"))("join", bens_spare).stderr
        )

        # The disk is lost, and the backup takes its place.
        office.on(3, 31)
        back_up(hub)
        office.conductor.kill()
        office.conductor.wait()
        shutil.rmtree(hub.home)
        (hub.folder / "backup").rename(hub.home)
        office.open()
        assert office.get("/v1/runs", ben) == 401
        cys_last = office.chat(cy, "cy", "last", 6)
        march = list(server.requests)
        office.on(4, 1)
        april = office.chat(cy, "cy", "april", 3)

        assert runs(ana) == {each["run"] for each in (first, second, third)}
        assert {each["run"] for each in office.get("/v1/runs", cy)["runs"]} == {
            each["run"] for each in (cys, cys_last, april)
        }
        assert ana.json("trace", "show", cys["run"], status=2)["status"] == "refused"
        assert ana.json("trace", "replay", first["run"])["answer"] == 40
        assert len(march) == 43 + 4 + 7 + 2 + 5 + 6
        for by, group in (("user", str), ("team", TEAMS.get), ("model", lambda _: "scripted")):
            bill = hub.json("receipts", "--by", by, "--since=2040-03-01", "--until=2040-03-31")
            expected = counted(march, group)
            assert {r[by]: {k: r[k] for k in expected[r[by]]} for r in bill} == expected
