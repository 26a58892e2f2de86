import pytest

from frlm_conductor.runs.replay import NOT_RECORDED, Action, Mode, Replay, Step
from frlm_conductor.runs.state import Answer, Provenance, RunState, SessionCounts
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.contexts import Manifest
from frlm_protocol.runs import Options, Program, RunSpec

LIMIT = Failure(Kind.LIMIT, "reached")


def new_state(**options):
    return RunState(RunSpec("", Manifest(()), Options(**options), None, Program("p", "")))


def test_a_session_that_starts_over_is_uncounted_with_its_children_alone():
    state = new_state()
    state.asked, state.admitted = 20, 15
    for path in ("", "/a.1", "/a.1/b.0", "/a.10"):
        state.sessions[path] = SessionCounts(done=3, failed=1, cancelled=1, turns=1)

    state.restart("/a.1")
    state.restart("/a.1")

    assert (state.asked, state.admitted, state.total("done"), state.total("turns")) == (
        14,
        13,
        6,
        2,
    )
    assert set(state.sessions) == {"", "/a.10"}


@pytest.mark.parametrize(
    ("limit", "admitted"), [("max-cost", False), ("quota", False), ("max-query-cost", True)]
)
def test_no_child_starts_past_a_limit_of_the_whole_run(limit, admitted):
    state = new_state()
    state.note_limit(limit)
    assert (state.admit_child() is None) == admitted


def test_a_run_with_no_final_value_has_failed_even_at_a_limit():
    state = new_state(max_calls=0)
    assert state.admit_call().kind is Kind.LIMIT
    assert state.conclude("r", "1", None).status == "partial"
    assert state.conclude("r", None, "ValueError").status == "failed"


def test_only_answers_that_rest_on_a_doubted_operator_become_gaps():
    state = new_state()
    for rests_on in (), ("a",), ("a",), ("b",):
        state.finished("", Answer("x", Provenance("w", "m", rests_on)))
    state.mark_suspects(lambda operators: "it was caught" if "a" in operators else None)
    result = state.conclude("r", "1", None)
    assert (result.status, [gap.count for gap in result.gaps]) == ("partial", [2])


def test_a_replay_refuses_what_follows_a_recorded_refusal_in_that_session_alone():
    replay = Replay(Mode.REPLAY)

    def decide(path, **journal):
        return replay.decide(Step.SUB_QUERY, path, f"{path}/key", **{"recorded": False, **journal})

    assert decide("") is Action.DIVERGED
    assert decide("", refusal=LIMIT) == LIMIT
    assert (decide(""), decide("", recorded=True)) == (LIMIT, Action.RECORDED)
    assert decide("/child") is Action.DIVERGED
    replay.mode = Mode.PROMPT
    assert decide("") == NOT_RECORDED
