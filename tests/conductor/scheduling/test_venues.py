"""Price first, then the nearer venue, and never at the cost of a free slot."""

from dataclasses import replace

from frlm_conductor.money.ledger import CallBudget
from frlm_conductor.scheduling.jobs import Job
from frlm_protocol.calls import Kind, Request
from frlm_protocol.money import Price
from tests.conductor.scheduling.stage import ROUTE, names


def test_at_one_price_the_nearer_venue_comes_first_and_every_slot_is_used(stage):
    for venue in ("datacenter", "edge", "local"):
        stage.join(venue, venue=venue).measure(1)
    stage.submit("a", "b", "c")
    assert stage.said() == ["a goes to local", "b goes to edge", "c goes to datacenter"]


def test_a_much_quicker_datacenter_is_preferred(stage):
    stage.join("here", venue="local").measure(2)
    stage.join("rack", venue="datacenter").measure(1)
    stage.submit("q")
    assert stage.said() == ["q goes to rack"]


def test_the_cheapest_is_found_in_a_large_fleet(stage):
    for name in (*names(300, "dear"), "cheap", *names(300, "dearer")):
        stage.join(name, 2).measure(5 if name == "cheap" else 1)
    budget = CallBudget(
        lambda lane: Price(job=1 if lane.worker.name == "cheap" else 9), lambda lane: ()
    )
    for name in "abc":
        stage.scheduler.submit(Job(ROUTE, Request(name, max_tokens=10), 10, 300, 40, budget), 0)
    stage.tick()
    assert stage.said() == ["a goes to cheap", "b goes to cheap", "c goes to dear0"]


def test_the_nearest_is_found_in_a_large_fleet(stage):
    for name in names(300, "rack"):
        stage.join(name, venue="datacenter").measure(1)
    stage.join("here", venue="local").measure(1)
    stage.submit("q")
    assert stage.said() == ["q goes to here"]


def test_the_queue_is_counted_by_route_without_what_has_left_it(stage):
    far = replace(ROUTE, venues=("datacenter",))
    stage.join("ann", 2)
    stage.submit(*names(6))
    stage.submit("far", route=far)
    stage.cancel("q4", Kind.CANCELLED)
    assert stage.scheduler.queued() == {ROUTE: 3, far: 1}
