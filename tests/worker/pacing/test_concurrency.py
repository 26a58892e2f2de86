"""The learner against modelled servers, in simulated time."""

import heapq
import itertools
from collections import deque
from random import Random
from statistics import median

import pytest

from frlm_protocol.calls import Failure, Kind, Reply
from frlm_worker.pacing.concurrency import MAX_SLOTS, Concurrency


class Simulation:
    """A server works on `width` calls at once, and refuses any beyond `accepts`."""

    def __init__(self, sizes_s, width=10**6, accepts=10**6, given=None):
        self.learner = learner = Concurrency(given)
        self.now, self.refusals, self.slots, self.latencies_s = 0.0, 0, [], []
        jobs, queue, working, order = deque(sizes_s), deque(), [], itertools.count()
        while jobs or learner.running:
            refused = []
            while jobs and learner.running < learner.slots:
                call = learner.start(self.now)
                (refused if learner.running > accepts else queue).append((call, jobs.popleft()))
            for call, size_s in refused:
                learner.finish(call, Failure(Kind.BUSY, "429"), self.now)
                jobs.appendleft(size_s)
                self.refusals += 1
            while queue and len(working) < width:
                call, size_s = queue.popleft()
                heapq.heappush(working, (self.now + size_s, next(order), call))
            self.now, _, call = heapq.heappop(working)
            learner.finish(call, Reply("ok"), self.now)
            self.latencies_s.append(self.now - call.started)
            self.slots.append(learner.slots)
            for _ in range(min(learner.surplus(self.now), len(queue))):
                call, size_s = queue.pop()
                learner.finish(call, None, self.now)
                jobs.appendleft(size_s)

    @property
    def settled(self):
        return median(self.slots[len(self.slots) // 2 :])


def mixed(count, seed):
    """Most lie between a fifth of the median and five times it."""
    random = Random(seed)
    return [0.1 * random.lognormvariate(0, 0.8) for _ in range(count)]


def test_a_server_with_no_limit_is_filled_in_a_few_round_trips():
    run = Simulation([0.1] * 2000)
    assert run.now < 1.2
    assert max(run.slots) == MAX_SLOTS


@pytest.mark.parametrize("width", [1, 4, 10, 64])
def test_a_server_that_queues_is_kept_full_with_a_short_queue(width):
    run = Simulation([0.1] * 4000, width)
    assert width <= run.settled <= 2.5 * width
    assert run.now < 1.15 * 400 / width


@pytest.mark.parametrize("seed", range(10))
def test_jobs_of_mixed_sizes_neither_look_like_a_queue_nor_hide_one(seed):
    assert Simulation(mixed(5000, seed)).settled >= 128
    assert 3 <= Simulation(mixed(3000, seed), width=4).settled <= 12


@pytest.mark.parametrize("small", [20, 100, 1000])
def test_a_change_to_larger_jobs_is_not_taken_for_a_queue(small):
    assert Simulation([0.1] * small + [3.0] * 8000).settled >= 256


@pytest.mark.parametrize("size_s", [5, 15, 30, 70])
def test_a_slow_server_that_takes_one_at_a_time_times_nothing_out(size_s):
    assert max(Simulation([size_s] * 300, width=1).latencies_s) < 300


def test_a_server_that_answers_at_once_is_not_fed_one_call_at_a_time():
    assert Simulation([0.001] * 4000, width=1).settled >= 32


def test_refusals_bring_it_to_what_the_server_accepts():
    run = Simulation([0.1] * 2000, accepts=6)
    assert 5 <= run.settled <= 7
    assert run.refusals < 300


def test_given_slots_yield_to_refusals_and_come_back_but_no_further():
    learner = Concurrency(given=8)
    for _ in range(20):
        learner.finish(learner.start(0), Failure(Kind.BUSY, "429"), 0)
    assert learner.slots == 1
    for _ in range(100):
        learner.finish(learner.start(0), Reply("ok"), 1)
    assert learner.slots == 8
    assert set(Simulation([0.1] * 500, width=1, given=8).slots) == {8}


def test_calls_that_come_one_by_one_teach_it_nothing():
    learner = Concurrency(None)
    for second in range(200):
        learner.finish(learner.start(second), Reply("ok"), second + 1)
    assert learner.slots == 16
