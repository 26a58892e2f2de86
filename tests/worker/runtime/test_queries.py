import json

import pytest

from frlm_protocol import sessions as wire
from frlm_protocol.calls import MAX_PROMPT_BYTES, Failure, Kind, Request
from frlm_protocol.contexts import Gap

DIVERGED = Failure(Kind.DIVERGED, "not in the journal")


def test_a_request_carries_its_options_and_its_fragments_id(connect):
    conductor = connect({"a": "text"}, model=lambda request: '{"n": 1}')
    code = "FINAL(llm_query('p', chunks()[0], schema={'z': 1, 'a': 2}, model='m', temperature=1))"
    assert conductor.value(code) == {"n": 1}
    [call] = conductor.calls
    assert call.request == Request("p", "text", model="m", schema='{"z": 1, "a": 2}', temperature=1)
    assert call.fragment_id == "0:0-4"


def test_bad_arguments_raise_and_send_nothing(conductor):
    cases = {
        "llm_query(3)": "TypeError: the prompt must be a str",
        "llm_query('p', Failed('busy', ''))": "TypeError: the fragment is Failed",
        "llm_query('p', max_tokens=0)": "ValueError: max_tokens",
        "llm_query('p', temperature=float('nan'))": "ValueError: temperature",
        "llm_query('p', labels='ab')": "TypeError: labels",
        "llm_query('p', schema=int)": "TypeError: schema",
        "submit('p', top_p=1)": "TypeError: a sub-query has no option 'top_p'",
        "llm_query_batched('abc')": "TypeError: prompts must be a list",
        "llm_query_batched(['a', None])": "TypeError: the prompt",
        "llm_query_batched(['a'], quorum=0)": "ValueError: quorum",
        "rlm_query_batched(['a'], contexts=[])": "ValueError: 1 prompts have 0 contexts",
        "select_fragments('a', 0)": "ValueError: k",
        f"llm_query('é' * {MAX_PROMPT_BYTES // 2 + 1})": "SubQueryError: too_long",
        "rlm_query('p', context='x' * 2**25)": "SubQueryError: too_long",
    }
    for code, error in cases.items():
        assert error in conductor.run(code).error
    assert conductor.received == conductor.sent(wire.CellDone)


def test_a_failed_slot_is_a_gap_until_the_same_request_succeeds(conductor):
    done = conductor.run("got = llm_query_batched(['a', 'fail', ('fail', grep('red')[0])])")
    assert done.gaps == (Gap("no result for slot 1, a.txt:3-3", "broken: the model fell over", 2),)
    assert isinstance(conductor.received[-2], wire.BatchEnded)
    assert conductor.value("FINAL([bool(got[1]), got[1].kind])") == [False, "broken"]
    for misuse in ("str(got[1])", "f'{got[1]}'", "'%s' % got[1]"):
        assert "a Failed is not text" in conductor.run(misuse).error
    conductor.model = lambda request: "fine"
    assert conductor.run("llm_query('fail')").gaps[0].what == "no result for a.txt:3-3"


def test_which_single_failures_are_gaps(conductor):
    assert conductor.run("llm_query('fail')").gaps == ()
    assert conductor.run("future = submit('fail'); llm_query('later')").gaps[0].count == 1
    assert conductor.run("future.cancel()") == wire.CellDone("True\n")
    code = "future = submit('fail'); FINAL([future.exception().kind, future.cancel()])"
    done = conductor.run(code)
    assert (done.final, len(done.gaps)) == ('["broken", false]', 1)


def test_a_quorum_keeps_the_first_successes_and_cancels_the_rest(conductor):
    conductor.start("FINAL([r or None for r in llm_query_batched(list('abcde'), quorum=0.4)])")
    a, b, c, d, e = (call.id for call in conductor.take_calls(5))
    conductor.answer({a: Failure(Kind.BUSY, "no"), d: "d", b: "b", c: "c"})
    done = conductor.finish()
    assert json.loads(done.final) == [None, "b", None, "d", None]
    assert conductor.sent(wire.Cancel) == [wire.Cancel([e])]
    assert [gap.what for gap in done.gaps] == [
        "no result for slot 0",
        "no result for slot 2, slot 4",
    ]


def test_a_quorum_is_not_rounded_up_by_a_floats_error(conductor):
    code = "FINAL(sum(map(bool, llm_query_batched(['a'] * 100, quorum=0.07))))"
    assert conductor.value(code) == 7


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("[r or None for r in llm_query_batched(list('abc'), quorum=0.3)]", [None, None, "c"]),
        ("next(as_completed([submit(p) for p in 'abc'])).result()", "c"),
    ],
)
def test_a_replay_goes_by_the_recorded_order(connect, code, expected):
    conductor = connect(journalled=True)
    conductor.start(f"FINAL({code})")
    a, b, c = (call.id for call in conductor.take_calls(3))
    conductor.send(wire.Results([wire.Result(a, 1, "a"), wire.Result(b, 0, DIVERGED)]))
    sync = conductor.until(wire.Lookup)
    conductor.send(wire.Results([wire.Result(c, 0, "c")]))
    conductor.send(wire.Found(sync.id))
    assert json.loads(conductor.finish().final) == expected


@pytest.mark.parametrize(
    "code", ["llm_query('p')", "llm_query_batched(['p'])", "list(as_completed([submit('p')]))"]
)
def test_needing_what_the_journal_lacks_is_reported(connect, code):
    conductor = connect(journalled=True, model=lambda request: DIVERGED)
    assert conductor.run(code) == wire.Diverged("the journal has no result for 'p'")


@pytest.mark.parametrize(
    ("prompts", "limit"),
    [("['p'] * 20_000", wire.MAX_OPEN_CALLS), ("['p' * 2**22] * 18", 16)],
)
def test_calls_are_held_back_until_there_is_room(conductor, prompts, limit):
    conductor.model = lambda request: "ok"
    conductor.run("import threading")
    conductor.start(
        f"threading.Timer(0.1, set_context, ['mark', '']).start()\n"
        f"FINAL(set(llm_query_batched({prompts})))"
    )
    calls = conductor.take_calls(limit)
    if not conductor.sent(wire.Buffer):
        conductor.until(wire.Buffer)
    assert sum(len(submit.calls) for submit in conductor.sent(wire.Submit)) == limit
    conductor.answer({call.id: "ok" for call in calls})
    assert conductor.finish().final == '["ok"]'


def test_a_loop_of_submits_shares_frames(conductor):
    code = "FINAL([f.result() for f in as_completed([submit(str(n)) for n in range(3000)])])"
    assert conductor.value(code) == [str(n) for n in range(3000)]
    assert len(conductor.sent(wire.Submit)) < 1500


def test_threads_get_their_own_results(conductor):
    code = """
from concurrent.futures import ThreadPoolExecutor
def work(n): return [llm_query(f'a{n}'), *llm_query_batched([f'b{n}']), grep('sea')[0]]
FINAL(list(ThreadPoolExecutor(16).map(work, range(100))))
"""
    assert conductor.value(code) == [[f"A{n}", f"B{n}", "sea"] for n in range(100)]


def test_what_a_child_gets_as_its_context(conductor):
    contexts = "[None, 'x', grep('red') + ['y'], {'n': 'z'}, {'n': 1}]"
    code = f"FINAL(rlm_query_batched(['p'] * 5, contexts={contexts}))"
    assert conductor.value(code) == [{"asked": "p"}] * 5
    assert [child.parts for child in conductor.sent(wire.Recurse)] == [
        None,
        [wire.Part("context", "x")],
        [wire.Part("a.txt", "red fish", 3), wire.Part("part-2", "y")],
        [wire.Part("n", "z")],
        [wire.Part("context.json", '{"n": 1}')],
    ]


def test_children_that_are_held_back_hold_up_no_sub_query(conductor):
    conductor.start(
        "import threading\nthreading.Timer(0.1, llm_query, ['p']).start()\n"
        "FINAL(len(rlm_query_batched([('p', 'x')] * 70)))"
    )
    conductor.until(wire.Submit)
    assert len(conductor.sent(wire.Recurse)) == 64
    conductor.answer({child.id: "1" for child in conductor.sent(wire.Recurse)})
    assert conductor.finish().final == "70"


def test_at_the_deepest_level_a_child_is_a_sub_query(connect):
    conductor = connect({"a": "all"}, may_recurse=False)
    code = "FINAL([rlm_query('p'), *rlm_query_batched([('q', {'n': 1})])])"
    assert conductor.value(code) == ["P", "Q"]
    assert [call.request for call in conductor.calls] == [
        Request("p", "all"),
        Request("q", '{"n": 1}'),
    ]


def test_reduce_reads_everything_in_groups_that_fit(connect):
    def add(request):
        assert request.size_bytes() < 400
        return str(sum(int(word) for word in request.fragment.split() if word.isdigit()))

    conductor = connect(model=add, window_tokens=100)
    code = "FINAL(reduce([*range(1000), Failed('busy', ''), 'é 11 ' * 500], 'add'))"
    assert conductor.value(code) == str(sum(range(1000)) + 5500)
    assert len(conductor.sent(wire.BatchStarted)) == 2


def test_reduce_gives_up_rather_than_loop_or_invent(connect):
    conductor = connect(model=lambda request: request.fragment, window_tokens=100)
    assert "shorter answers" in conductor.run("reduce(['x' * 200] * 4, 'echo')").error
    assert "has failed" in conductor.run("reduce([Failed('busy', '')], 'echo')").error
    assert "no results" in conductor.run("reduce([], 'echo')").error
