"""Reads a tool call that a model wrote as XML, as its training taught it to, as a cell."""

import json
import keyword
import re

from frlm_protocol.patterns import deferred

OPENING = r"<(?P<call>tool_call|invoke|function|repl|python)(?=[ =>])[^<>\n]{0,200}>"
_NAME = deferred(r"""<(?:invoke name=["']|function=|tool_call>\s*+)([\w.-]{1,80})""")
_ARGUMENT = deferred(
    r"""<(?:parameter(?: name=["']|=)(\w{1,80})[^<>]{0,80}"""
    r"""|arg_key>(\w{1,80})</arg_key>\s*+<arg_value)>"""
    r"((?:[^<]|<(?!/(?:parameter|arg_value)>))*+)"
)
_CODE_ARGUMENTS = ("code", "script", "source", "cell", "input", "command")
_FENCE = deferred(r"\A\s*+```\w*+\n|```\s*+\Z")


def read_call(reply: str, opening: re.Match[str]) -> tuple[str, int]:
    """The call's code, and where prose starts again."""
    closing = f"</{opening['call']}>"
    end = reply.find(closing, opening.end())
    end = len(reply) if end < 0 else end
    return _code(opening[0], reply[opening.end() : end]), min(len(reply), end + len(closing))


def _code(opening: str, body: str) -> str:
    named = list(_NAME.finditer(opening + body[:200]))
    name: object = named[-1][1] if named else ""
    given: object = {one or other: value for one, other, value in _ARGUMENT.findall(body)}
    if not given and body.lstrip().startswith("{"):
        try:
            call = json.loads(body, strict=False)
            name, given = (
                call.get("name", name),
                call.get("arguments", call.get("parameters", call)),
            )
            given = json.loads(given, strict=False) if isinstance(given, str) else given
        except (ValueError, RecursionError):
            return "raise SyntaxError('that tool call is not JSON; write a ```repl block')"
    if not (given and isinstance(given, dict)):
        return _FENCE.sub("", body)
    for key in _CODE_ARGUMENTS:
        if isinstance(code := given.get(key), str):
            return _FENCE.sub("", code)
    if name in ("FINAL", "FINAL_VAR") and len(given) == 1:
        return f"{name}({next(iter(given.values()))!r})"
    if isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name):
        return f"{name}(**{given!r})"
    return "raise NameError('there is no such tool; write a ```repl block')"
