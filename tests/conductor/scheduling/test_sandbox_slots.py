from collections import Counter
from random import Random

import pytest

from frlm_conductor.scheduling.sandbox_slots import SandboxRequest, SandboxSlots


def seats_on(**hosts):
    seats = SandboxSlots()
    for host, count in hosts.items():
        seats.open(host, count)
    return seats


def arrive(seats, *guests):
    for guest in guests:
        seats.request(guest)
    return seats.grant()


def test_a_session_leaves_a_seat_for_each_depth_below_it():
    seats = seats_on(ann=4)
    roots = [SandboxRequest(0, 2) for _ in range(3)]
    assert arrive(seats, *roots) == roots[:2]
    children = [SandboxRequest(1, 1), SandboxRequest(1, 1)]
    assert arrive(seats, *children) == children[:1]
    leaf = SandboxRequest(2, 0)
    assert arrive(seats, leaf) == [leaf]


def test_the_deepest_goes_first_and_one_who_gave_up_not_at_all():
    seats = seats_on()
    root, quitter, child = SandboxRequest(0, 0), SandboxRequest(1, 0), SandboxRequest(1, 0)
    assert arrive(seats, root, quitter, child) == []
    seats.release(quitter)
    seats.open("ann", 1)
    assert seats.grant() == [child]
    seats.release(child)
    assert seats.grant() == [root]


def test_losing_a_host_strands_no_parent_on_another():
    seats = seats_on(ann=4, bob=4)
    arrive(seats, *(SandboxRequest(0, 1) for _ in range(8)))
    seats.close("bob")
    child = SandboxRequest(1, 0)
    assert arrive(seats, child) == [child]


def test_hosts_that_are_each_too_small_serve_a_deep_run_together():
    seats = seats_on(ann=2, bob=2)
    line = [SandboxRequest(depth, 3 - depth) for depth in range(4)]
    assert [arrive(seats, guest) for guest in line] == [[guest] for guest in line]


def test_a_seat_from_before_a_host_came_back_frees_nothing():
    seats = seats_on(ann=1)
    (old,) = arrive(seats, SandboxRequest(0, 0))
    seats.close("ann")
    seats.open("ann", 1)
    seats.release(old)
    assert len(arrive(seats, SandboxRequest(0, 0), SandboxRequest(0, 0))) == 1


def tree(seats, run, children):
    return arrive(seats, SandboxRequest(0, 2, run)) + arrive(
        seats, *(SandboxRequest(1, 1, run) for _ in range(children))
    )


def test_a_small_run_starts_at_once_beside_a_wide_tree():
    seats = seats_on(ann=32)
    assert len(tree(seats, 1, 300)) == 28
    small = SandboxRequest(0, 2, 2)
    assert arrive(seats, small) == [small]
    assert not seats.holds_up(1)


def test_freed_slots_go_to_the_runs_that_hold_fewest():
    seats = seats_on(ann=32)
    running = tree(seats, 1, 300)[1:] + tree(seats, 2, 300)[1:]
    late = [SandboxRequest(0, 2, run) for run in (3, 4, 5)]
    started = arrive(seats, *late)
    assert seats.holds_up(5)
    for _ in range(60):
        seats.release(running.pop(0))
        granted = seats.grant()
        started += [request for request in granted if not request.depth]
        running += [request for request in granted if request.depth]
    assert started == late
    assert sorted(Counter(request.run for request in running).values()) == [11, 12]


@pytest.mark.parametrize("seed", range(20))
def test_trees_of_any_shape_all_end(seed):
    random, seats = Random(seed), seats_on(ann=[4, 9, 32][seed % 3])
    parents = {SandboxRequest(0, random.randint(0, 3), run): None for run in range(12)}
    children, startable = Counter(), arrive(seats, *parents)
    while parents:
        assert startable, "no session can go on"
        session = startable.pop(random.randrange(len(startable)))
        if session.depths_below and session not in children:
            children[session] = random.randint(1, 4)
            for _ in range(children[session]):
                child = SandboxRequest(session.depth + 1, session.depths_below - 1, session.run)
                parents[child] = session
                seats.request(child)
        else:
            seats.release(session)
            if parent := parents.pop(session):
                children[parent] -= 1
                startable += [parent] * (not children[parent])
        startable += seats.grant()
