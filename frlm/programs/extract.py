"""Reads all of the text, and returns each passage that the query describes, with its place.

A model copies out what it finds, and only words that are in the text are returned. The embedded
model can neither copy nor judge reliably. Its workers have the `relevance` tool, so there the
matches are the sentences that it scores well, best first, and their fields are copied from them.
"""

import re
from bisect import bisect_right
from collections import Counter
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from frlm.env import (
    FINAL,
    Failed,
    Fragment,
    SubQueryError,
    add_gap,
    arguments,
    chunks,
    cite,
    emit,
    llm_extract,
    llm_query,
    llm_query_batched,
    query,
)

OVERLAP_CHARS = 600  # of the next fragment, so that a match on a boundary is seen whole
MIN_SPLIT_CHARS = 200
MAX_LISTED_CHARS = 1_000_000  # later matches are counted and emitted, but not in the answer

RELEVANCE = "tool:relevance"
# The tool's scores run from about -11 to 11. A match has one near the best, and between these.
NEAR_BEST, LOWEST_BAR, HIGHEST_BAR = 6.0, -8.0, -4.0
NEAR_MISS = 1.0

FIND = f"""Find every passage in the text below that matches this request: {query}
Copy each one whole and word for word as its "quote". If there is none, give an empty list."""
REQUOTE = """This quote is not in the text below: {!r}
Copy the passage that it stands for, word for word. If there is none, give an empty quote."""

# Up to a stop, a blank line or a new record. A short heading stays with what follows it.
SENTENCE = re.compile(
    r"(?s)\S(?:.{30,600}?(?:[.?!](?=\s)|\u3002|(?=\n[\n\d\[{])|\Z)|.{0,600}(?=\n)|.{0,600})"
)
NAMES = re.compile(r"(?:[\w-]+:? ){0,4}[\w-]+(?:,(?: [\w-]+){1,4}?)+(?: and(?: [\w-]+){1,7})?\W*")
NUMBER_OR_CHARACTER = re.compile(r"\d+|\S")
QUOTE_MARKS = "['\"\u2018\u2019\u201c\u201d]"


class Span(NamedTuple):
    start: int
    end: int


class Match(NamedTuple):
    span: Span
    fields: dict[str, Any]
    seen_in: Span


def record(**fields: object) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields)}


def passage(span: Span) -> Fragment:
    """That part of `text`, which knows the place where it starts."""
    index = bisect_right(starts, span.start) - 1
    home, words = fragments[index], text[span.start : span.end]
    first = home.lines[0] + home.count("\n", 0, span.start - starts[index])
    lines = first, first + words.rstrip().count("\n")
    return Fragment(words, home.id, home.file, lines, home.page)


def occurrences(parts: list[str], space: str, piece: Span, flags: int = 0) -> list[Span]:
    pattern = space.join(re.sub(QUOTE_MARKS, QUOTE_MARKS, re.escape(part)) for part in parts)
    return [Span(*each.span()) for each in re.compile(pattern, flags).finditer(text, *piece)]


def locate(quote: str, piece: Span, repeat: int = 0) -> Span | None:
    """Only case, spacing and quotation marks may differ. A repeat is the next occurrence."""
    if not quote.strip():
        return None
    found = occurrences(quote.split(), r"\s+", piece)
    if repeat >= len(found):
        loose = occurrences(NUMBER_OR_CHARACTER.findall(quote), r"\s*", piece, re.IGNORECASE)
        found += [span for span in loose if span not in found]
    return found[min(repeat, len(found) - 1)] if found else None


def halves(piece: Span) -> list[Span]:
    middle, overlap = sum(piece) // 2, min(OVERLAP_CHARS, (piece.end - piece.start) // 8)
    return [Span(piece.start, middle + overlap), Span(middle - overlap, piece.end)]


def by_quoting(pieces: list[Span]) -> tuple[list[Match], int]:
    """The matches, and how many more were claimed but are not in the text."""
    item = {**wanted, **record(quote={"type": "string"})}
    item["properties"] |= wanted.get("properties", {})
    item["required"] += [name for name in wanted.get("required", ()) if name != "quote"]
    definitions = {key: item.pop(key) for key in ("$defs", "definitions") if key in item}
    schema = record(matches={"type": "array", "items": item}) | definitions
    matches, doubtful = [], []
    while pieces:
        replies = llm_query_batched([(FIND, passage(piece)) for piece in pieces], schema=schema)
        asked, pieces = pieces, []
        for piece, reply in zip(asked, replies, strict=True):
            if not isinstance(reply, Failed):
                repeats: Counter[str] = Counter()
                for fields in map(dict, reply["matches"]):
                    key, quote = repr(fields), str(fields.pop("quote"))
                    if span := locate(quote, piece, repeats[key]):
                        matches.append(Match(span, fields, piece))
                    else:
                        doubtful.append((quote, fields, piece))
                    repeats[key] += 1
            elif (
                reply.kind in ("cut_short", "too_long")
                and piece.end - piece.start > MIN_SPLIT_CHARS
            ):
                reply.dismiss()
                pieces += halves(piece)
    again = [(REQUOTE.format(quote), passage(piece)) for quote, _, piece in doubtful]
    replies = llm_query_batched(again, schema=record(quote={"type": "string"}))
    unverified = 0
    for (quote, fields, piece), reply in zip(doubtful, replies, strict=True):
        if reply and (span := locate(reply["quote"], piece)):
            matches.append(Match(span, fields, piece))
        else:
            unverified += 1
            if reply and reply["quote"].strip():  # else the model took it back, or the call failed
                seen = passage(piece)
                where = "{}:{}-{}".format(seen.file, *seen.lines)
                add_gap(f"a match in {where}", f"the model's quote is not in the text: {quote!r}")
    return once_each(matches), unverified


def by_scoring(stretches: list[Span]) -> list[Match]:
    found = (each for stretch in stretches for each in SENTENCE.finditer(text, *stretch))
    spans = [Span(each.start(), each.start() + len(each[0].rstrip())) for each in found]
    scores = llm_query_batched([(query, passage(span)) for span in spans], model=RELEVANCE)
    scored = [(float(str(s)), span) for s, span in zip(scores, spans, strict=True) if s]
    scored.sort(key=lambda pair: -pair[0])
    bar = min(max(scored[0][0] - NEAR_BEST, LOWEST_BAR), HIGHEST_BAR) if scored else 0
    best = [pair for pair in scored if pair[0] >= bar]
    if near := [passage(span) for score, span in scored if bar - NEAR_MISS <= score < bar]:
        some = f"{len(near):,} sentence{'s' * (len(near) > 1)}"
        what = "{}, such as {}:{}-{}".format(some, near[0].file, *near[0].lines)
        add_gap(
            what, "the embedded models cannot tell if they match; a larger --model can", len(near)
        )
    details: list[Any] = [{}] * len(best)
    if wanted:
        details = llm_extract([passage(span) for _, span in best], wanted, query)
    return [
        Match(span, {"relevance": score, **values_in(found)}, span)
        for (score, span), found in zip(best, details, strict=True)
    ]


def values_in(found: Any) -> dict[str, Any]:
    return {name: field and field["value"] for name, field in (found or {}).items()}


def asks_only_for_fields() -> bool:
    """As "issuer, date and total" does. That describes no passage, but a whole document."""
    names = [set(re.findall(r"[^\W_]+", name.casefold())) for name in wanted.get("properties", ())]
    asked = set(re.findall(r"[^\W_]+", query.casefold()))
    return sum(bool(name & asked) for name in names) > max(1, len(names) / 2)


def by_document(stretches: list[Span]) -> list[Match]:
    """One match for each, whose quote is the line of its first value."""
    matches = []
    records = llm_extract([passage(stretch) for stretch in stretches], wanted, query)
    for stretch, found in zip(stretches, records, strict=True):
        quotes = [field["quote"] for field in (found or {}).values() if field and field["quote"]]
        if quotes and (span := locate(quotes[0], stretch)):
            matches.append(Match(span, values_in(found), stretch))
    return matches


def once_each(matches: list[Match]) -> list[Match]:
    """In order. What two overlapping pieces both saw, whole or in part, becomes one match."""
    kept: list[Match] = []
    for match in sorted(matches, key=lambda match: (match.span.start, match.seen_in)):
        last = kept[-1] if kept else None
        overlaps = last and match.span.start < last.span.end
        if last and overlaps and (match.seen_in != last.seen_in or match.fields == last.fields):
            kept[-1] = last._replace(span=Span(last.span.start, max(last.span.end, match.span.end)))
        else:
            kept.append(match)
    return kept


def can_score() -> bool:
    """The tool takes only short requests in English."""
    try:
        return bool(llm_query(query, "Any text.", model=RELEVANCE))
    except SubQueryError:
        return False


wanted = arguments["schema"] or {}
if wanted and "properties" not in wanted:
    wanted = record(value=wanted)

# A span is a range of `text`. A stretch is fragments that follow each other in one file.
fragments = chunks()
text = "".join(fragments)
starts = [0, *accumulate(map(len, fragments))]
stretches, pieces = [], []
for _, group in groupby(
    range(len(fragments)), lambda i: i if arguments["sample"] else fragments[i].file
):
    run = list(group)
    end = starts[run[-1] + 1]
    stretches.append(Span(starts[run[0]], end))
    pieces += [Span(starts[i], min(starts[i + 1] + OVERLAP_CHARS, end)) for i in run]

if can_score():
    if not wanted and NAMES.fullmatch(query):
        raise SystemExit(
            "This names fields, and extract finds passages. Ask again with --program fields, or "
            """name them in a --schema, as in '{"properties": {"total": {"type": "number"}}}'"""
        )
    matches, unverified = (by_document if asks_only_for_fields() else by_scoring)(stretches), 0
else:
    matches, unverified = by_quoting(pieces)
listed, listed_chars = [], 0
for match in matches:
    quote = passage(match.span)
    row = {"file": quote.file, "page": quote.page, "lines": quote.lines, "quote": quote.text}
    row |= {f"field_{name}" if name in row else name: value for name, value in match.fields.items()}
    # A spreadsheet would read 3-4 as a date.
    emit({**row, "lines": "{} to {}".format(*quote.lines)})
    listed_chars += len(repr(row))
    if listed_chars <= MAX_LISTED_CHARS:
        cite(quote, quote)
        listed.append(row)
FINAL({"count": len(matches), "unverified": unverified, "matches": listed})
