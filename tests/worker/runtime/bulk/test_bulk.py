"""The bulk functions in a real runtime, with scripted models."""

import json
import re

import pytest

from frlm_protocol.calls import Failure, Kind
from frlm_protocol.options import Arguments

BROKEN = Failure(Kind.BROKEN, "the model fell over")


def parity(request):
    """Labels a number. The first of the labels is for even ones."""
    if "13" in request.fragment:
        return BROKEN
    return sorted(request.labels, key=lambda name: name not in ("even", "yes"))[
        int(re.search(r"\d+", request.fragment)[0]) % 2
    ]


def test_nothing_of_them_is_loaded_until_one_is_called(conductor):
    loaded = conductor.value("import sys; FINAL(list(sys.modules))")
    assert [name for name in loaded if "runtime.bulk." in name or name == "numpy"] == []


def test_a_failure_is_a_gap_and_never_a_label_or_a_no(connect):
    conductor = connect(model=parity)
    done = conductor.run("""
items = ["2", {"n": 3, "note": None}, " ", "13"]
labels = llm_label(items, "Which?", {"even": "two divides it", "odd": ""})
kept = llm_filter(iter(items), "even")
FINAL([
    [each or each.kind for each in labels], labels[0].by, kept, [item for item, _ in kept.failed],
    llm_count(items, "Which?", ["even", "odd"]),
])""")
    labels, by, kept, failed, counts = json.loads(done.final)
    assert (labels, by, kept, failed) == (
        ["even", "odd", "empty", "broken"],
        "model",
        ["2"],
        ["13"],
    )
    assert counts == {name: {"count": 1, "low": 1, "high": 2} for name in ("even", "odd")}
    assert [gap.count for gap in done.gaps] == [3]
    assert conductor.calls[1].request.fragment == "n: 3"
    assert conductor.calls[0].request.prompt == "Which?\neven: two divides it"


def test_no_items_take_no_calls(conductor):
    assert conductor.value("""FINAL([
        llm_label([], "?", ["a"], fidelity=0.9), llm_filter([], "?", recall=0.9),
        llm_group([], "?"), llm_join([], ["a"], "?"), llm_rank([], "?", 3), llm_rank(["a"], "?", 3),
        llm_extract([], {"properties": {"a": {}}}), llm_count([], "?", ["a"], margin=0.1),
    ])""") == [[], [], [], [], [], ["a"], [], {"a": {"count": 0, "low": 0, "high": 0}}]
    assert not conductor.calls


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("llm_label(['a'], '?', ['x'], fidelity=95)", "fidelity must be from 0 to 1"),
        ("llm_filter(['a'], '?', recall=0)", "recall must be above 0"),
        ("llm_label('a', '?', ['x'])", "items must be a list"),
        ("llm_label(['a'], '?', 'x,y')", "labels must be a list"),
        ("llm_label(['a'], '?', ['x'], fidelty=1)", "no option 'fidelty'"),
        ("llm_label(['a'], '?', ['x'], examples={'b': 'y'})", "label 'y', which is not"),
        ("llm_label(['a'] * 300, '?', ['x'], fidelity=0.9, pack=5)", "pack cannot go with"),
        ("llm_extract(['a'], {'type': 'string'})", "must name its fields"),
    ],
)
def test_bad_arguments_are_named_before_any_call(conductor, call, message):
    assert message in conductor.run(call).error
    assert not conductor.calls


def test_the_prompt_shows_examples_of_every_label(connect):
    conductor = connect(model=parity)
    examples = "[(str(2 * n), 'Even') for n in range(99)] + [('7', 'odd')]"
    conductor.value(f"FINAL(llm_label(['4'], '?', ['even', 'odd'], examples={examples}))")
    prompt = conductor.calls[0].request.prompt
    assert '"0": even\n"7": odd\n"2": even' in prompt
    assert prompt.count(": even") == 23


def test_a_packed_reply_is_taken_only_with_its_rows_in_order(connect):
    def model(request):
        if request.labels:
            return parity(request)
        rows = re.findall(r'(\d+)\. "(\d+)"', request.fragment)
        if rows[0][1] == "104":
            return json.dumps({key: "odd" for key, _ in reversed(rows)})
        if rows[0][1] == "108":
            return Failure(Kind.INVALID, "a row is missing")
        return json.dumps({key: ("even", "odd")[int(number) % 2] for key, number in rows})

    conductor = connect(model=model, arguments=Arguments(pack=4))
    done = conductor.run("""
labels = llm_label(map(str, [*range(100, 112), *range(200, 209)]), "?", ["even", "odd"])
FINAL([labels, labels.figures])""")
    labels, figures = json.loads(done.final)
    assert labels == ["even", "odd"] * 10 + ["even"]
    assert figures == {"packed": 12, "pack_checks": 2, "pack_agreement": 1}
    assert (len(conductor.calls), done.gaps) == (5 + 8 + 1 + 2, ())


def test_a_row_is_escalated_if_it_fails_or_the_order_of_labels_changes_its_answer(connect):
    def model(request):
        if request.model == "big":
            return "odd"
        return request.labels[0] if request.fragment == "5" else parity(request)

    conductor = connect(model=model)
    done = conductor.run("""
labels = llm_label(["2", "5", "13", ""], "?", ["even", "odd"], escalate="big")
FINAL([[(each, each.by) for each in labels if each], labels.figures])""")
    assert json.loads(done.final) == [
        [["even", "model"], ["odd", "big"], ["odd", "big"]],
        {"escalated": 2},
    ]
    assert done.gaps == ()


def test_rank_finds_the_best_and_loses_only_an_item_that_fails(connect):
    def model(request):
        numbers = [int(each) for each in re.findall(r'"(\d+)"', request.fragment)]
        return BROKEN if 13 in numbers else str(numbers.index(max(numbers)) + 1)

    conductor = connect(model=model)
    done = conductor.run("""
best = llm_rank(range(200), "largest", 5)
FINAL([best, [item for item, _ in best.failed]])""")
    best, failed = json.loads(done.final)
    assert best == [n for n in range(199, 0, -1) if n not in failed][:5]
    assert (failed, len(done.gaps), '"13"' in done.gaps[0].what) == ([13], 1, True)
    assert len(conductor.calls) < 80


@pytest.mark.slow
def test_a_join_names_the_pairs_that_it_did_not_ask_about(connect):
    def model(request):
        left, right = re.findall(r"\d+", request.fragment)
        return "yes" if left == right else "no"

    conductor = connect(model=model)
    code = 'FINAL(llm_join([f"order {n}" for n in N], [f"no. {n}" for n in N], "same number"))'
    small = conductor.run(f"N = range(1000, 1005)\n{code}")
    assert (len(json.loads(small.final)), len(conductor.calls), small.gaps) == (5, 25, ())
    large = conductor.run(f"N = range(1000, 1120)\n{code}")
    assert json.loads(large.final) == [[f"order {n}", f"no. {n}"] for n in range(1000, 1120)]
    assert large.gaps[0].count == 120 * 120 - (len(conductor.calls) - 25) > 13_000


def test_extract_reads_a_long_item_whole_and_gives_only_what_the_text_supports(connect):
    text = "Total: 1,200.50\n" + "Filler line.\n" * 900 + "Due 3 March 2024\nTotal: 99\nBy ACME\n"

    def model(request):
        def found(pattern, value):
            return [
                {"quote": each, "value": value} for each in re.findall(pattern, request.fragment)
            ]

        return json.dumps(
            {
                "total": found("Total: 1,200.50", 1200.5) + found("Total: 99", 99),
                "due": found("Due 3 March 2024", "2024-03-03"),
                "issued": found("Due 3 March 2024", "2024-03-01"),
                "part": found("200.50", 200.5),
                "issuer": [{"quote": "By Initech", "value": "Initech"}],
                "buyer": [],
            }
        )

    conductor = connect({"a.txt": text}, model=model)
    done = conductor.run("""
names = "total due issued part issuer buyer".split()
FINAL(llm_extract([chunks()], {"properties": dict.fromkeys(names, {})}))""")
    [record] = json.loads(done.final)
    place = {"file": "a.txt", "page": None, "lines": [902, 902]}
    assert record.pop("due") == {"value": "2024-03-03", "quote": "Due 3 March 2024", **place}
    total = record.pop("total")
    assert (total["value"], [each["value"] for each in total["conflict"]]) == (None, [1200.5, 99])
    assert set(record.values()) == {None}
    assert [gap.what for gap in done.gaps] == [
        f"{n} in a.txt" for n in ("issued", "part", "issuer")
    ]
    assert len(conductor.calls) > 5


def test_long_numbers_that_differ_in_their_last_digit_are_two_values(connect):
    first, second = 10**18 + 1, 10**18 + 2
    ids = [{"quote": str(each), "value": each} for each in (first, second)]
    days = [{"quote": "30", "value": 30}, {"quote": "30", "value": 30.0}]
    done = connect(model=lambda _: json.dumps({"ids": ids, "days": days})).run(f"""
fields = dict(ids=dict(type="array", items=dict(type="integer")), days=dict(type="number"))
[found] = llm_extract(["Parcels {first} and {second} take 30 days."], dict(properties=fields))
FINAL([found["ids"]["value"], found["days"]["value"]])""")
    assert json.loads(done.final) == [[first, second], 30]


def test_a_choice_in_a_list_needs_only_its_quote(connect):
    reply = json.dumps({"kinds": [{"quote": "ends in May", "value": "fixed term"}]})
    done = connect(model=lambda _: reply).run("""
kinds = {"type": "array", "items": {"$ref": "#/$defs/Kind"}}
schema = {"properties": {"kinds": kinds}, "$defs": {"Kind": {"enum": ["fixed term", "open"]}}}
FINAL(llm_extract(["It ends in May."], schema)[0]["kinds"]["value"])""")
    assert json.loads(done.final) == ["fixed term"]


def test_themes_are_named_though_every_part_holds_an_item_that_is_refused(connect):
    def model(request):
        if "rude" in request.fragment:
            return Failure(Kind.REFUSED, "no")
        return "a" if request.labels else '{"themes": [{"name": "a", "definition": ""}]}'

    items = '[*map(str, range(63)), "rude"]'
    done = connect(model=model).run(f'FINAL(llm_group({items}, "What?").count("a"))')
    assert done.final == "63"
