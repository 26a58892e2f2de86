from frlm_traces.analysis.findings import _critical_path
from frlm_traces.analysis.reading import ATTEMPT, CALL
from frlm_traces.analysis.steps import Step


def step(name, start_s, end_s, *children):
    return Step(1, name, start_s * 10**9, end_s * 10**9, False, None, children=children)


def test_the_time_before_a_hedge_is_not_a_wait_for_a_worker():
    call = step(CALL, 0, 10, step(ATTEMPT, 1, 9), step(ATTEMPT, 6, 10))
    assert _critical_path([call]).summary.endswith("90% sub-queries, 10% waiting for a worker")
