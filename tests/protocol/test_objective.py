import hashlib

from frlm_protocol.calls import Request
from frlm_protocol.checks import Policy
from frlm_protocol.objective import MAX_QUOTES, check_objectively

TEXT = Request("q")


def test_a_hash():
    policy = Policy(sha256=hashlib.sha256("\u00e9".encode()).hexdigest())
    assert check_objectively(TEXT, policy, "\u00e9") is None
    assert "SHA-256" in check_objectively(TEXT, policy, "e")


def test_an_answer_that_is_a_quote():
    request, policy = Request("Quote it", "The disk\n  filled up."), Policy(quote=True)
    assert check_objectively(request, policy, "\u201cdisk filled\u201d") is None
    assert "not in the fragment" in check_objectively(request, policy, "Quote it")
    assert "empty" in check_objectively(request, policy, '" "')
    assert check_objectively(Request("Quote it"), policy, "Quote it") is None


def test_quotes_in_fields():
    request = Request("q", "The disk filled up.", schema='{"properties": {"quote": {}}}')

    def why(answer, field="quote"):
        return check_objectively(request, Policy(quote=field), answer)

    assert why('[{"quote": "disk"}, {"in": {"quote": ["filled", "up"]}}]') is None
    assert why("[]") is None
    assert "'fire'" in why('[{"quote": "disk"}, {"in": {"quote": "fire"}}]')
    assert "not text" in why('{"quote": null}')
    assert "no field 'qoute'" in why('{"quote": "disk"}', "qoute")
    assert "not a JSON value" in why("disk")
    assert "over the limit" in why('{"quote": [' + '"up",' * MAX_QUOTES + '"up"]}')
