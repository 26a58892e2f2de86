"""The fleet's indexes agree with a look at every lane, and spare a job that look."""

import gc
import sys
from collections import Counter

import pytest

from frlm_conductor.scheduling.fleet import Worker
from frlm_conductor.scheduling.jobs import Job
from frlm_protocol.calls import ModelInfo, Request
from frlm_protocol.work import Offer, Served
from tests.conductor.scheduling.stage import ROUTE, UNLIMITED, Stage
from tests.simulation.casts import large
from tests.simulation.invariants import Invariant


class IndexesAgree(Invariant):
    compared = 0

    def ticked(self):
        fleet = self.world.conductor.scheduler.fleet
        for route in {job.route for job in self.world.conductor.jobs}:
            lanes = {lane for lane in fleet.lanes() if lane.serves(route)}
            lanes -= {lane for lane in lanes if 0 < (lane.worker.left or 0) <= route.started}
            roster = fleet.roster(route)
            assert Counter(roster.lanes) == Counter(lanes)
            windows = [lane.info.window_tokens for lane in roster.lanes]
            assert windows == sorted(windows, reverse=True)
            assert {lane for each in roster.operators.values() for lane in each} == lanes
            assert set(roster.models) == {
                (lane.info.name, lane.info.identity, lane.worker.venue) for lane in lanes
            }
            tiers = fleet.free.tiers(route, 0, UNLIMITED.price)
            free = {lane for tier in tiers for each in tier.values() for lane in each}
            roomy = {lane for lane in lanes if lane.present and lane.running < lane.slots}
            rested = {lane for lane in roomy if not lane.rests(self.world.now)}
            assert {lane for lane in rested if lane.healthy and not lane.running} <= free <= roomy
            self.compared += len(lanes)


def test_the_indexes_agree_with_a_scan_in_a_storm():
    compared = 0
    for seed in range(15):
        world = large(seed)
        twin = world.watch(IndexesAgree)
        world.play()
        compared += twin.compared
    assert compared > 1000


def calls_made(size, job_for):
    """By the scheduler's code for a worker that rejoins and one job, in a fleet that is warm."""
    scheduler = Stage().scheduler
    offer = Offer((Served(ModelInfo("m", "m"), 1),))

    def join(number):
        operator = "small" if number >= size - 20 else "large"
        worker = Worker(str(number), str(number), operator, "edge", True)
        scheduler.join(worker, 1)
        scheduler.offer(worker, offer)

    def ask():
        scheduler.submit(job_for(), 1)
        return scheduler.commands(1)

    for number in range(size):
        join(number)
    ask()
    events = []
    gc.disable()  # a collection calls others' code: finalizers, and a callback of Hypothesis
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        join(size // 2)
        commands = ask()
    finally:
        sys.setprofile(None)
        gc.enable()
    assert len(commands) == 1
    return len(events)


@pytest.mark.parametrize("audit", [False, True])
def test_a_job_costs_no_more_in_a_fleet_twenty_times_as_large(audit):
    def job():
        apart = {"large": None} if audit else None
        return Job(ROUTE, Request("q"), 10, 300, 40, UNLIMITED, apart, audit, audit)

    assert calls_made(1000, job) == calls_made(50, job)
