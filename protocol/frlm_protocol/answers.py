"""Reads a model's text as what was asked for: plain text, one of the labels, or a JSON value.

Reading is lenient about form and strict about meaning: in doubt, there is no answer.
"""

import re

from frlm_protocol.calls import Failure, Kind, Request
from frlm_protocol.patterns import deferred

MAX_LABEL_REPLY_CHARS = 2000
QUOTED_CHARS = 80

_WRAPPING = " \t\r\n*_`\"'\u201c\u201d\u2018\u2019[](){}<>.!"
_LEAD_IN = deferred(r"^(#+ |- )?((final )?(label|answer|category|class)[ *_\"]*: ?)?")
_ENDS_A_CLAUSE = deferred(r"[*_`\"'\u201d\u2019\])]*($|[.,:;!\n]| ?[(\u2013\u2014]| - )")
_NEGATION = deferred(
    r"\b(no|not|non|none|never|neither|nor|nothing|cannot|without|hardly|false|isnt|except"
    r"|(other|rather) than|instead of|far from|anything but|opposite)\b|n['\u2019]t\b"
)
_DOUBT = deferred(
    r"\?|\b(maybe|perhaps|might|could|whether|if|unless|unsure|unclear|unlikely|uncertain|unable"
    r"|doubt|sorry|not sure|or not|(cannot|can['\u2019]t) (tell|say)|n['\u2019]t know)\b"
)
# As labels, these count only at the end of a clause: "no idea" is not "no", nor "a dog" "A".
_EVERYDAY_WORDS = frozenset({"a", "i", "no", "none", "one", "other"})


def check_request(request: Request) -> Failure | None:
    """Why no reply to this request could be accepted, if that is so."""
    if request.labels is not None:
        if request.schema is not None:
            return Failure(Kind.REFUSED, "give labels or a schema, not both")
        if not request.labels or not all(label.strip() for label in request.labels):
            return Failure(Kind.REFUSED, "labels must hold at least one label, and no blank one")
    if request.schema is not None:
        from frlm_protocol import schemas  # jsonschema is slow to import

        return schemas.check_schema(request.schema)
    return None


def read_answer(request: Request, text: str) -> str | Failure:
    """The label as the caller spelled it, the validated value as compact JSON, or the text."""
    if request.schema is not None:
        from frlm_protocol import schemas

        return schemas.read_value(request.schema, text)
    if not request.labels:
        return text
    meant = _labels_meant(request.labels, text.strip())
    if len(meant) == 1:
        return meant.pop()
    return Failure(
        Kind.INVALID,
        f"the reply {_cut(text)!r} is not clearly one of the labels "
        f"{_cut(', '.join(request.labels))!r}",
    )


def _labels_meant(labels: tuple[str, ...], text: str) -> set[str]:
    for exact in (text, text.strip(_WRAPPING)):
        if exact in labels:
            return {exact}
    if len(text) > MAX_LABEL_REPLY_CHARS:
        return set()
    spellings: dict[str, set[str]] = {}
    for label in labels:
        spellings.setdefault(_fold(label), set()).add(label)
    folded = _fold(text)
    bare = _LEAD_IN.sub("", folded.strip(_WRAPPING)).strip(_WRAPPING)
    for whole in (folded, bare):
        if whole in spellings:
            return spellings[whole]
    return spellings.get(_named_in_prose(list(spellings), bare), set())


def _named_in_prose(labels: list[str], prose: str) -> str:
    """The only label that the prose names, if it also affirms it; otherwise the empty string."""
    # Longest first, so that "not spam" is not also a mention of "spam".
    choices = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    mention = re.compile(rf"(?<![\w+-])(?<!\d[.,])({choices})(?![\w+#-]|[.,]\d|['\u2019]\w)")
    found = [
        match
        for match in mention.finditer(prose)
        if match[0] not in _EVERYDAY_WORDS or _ENDS_A_CLAUSE.match(prose, match.end())
    ]
    if len({match[0] for match in found}) != 1:
        return ""
    label = found[0][0]
    rest = mention.sub(lambda match: " " if match[0] == label else match[0], prose)
    if _DOUBT.search(rest):
        return ""
    if not _NEGATION.search(rest):
        return label
    # A verdict may be followed by a reason with a "not" in it, but not by a bare denial.
    verdict_first = found[0].start() == 0 and _ENDS_A_CLAUSE.match(prose, found[0].end())
    denied = len(found) > 1 or _NEGATION.search(" ".join(rest.split()[-2:]))
    denied = denied or _NEGATION.match(rest.lstrip(_WRAPPING + ",:;-"))
    return label if verdict_first and (label == "no" or not denied) else ""


def _fold(text: str) -> str:
    """Drops the differences that change no label: case, spacing and how words are joined."""
    return re.sub(r"[ \t]+|(?<=[^\W\d_])[_-](?=[^\W\d_])", " ", text.strip().casefold())


def _cut(text: str) -> str:
    return text if len(text) <= QUOTED_CHARS else text[:QUOTED_CHARS] + "..."
