"""Applies a spreadsheet's number format to a value, as an English-language Excel would.

A format that this does not cover (fractions, conditions, scaling) gives the plain value.
"""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from openpyxl.utils.escape import unescape

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|AM/PM|General|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)
# These two follow the reader's own locale, so the file does not say which comes first.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_COMMON_DATES = (
    *("yyyy-mm-dd", "dd/mm/yyyy", "mm/dd/yyyy", "dd/mm/yy", "mm/dd/yy", "m/d/yyyy", "dd.mm.yyyy"),
    *("dd.mm.yy", "d-mmm-yy", "d mmm yyyy", "d mmmm yyyy", "mmm d, yyyy", "mmmm d, yyyy"),
)
_FIGURE = re.compile(r'-?([^\d"]*)(\d[\d,]*)(\.\d+)?(%)?([^\d"]*)')
_DATE_FIELDS = {
    "y": "%y",
    "yy": "%y",
    "yyyy": "%Y",
    "m": "%-m",
    "mm": "%m",
    "mmm": "%b",
    "mmmm": "%B",
    "d": "%-d",
    "dd": "%d",
    "ddd": "%a",
    "dddd": "%A",
    "h": "%-H",
    "hh": "%H",
    "s": "%-S",
    "ss": "%S",
    "am/pm": "%p",
}


def shown(value: object, code: str | None) -> str:
    code = code or "General"
    if code in (";;;", ";;") and (code == ";;;" or not isinstance(value, str)):
        return ""  # a format that hides its value
    match value:
        case str():
            return unescape(value)
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, _sections(code)).strip()
        case timedelta():
            total_s = round(value.total_seconds())
            minutes, seconds = divmod(abs(total_s), 60)
            text = "-" * (total_s < 0) + f"{minutes // 60}:{minutes % 60:02}"
            return f"{text}:{seconds:02}" if "s" in code.lower() else text
        case date() | time():
            return value.strftime(_strftime_pattern(code)) or value.isoformat()
    return str(value)


def code_for(value: object, text: str) -> str:
    """A format that shows this value as this text, or else a plain one for its type."""
    if isinstance(value, timedelta):
        return "[h]:mm:ss" if text.count(":") > 1 else "[h]:mm"
    if isinstance(value, datetime):
        clock = ["", " hh:mm", " hh:mm:ss"][min(2, text.count(":"))]
        codes = [code + clock for code in _COMMON_DATES]
        return next((code for code in codes if shown(value, code) == text), codes[0])
    if figure := _FIGURE.fullmatch(text):
        before, whole, fraction, percent, after = figure.groups("")
        digits = "#,##0" if "," in whole else "0" * (len(whole) if whole[0] == "0" else 1)
        code = f'"{before}"{digits}{re.sub("[0-9]", "0", fraction)}{percent}"{after}"'
        code = code.replace('""', "")
        if text != shown(value, "General") and text == shown(value, code):
            return code
    return "General"


@lru_cache(1024)
def _sections(code: str) -> list[list[str]]:
    """The tokens for positive numbers, then those for negative ones and zero if they differ."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency, then its locale
        return token[2:-1].partition("-")[0]
    return {'"': token[1:-1], "\\": token[1:], "_": "", "*": "", "[": ""}.get(token[0], token)


def _number(value: float, sections: list[list[str]]) -> str:
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    if 1e-9 <= abs(value) < 1e-4:  # Python turns to an exponent sooner than Excel does
        plain = f"{Decimal(plain):f}"
    tokens, sign = sections[0], "-" * (value < 0)
    if value < 0 and sections[1:]:
        tokens, sign = sections[1], ""
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    is_conditional = any(token[:2] in ("[<", "[>", "[=") for token in sections[0])
    if not places or is_conditional or {"/", "E", "e"} & {*tokens}:
        return plain
    before, mask, after = (
        tokens[: places[0]],
        tokens[places[0] : places[-1] + 1],
        tokens[places[-1] + 1 :],
    )
    if after[:1] == [","] or before[-1:] == ["."]:
        return plain
    amount = abs(Decimal(plain)) * 100 ** tokens.count("%")
    return sign + "".join([*map(_literal, before), _fill(mask, amount), *map(_literal, after)])


def _fill(mask: list[str], amount: Decimal) -> str:
    point = mask.index(".") if "." in mask else len(mask)
    whole_mask, decimals = mask[:point], [token for token in mask[point:] if token in _DIGITS]
    rounded = _EXACT.quantize(amount, Decimal(10) ** -len(decimals))
    whole, _, fraction = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(whole_mask.count("0"))
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    if "," in whole_mask:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    else:  # from the right, around whatever stands between the digits, as in 000-0000
        digits, filled = list(whole), ""
        for token in reversed(whole_mask):
            filled = (_literal(token) if token not in _DIGITS else "".join(digits[-1:])) + filled
            digits = digits[:-1] if token in _DIGITS else digits
        whole = "".join(digits) + filled
    return f"{whole}.{fraction}" if fraction else whole


@lru_cache(1024)
def _strftime_pattern(code: str) -> str:
    tokens = _sections(_LOCAL_DATES.get(code, code))[0]
    fields = [token.lower() for token in tokens if token.lower() in _DATE_FIELDS]
    kinds = " " + "".join(field[0] for field in fields) + " "
    pattern, at = "", 0
    for token in tokens:
        directive = _DATE_FIELDS.get(token.lower())
        if directive is None:
            if token[0].isalnum():
                return ""
            pattern += _literal(token).replace("%", "%%")
            continue
        at += 1
        # "m" is the minute after an hour or before a second, and otherwise the month.
        if kinds[at] == "m" and (kinds[at - 1] == "h" or kinds[at + 1] == "s"):
            directive = directive.replace("m", "M")
        pattern += directive.replace("H", "I") if "am/pm" in fields else directive
    return pattern
