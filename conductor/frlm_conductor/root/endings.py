"""Turns an ending written as prose into a cell, so that a run ends only in its runtime."""

import re

from frlm_conductor.root.replies import ProseEnding

# Predefined names that are also words: `FINAL(files)` means the word, unless a cell assigned it.
_API_WORDS = frozenset(
    {"chunks", "cite", "context", "emit", "files", "grep", "query", "reduce", "rows", "submit"}
    | {"verify", "Failed"}
)
_ASSIGNMENT = re.compile(r"^(?:(\w++)=|[ \t]*+(\w++) =)(?!=)", re.MULTILINE)


def assigned_names(code: str) -> set[str]:
    """The names that a cell plainly means to assign, whether or not it runs or even parses."""
    return {tight or spaced for tight, spaced in _ASSIGNMENT.findall(code)}


def ending_cell(ending: ProseEnding, assigned: set[str], *, accept_text: bool) -> str | None:
    """The cell that gives this ending. Without `accept_text`, only a variable ends the run."""
    as_variable, as_text = f"FINAL_VAR({ending.text!r})", f"FINAL({ending.text!r})"
    is_name = ending.text.isidentifier() and not ending.quoted
    # If the assignment failed, an error is better than the variable's name as the answer.
    if ending.is_variable or (is_name and (ending.text in assigned or ending.text == "answer")):
        return as_variable
    if is_name and ending.text not in _API_WORDS:
        if_defined = f"if {ending.text!r} in globals():\n    {as_variable}"
        return f"{if_defined}\nelse:\n    {as_text}" if accept_text else if_defined
    return as_text if accept_text else None
