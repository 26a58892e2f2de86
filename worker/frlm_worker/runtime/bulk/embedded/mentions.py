"""Finds the dates, numbers and company names of a text, and the heading that each stands under."""

import datetime
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from frlm_worker.runtime.bulk.support import MONTHS, NUMBER_WORDS, folded

MAX_HEADING_CHARS = 80

_WORD = r"[^\W\d_]{3,12}"
_DAY = r"\d\d?(?:st|nd|rd|th|er)?"
_DATE = re.compile(
    rf"(?i)(?<![\w/.])(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{{4}}|\d\d)"
    rf"|{_DAY}[-/. ]{{0,2}}(?:(?:day )?of |de )?{_WORD}[-/., ]{{0,3}}(?:de )?"
    rf"(?:\d{{4}}|\d\d)|{_WORD}\.? {_DAY}[, ]{{1,3}}\d{{4}}"
    r"|\d{4}年\d\d?月\d\d?日)(?!\d|[.,]\d)"
)
# The endings that follow the start of a month's name, so that "3 markets 20" is no date.
_MONTH_ENDING = (
    r"|t?e?m?b(?:er|re|ro)|tiembre|iembre|r?uar[iy]?|[vr]ier|n?aio|r?aio|r?ero|ereiro|eiro|o"
    r"|ch|z|s|zo|co|rt|ile?|l|gio|[eiy]|io|ho|gno|let|lio|ust(?:us)?|t|sto|o?b(?:er|re)|ub(?:re|ro)"
    r"|[а-я]+"  # noqa: RUF001
)
_NUMBER = re.compile(
    r"(?<![\d.,/])(?<![^\W\d]\d)(?<!\w-)(?:(?<![\w)])-)?"
    r"(?:\d{1,3}(?:([,.'\u2019\u00a0\u202f]| (?=\d{3}(?: \d{3})*,\d\d\b))\d{3})(?:\1\d{3})*"
    r"|\d\d?(?:,\d\d)+,\d{3}|\d+)(?:[.,]\d+)?(?![\d/]|[-.,:]\d)"
    rf"|(?i:\b(?:(?:[a-z]{{3,5}}ty)[- ])?(?:{'|'.join(NUMBER_WORDS)})\b)"
)
_LEGAL_FORM = re.compile(
    r"(?<=[\w.,)] )(?:(?i:(?:pvt|pty|pte|sdn|co)\.? ?)?"
    r"(?i:inc|llc|llp|ltd|limited|plc|corp|corporation|gmbh|bhd|sarl|s\.?r\.?l|s\.p\.a|sp\. z o\.o)"
    r"|(?:AG|SAS|KG|AB|Oy|S/B|B\.?V|N\.?V|S\.?A))(?![\w-])\.?"
)
_NAME_BEFORE = re.compile(r"(?:(?:(?:[^\W_a-z]|[a-z]-?[A-Z]|[(&])[^\s|:;]*|of|de|van) ){1,7}$")
_NUMERIC_DATE = re.compile(r"\b(\d\d?)[-/.](\d\d?)[-/.]\d\d")


class Span(NamedTuple):
    start: int
    end: int


def dates(text: str) -> Iterator[Span]:
    at = 0
    while found := _DATE.search(text, at):
        is_date = bool(_readings(found[0]))
        at = found.end() if is_date else found.start() + 1
        if is_date:
            yield Span(*found.span())


def days(written: str, text: str) -> list[str]:
    """In ISO form. Two, if neither it nor the text's other dates show whether the day is first."""
    if len(readings := _readings(written)) == 2:
        pairs = [tuple(map(int, pair)) for pair in _NUMERIC_DATE.findall(text)]
        shown = [any(12 < pair[side] <= 31 for pair in pairs) for side in (0, 1)]
        if "." in written or shown == [True, False]:
            return readings[:1]
        if shown == [False, True]:
            return readings[1:]
    return readings


def _readings(written: str) -> list[str]:
    numbers, months = re.findall(r"\d+", written), []
    if len(numbers) == 2:
        for word in re.findall(_WORD, folded(written)):
            starts = enumerate(MONTHS, 1)
            months += [n for n, s in starts if re.fullmatch(f"(?:{s})(?:{_MONTH_ENDING})", word)]
        orders = [(numbers[1], str(month), numbers[0]) for month in months[:1]]
    elif len(numbers[0]) == 4:
        orders = [(numbers[0], numbers[1], numbers[2])]
    else:
        orders = [(numbers[2], numbers[1], numbers[0]), (numbers[2], numbers[0], numbers[1])]
    found = []
    for year, month, day in orders:
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX has it
        try:
            found.append(datetime.date(century + int(year), int(month), int(day)).isoformat())
        except ValueError:
            continue
    return list(dict.fromkeys(found))


def numbers(text: str) -> Iterator[Span]:
    """Those that are no part of a date."""
    in_dates = {at for span in dates(text) for at in range(*span)}
    return (Span(*each.span()) for each in _NUMBER.finditer(text) if each.start() not in in_dates)


def number(written: str, text: str) -> Decimal:
    """The text's other amounts show whether the comma of 1,234 marks the decimals."""
    if written[-1].isalpha():
        return Decimal(sum(NUMBER_WORDS.get(w, 0) for w in re.split("[- ]", written.casefold())))
    marks = re.findall("[.,]", written)
    point = marks[-1] if marks and marks.count(marks[-1]) == 1 else ""
    if len(marks) == 1 and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", written):
        commas, stops = (len(re.findall(rf"\d{m}\d\d(?![.,]?\d)", text)) for m in (",", r"\."))
        point = "," if commas > stops else "."
    return Decimal(re.sub(rf"[^\d{point}-]", "", written).replace(",", "."))


def companies(text: str) -> Iterator[Span]:
    """Names that end in a legal form, such as Ltd."""
    for form in _LEGAL_FORM.finditer(text):
        start = max(0, form.start() - MAX_HEADING_CHARS)
        if name := _NAME_BEFORE.search(text, start, form.start()):
            first = name.start()
            if text[first - 1 : first].isalnum() or text.startswith(("of ", "de "), first):
                first = text.index(" ", first) + 1
            if first < form.start():
                yield Span(first, form.end())


def line_of(text: str, span: Span, reach: int) -> Span:
    """No more than `reach` characters to either side."""
    least, most = max(0, span.start - reach), min(len(text), span.end + reach)
    start, end = text.rfind("\n", least, span.start) + 1, text.find("\n", span.end, most)
    return Span(start or least, most if end < 0 else end)


def heading(text: str, span: Span) -> str:
    """The nearest words before it on its line. If there are none, the cell or line above it."""
    start = line_of(text, span, 10 * MAX_HEADING_CHARS).start
    before = text[start : span.start]
    cells = re.split(r"\||(?<=[a-z]{2}[.;]) (?=[A-Z][a-z])", before)
    if worded := [c for c in cells if re.search(r"(?<!\w)(?![A-Z]{3}\W*$)[^\W\d]{3,}(?!\w)", c)]:
        return worded[-1][-MAX_HEADING_CHARS:]
    if not start:
        return before
    above = text[slice(*line_of(text, Span(start - 1, start - 1), 10 * MAX_HEADING_CHARS))]
    column, cells = before.count("|"), above.split("|")
    return f"{cells[column][-MAX_HEADING_CHARS:] if column < len(cells) else ''} {before[-8:]}"
