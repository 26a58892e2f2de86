"""Chooses the built-in program for a question that no single passage can answer. It knows English.

Whatever is not recognised here goes to `qa`.
"""

import re
from collections.abc import Collection

from frlm.client.inputs import built_in
from frlm_protocol.columns import shared_columns
from frlm_protocol.contexts import Manifest
from frlm_protocol.patterns import deferred
from frlm_protocol.runs import Program

MAX_QUESTION_CHARS = 500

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

_SAID = {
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
        return program
    return Program(program.name, f"print({_SAID[name]!r}); {program.source}")


def choose(question: str, columns: Collection[str]) -> str:
    """There are `columns` only if every file is a table."""
    if _SUMMARY.match(question):
        return "summarize"
    if len(question) > MAX_QUESTION_CHARS:
        return "qa"
    if _THEMES.search(question):
        return "themes"
    if _OF_FILES.search(question) or (columns and _OF_TABLE.search(question)):
        return "compute"
    names_column = _stems(question) & _stems(" ".join(columns))
    return "compute" if names_column and _OF_COLUMN.search(question) else "qa"


def _stems(text: str) -> set[str]:
    return {re.sub("(?:ies|y|s)$", "", word) for word in re.findall(r"[^\W_]{3,}", text.casefold())}
