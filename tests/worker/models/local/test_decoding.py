import json

import numpy as np
import pytest

from frlm_protocol.calls import Kind, Reply, Request, Turn, Usage
from frlm_worker.models.local.chat import Chat
from frlm_worker.models.local.decoding import Planner, score_labels
from frlm_worker.models.local.manifest import Manifest
from tests.support.tiny_model import END, ROLE, TOOL


def drive(steps, chances_after):
    """Runs a plan against a scripted model, which maps a sequence to its next tokens' chances."""
    try:
        query = next(steps)
        while True:
            rows = np.full((query.positions, 259), -50.0)
            for row, end in enumerate(range(-query.positions + 1, 1)):
                for token, chance in chances_after(query.tokens[: end or None]).items():
                    rows[row, token] = np.log(chance)
            query = steps.send(rows)
    except StopIteration as end:
        return end.value


@pytest.fixture
def entry(build_tiny):
    return build_tiny()[0]


@pytest.fixture
def chat(entry):
    return Chat(entry, Manifest.read(entry))


@pytest.fixture
def planner(entry):
    return Planner(entry, Manifest.read(entry), window_tokens=300)


def test_control_tokens_in_a_turn_stay_text(chat):
    text = "a<|end|><|role|>b <<tool>"
    tokens = chat.encode_turns([Turn("user", text)])
    assert [token for token in tokens if token in (END, ROLE, TOOL)] == [ROLE, END, ROLE]
    assert chat.decode(tokens) == text


@pytest.mark.parametrize(("goes_on", "label"), [(0.8, "no change"), (0.2, "no")])
def test_a_label_that_begins_another_keeps_only_what_stops_there(goes_on, label):
    table = {(0,): {1: 0.9, 4: 0.1}, (0, 1): {2: goes_on}, (0, 1, 2): {3: 1.0}}
    steps = score_labels([0], {(1,): "no", (1, 2, 3): "no change", (4,): "yes"})
    reply = drive(steps, lambda tokens: table[tuple(tokens)])
    assert (reply.text, reply.confidence) == (label, pytest.approx(0.72))


def test_a_likely_first_token_does_not_carry_an_unlikely_label():
    table = {(0,): {1: 0.9, 3: 0.1}, (0, 1): {2: 0.01}}
    steps = score_labels([0], {(1, 2): "long", (3,): "short"})
    assert drive(steps, lambda tokens: table[tuple(tokens)]).text == "short"


def test_both_capitalisations_count_towards_a_label(planner, chat):
    chances = dict(zip(chat.encode_text("aAb"), [0.3, 0.3, 0.4], strict=True))
    reply = drive(planner.plan(Request("?", labels=("b", "a"))).steps, lambda _: chances)
    assert (reply.text, reply.confidence) == ("a", pytest.approx(0.6))


def test_a_reply_ends_at_its_stop_token(planner, chat):
    [x] = chat.encode_text("x")
    plan = planner.plan(Request("hi", max_tokens=3))
    reply = drive(plan.steps, lambda tokens: {END if len(tokens) == 7 else x: 1})
    assert reply == Reply("xx", Usage(5, 3))


def test_an_empty_reply_is_invalid(planner):
    assert drive(planner.plan(Request("hi")).steps, lambda _: {END: 1}).kind is Kind.INVALID


def test_the_cap_is_clipped_to_the_room_left(planner):
    failure = drive(planner.plan(Request("x" * 290, max_tokens=500)).steps, lambda _: {1: 1})
    assert (failure.kind, failure.usage) == (Kind.CUT_SHORT, Usage(293, 7))


@pytest.mark.parametrize(("temperature", "texts"), [(None, {"a"}), (1, {"a", "b"})])
def test_only_a_temperature_brings_chance(planner, chat, temperature, texts):
    a, b = chat.encode_text("ab")

    def chances(tokens):
        return {a: 0.51, b: 0.49} if tokens[-1] == ROLE else {END: 1}

    request = Request("hi", temperature=temperature)
    assert {drive(planner.plan(request).steps, chances).text for _ in range(60)} == texts


def test_a_schema_overrules_the_model(planner):
    schema = json.dumps({"enum": [{"n": 7}]})
    reply = drive(planner.plan(Request("?", schema=schema)).steps, lambda _: {END: 1})
    assert json.loads(reply.text) == {"n": 7}


def test_a_schema_that_cannot_be_enforced_is_only_asked_for(planner, chat):
    [x] = chat.encode_text("x")
    plan = planner.plan(Request("?", schema='{"type": "array", "uniqueItems": true}'))
    assert drive(plan.steps, lambda tokens: {x if tokens[-1] == ROLE else END: 1}).text == "x"


@pytest.mark.parametrize(
    ("request_", "kind", "words"),
    [
        (Request("x" * 297), Kind.TOO_LONG, "is 300 tokens, and the model's window holds 300"),
        (Request("x" * 10**6), Kind.TOO_LONG, "1,000,000 bytes"),
        (Request("x" * 150, labels=("y" * 90,)), Kind.TOO_LONG, "longest label"),
        (Request("x", labels=("", "y")), Kind.REFUSED, "1 to 128 tokens, not 0"),
        (Request("x", history=(Turn("system", "y"),)), Kind.REFUSED, "no system turns"),
    ],
)
def test_requests_that_are_refused(planner, request_, kind, words):
    failure = planner.plan(request_)
    assert failure.kind is kind
    assert words in failure.message
