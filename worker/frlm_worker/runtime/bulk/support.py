"""Whether a quote supports a value: every date, number and name in the value must be in it."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

_ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d).*)?")
_PLAIN_NUMBER = re.compile(r"-?\d+\.\d+|-?[1-9]\d*")  # "007" is a name
# How each month's name starts in English, German, French, Spanish, Italian, Portuguese, Dutch and
# Russian, without accents.
MONTHS = (
    "jan|ene|gen|янв",
    "feb|fev|фев",
    "mar|maa|mrz|мар",
    "apr|avr|abr|апр",
    "may|mai|mag|mei|ма[ия]",
    "jun|juin|giu|июн",
    "jul|juil|lug|июл",
    "aug|aou|ago|авг",
    "sep|set|сен",
    "oct|okt|ott|out|окт",
    "nov|ноя",
    "dec|dez|dic|дек",
)
NUMBER_WORDS = {
    word: number
    for words, numbers in (
        ("zero one two three four five six seven eight nine ten eleven twelve", range(13)),
        ("thirteen fourteen fifteen sixteen seventeen eighteen nineteen", range(13, 20)),
        ("twenty thirty forty fifty sixty seventy eighty ninety", range(20, 100, 10)),
    )
    for word, number in zip(words.split(), numbers, strict=True)
}
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "bn": 9, "billion": 9}


def supports(quote: str, value: object) -> bool:
    """A truth value is the model's reading of the quote, so any quote supports one."""
    if value is None or isinstance(value, bool):
        return True
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return all(supports(quote, part) for part in parts)
    quote, text = folded(quote), folded(str(value))
    if not isinstance(value, str):
        return Decimal(str(value)) in _numbers(quote)
    if date := _ISO_DATE.fullmatch(value.strip()):
        return text in quote or _has_date(quote, *(int(part or 0) for part in date.groups()))
    if _PLAIN_NUMBER.fullmatch(text) and Decimal(text) in _numbers(quote):
        return True
    words = re.findall(r"[^\W\d_]+|\d+", text) or [text]
    # Not part of a longer word or number. Chinese and Japanese have no spaces to go by.
    before = r"(?<!\d)(?<!\d[.,])" if text[:1].isdigit() else r"(?<![a-z\u0430-\u044f])"
    after = r"(?![.,]?\d)" if text[-1:].isdigit() else r"(?![a-z\u0430-\u044f])"
    pattern = re.sub(r"(?<=\d)\0(?=\d)", r"[\\W_]+", "\0".join(map(re.escape, words)))
    return bool(re.search(before + pattern.replace("\0", r"[\W_]*") + after, quote))


def folded(text: str) -> str:
    """Without letter case, accents or differences of spacing."""
    parts = unicodedata.normalize("NFKD", text.casefold())
    return " ".join("".join(each for each in parts if not unicodedata.combining(each)).split())


def _numbers(quote: str) -> Iterator[Decimal]:
    """Each that can be meant: 1,234 is over a thousand in English, and just over 1 in German."""
    for point, separators in ((r"\.", ",' \u2019"), (",", ".' \u2019"), (r"\.", ","), (",", ".")):
        whole = rf"\d{{1,3}}(?:[{separators}]\d{{3}})+|\d\d?(?:,\d\d)+,\d{{3}}|\d+"
        pattern = rf"(?<!\d)(?<!\d[.,])({whole})(?:{point}(\d+))?(?![.,]?\d)"
        for match in re.finditer(pattern, quote):
            number = Decimal(re.sub(r"\D", "", match[1]) + "." + (match[2] or "0"))
            before, after = quote[: match.start()], quote[match.end() :]
            signs = [1]
            if re.search(r"[-\u2212(]\W?\w{0,3} ?$", before) or after.startswith(("-", " cr")):
                signs.append(-1)
            unit = re.match(r" ?(%|[a-z]*)", after)
            scale = -2 if unit and unit[1] == "%" else _SCALES.get(unit[1] if unit else "", 0)
            yield from (sign * number.scaleb(power) for sign in signs for power in {0, scale})
    for words in re.findall(r"(?:[a-z]+ty[- ])?[a-z]+", quote):
        known = [NUMBER_WORDS[word] for word in re.split("[- ]", words) if word in NUMBER_WORDS]
        if known:
            yield Decimal(sum(known))


def _has_date(quote: str, year: int, month: int, day: int, hour: int, minute: int) -> bool:
    if not 1 <= month <= 12:
        return False
    y, d = rf"(?:{year}|{year % 100:02})", rf"0?{day}"
    m = rf"(?:0?{month}|(?<![a-z])(?:{MONTHS[month - 1]})\w*?)"
    gap = r"(?:\D{1,12}?|(?<=\D)|(?=\D))"
    forms = (gap.join(parts) for parts in ((d, m, y), (m, d, y), (str(year), m, d)))
    written = rf"(?<!\d)(?:{'|'.join(forms)}|{year}{month:02}{day:02})(?!\d)"
    time = rf"(?<!\d)0?(?:{hour}|{hour % 12 or 12})[:.h]{minute:02}"
    return bool(re.search(written, quote) and (not (hour or minute) or re.search(time, quote)))
