import pytest

from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.checks import Policy

PASSED = '{"status": "passed", "reason": "fine"}'


def test_each_form_of_policy_reaches_the_call(conductor):
    code = """
llm_query('p')
llm_query('p', verify='attested')
llm_query_batched(['p'], verify='2/3')
policy = {'agree': (3, 5), 'judge': True, 'quote': True, 'sha256': 'A' * 64}
submit('p', 'f', verify=policy).result()
"""
    assert conductor.run(code).error is None
    assert [call.policy for call in conductor.calls] == [
        None,
        Policy("attested"),
        Policy("redundant", (2, 3)),
        Policy("redundant", (3, 5), True, "a" * 64, True),
    ]


def test_a_bad_policy_raises_and_sends_nothing(conductor):
    conductor.run(
        "class Own: pass\nheld = [Own()]\nloop = []; loop.append(loop)\nbig = 'x' * 2**16"
    )
    cases = {
        "True": "TypeError: a policy is",
        "'best'": "ValueError: there is no tier 'best'",
        "'2/4'": "ValueError: agree is 2/4",
        "'4/3'": "ValueError: agree is 4/3",
        "'16/16'": "ValueError: agree is 16/16",
        "{'agree': 2}": "TypeError: agree",
        "{'agree': '2/3', 'tier': 'attested'}": "ValueError: agree is for",
        "{'sha256': 'ab'}": "ValueError: sha256",
        "{'quote': True}": "ValueError: a quote is looked for",
        "{'quote': 'field'}": "ValueError: quote names",
        "{'schema': {}}": "TypeError: only verify()",
        "{'teir': 1}": "TypeError: a policy has no key 'teir'",
        "len": "TypeError: a check must be a def",
        "lambda a, b: 1": "TypeError: a check takes",
        "lambda r: (yield)": "cannot yield",
        "lambda r: held": "TypeError: the check uses `held`, and this Own",
        "lambda r: loop": "TypeError: the check uses `loop`",
        "lambda r: llm_query(r)": "TypeError: the check uses `llm_query`",
        "lambda r: later": "`later`, which is not defined",
        "lambda r: big": "ValueError: the check, with the values",
    }
    for policy, error in cases.items():
        assert error in conductor.run(f"llm_query('p', verify={policy})").error
    assert not conductor.calls


def test_a_check_travels_with_all_that_it_uses(conductor):
    earlier = '''
import functools, math as m, re, urllib.parse
from collections import Counter
from datetime import date
WORDS, DIGITS = {'b', 'a', llm_query('c')}, re.compile('[0-9]+')
def even(n: Counter): return n == 0 or odd(n - 1)
def odd(n): return n != 0 and even(n - 1)
def over(n): return lambda r: len(r) > n
def both(f, g): return lambda r: f(r) and not g(r)
def stripped(f):
    @functools.wraps(f)
    def wrapper(r, *rest): return f(r.strip(), *rest)
    return wrapper
@stripped
def check(r, prompt, fragment, top=m.inf, *, day=date):
    """Two
    lines."""
    return [r, prompt, fragment, top, day(2000, 1, 2).day, urllib.parse.quote(' ')]
'''
    assert conductor.run(earlier).error is None
    cases = [
        ("check", " x ", ["x", "p", "f", float("inf"), 2, "%20"]),
        ("lambda r: [w for w in r.split() if w in WORDS]", "a z C", ["a", "C"]),
        ("[lambda r: 1, lambda r: even(int(DIGITS.search(r)[0]))][1]", "é 10", True),
        ("both(over(1), over(3))", "abc", True),
        ("both(over(1), over(3))", "abcd", False),
        ("lambda r, a=2, b=3: Counter(r)['a'] * m.sqrt(a + 2) + b", "aa", 7),
    ]
    for function, result, expected in cases:
        code = f"for é in 1, 2: llm_query('p', verify={function})"
        assert conductor.run(code).error is None
        assert conductor.calls[-1].policy == conductor.calls[-2].policy
        exec(conductor.calls[-1].policy.function, fresh := {})
        assert fresh["check"](result, "p", "f") == expected


@pytest.mark.parametrize(
    ("code", "sent", "claimed", "tier"),
    [
        ("llm_query('p', 'f', model='m'), '2/3'", Request("p", "f", model="m"), '"a"', "redundant"),
        ("llm_query('p', schema={}), {}", Request("p", schema="{}"), '"a"', None),
        ("3, 'attested', prompt='p'", Request("p", schema="{}"), "3", "attested"),
        ("'[1]', {'schema': {}}", Request("", schema="{}"), "[1]", "best-effort"),
        ("'a', {'quote': True}, fragment='f'", Request("", "f"), "a", "best-effort"),
    ],
)
def test_verify_sends_the_request_and_the_answer(connect, code, sent, claimed, tier):
    conductor = connect()
    conductor.start(f"FINAL(bool(verify({code})))")
    while (call := conductor.take_calls(1)[0]).claimed is None:
        conductor.answer({call.id: '"a"'})
    assert (call.request, call.claimed, call.policy.tier) == (sent, claimed, tier)
    conductor.answer({call.id: PASSED})
    assert conductor.finish().final == "true"


def test_a_verdict_neither_opens_nor_closes_a_gap(conductor):
    assert "give prompt=" in conductor.run("verify(3, '2/3')").error
    assert "nothing to check" in conductor.run("verify(3, {})").error
    gaps = conductor.run("llm_query_batched(['fail'])").gaps
    code = "v = verify('a', 'attested', prompt='fail'); print(bool(v), v.status, v.reason)"
    for outcome, printed in [
        (PASSED, "True passed fine\n"),
        (Failure(Kind.LIMIT, "spent"), "False unchecked limit: spent\n"),
    ]:
        conductor.model = lambda request, outcome=outcome: outcome
        done = conductor.run(code)
        assert (done.output, done.gaps) == (printed, gaps)


def test_answers_act_as_plain_values(connect):
    conductor = connect(model=lambda request: request.prompt)
    code = """
import copy, json, pickle, numpy as np, pandas as pd
uses = '''repr(v); str(v); f"{v}"; type(v).__name__; json.dumps(v); pickle.loads(pickle.dumps(v))
type(copy.deepcopy(v)) in (str, list, dict); np.array(v); np.array([v, v]); pd.Series(v)
pd.Series([v, v]); pd.DataFrame(v); pd.DataFrame([v, v]); pd.DataFrame({"a": [v]}); pd.Index(v)
pd.json_normalize(v); pd.json_normalize([v]); pd.to_datetime(v); pd.to_datetime([v]); {v: 1}
pd.Timestamp(v); pd.to_numeric([v]); pd.Series([v]).value_counts(); pd.DataFrame.from_records(v)
pd.Series([v]).astype(float); pd.Categorical([v]); np.array([v]).astype(float)'''
def tried(use, v):
    try: return repr(eval(use))
    except Exception: return 'raises'
differ = []
for plain in ['2020-01-02', '1.5', {'b': [1], 'a': [2]}, [1, 2], [[1, 2]], [{'a': 1}], ['a']]:
    got = llm_query(json.dumps(plain), schema={})
    assert got == plain
    for use in uses.replace('\\n', '; ').split('; '):
        if tried(use, got) != tried(use, plain): differ.append([use, plain])
FINAL(differ)
"""
    assert conductor.value(code) == []
