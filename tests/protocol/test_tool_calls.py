import pytest

from frlm_conductor.root.replies import parse_reply
from frlm_protocol.tool_calls import as_cell


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("python", '{"code": "a = 1\\nprint(a)"}', "a = 1\nprint(a)"),
        ("anything", '{"language": "python", "code": "1"}', "1"),
        ("repl", '{"input": "len(context)"}', "len(context)"),
        ("python", "print(context[:9])", "print(context[:9])"),
        ("python", '{"code": "```python\\nx = 2\\n```"}', "x = 2"),
        ("python", '{"code": "print(\\"```\\")"}', 'print("```")'),
        ("functions.grep", '{"pattern": "DNS"}', "grep('DNS')"),
        ("select_fragments", '{"query": "a", "k": 2}', "select_fragments(query='a', k=2)"),
        ("SHOW_VARS", "", "SHOW_VARS()"),
        ("FINAL", '{"code": "E42"}', "FINAL('E42')"),
        ("FINAL", '{"a": 1, "b": null}', "FINAL({'a': 1, 'b': None})"),
        ("bash", '{"command": "ls"}', "bash('ls')"),
        ("container.exec", '{"cmd": ["ls"]}', "container_exec(['ls'])"),
    ],
)
def test_a_tool_call_is_read_as_one_cell(name, arguments, code):
    assert parse_reply(as_cell(name, arguments)).cells == (code,)
