import msgspec

from frlm_protocol import sessions as wire


def answer_then_retract(conductor, id, *others):
    conductor.answer({id: "lie"})
    conductor.send(wire.Retract([id, id, *others]))
    [again] = conductor.take_calls(1)
    assert again.replaces == id
    return again


def test_a_retracted_result_is_asked_again_and_counts_for_no_quorum(conductor):
    conductor.start(
        "FINAL([r or None for r in llm_query_batched(list('abcd'), quorum=0.5, verify='1/1')])"
    )
    a, b, c, d = conductor.take_calls(4)
    second = answer_then_retract(conductor, a.id, b.id, 999)
    assert second == msgspec.structs.replace(a, id=second.id, replaces=a.id)
    third = answer_then_retract(conductor, second.id, a.id)
    fourth = answer_then_retract(conductor, b.id)
    conductor.answer({third.id: "a", c.id: "c"})
    assert conductor.finish().final == '["a", null, "c", null]'
    assert conductor.sent(wire.Cancel) == [wire.Cancel([d.id, fourth.id])]
    conductor.send(wire.Retract([third.id, c.id]))
    conductor.run("llm_query('next')")
    assert [call.request.prompt for call in conductor.calls] == ["next"]


def test_only_a_future_that_is_unseen_is_asked_again(conductor):
    conductor.model = lambda request: None
    conductor.run("fs = [submit(p) for p in 'abc']; ended = as_completed(fs)")
    a, b, c = conductor.calls
    conductor.answer({a.id: "a", b.id: "lie", c.id: "c"})
    assert conductor.value("FINAL(next(ended).result())") == "a"
    conductor.send(wire.Retract([a.id, b.id]))
    [again] = conductor.take_calls(1)
    assert again.replaces == b.id
    conductor.answer({again.id: "b"})
    assert conductor.value("FINAL([f.result() for f in ended])") == ["c", "b"]


def test_what_is_asked_again_goes_before_what_is_held_back(conductor):
    conductor.start(f"llm_query_batched(['p'] * {wire.MAX_OPEN_CALLS + 5})")
    first, second, *_ = conductor.take_calls(wire.MAX_OPEN_CALLS)
    conductor.answer({first.id: "lie"})
    conductor.take_calls(1)
    conductor.send(wire.Retract([first.id]))
    conductor.answer({second.id: "fine"})
    assert [call.replaces for call in conductor.take_calls(1)] == [first.id]
