from collections import Counter
from random import Random

import pytest

from frlm_conductor.scheduling.sandbox_slots import SandboxRequest, SandboxSlots


def slots_on(**hosts):
    slots = SandboxSlots()
    for host, count in hosts.items():
        slots.open(host, count)
    return slots


def arrive(slots, *requests):
    for request in requests:
        slots.request(request)
    return slots.grant()


def test_a_session_leaves_a_seat_for_each_depth_below_it():
    slots = slots_on(ann=4)
    roots = [SandboxRequest(0, 2) for _ in range(3)]
    assert arrive(slots, *roots) == roots[:2]
    children = [SandboxRequest(1, 1), SandboxRequest(1, 1)]
    assert arrive(slots, *children) == children[:1]
    leaf = SandboxRequest(2, 0)
    assert arrive(slots, leaf) == [leaf]


def test_the_deepest_goes_first_and_one_who_gave_up_not_at_all():
    slots = slots_on()
    root, quitter, child = SandboxRequest(0, 0), SandboxRequest(1, 0), SandboxRequest(1, 0)
    assert arrive(slots, root, quitter, child) == []
    slots.release(quitter)
    slots.open("ann", 1)
    assert slots.grant() == [child]
    slots.release(child)
    assert slots.grant() == [root]


def test_losing_a_host_strands_no_parent_on_another():
    slots = slots_on(ann=4, bob=4)
    arrive(slots, *(SandboxRequest(0, 1) for _ in range(8)))
    slots.close("bob")
    child = SandboxRequest(1, 0)
    assert arrive(slots, child) == [child]


def test_hosts_that_are_each_too_small_serve_a_deep_run_together():
    slots = slots_on(ann=2, bob=2)
    line = [SandboxRequest(depth, 3 - depth) for depth in range(4)]
    assert [arrive(slots, request) for request in line] == [[request] for request in line]


def test_a_seat_from_before_a_host_came_back_frees_nothing():
    slots = slots_on(ann=1)
    (old,) = arrive(slots, SandboxRequest(0, 0))
    slots.close("ann")
    slots.open("ann", 1)
    slots.release(old)
    assert len(arrive(slots, SandboxRequest(0, 0), SandboxRequest(0, 0))) == 1


def tree(slots, run, children):
    return arrive(slots, SandboxRequest(0, 2, run)) + arrive(
        slots, *(SandboxRequest(1, 1, run) for _ in range(children))
    )


def test_a_small_run_starts_at_once_beside_a_wide_tree():
    slots = slots_on(ann=32)
    assert len(tree(slots, 1, 300)) == 28
    small = SandboxRequest(0, 2, 2)
    assert arrive(slots, small) == [small]
    assert not slots.holds_up(1)


def test_freed_slots_go_to_the_runs_that_hold_fewest():
    slots = slots_on(ann=32)
    running = tree(slots, 1, 300)[1:] + tree(slots, 2, 300)[1:]
    late = [SandboxRequest(0, 2, run) for run in (3, 4, 5)]
    started = arrive(slots, *late)
    assert slots.holds_up(5)
    for _ in range(60):
        slots.release(running.pop(0))
        granted = slots.grant()
        started += [request for request in granted if not request.depth]
        running += [request for request in granted if request.depth]
    assert started == late
    assert sorted(Counter(request.run for request in running).values()) == [11, 12]


@pytest.mark.parametrize("seed", range(20))
def test_trees_of_any_shape_all_end(seed):
    random, slots = Random(seed), slots_on(ann=[4, 9, 32][seed % 3])
    parents = {SandboxRequest(0, random.randint(0, 3), run): None for run in range(12)}
    children, startable = Counter(), arrive(slots, *parents)
    while parents:
        assert startable, "no session can go on"
        session = startable.pop(random.randrange(len(startable)))
        if session.depths_below and session not in children:
            children[session] = random.randint(1, 4)
            for _ in range(children[session]):
                child = SandboxRequest(session.depth + 1, session.depths_below - 1, session.run)
                parents[child] = session
                slots.request(child)
        else:
            slots.release(session)
            if parent := parents.pop(session):
                children[parent] -= 1
                startable += [parent] * (not children[parent])
        startable += slots.grant()
