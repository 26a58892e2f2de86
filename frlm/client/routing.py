"""Chooses the built-in program for a question that no single passage can answer. It knows English.

Whatever is not recognised here goes to `qa`.
"""

import re
from collections.abc import Collection
from textwrap import indent
from typing import Any

from frlm.client.inputs import built_in
from frlm_protocol.columns import shared_columns
from frlm_protocol.contexts import Manifest
from frlm_protocol.patterns import deferred
from frlm_protocol.runs import Program

MAX_QUESTION_CHARS = 500
MAX_TRIED_BYTES = 4 * 2**20  # `compute` reads every row many times before it declines

_THEMES = deferred(
    r"(?i)^\W*(?:(?:what|which) are|list|find|name|identify|show me|give me)?(?: ?the)? ?"
    r"(?:(?:main|top|key|major|(?:most )?(?:common|frequent)|recurring) "
    r"(?:themes|topics|subjects|complaints|issues)|themes|topics)"
    r"(?: (?:in|of|across|among) (?:the|these|this|my|our)(?: \w+){1,2}| here)?\W*$"
    r"|^\W*(?:what|which) (?:themes|topics) (?:come up|appear|recur|are (?:there|covered))\b"
    r"|^\W*what (?:do|are) (?:\w+ ){1,2}(?:mostly|usually|mainly) (?:\w+ )?about\W*$"
)
_SUMMARY = deferred(
    r"(?i)^\W*(?:(?:please|now|briefly|(?:can|could|would) you),? )*"
    r"(?:summari[sz]e\b|sum (?:\w+ )?up\W*$|tl;?dr\b|summary\W*$|summary of\b"
    r"|(?:give|write|make|provide|i need|i want)(?: me| us)? an? (?:[\w-]+ ){0,2}"
    r"(?:summary|overview)\b)"
    r"|^\W*what(?: is|'s| are) (?:this|these|the)(?: \w+)? about\W*$"
)
_OF_FILES = deferred(
    r"(?i)^\W*(?:how many|count(?: the)?) (?:of the )?(?:files|documents)"
    r"(?: are there| are about| mention| contain| (?:are )?in th|\W*$)"
    r"|^\W*(?:which|what|list(?: the)?) (?:files|documents)(?: that)? (?:mention|contain the word)"
)
# "How many days does a refund take?" looks up one figure, even in a table.
_OF_TABLE = deferred(
    r"(?i)\bhow many (?!(?:\S+ ){1,3}(?:is|was|does|did|can|could|should|would|will|must|may)\b)"
    r"|\bhow many (?:rows|columns|records)\b|^\W*count\b|\b(?:columns?|headers|headings)\b"
    r"|\b(?:number of|how (?:big|large|long) is th(?:is|e) (?:table|file|sheet|data\w*))\b"
    r"|\b(?:share|percent\w*|proportion|fraction) of\b"
)
# "What is the maximum upload size?" looks up one figure, unless a column has that name.
_OF_COLUMN = deferred(
    r"(?i)\b(?:total|sum|average|mean|median|max(?:imum)?|min(?:imum)?|distinct|different|unique"
    r"|highest|lowest|largest|biggest|smallest|fewest|most|least|per|each|breakdown|correlat\w+"
    r"|link|relation\w*|trend)\b"
)
# A figure to look up, or a yes or no. A list of rows would answer neither.
_NOT_OF_ROWS = deferred(
    r"(?i)\bhow many\b|^\W*(?:is|are|was|were|do|does|did|has|have)\b(?!.*\b(?:there|any)\b)"
)
_COMPLAINTS = deferred(r"(?i)^\W*what (?:do|are) (?:the |our )?\w+ complain\w* (?:about|of)\W*$")
_FIELDS = deferred(
    r"(?i)^\W*(?:please )?(?:(?P<verb>extract|pull out)|list|get|give me|find|what (?:is|are)):? "
    r"(?P<names>.+?)(?: (?:from|of|for|in|on) (?:(?P<each>each|every)|all|the|these|this)"
    r"(?: (?:of|the|these|my))* \w+)?\W*$"
)
_NAME = deferred(r"(?i)(?:the |its |their )?([^\W\d_]+(?:[ _-][^\W\d_]+){0,2})")
# A document has many of these, or they are passages, or the words make a clause.
_NOT_A_FIELD = deferred(
    r"(?i)\b(?:all|any\w*|each|every\w*|clause|passage|sentence|paragraph|section|text|data"
    r"|information|summary|main|key|about|that|wh(?:at|ich|o|ere|en|y)|how|is|are|on|in|from)\b"
    r"|[^su]s$"
)
_MONEY = deferred(r"(?i)\b(?:(?:sub)?total|amount|price|balance)(?: due)?$")

_SAID = {
    "fields": "This names fields, so `--program fields` fills them in for each file.",
    "themes": "This asks for themes, so `--program themes` groups every row or line.",
    "summarize": "This asks about the whole text, so `--program summarize` reads all of it.",
    "compute": "This asks for a figure, so `--program compute` works it out from all of the data.",
}


def program_that_answers(question: str, manifest: Manifest) -> Program:
    """Any but `qa` begins by saying that it was chosen, since a root model may answer instead."""
    documents = manifest.documents
    are_tables = bool(documents) and all(each.table for each in documents)
    tables = shared_columns(documents).values() if are_tables else ()
    name = choose(question, {column for columns in tables for column in columns})
    program = built_in(name)
    if name == "qa":
        is_small = sum(each.size_bytes for each in documents) <= MAX_TRIED_BYTES
        may_list = are_tables and is_small and len(question) <= MAX_QUESTION_CHARS
        return (
            _after_compute(program) if may_list and not _NOT_OF_ROWS.search(question) else program
        )
    opening = f"print({_SAID[name]!r}); "
    if name == "fields":
        schema = schema_named_in(question)
        opening += f"from frlm.env import arguments; arguments['schema'] = {schema!r}; "
    return Program(program.name, opening + program.source)


def _after_compute(qa: Program) -> Program:
    """Only the cells show whether `compute` understands a question. If not, `qa` goes on."""
    attempt = f"try:\n{indent(built_in('compute').source, '    ')}"
    declined = "except SystemExit as stop:\n    if not stop.code:  # FINAL\n        raise\n"
    return Program(qa.name, attempt + declined + qa.source)


def schema_named_in(question: str, *, for_fields: bool = False) -> dict[str, Any] | None:
    """As in "Extract the issuer, date and total". With `for_fields`, the names may stand alone."""
    if len(question) > MAX_QUESTION_CHARS:
        return None
    found = _FIELDS.match(question)
    if not (for_fields or (found and (found["verb"] or found["each"]))):
        return None
    listed = found["names"] if found else question.strip(" .?")
    names = [_NAME.fullmatch(part) for part in re.split(r", (?:and )?|,| and | & ", listed)]
    fields = [name[1] for name in names if name and not _NOT_A_FIELD.search(name[1])]
    if len(fields) < len(names) or (len(fields) == 1 and not (found and found["verb"])):
        return None
    kinds = {name: "number" if _MONEY.search(name) else "string" for name in fields}
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in kinds.items()}}


def choose(question: str, columns: Collection[str]) -> str:
    """There are `columns` only if every file is a table."""
    if _SUMMARY.match(question):
        return "summarize"
    if len(question) > MAX_QUESTION_CHARS:
        return "qa"
    if _THEMES.search(question) or (columns and _COMPLAINTS.match(question)):
        return "themes"
    if not columns and schema_named_in(question):
        return "fields"
    if _OF_FILES.search(question) or (columns and _OF_TABLE.search(question)):
        return "compute"
    names_column = _stems(question) & _stems(" ".join(columns))
    return "compute" if names_column and _OF_COLUMN.search(question) else "qa"


def _stems(text: str) -> set[str]:
    return {re.sub("(?:ies|y|s)$", "", word) for word in re.findall(r"[^\W_]{3,}", text.casefold())}
