"""Decides when a question is first tried without the pictures that lie loose in a folder.

OCR takes seconds for each picture. A lookup that the other files answer does not need them, but a
list, a count or a program does.
"""

from frlm.client.inputs import built_in
from frlm.client.routing import choose
from frlm.result import Result
from frlm_conductor.contexts import ocr
from frlm_protocol.patterns import deferred
from frlm_protocol.runs import Options, Program

# In doubt a question counts as one of these, which costs only time.
_MAY_WANT_MANY = deferred(
    r"(?i)\b(?:all|any|every\w*|each|list|enumerate|count|total|sum|average|most|least|\w{3,}est"
    r"|how many(?! (?:\S+ ){1,3}(?:is|was|do|does|did|can|must|will)\b)"
    r"|(?:which|what|who) (?:are|were|of)"
    r"|(?:which|what|find|name|show|give)(?: (?!(?:is|was|does|did|has)\b)\S+){0,2}"
    r" (?!(?:is|was|does|has)\b)\w+s)\b"
)


def is_lookup(query: str, program: Program | None, options: Options) -> bool:
    """Not under a limit of the user's, since a second run would have all of it again."""
    is_qa = program == built_in("qa") or not (program or options.root or choose(query, ()) != "qa")
    limits = ("max_cost", "max_total_tokens", "max_provider_cost", "max_calls", "timeout")
    is_limited = any(getattr(options, name) != getattr(Options(), name) for name in limits)
    return is_qa and not is_limited and not _MAY_WANT_MANY.search(query)


def lacks_pictures(result: Result) -> bool:
    """Whether it found no answer, while pictures that could be read were left out."""
    has_skipped = any(skip.why == ocr.PICTURE for skip in result.skipped) and ocr.is_installed()
    return has_skipped and result.answer is None and result.status in ("complete", "partial")
