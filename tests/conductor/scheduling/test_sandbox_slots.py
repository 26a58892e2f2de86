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
