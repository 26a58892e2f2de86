"""The checks that need neither a model nor a second answer: a hash, and quotes."""

import hashlib
import json
from collections.abc import Callable, Iterator

from frlm_protocol.agreement import UNREADABLE, spaced
from frlm_protocol.calls import Request
from frlm_protocol.checks import Policy
from frlm_protocol.quotes import QuotedText

MAX_QUOTES = 1000
SHOWN_CHARS = 80

_QUOTE_MARKS = "\"'`\u201c\u201d\u2018\u2019\u00ab\u00bb\u201e\u300c\u300d "


def check_objectively(request: Request, policy: Policy, answer: str) -> str | None:
    """Why the answer fails the policy's hash or quote, if it does."""
    if policy.sha256 is not None:
        digest = hashlib.sha256(answer.encode(errors="surrogatepass")).hexdigest()
        if digest != policy.sha256:
            return f"its SHA-256 is {digest}, not {policy.sha256}"
    return None if policy.quote is False else _check_quotes(request, policy.quote, answer)


def _check_quotes(request: Request, field: bool | str, answer: str) -> str | None:
    value: object = answer
    try:
        if isinstance(field, str) or request.schema is not None:
            value = json.loads(answer)
        quotes = list(_fields(value, field) if isinstance(field, str) else _items(value))
    except UNREADABLE:
        return "it is not a JSON value, so it holds no quote"
    # An answer may rightly hold no such field, as in an empty list. But a misspelt name must show.
    if not quotes and isinstance(field, str) and not _names(request.schema, field):
        return f"it has no field {field[:SHOWN_CHARS]!r} with a quote"
    if len(quotes) > MAX_QUOTES:
        return f"it has {len(quotes):,} quotes, over the limit of {MAX_QUOTES:,}"
    where = "prompt" if request.fragment is None else "fragment"
    respell = _respeller(request)
    for quote in quotes:
        if not isinstance(quote, str):
            return f"the quote {quote!r:.{SHOWN_CHARS}} is not text"
        if not (bare := spaced(quote).strip(_QUOTE_MARKS)):
            return "a quote is empty"
        if respell(quote) is None:
            return f"the quote {bare[:SHOWN_CHARS]!r} is not in the {where}"
    return None


def as_in_text(request: Request, field: bool | str, answer: object) -> object:
    """The value of an answer that has passed, with each of its quotes in the text's spelling."""
    respell = _respeller(request)

    def visit(value: object, is_quote: bool) -> object:
        if isinstance(value, dict):
            return {name: visit(each, name == field) for name, each in value.items()}
        if isinstance(value, list):
            return [visit(each, is_quote) for each in value]
        return respell(value) or value if is_quote and isinstance(value, str) else value

    return visit(answer, field is True)


def _respeller(request: Request) -> Callable[[str], str | None]:
    """Gives a quote as the text has it, or None. One that only breaks its lines elsewhere stays."""
    text = request.prompt if request.fragment is None else request.fragment
    single_spaced, searched = spaced(text), QuotedText(text)

    def respell(quote: str) -> str | None:
        bare = spaced(quote).strip(_QUOTE_MARKS)
        if bare in single_spaced:
            return quote
        span = searched.find(bare)
        return text[slice(*span)] if span else None

    return respell


def _names(schema: str | None, field: str) -> bool:
    spellings = (json.dumps(field), json.dumps(field, ensure_ascii=False))
    return any(spelling in (schema or "") for spelling in spellings)


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) and value else [value]


def _fields(value: object, name: str) -> Iterator[object]:
    if isinstance(value, dict):
        if name in value:
            yield from _items(value[name])
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _fields(each, name)
