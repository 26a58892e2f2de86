import os
import time as clock
from datetime import time

import pytest

from frlm_protocol.errors import UsageError
from frlm_worker.owner import probes
from frlm_worker.owner.policy import Hours, Policy, Readings, objection

NOON = time(12)


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("22:00-07:00", [time(22), time(0), time(6, 59)], [time(7), time(21, 59)]),
        ("9:00-17:30", [time(9), time(17, 29)], [time(8, 59), time(17, 30)]),
        ("00:00-24:00", [time(0), time(23, 59)], []),
    ],
)
def test_hours(text, inside, outside):
    assert [each for each in inside + outside if each in Hours.parse(text)] == inside


@pytest.mark.parametrize("text", ["", "22:00", "25:00-07:00", "night", "1:00-2:00-3:00"])
def test_bad_hours_show_the_form(text):
    with pytest.raises(UsageError, match="22:00-07:00"):
        Hours.parse(text)


@pytest.mark.parametrize(
    ("policy", "bad", "good", "word"),
    [
        (Policy(idle_minutes=5), Readings(NOON, idle_s=299), Readings(NOON, idle_s=300), "in use"),
        (Policy(only_on_power=True), Readings(NOON, on_power=False), Readings(NOON), "battery"),
        (Policy(hours=Hours.parse("22:00-07:00")), Readings(NOON), Readings(time(23)), "hours"),
        (Policy(max_load_cores=1), Readings(NOON, load_cores=1.1), Readings(NOON), "load"),
    ],
)
def test_each_rule_gives_its_reason(policy, bad, good, word):
    assert word in objection(policy, bad)
    assert objection(policy, good) is None
    assert objection(Policy(), bad) is None


def test_a_load_near_the_limit_does_not_flap():
    policy, near = Policy(max_load_cores=1), Readings(NOON, load_cores=0.9)
    paused = objection(policy, Readings(NOON, load_cores=2))
    assert objection(policy, near) is None
    assert objection(policy, near, paused) == paused


async def test_idle_time_is_read_from_each_system(tmp_path, monkeypatch):
    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(UsageError, match="--only-idle needs busctl"):
        await probes.idle_s("linux")
    install("ioreg", """echo '  |   "HIDIdleTime" = 42000000000'""")
    assert await probes.idle_s("darwin") == 42
    since_us = int((clock.time() - 600) * 1e6)
    install("busctl", f"echo b true; echo t {since_us}")
    assert 600 <= await probes.idle_s("linux") < 700
    install("busctl", f"echo b false; echo t {since_us}")
    assert await probes.idle_s("linux") == 0
