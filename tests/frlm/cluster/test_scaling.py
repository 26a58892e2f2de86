import pytest

from frlm.cluster.scaling import Bounds, Scaler, needed
from frlm_protocol.control import WorkerStatus
from frlm_protocol.errors import UsageError


def node(running=0, queued=0, state="busy"):
    return WorkerStatus("n", "n", state, "m", "datacenter", 4, running, 0, 1.0, "o", queued=queued)


@pytest.mark.parametrize(
    ("nodes", "count"),
    [
        ([node(state="idle")] * 3, 0),
        ([node(1)] * 3, 1),
        ([node(4)] * 3, 3),
        ([node(4, queued=5)] * 3, 5),
        ([node(4, queued=10_000)] * 3, 6),
        ([node(4, queued=10_000), *[node(0, 10_000, "failing")] * 5], 6),
        ([node(4, queued=10_000), *[node(0, 10_000, "offline")] * 2], 3),
        ([node(0, 10_000, "offline")] * 3, 3),
        ([node(0, 0, "offline")], 0),
        ([], 0),
    ],
)
def test_the_need_follows_the_jobs_that_these_nodes_could_take(nodes, count):
    assert needed(nodes, len(nodes), anything_waits=False) == count


def test_a_waiting_run_wakes_an_empty_crew_and_no_more():
    assert needed([], 0, anything_waits=True) == 1
    assert needed([node(0, 500, "offline")] * 3, 0, anything_waits=False) == 1
    assert needed([node(state="idle")], 1, anything_waits=True) == 0


def test_it_grows_at_once_and_shrinks_only_after_the_idle_time():
    scaler = Scaler(Bounds(2, 10), idle_s=60)
    needs = {0: 0, 1: 4, 2: 99, 30: 5, 62: 0, 63: 0, 90: 0, 91: 0, 92: 3}
    counts = [scaler.decide(need, now) for now, need in needs.items()]
    assert counts == [2, 4, 10, 10, 10, 5, 5, 2, 3]


def test_bounds_are_a_number_or_a_range():
    parsed = [Bounds.parse(text, "--workers") for text in ("2", "0:50", "0")]
    assert parsed == [Bounds(2, 2), Bounds(0, 50), Bounds(0, 0)]


@pytest.mark.parametrize("text", ["", "5:2", "5:0", "-1", "2:", "1:1001", "a", "1:2:3", "²"])
def test_bad_bounds_are_refused(text):
    with pytest.raises(UsageError, match="--workers takes N or MIN:MAX, up to 1,000"):
        Bounds.parse(text, "--workers")
