"""Reads a root model's reply: the cells to run, and an ending written as prose.

This is one pass from left to right, because what a mark means depends on where it stands: a fence
in a string is code, and a fence in the model's reasoning is a draft. A Markdown parser knows
neither. No text is scanned more than a few times, whatever the reply.
"""

import ast
import re
import warnings

from msgspec import Struct

from frlm_conductor.root import tool_calls
from frlm_protocol.patterns import deferred

_PYTHON = r"(?i:repl|i?python3?|py3?)"
_THINK_END = r"(?i:</think(?:ing)?>)"
# What follows the reasoning starts a line, though it may share one with the closing tag.
_MARGIN = r"(?:^|(?i:(?<=</think>)|(?<=</thinking>)))[ \t]*+"
_FINAL = _MARGIN + r"[*_`]{0,3}(?P<verb>FINAL(?:_VAR)?)[*`]{0,3}[ ]?\("
# An unclosed string runs to the end of its line or of the reply, so that matching never restarts.
_STRING = (
    r"'''(?:[^'\\]|\\.|'(?!''))*+(?:''')?|'(?:[^'\\\n]|\\.)*+'?"
    r'|"""(?:[^"\\]|\\.|"(?!""))*+(?:""")?|"(?:[^"\\\n]|\\.)*+"?'
)

_IN_PROSE = deferred(
    rf"""
      {_MARGIN}(?P<fence>`{{3,}}+|~{{3,}}+)[ \t]*+(?P<tag>[\w+-]*+)[^`\n]*+$
    | (?<!`)(?P<inline_fence>`{{3,}}+){_PYTHON}(?=[ \t]*+$|[ \t][^`\n]*+```)
    | {_MARGIN}(?P<think>(?i:<think(?:ing)?>))
    | (?:(?<![`'"])|(?<=```)){_THINK_END}
    | {_FINAL}
    | (?<![`'"]){tool_calls.OPENING}
    """,
    re.MULTILINE | re.VERBOSE,
)
_IN_CODE = deferred(
    rf"{_STRING}|#[^\n]*"
    rf"|(?P<fence>`{{3,}}|^[ \t]*+~{{3,}}+(?=[ \t]*$))|(?P<think_end>{_THINK_END})",
    re.MULTILINE | re.DOTALL,
)
_IN_QUOTATION = deferred(r"^[ \t]*+(?P<fence>`{3,}+|~{3,}+)[ \t]*$", re.MULTILINE)
_IN_ENDING = deferred(r"[()]|^[ \t]*+(?:```|~~~)", re.MULTILINE)
_AFTER_ENDING = deferred(rf"{_FINAL}|(?<![`'\"]){_THINK_END}", re.MULTILINE)
_LITERAL_ARGUMENT = deferred(rf"\s*+(?P<literal>(?>{_STRING}))\s*+\)", re.DOTALL)
_LINE_END = deferred(r"[*_`. \t]*+$", re.MULTILINE)
_PYTHON_TAG = deferred(rf"{_PYTHON}\b")
_REASONING_END = deferred(_THINK_END)
_DOES_SOMETHING = (
    ast.Call,
    ast.Assign,
    ast.AugAssign,
    ast.Import,
    ast.ImportFrom,
    ast.FunctionDef,
    ast.Subscript,
)
_ESCAPE = deferred(r"""\\([nt\\'"])""")


class ProseEnding(Struct, frozen=True):
    """A `FINAL(...)` or `FINAL_VAR(...)` that starts a line outside any cell."""

    text: str
    quoted: bool = False
    is_variable: bool = False


class ParsedReply(Struct, frozen=True):
    text: str  # the reply without its reasoning
    cells: tuple[str, ...]
    ending: ProseEnding | None  # the last, if there are several


def parse_reply(reply: str) -> ParsedReply:
    reply = reply.replace("\r\n", "\n")
    spoken: list[str] = []
    cells: list[str] = []
    ending = None
    position = spoken_from = 0
    while mark := _IN_PROSE.search(reply, position):
        position = mark.end()
        if mark["verb"]:
            found, position = _read_ending(reply, position, mark["verb"] == "FINAL_VAR")
            ending = found or ending
        elif mark["call"]:
            code, position = tool_calls.read_call(reply, mark)
            cells += filter(None, [_dedent(code)])
        elif fence := mark["fence"] or mark["inline_fence"]:
            if mark["tag"] and not _PYTHON_TAG.fullmatch(mark["tag"]):
                _, position = _read_block(reply, position, fence, _IN_QUOTATION)
                continue
            code, position = _read_block(reply, position, fence, _IN_CODE)
            if (code := _dedent(code)) and (mark["tag"] != "" or _is_code(code)):
                cells.append(code)
        else:
            if mark["think"]:
                close = _REASONING_END.search(reply, position)
                spoken.append(reply[spoken_from : mark.start()])
                position = close.end() if close else len(reply)
            else:
                # Some chat templates put the opening tag in the prompt: all so far was reasoning.
                spoken, cells, ending = [], [], None
            spoken_from = position
    spoken.append(reply[spoken_from:])
    return ParsedReply("".join(spoken).strip(), tuple(cells), ending)


def _read_block(reply: str, start: int, fence: str, marks: re.Pattern[str]) -> tuple[str, int]:
    """A fenced block's text, and where prose starts again."""
    for mark in marks.finditer(reply, start):
        if mark.lastgroup == "think_end":
            return "", mark.start()
        if mark.lastgroup == "fence" and mark["fence"].lstrip().startswith(fence):
            opens_next_cell = _PYTHON_TAG.match(reply, mark.end())
            return reply[start : mark.start()], mark.start() if opens_next_cell else mark.end()
    return reply[start:], len(reply)


def _is_code(text: str) -> bool:
    """An untagged fence may as well hold a table, or the output that the model expects."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return any(isinstance(node, _DOES_SOMETHING) for node in ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _dedent(code: str) -> str:
    """Goes by the first statement, since the lines of a long string may lie further left."""
    lines = code.rstrip().lstrip("\n").split("\n")
    first = next((line for line in lines if line.lstrip()[:1] not in ("", "#")), "")
    margin = first[: len(first) - len(first.lstrip())]
    return "\n".join(line.removeprefix(margin) for line in lines)


def _read_ending(reply: str, start: int, is_variable: bool) -> tuple[ProseEnding | None, int]:
    """The ending whose bracket opens just before `start`, and where prose starts again."""
    boundary = _AFTER_ENDING.search(reply, start)
    stop = boundary.start() if boundary else len(reply)
    if argument := _LITERAL_ARGUMENT.match(reply, start, stop):
        literal = argument["literal"]
        width = 3 if literal.startswith(literal[0] * 3) else 1
        if len(literal) > width and literal.endswith(literal[:width]):
            text = _ESCAPE.sub(_unescape, literal[width:-width])
            return ProseEnding(text, True, is_variable) if text else None, argument.end()
    close = _closing_bracket(reply, start, stop)
    if close is None or not (text := reply[start:close].strip()):
        return None, start
    if text.strip("`").isidentifier():
        text = text.strip("`")
    quoted = len(text) > 2 and text[0] + text[-1] in ('""', "''") and text.count(text[0]) == 2
    return ProseEnding(text[1:-1] if quoted else text, quoted, is_variable), close + 1


def _unescape(escape: re.Match[str]) -> str:
    return {"n": "\n", "t": "\t"}.get(escape[1], escape[1])


def _closing_bracket(reply: str, start: int, stop: int) -> int | None:
    """Prose need not balance, as in "1) yes :)", so the end of a line counts for more."""
    depth = 0
    last_unmatched = first_at_line_end = None
    for mark in _IN_ENDING.finditer(reply, start, stop):
        at = mark.start()
        if mark[0] == "(":
            depth += reply[at - 1] != ":"
        elif mark[0] == ")":
            ends_line = _LINE_END.match(reply, mark.end(), stop)
            if depth:
                depth -= 1
                if ends_line and first_at_line_end is None:
                    first_at_line_end = at
            elif ends_line and not reply.endswith((":", ";", ":-"), start, at):
                return at
            else:
                last_unmatched = at
        elif last_unmatched is not None:
            break  # a fence after the ending, and not within it
    return first_at_line_end if last_unmatched is None else last_unmatched
