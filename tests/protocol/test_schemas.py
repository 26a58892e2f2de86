import json

import pytest

from frlm_protocol import schemas
from frlm_protocol.answers import check_request, read_answer
from frlm_protocol.calls import Kind, Request

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
SLOW_PATTERN = "^(a|aa)+$"
SLOW_TEXT = "a" * 80 + "!"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def read(schema, text):
    return read_answer(Request("p", schema=json.dumps(schema)), text)


@pytest.mark.parametrize(
    "text", [' {"n": 1}\n', '```json\n{"n": 1}\n```', 'Here:\n```\n{"n": 1}\n```\nDone.']
)
def test_a_value_comes_back_compact(text):
    assert read(COUNT, text) == '{"n":1}'


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (True, '"```x```"'),
        ({"pattern": r"^\p{L}+$"}, '"é"'),
        ({"uniqueItems": True}, "[1,true]"),
        ({"items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}, "[1]"),
        ({"properties": {"$ref": {"type": "string"}}}, '{"$ref":"x"}'),
        ({"patternProperties": {"^x": True}, "additionalProperties": False}, '{"x1":1}'),
        ({"$schema": DRAFT_7, "items": [{"type": "integer"}]}, '[1,"a"]'),
    ],
)
def test_values_that_fit(schema, text):
    assert read(schema, text) == text


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (COUNT, '{"n": "1"}'),
        (COUNT, '```\n{"n": 1}\n```\nor\n```\n{"n": 2}\n```'),
        ({}, "NaN"),
        ({}, "1e999"),
        ({}, '"\\ud800"'),
        pytest.param({}, "[" * 65 + "]" * 65, id="deep"),
        pytest.param({}, "[" * 100_000, id="very deep"),
        ({"pattern": "^a$"}, '"b"'),
        ({"uniqueItems": True}, '[{"a": 1}, {"a": 1.0}]'),
        ({"additionalProperties": False}, '{"x": 1}'),
        ({"additionalProperties": {"type": "string"}}, '{"x": 1}'),
        ({"patternProperties": {"^x": {"type": "string"}}}, '{"x": 1}'),
    ],
)
def test_values_that_do_not(schema, text):
    assert read(schema, text).kind is Kind.INVALID


@pytest.mark.parametrize(
    "schema",
    [
        "{",
        "3",
        '{"type": "strang"}',
        '{"$schema": 3}',
        '{"pattern": "("}',
        '{"pattern": "((a{999}){999}){999}"}',
        '{"$ref": "#/$defs/missing"}',
        '{"items": {"$ref": "other.json"}}',
        '{"$ref": "#/x", "x": {"$ref": "other.json"}}',
        '{"$ref": "#/x", "x": {"type": 3}}',
        '{"patternProperties": {"a": true}, "unevaluatedProperties": false}',
        pytest.param(json.dumps({"title": "x" * schemas.MAX_SCHEMA_CHARS}), id="large"),
    ],
)
def test_unusable_schemas_are_refused(schema):
    assert check_request(Request("p", schema=schema)).kind is Kind.REFUSED


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW_PATTERN}, SLOW_TEXT),
        ({"patternProperties": {SLOW_PATTERN: True}}, {SLOW_TEXT: 1}),
        ({"additionalProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SLOW_TEXT: 1}),
        ({"$schema": DRAFT_7, "pattern": SLOW_PATTERN, "items": {"$ref": "#"}}, [SLOW_TEXT]),
        ({"$ref": "#"}, 1),
    ],
)
def test_a_check_that_would_not_end_is_stopped(schema, value):
    assert read(schema, json.dumps(value)).kind is Kind.REFUSED


def test_references_that_multiply_are_stopped(monkeypatch):
    monkeypatch.setattr(schemas, "VALIDATION_CPU_S", 0.05)
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    failure = read({"$ref": "#/$defs/d0", "$defs": {**levels, "d40": {}}}, "1")
    assert "simplify the schema" in failure.message
