"""Turns an ending written as prose into a cell, so that a run ends only in its runtime."""

import json
import re

from frlm_conductor.root.replies import ProseEnding
from frlm_protocol.calls import Failure

# Predefined names that are also words: `FINAL(files)` means the word, unless a cell assigned it.
_API_WORDS = frozenset(
    {"chunks", "cite", "context", "emit", "files", "grep", "query", "reduce", "rows", "submit"}
    | {"verify", "Failed"}
)
_ASSIGNMENT = re.compile(r"^(?:(\w++)=|[ \t]*+(\w++) =)(?!=)", re.MULTILINE)


def assigned_names(code: str) -> set[str]:
    """The names that a cell plainly means to assign, whether or not it runs or even parses."""
    return {tight or spaced for tight, spaced in _ASSIGNMENT.findall(code)}


def ending_cell(ending: ProseEnding, assigned: set[str], schema: str | None) -> str:
    """The cell that gives this ending: a variable, else JSON that fits the schema, else text."""
    value: object = ending.text
    if schema and not ending.quoted and isinstance(fit := read_value(schema, ending.text), str):
        value = json.loads(fit)
    as_variable, as_text = f"FINAL_VAR({ending.text!r})", f"FINAL({value!r})"
    is_name = ending.text.isidentifier() and not ending.quoted
    # If the assignment failed, an error is better than the variable's name as the answer.
    if ending.is_variable or (is_name and (ending.text in assigned or ending.text == "answer")):
        return as_variable
    if is_name and ending.text not in _API_WORDS:
        return f"if {ending.text!r} in globals():\n    {as_variable}\nelse:\n    {as_text}"
    return as_text


def read_value(schema: str, text: str) -> str | Failure:
    from frlm_protocol import schemas  # jsonschema is slow to import

    return schemas.read_value(schema, text, checks_dates=True)
