import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from frlm_conductor.masking.requests import Draft
from frlm_conductor.masking.table import Table
from frlm_protocol.calls import Kind, Request, Turn
from frlm_protocol.masks import restore
from frlm_protocol.names import NameWord
from tests.support.properties import steady


def finished(request, table=None, names="Okafor|José"):
    table, draft = table or Table(), Draft(request)
    words = {
        piece: [NameWord(*m.span(), m[0] == "Mark") for m in re.finditer(rf"\b({names})\b", piece)]
        for piece in draft.pieces()
    }
    draft.study(table, words)
    result = draft.finish(table)
    return result[0] if isinstance(result, tuple) else result


def sent(text, table=None, **options):
    masked = finished(Request(text), table, **options)
    assert restore(masked.request.prompt, masked.values) == text
    return masked.request.prompt


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<a.b+c@mail.example.org>.", "<[EMAIL_1]>."),
        ("?to=ann%40x.example&b", "?to=[EMAIL_1]&b"),
        ("ann [at] x.example", "[EMAIL_1]"),
        ("(202) 555-0143 or +49 30 901820", "[PHONE_1] or [PHONE_2]"),
        ("see 2025550143, 07700900123", "see [PHONE_1], [PHONE_2]"),
        ("       sum        ssn\n0  12,345  536904399", "       sum        ssn\n0  12,345  [ID_1]"),
        ("781 1704 (office)", "[PHONE_1] (office)"),
        ("202\u2011555\u20110143", "[PHONE_1]"),
        ("\uff10\uff13-\uff11\uff12\uff13\uff14-\uff15\uff16\uff17\uff18", "[PHONE_1]"),
        ("on 2024-01-05 202-555-0143", "on 2024-01-05 [PHONE_1]"),
        ("4111-1111-1111-1111 12/27", "[CARD_1] 12/27"),
        ("7,4111111111111111,12", "7,[CARD_1],12"),
        ("7,203.0.113.9,202-555-0143,12", "7,[IP_1],[PHONE_1],12"),
        ("4111 1111\n1111 1111", "[CARD_1]\n[CARD_2]"),
        ("DE89 3704 0044 0532 0130 00 and so on", "[BANK_1] and so on"),
        ("sort code 20-00-00, account 55779911", "sort code [BANK_1], account [BANK_2]"),
        ("536-90-4399, AB 12 34 56 C, 390.533.447-05", "[ID_1], [ID_2], [ID_3]"),
        ('{"passport_no": "X4821937", "n": 4821936}', '{"passport_no": "[ID_1]", "n": 4821936}'),
        ("from 10.0.0.7:443 and 2001:db8::8a2e:7334", "from [IP_1]:443 and [IP_2]"),
        ("postgres://app:s3cr3tPw9@db/x", "postgres://app:[KEY_1]/x"),
        (r"'hello\nOkafor', 'Jos\u00e9'", r"'hello\n[NAME_1]', '[NAME_2]'"),
        ("last_name: Young\nage: 31", "last_name: [NAME_1]\nage: 31"),
        (
            "total,ssn,surname\n536904390,536904399,Ng",
            "total,ssn,surname\n536904390,[ID_1],[NAME_1]",
        ),
    ],
)
def test_a_detail_is_replaced(text, expected):
    assert sent(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Paid $1,234,567.89 on 2024-01-05 12:30:45, and 1 234 567 890 on 05.01.2024 or 01/05/24.",
        "The account balance is 1250000, the card's limit 2500000; call on 2024-03-01.",
        "From 1990-2005 it rose by 0.12345678 to 12345678, at 1700000000 or 1700000000123.",
        "v1.2.3.4, x[::2], std::vector, order 48213977, password: ********",
        "account,total\nrent,1234567\n",
    ],
)
def test_amounts_dates_and_code_stay(text):
    assert sent(text) == text


def test_a_value_is_known_wherever_it_stands_next():
    table = Table(["東京電力", "Blue Heron"])
    assert sent("Mark Okafor, passport 48219377", table, names="Mark|Okafor") == (
        "[NAME_1] [NAME_2], passport [ID_1]"
    )
    assert sent("mark okafor_2.txt Mark 48219377", table, names="none") == (
        "mark [NAME_2b]_2.txt [NAME_1] [ID_1]"
    )
    assert (
        sent("と東京電力は blue\nheron, BlueHeron", table)
        == "と[TERM_1]は [TERM_2]\n[TERM_3], [TERM_4]"
    )


def test_a_root_is_not_shown_the_value_of_a_placeholder_that_it_wrote():
    table = Table()
    assert sent("ask jo", table, names="jo") == "ask [NAME_1]"
    history = Turn("system", "s"), Turn("user", "u"), Turn("assistant", "find('jo')")
    masked = finished(Request("none", history=history), table)
    assert masked.request.history[-1].content == "find('[NAME_1]')"


def test_a_reply_must_fit_the_real_schema_once_its_values_are_back():
    schema = {"type": "string", "pattern": "@x"}
    request = Request("a@x.example b@y.example", schema=json.dumps(schema))
    masked = finished(request)
    loose = {"type": "string", "description": "(a placeholder, or pattern: @x)"}
    assert json.loads(masked.request.schema) == loose
    assert masked.read(request, '"EMAIL_1"') == ('"EMAIL_1"', '"a@x.example"')
    assert masked.read(request, '"[EMAIL_2]"').kind is Kind.INVALID
    assert finished(Request("?", schema='{"const": 4111111111111111}')).kind is Kind.REFUSED


PARTS = ["Okafor", "a@x.example", "[NAME_1]", "NAME_1", "\\[EMAIL_1\\]", "[", "]", "\\", "\\n", '"']
PARTS += [" ", "\n", "_", "1", "b", "202-555-0143", "\\u00e9", "\u200b", "e\u0301", "phone ", "'"]


@settings(steady, max_examples=300)
@given(st.lists(st.sampled_from(PARTS), max_size=8).map("".join))
def test_any_text_comes_back_as_it_was(text):
    assert "a@x.example" not in sent(text)


@pytest.mark.slow
@pytest.mark.timeout(60)  # each takes under a second, and would take minutes if it were quadratic
@pytest.mark.parametrize("unit", ["1", "1 ", "a", "a.", "a@", "a:", "ab12 ", "a,", "phone,", "\\n"])
def test_a_long_run_of_one_thing_does_not_hang_it(unit):
    assert sent(unit * 40_000)
