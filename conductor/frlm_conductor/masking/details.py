"""Finds the details that have a form: addresses, numbers and keys.

A number is a detail if its checksum or its country's numbering plan says so, if it is grouped as
only telephone numbers are, or if the words before it or its column's heading say what it is. Other
numbers stay, since they are what a model is asked to add up and compare.
"""

import csv
import importlib
import ipaddress
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import phonenumbers
from stdnum import iban, luhn

from frlm_conductor.contexts.secrets.finding import find_secrets


class Detail(NamedTuple):
    start: int
    end: int
    kind: str


# The domain may be short of its end, where a text was cut.
_EMAIL = re.compile(
    r"(?<![\w.%+-])[\w.%+-]{1,128}+(?:'[\w.%+-]{1,64}+)?(?:@| ?[\[(]at[\])] ?)"
    r"[^\W\d_][\w-]{0,62}+(?:\.[\w-]{1,63}+){0,8}|(?<![\w.%+-])[\w.%+-]{1,128}+@[\w.-]{1,99}\.[a-z]{2,}"
)
_IPV4 = re.compile(r"(?<![\dvV])(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)")
_IPV6 = re.compile(r"(?i)(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{0,4}(?!\w)")
_IBAN = re.compile(r"(?i)(?<![a-z0-9])[a-z]{2}\d\d(?=((?:[ \n-]?[a-z0-9]){11,30}))")
_CARD = re.compile(
    r"(?<![^\W_])(?<!\d\.)(?=(\d{12,19}(?!\.\d{1,2}\b)|\d{4}(?:[ \n.-]\d{4}){3}(?:[ -]\d{3})??"
    r"|\d{4}[ \n-]\d{6}[ \n-]\d{4,5})(?!\w))"
)
_CARD_STARTS = re.compile(r"[2-6]|1800|81")
_NUMBER = re.compile(
    r"(?<![\d$£€¥])(?:\+ ?)?(?:\(\+?\d{1,5}\) ?)?\d{1,20}+"
    r"(?:(?:[ ./-]| - | ?\(\d{1,5}\)[ -]?)\d{1,20}+){0,8}+(?: ?(?:x|ext\.? ?)\d{1,6})?"
)
_DATE = re.compile(
    r"(?<![\d./-])(?:(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d"
    r"|[0-3]?\d/[0-3]?\d/\d\d|(?:1[5-9]|20)\d\d ?[/-] ?(?:1[5-9]|20)\d\d)(?![./-]?\d)"
    r"|(?<![\d:])[0-2]?\d:[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?(?!\d)"
)
_AMOUNT = re.compile(r"\+?\d+\.\d+|\+?[1-9]\d{0,2}([ .])\d{3}(?:\1\d{3})*(?:\.\d\d?)?")
_PHONE_FORM = re.compile(
    r"(?:\+[^.]*|\+.*\..*\..*|\(\d{2,5}\).*|0(?!\.)\d.{7,}"
    r"|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}(?:\D+\d+)?|\d\d([.-])\d\d(?:\1\d\d){2,3})"
)
_TOKEN = re.compile(r"(?<![\w.-])(?=[A-Za-z._-]{0,12}\d)[A-Za-z0-9]++(?:[./_-][A-Za-z0-9]++){0,5}+")
# Each form, with its module in stdnum. One in ten of all bare numbers would pass a checksum.
_IDENTITIES = {
    r"\d{3}([ -])\d\d\1\d{4}": None,  # the United States' has no checksum
    r"[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]": None,  # nor has Britain's
    r"\d{3}-\d{3}-\d{3}": "ca.sin",
    r"\d{3}\.\d{3}\.\d{3}-\d\d": "br.cpf",
    r"756\.?\d{4}\.?\d{4}\.?\d\d": "ch.ssn",
    r"\d{17}[\dXx]": "cn.ric",
    r"\d{8}-?[A-Z]": "es.dni",
    r"[XYZ]-?\d{7}-?[A-Z]": "es.nie",
    r"\d{6}[-+A]\d{3}[\dA-Y]": "fi.hetu",
    r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d": "fr.nir",
    r"\d{4} \d{4} \d{4}": "in_.aadhaar",
    r"[A-Z]{5}\d{4}[A-Z]": "in_.pan",
    r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]": "it.codicefiscale",
    r"\d{6}-\d{7}": "kr.rrn",
    r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d": "mx.curp",
    r"(?:19|20)?\d{6}[-+]\d{4}": "se.personnummer",
}
_IDENTITY_FORMS = {
    re.compile(rf"(?<![\w-]){form}(?!-?\w)"): module for form, module in _IDENTITIES.items()
}

_CUES = {
    "CARD": r"(?:credit|debit|master)?card|cc|visa|amex",
    "BANK": r"iban|accounts?|acct?|a/c|ifsc|routing|sort[ _]code|bsb|bank|konto\w*",
    "ID": r"ssn|sin|nino?|nhs|itin|tin|ein|bsn|pesel|dni|cpf|aadh?aa?r|(?-i:PAN)|mrn|passport"
    r"|licen[cs]e|social[ _]security|insurance|identi(?:ty|fication)|medicare"
    r"|medical[ _](?:record|file)|id[ _]n(?:umber|o)"
    r"|(?:national|tax|taxpayer|personal|patient|voter)[ _-]?(?:id|number|no)",
    "PHONE": r"\w{0,5}phone|tel|telefon\w*|téléphone|teléfono|mob|mobile|cell|fax|whatsapp|sms"
    r"|call(?:ed|ing)?|dial|ring|te?xt|messages?|answer(?:ing|s)?|reach(?:ed)?|contact|hotline"
    r"|desk|my number",
}
_CUE = re.compile(
    r"(?i)(?<![a-z])(?:"
    + "|".join(f"(?P<{kind}>{words})" for kind, words in _CUES.items())
    + r")(?:number|num|no)?(?![a-z])"
)
# As in the signature of a letter.
_PHONE_AFTER = re.compile(r"(?i)[ (-]{1,3}(?:office|work|home|direct|mobile|cell|fax|phone|tel)\b")
_NAME_FIELD = (
    r"(?:(?:first|last|full|given|family|middle|maiden|patient|employee)[ _-]?|sur|fore)name"
)
_NAMED = re.compile(
    rf"""(?i)(?<![a-z]){_NAME_FIELD}["']? ?[:=] ?["']?(?!null|none|nan)"""
    r"((?-i:[^\W\d_]+(?:['-][^\W\d_]+)*+(?: [A-ZÀ-Þ][^\W\d_]*+\.?(?![ ]?:)){0,3}))"
)
# Between a cue and its number, these say that the number is an amount or a date.
_NOT_ITS_NUMBER = re.compile(
    r"(?i)balance|amount|total|limit|fee|cost|price|sum|count\b(?<!account)|date|time|volume|paid"
    r"|[$£€¥]|usd|eur\b|gbp|[.!?]\s+(?-i:[A-Z])|\n.*\n"
)
# Where frlm shortens a cell's output, it may leave half of a detail on either side.
_CUT = re.compile(r"\n\[\.\.\. [\d,]+ \w+ cut \.\.\.\]\n")
_HALF = re.compile(r"[\w@.+-]*+(?:[ ()-]{1,2}[A-Z]*+\d[\w.+]*+|[ ()-]{1,2}[A-Z]{4}\b)*+")
_HALF_CHARS = 64
_CUE_CHARS = 40
_MAX_HEADING_CHARS = 500
_MIN_CUED_DIGITS = 6
_MIN_CODE_DIGITS = 3  # in one that has letters too
_HEADING = re.compile(
    r"""(?m)^(?:["']?[^\W\d][\w #./'-]{0,40}+"?([,;\t|]) ?){1,200}+[^\n]{0,42}$"""
)


def find_details(text: str) -> list[Detail]:
    """They may overlap. Of two with the same extent, the first has the likelier kind."""
    found = list(chain(_emails(text), _keys(text), _addresses(text), _named(text), _columns(text)))
    found += chain(_halves(text), _aligned_columns(text))
    if re.search(r"\d\D{0,3}\d\D{0,3}\d", text):
        undated = _DATE.sub(lambda match: "\n".ljust(len(match[0]), "_"), text)
        found += chain(_ibans(text), _cards(text), _identities(text), _numbers(undated))
    return found


def _emails(text: str) -> Iterator[Detail]:
    if "@" in text or "at]" in text or "at)" in text:
        yield from (Detail(*match.span(), "EMAIL") for match in _EMAIL.finditer(text))


def _keys(text: str) -> Iterator[Detail]:
    """Files have had their keys blanked, but a question, a program or a tool may bring more."""
    for start, end in find_secrets(text.encode("ascii", errors="replace")):
        if text[start:end].strip("*"):
            yield Detail(start, end, "KEY")


def _addresses(text: str) -> Iterator[Detail]:
    for match in chain(_IPV4.finditer(text), _IPV6.finditer(text)):
        try:
            ipaddress.ip_address(re.sub(r"\b0+(?=\d)", "", match[0]))
        except ValueError:
            continue
        if len(match[0]) > 6 and re.search(r"\d", match[0]):  # `a[::2]` is a slice
            yield Detail(*match.span(), "IP")


def _named(text: str) -> Iterator[Detail]:
    return (Detail(*match.span(1), "NAME") for match in _NAMED.finditer(text))


def _halves(text: str) -> Iterator[Detail]:
    for start, end in (cut.span() for cut in _CUT.finditer(text)):
        if before := _HALF.match(text[max(0, start - _HALF_CHARS) : start][::-1]):
            yield Detail(start - before.end(), start, "TEXT")
        if after := _HALF.match(text, end, end + _HALF_CHARS):
            yield Detail(*after.span(), "TEXT")


def _ibans(text: str) -> Iterator[Detail]:
    for match in _IBAN.finditer(text):
        for end in range(match.end(1), match.start() + 14, -1):
            is_whole = text[end - 1].isalnum() and not text[end : end + 1].isalnum()
            number = text[match.start() : end].replace("\n", "")
            if is_whole and iban.is_valid(number, check_country=False):
                yield Detail(match.start(), end, "BANK")
                break


def _cards(text: str) -> Iterator[Detail]:
    for match in _CARD.finditer(text):
        digits = re.sub(r"\D", "", match[1])
        if _CARD_STARTS.match(digits) and luhn.is_valid(digits):
            yield Detail(*match.span(1), "CARD")


def _identities(text: str) -> Iterator[Detail]:
    for form, module in _IDENTITY_FORMS.items():
        for match in form.finditer(text):
            if not module or importlib.import_module(f"stdnum.{module}").is_valid(match[0]):
                yield Detail(*match.span(), "ID")


def _numbers(text: str) -> Iterator[Detail]:
    for match in chain(_NUMBER.finditer(text), _TOKEN.finditer(text)):
        number, digits = match[0], sum(map(str.isdigit, match[0]))
        if digits < _MIN_CODE_DIGITS or re.fullmatch(r"\d+\.\d\d?", number):
            continue
        cue = _cue_before(text, match.start())
        cue = cue or ("PHONE" if _PHONE_AFTER.match(text, match.end()) else None)
        if match.re is _TOKEN:
            is_code = len(number) >= 8 and not re.search("[a-z]{3}", number)
            if cue and cue != "PHONE" and (is_code or digits >= _MIN_CUED_DIGITS):
                yield Detail(*match.span(), cue)
        elif cue and digits >= _MIN_CUED_DIGITS + (cue == "PHONE"):
            yield Detail(*match.span(), cue)
        elif digits >= 8 and not _AMOUNT.fullmatch(number):
            yield from _phones(match, digits)


def _phones(match: re.Match[str], digits: int) -> Iterator[Detail]:
    if digits <= 19 and _PHONE_FORM.fullmatch(match[0]):
        yield Detail(*match.span(), "PHONE")
    elif digits >= 10 and not re.fullmatch(r"1[0-9]{9}", match[0]):  # that is a time, in seconds
        # It finds them among other numbers too. Those of other countries start with 0 or +.
        for region in ("US", "GB"):
            for phone in phonenumbers.PhoneNumberMatcher(match[0], region):
                yield Detail(match.start() + phone.start, match.start() + phone.end, "PHONE")


def _cue_before(text: str, at: int) -> str | None:
    cues = list(_CUE.finditer(text, max(0, at - _CUE_CHARS - 20), at))
    if not cues or at - (end := cues[-1].end()) > _CUE_CHARS:
        return None
    between = text[end:at]
    # What follows is another field, a table's next row, or a second number.
    if _NOT_ITS_NUMBER.search(between) or re.search(
        r"(?s)[:=].*[,\n|].*[:=]|[,\t|].*\n|\d{4}", between
    ):
        return None
    return cues[-1].lastgroup


def _columns(text: str) -> Iterator[Detail]:
    """The cells under a heading such as `ssn` or `last_name`, in rows that are as wide as it."""
    columns: dict[int, str] = {}
    delimiter, width, at = ",", 0, 0
    for line in text.split("\n"):
        row = line.rstrip("\r")
        if columns and len(cells := _cells(row, delimiter)) == width:
            start = 0
            for index, cell in enumerate(cells):
                start = max(row.find(cell := cell.strip(), start), start)
                if (kind := columns.get(index)) and _fits(kind, cell):
                    yield Detail(at + start, at + start + len(cell), kind)
                start += len(cell)
        elif heading := _HEADING.fullmatch(row.strip("| ")):
            cells = _cells(row, heading[1])
            if kinds := {i: kind for i, cell in enumerate(cells) if (kind := _kind_of(cell))}:
                columns, delimiter, width = kinds, heading[1], len(cells)
        at += len(line) + 1


def _aligned_columns(text: str) -> Iterator[Detail]:
    """The same where spaces line the columns up, as in a printed DataFrame."""
    columns: list[Detail] = []
    at = 0
    for line in text.split("\n"):
        if "  " not in line:
            columns = []
        elif not re.search(r"[\d,]", line) and (found := _headings(line)):
            columns = found
        else:
            for cell in re.finditer(r"\S+", line) if columns else ():
                for start, end, kind in columns:
                    if cell.start() < end and start < cell.end() and _fits(kind, cell[0]):
                        yield Detail(at + cell.start(), at + cell.end(), kind)
        at += len(line) + 1


def _headings(line: str) -> list[Detail]:
    words = re.finditer(r"\S+", line[:_MAX_HEADING_CHARS])
    return [Detail(*word.span(), kind) for word in words if (kind := _kind_of(word[0]))]


def _cells(row: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([row], delimiter=delimiter), [])
    except csv.Error:
        return []


def _kind_of(heading: str) -> str | None:
    if re.fullmatch(rf"(?i)\W*{_NAME_FIELD}\W*", heading):
        return "NAME"
    cue = _CUE.search(heading)
    is_plain = len(heading.split()) <= 3 and not _NOT_ITS_NUMBER.search(heading)
    return cue.lastgroup if cue and is_plain else None


def _fits(kind: str, cell: str) -> bool:
    if kind == "NAME":
        return len(cell) <= 60 and not re.fullmatch(rf"(?i){_NAME_FIELD}", cell)
    is_figure = _DATE.search(cell) or re.fullmatch(r"-?\d+[.,]\d\d?", cell)
    return len(cell) <= 34 and sum(map(str.isdigit, cell)) >= _MIN_CUED_DIGITS and not is_figure
