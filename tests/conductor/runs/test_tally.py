from frlm_conductor.runs.tally import Portion, Tally


def test_a_session_that_starts_over_is_uncounted_with_its_children_alone():
    tally = Tally(asked=20, admitted=15, done=15, failed=3, turns=4)
    for path in ("", "/a.1", "/a.1/b.0", "/a.10"):
        tally.portions[path] = Portion(done=3, failed=1, cancelled=1, turns=1)

    tally.take_back("/a.1")
    tally.take_back("/a.1")

    assert (tally.asked, tally.admitted, tally.done, tally.failed, tally.turns) == (14, 13, 9, 1, 2)
    assert set(tally.portions) == {"", "/a.10"}
