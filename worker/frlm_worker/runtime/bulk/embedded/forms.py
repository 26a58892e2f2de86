"""Finds a field's value by the layout of a form, an invoice or a letter. No model is asked.

A field and a heading are compared as sets of ideas, so that `due_date` finds "Fällig am".
"""

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import Any, Literal

from frlm_worker.runtime.bulk.embedded import mentions
from frlm_worker.runtime.bulk.embedded.mentions import Span
from frlm_worker.runtime.bulk.support import folded

Kind = Literal["date", "amount", "number", "text"]

HEAD_LINES = 8  # a letterhead is among these
MAX_VALUE_CHARS = 120

_TAX = r"\b(?:tax|vat|gst|mwst|ust|tva|btw|iva)\b"
# In English, German, French, Dutch, Spanish and Italian, without accents. Each is tried on a
# heading in turn, and takes its words out of it.
_IDEAS = {
    "including": rf"(?:{_TAX} )?\bin[ck]l\w*(?:\W+(?:of )?{_TAX})?|\bttc\b|brutto|\bgross\b"
    r"|\b(?:with|after) \w+",
    "subtotal": r"sub\W?tota\w*|zwischensumme|sous\W?total|\bex[ck]l\w*(?: \w+)?|\bht\b|netto\w*"
    r"|before tax|imponibile",
    "net": r"\bnet\b",  # of tax in some countries, and of discounts in others
    "payable": r"(?:amount|balance|total) due|payable|\bto pay|a payer|te betalen|zu zahlen|a pagar"
    r"|\bgrand\b|\bnett\b|\bround\w*|\bfinal\b",
    "total": r"\btota+le?\b|totaal\w*|gesamt\w*|summe|\bsomme\b|(?<=\w)betrag",
    "amount": r"\bamount|\bamt\b|betrag|montant|bedrag|\bimport[eo]\b|\bsum\b",
    "tax": rf"{_TAX}|steuer",
    "due": r"\bdue\b|fallig\w*|zahlungsziel|echeance|limite|verval|vencimiento|scadenza|pay by",
    "date": r"\bdated?\b|datum|\bfecha\b|\bdata\b",
    "customer": r"(?:bill|sold|invoice|billed|ship) to|billing address|factuuradres"
    r"|rechnungsadresse|customer|client|buyer|recipient|addressee|kunden?|klant|\battn\b",
    "invoice": r"invoice|\binv\b|rechnungs?|fa[ck]t?tuu?r[ae]?|receipt|\bissued?\b",
    "order": r"\border|bestell\w*?|commande|pedido|\bpo\b",
    "delivery": r"deliver\w*|\bship\w*|liefer(?!ant)|livraison",
    "period": r"period\w*|zeitraum|\bexpir\w*|\bvalid\b|\buntil\b|\bbirth\w*",
    "count": r"\b(?:qty|quantity|items?|points?|menge|aantal)\b",
    "discount": r"discount|\bdisc\b|saving\w*|rabatt|remise|korting|adjustment|\badj\b",
    "tendered": r"\bcash\b|\bchange\b|tender\w*",
    "number": r"\bnumber\b|\bno\b|\bnum\b|nr\b|nummer|numero|\bn°|#|\bid\b",
    "issuer": r"issuer|vendor|supplier|seller|merchant|sold by|bill from|provider|lieferant|sender",
}
# A heading that has one of these is about something else, unless the field has it too.
_OTHER = {
    "date": {"due", "order", "delivery", "period"},
    "amount": {"subtotal", "tax", "count", "discount", "tendered", "number", "delivery"},
    "number": set[str](),
    "text": {"date", "number", "tax", "address", "email", "phone"},
}
_FILLER = {"the", "of", "a", "an", "s", "name", "value"}
_MONEY = {"total", "amount", "payable", "subtotal", "tax", "price", "cost", "fee", "balance"}
_PAID = {"paid", "deposit", "prepaid", "prepayment", "received", "anzahlung", "acompte"}
_DATED = {"date", "invoice", "made", "signed", "entered"}
_SALUTATION = re.compile(r"(?m)^Dear (?!Sir|Madam|Customer)([A-Z][^\n,:]{1,60})[,:]?$")
_ISSUERS = ({"issuer"}, {"company"}, {"store"}, {"shop"}, {"invoice", "issuer"})
_TITLE = re.compile(
    r"(?i)\W*\b(?:(?:simplified|tax|retail|sales) )*(?:invoice|receipt|rechnung|factu+re?)\W*$"
)
_CELL = re.compile(r"[^|\n]+")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+")
_IBAN = re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?\d{1,3})?\b")


@lru_cache(4096)
def ideas(heading: str) -> frozenset[str]:
    """The ideas that it names, and its other words."""
    rest, found = folded(heading), set()
    for idea, pattern in _IDEAS.items():
        rest, count = re.subn(pattern, " ", rest)
        found |= {idea} if count else set()
    words = {re.sub(r"(?<=\w\w\w)s$", "", word) for word in re.findall(r"[^\W\d_]+", rest)}
    return frozenset(found | words - _FILLER)


class Field:
    def __init__(self, name: str, schema: dict[str, Any]) -> None:
        self.words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]", " ", name).lower().split())
        self.ideas = ideas(self.words)
        listed = schema.get("type", [])
        self.types = {*([listed] if isinstance(listed, str) else listed)} - {"null"}
        self.is_number = bool(self.types & {"number", "integer"})
        self.kind: Kind = "number" if self.is_number else "text"
        if not self.is_number and ("date" in self.ideas or schema.get("format") == "date"):
            self.kind = "date"
        elif self.ideas & _MONEY and not self.ideas & {"number", "rate", "count"}:
            is_amount = self.is_number or self.ideas <= _MONEY | {"invoice", "including"}
            self.kind = "amount" if is_amount else self.kind


class Form:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def dates(self) -> list[Span]:
        return list(mentions.dates(self.text))

    @cached_property
    def numbers(self) -> list[Span]:
        return list(mentions.numbers(self.text))

    @cached_property
    def has_prose(self) -> bool:
        return bool(re.search(r"(?:[a-z]+,? ){4}[^|\n]{0,200}\.", self.text))

    @cached_property
    def is_prose(self) -> bool:
        lengths = [len(cell.split()) for cell in _CELL.findall(self.text)]
        return 3 * sum(length for length in lengths if length >= 10) > 2 * sum(lengths)

    def find(self, field: Field) -> Span | None:
        if field.kind == "date":
            return self._date(field)
        if field.kind == "amount":
            return self._amount(field)
        if field.kind == "number":
            return next((s for s in self.numbers if self._is_heading(field, self._over(s))), None)
        if "email" in field.ideas and field.ideas <= {"email", "address"}:
            found = {each[0]: Span(*each.span()) for each in _EMAIL.finditer(self.text)}
            if len(found) == 1:
                return found.popitem()[1]
        span = self._defined(field) or self._headed(field)
        if not span and field.ideas == {"customer"} and (dear := _SALUTATION.search(self.text)):
            return Span(*dear.span(1))
        return span or (self._issuer() if field.ideas in _ISSUERS else None)

    def _over(self, span: Span) -> frozenset[str]:
        return ideas(mentions.heading(self.text, span))

    def _is_heading(self, field: Field, heading: frozenset[str]) -> bool:
        more = heading - field.ideas
        others = _OTHER[field.kind] | {"customer", "order"}
        return bool(field.ideas) and field.ideas <= heading and len(more) < 2 and not more & others

    def _date(self, field: Field) -> Span | None:
        """A document's own date is the first that has the best heading, or none."""
        wanted, is_own = field.ideas - {"date"}, field.ideas <= {"date", "invoice", "letter"}
        scores = {}
        for span in self.dates:
            heading = self._over(span)
            if is_own and not heading & _OTHER["date"]:
                if len(heading) < 2 or not self.is_prose or heading & _DATED:
                    scores[span] = len(heading & {"date", "invoice"})
            elif not is_own and wanted <= heading and len(heading - field.ideas) < 3:
                scores[span] = 1
        return max(scores, key=scores.__getitem__, default=None)

    def _amount(self, field: Field) -> Span | None:
        """Of those with the best heading, the last: a total comes after what it adds up."""
        is_total = field.ideas <= {"total", "amount", "payable", "invoice", "including"}
        wanted = field.ideas - {"amount", "total", "invoice"} or field.ideas
        scores = {}
        for span in reversed(self.numbers):
            written, heading = self.text[slice(*span)], self._over(span)
            around = self.text[max(0, span.start - 5) : span.end + 5]
            is_money = bool(re.search(r"[.,]\d\d$", written) or re.search("[$€£¥₹]", around))
            if written[-1].isalpha() or re.match(" ?%", self.text[span.end : span.end + 2]):
                continue
            if heading & _OTHER["amount"] - field.ideas or len(heading) > 6:
                continue
            if is_total and heading & {"total", "payable", "amount"}:
                weights = {"total": 2, "payable": 2, "including": 1, "net": -1}
                score = sum(weight for idea, weight in weights.items() if idea in heading)
                scores[span] = bool(mentions.number(written, "")), is_money, score
            elif not is_total and is_money and wanted <= heading and len(heading - field.ideas) < 3:
                scores[span] = True, True, 0
        if is_total and (paid := self._payment(scores)):
            # The total comes before a payment, and what is left to pay comes after it.
            if "payable" in field.ideas:
                scores = {span: score for span, score in scores.items() if span > paid}
            elif "total" in field.ideas:
                scores = {span: score for span, score in scores.items() if span < paid}
        return max(scores, key=scores.__getitem__, default=None)

    def _payment(self, amounts: Collection[Span]) -> Span | None:
        """A sum already paid, between a total and a balance."""
        totals = [span for span in amounts if "total" in self._over(span)]
        balances = [span for span in amounts if "payable" in self._over(span)]
        if not (totals and balances):
            return None
        first, last = min(totals), max(balances)
        return next((s for s in self.numbers if first < s < last and self._over(s) & _PAID), None)

    def _defined(self, field: Field) -> Span | None:
        """As a contract has it: Acme Ltd, of 1 High Street (the "Supplier")."""
        name = re.escape(field.words.removesuffix(" name"))
        term = re.search(rf"(?i)\((?:[a-z]+ ){{0,4}}[\"“'‘]?{name}[\"”'’]?\)", self.text)  # noqa: RUF001
        if not term:
            return None
        start = max(self.text.rfind('")', 0, term.start()), self.text.rfind("”)", 0, term.start()))
        start = max(start, term.start() - 2 * MAX_VALUE_CHARS, 0)
        names = list(mentions.companies(self.text[start : term.start()]))
        return Span(start + names[0].start, start + names[0].end) if len(names) == 1 else None

    def _headed(self, field: Field) -> Span | None:
        """What follows "Heading:", or is in the cell beside or under the heading."""
        text = self.text
        for cell in _CELL.finditer(text):
            head, colon, rest = cell[0].partition(":")
            if not colon and field.ideas & {"number", "iban"}:  # as in "Invoice no. 17"
                head, rest = re.split(r"(?=(?<![^\s#°])[^\s#°]{0,20}\d)|$", head, maxsplit=1)
                if re.fullmatch(r"\w[\w/-]{2,}\s*", rest) and not any(mentions.dates(rest)):
                    head += " number" * (ideas(head) in ({"invoice"}, {"order"}))  # "Invoice A17"
            if len(head) > MAX_VALUE_CHARS or not self._is_heading(field, ideas(head)):
                continue
            places = [Span(cell.end() - len(rest), cell.end())]
            line = mentions.line_of(text, Span(*cell.span()), 10 * MAX_VALUE_CHARS)
            is_in_table = "|" in text[slice(*line)]
            if not colon and not is_in_table and ideas(head) != field.ideas:
                continue
            beside = (Span(*each.span()) for each in _CELL.finditer(text, cell.end(), line.end))
            filled = [span for span in beside if text[slice(*span)].strip()]
            is_header = not colon and len(filled) > 1 and not re.search(r"\d", text[slice(*line)])
            places += [] if is_header else filled[:1]
            if colon or is_in_table or not self.is_prose:
                column = text.count("|", line.start, cell.start())
                below = re.compile(rf"\n(?:[^|\n]*\|){{{column}}}([^|\n]*)").match(text, line.end)
                places += [Span(*below.span(1))] if below else []
            for place in places:
                if span := self._value(field, place):
                    return span
        return None

    def _value(self, field: Field, place: Span) -> Span | None:
        if "iban" in field.ideas:
            return (iban := _IBAN.search(self.text, *place)) and Span(*iban.span())
        form = r"[^\s#°:]*\d(?:\S*\w)?" if "number" in field.ideas else r"[^\s#:].*[^\s,;]|\w"
        found = re.compile(form).search(self.text, *place)
        if not found or len(found[0]) > MAX_VALUE_CHARS or found[0].endswith(":"):
            return None
        is_heading = found[0].startswith("(") or ideas(found[0]) & {"address", "customer", "date"}
        return None if is_heading else Span(*found.span())

    def _issuer(self) -> Span | None:
        """The company that is named most often, but not as the customer, or else the letterhead."""
        text = self.text
        names = {span: folded(text[slice(*span)]) for span in mentions.companies(text)}
        customers = {name for span, name in names.items() if "customer" in self._over(span)}
        own = [span for span in names if names[span] not in customers]
        if self.is_prose:  # where a company may be anyone's, unless it has a line to itself
            return next((s for s in own if mentions.line_of(text, s, 2) == s), None)
        # A web or email address is nearly always the issuer's own.
        sites = " ".join(re.findall(r"(?:www\.|@|//)([\w-]+)", text.casefold()))
        counts = Counter(names.values())
        if own:
            return max(own, key=lambda s: (names[s].split()[0] in sites, counts[names[s]]))
        for cell, _ in zip(_CELL.finditer(text), range(HEAD_LINES), strict=False):
            name = _TITLE.sub("", cell[0]).strip()
            is_plain = not ideas(name) & {*_IDEAS, "address"} and not re.search(r"[\d:\[@]", name)
            if is_plain and 2 < len(name) < MAX_VALUE_CHARS / 2 and not name[0].islower():
                start = text.index(name, cell.start())
                return Span(start, start + len(name))
        return None
