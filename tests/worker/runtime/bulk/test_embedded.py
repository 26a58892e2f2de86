"""The bulk functions' ways with the embedded models, which are scripted here."""

import base64
import json
import random
import zlib
from itertools import count

import pytest

from frlm_protocol import sessions as wire
from frlm_protocol.calls import Failure, Kind
from frlm_protocol.embeddings import DIMENSIONS, EMBEDDER, SEPARATOR, SMALL_MODEL
from tests.support.runtime import FakeConductor

TOPICS = {"cat": 0, "kitten": 0, "dog": 1, "puppy": 1}
PETS = "pets = [f'kitten {n}' for n in range(30)] + [f'puppy {n}' for n in range(10)]\n"


def vector(text):
    numbers = random.Random(zlib.crc32(text.encode())).choices((-2, 0, 2), k=DIMENSIONS)
    numbers[:2] = 0, 0
    for word in text.split():
        if word in TOPICS:
            numbers[TOPICS[word]] = 100
    return bytes(number % 256 for number in numbers)


def models(request):
    if request.model == EMBEDDER:
        if "jam" in request.prompt:
            return Failure(Kind.BROKEN, "the encoder fell over")
        return base64.b64encode(b"".join(map(vector, request.prompt.split(SEPARATOR)))).decode()
    if request.model == "tool:entailment":
        return "2" if "puppy" in request.fragment else "1.5" if "wolf" in request.fragment else "-7"
    if request.model == "tool:reader":
        at = request.fragment.find("thirty days")
        return json.dumps([[at, at + 11, 5.0 if "notice" in request.prompt else -3.0]])
    if request.model == "strong":
        return request.labels[1]
    if "good" in request.labels:
        return "bad" if "dull" in request.fragment else "good"
    return request.labels[0]


class Embedded(FakeConductor):
    def _find(self, what):
        names = {"data": [SMALL_MODEL.encode()]} if isinstance(what, wire.Window) else {}
        return super()._find(what) | names

    def answer(self, values):
        """The chat model is sure only of reviews."""
        texts = {call.id: call.request.fragment or "" for call in self.calls}
        results = [
            wire.Result(id, next(self.orders), value, None, 0.999 if "film" in texts[id] else 0.6)
            for id, value in values.items()
        ]
        self.send(wire.Results(results))

    orders = count()


@pytest.fixture(scope="module")
def shared():
    """One runtime serves all, since scikit-learn takes a second to load."""
    conductor = Embedded(model=models)
    yield conductor
    conductor.close()


@pytest.fixture
def run(shared):
    def run(code):
        shared.calls.clear()
        done = shared.run(f"{PETS}{code}\nimport json; print(json.dumps(out))")
        assert done.error is None, done.error
        return json.loads(done.output), done.gaps

    return run


@pytest.mark.slow
def test_rows_that_resemble_a_name_get_it_without_the_chat_model(run, shared):
    code = "found = llm_label([*pets, ' '], 'Which?', ['cat', 'dog'])\n"
    out, _ = run(code + "out = [[l or l.kind for l in found], found[0].confidence, found.figures]")
    assert out[0] == ["cat"] * 30 + ["dog"] * 10 + ["empty"]
    assert (out[1] > 0.9, out[2]) == (True, {"unsure": 0})
    assert {call.request.model for call in shared.calls} == {EMBEDDER}


def test_rows_past_those_that_are_fitted_get_the_same_labels(run):
    out, _ = run("""
from frlm_worker.runtime.bulk.embedded import labelling
labelling.FITTED_ROWS = 25
out = [llm_label(pets, 'Which?', ['cat', 'dog']), llm_filter(pets, 'a dog')]
labelling.FITTED_ROWS = 5000""")
    assert out == [["cat"] * 30 + ["dog"] * 10, [f"puppy {n}" for n in range(10)]]


def test_rows_that_fit_a_condition_only_loosely_are_a_gap(run):
    out, gaps = run("out = llm_filter(['puppy 1', 'puppy 2', 'kitten', *['a wolf'] * 3], 'a dog')")
    assert (len(out), gaps[-1].count) == (5, 3)
    assert "only loosely" in gaps[-1].why


def test_the_chat_model_reads_every_row_where_only_it_can_tell(run):
    rows = "[f\"{'fine' if n % 3 else 'dull'} film {n}\" for n in range(180)]"
    out, _ = run(f"out = llm_label({rows}, 'Tone?', ['good', 'bad'])")
    assert out == ["bad", "good", "good"] * 60


def test_examples_teach_labels_whose_names_mean_nothing(run):
    out, _ = run("""
taught = [(f'{pet} x{n}', name) for n in range(6) for pet, name in zip(('kitten', 'puppy'), 'AB')]
found = llm_label(pets, 'Which?', ['A', 'B'], examples=taught)
out = [found, found.figures, sum(each.confidence for each in found) / 40]""")
    assert out[:2] == [["A"] * 30 + ["B"] * 10, {"unsure": 0, "expected_accuracy": 1}]
    assert 0.8 < out[2] < 0.975  # a dozen examples prove no more


def test_a_stronger_model_takes_the_unsure_rows(run):
    code = "out = [(l, l.by) for l in llm_label(pets[:2], 'Which?', ['A', 'B'], escalate='strong')]"
    assert run(code)[0] == [["B", "strong"]] * 2


def test_a_count_has_an_interval_that_allows_for_mistakes(run):
    dogs = run("out = llm_count(pets, 'Which?', ['cat', 'dog'])")[0]["dog"]
    assert 5 < dogs["low"] < dogs["count"] == 10 < dogs["high"] < 18


def test_themes_are_named_in_the_words_of_their_items(run):
    assert run("out = llm_group(pets, 'About?', groups=2)")[0] == ["kitten"] * 30 + ["puppy"] * 10


@pytest.mark.parametrize(
    "examples",
    ["None", "[(f'kitten x{n}', 'AB'[n % 2]) for n in range(40)]"],
    ids=["names", "noise"],
)
def test_labels_that_cannot_be_told_apart_are_all_unsure_and_a_gap(run, examples):
    code = f"out = [l.is_unsure for l in llm_label(pets, '?', ['A', 'B'], examples={examples})]"
    out, gaps = run(code)
    assert out == [True] * 40
    assert "cannot tell them apart" in gaps[-1].why


def test_rows_with_no_embedding_fail_and_are_counted(run):
    code = "out = [l or l.kind for l in llm_label([*pets, 'jam'], 'Which?', ['cat', 'dog'])]"
    out, gaps = run(code)
    assert out[-1] == "broken"
    assert gaps[-1].count == out.count("broken") < 41
    assert run("out = [l.kind for l in llm_label(pets, '?', ['cat', 'jam'])]")[0] == ["broken"] * 40


def test_fields_are_copied_and_what_needs_judgement_is_a_gap(run):
    out, gaps = run("""
text = 'Date: 04/03/2024\\nEither party may end this agreement by giving thirty days in writing.'
fields = {'notice_days': {'type': 'integer'}, 'date': {'format': 'date'}, 'law': {}}
[out] = llm_extract([text], {'properties': fields | {'is_fair': {'type': 'boolean'}}})""")
    assert (out["notice_days"]["value"], out["law"], out["is_fair"]) == (30, None, None)
    assert "thirty days" in out["notice_days"]["quote"]
    assert [each["value"] for each in out["date"]["conflict"]] == ["2024-03-04", "2024-04-03"]
    assert gaps[-1].what == "the field is_fair"


def test_a_total_is_told_from_what_is_left_after_a_payment(run):
    out, _ = run("""
text = 'INVOICE A-17\\nGrand total $90.00\\nDeposit $30.00\\nAmount due $60.00'
fields = {'properties': {'invoice_number': {}, 'total': {}, 'balance_due': {}}}
found = llm_extract([text, text.replace('Grand t', 'T')], fields)
out = [[each[name]['value'] for name in fields['properties']] for each in found]""")
    assert out == [["A-17", "90.00", "60.00"]] * 2
