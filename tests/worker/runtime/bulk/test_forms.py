"""Values that are copied from a document by its layout."""

from decimal import Decimal

import pytest

from frlm_worker.runtime.bulk.embedded import copying, mentions
from frlm_worker.runtime.bulk.embedded.forms import Field, Form

INVOICE = """INVOICE
Bill to: Harbour Lights Ltd
Nordic Rope GmbH
| Order date | Invoice date | Due date | Invoice no. |
| 01/03/2024 | 04/03/2024 | 18/03/2024 | R-0042 |
| Rope, 3 coils | 1,000.00 |
| Subtotal | 1,000.00 |
| VAT 19% | 190.00 |
| Total incl. VAT | EUR 1,190.00 |
Cash 1,200.00
VAT number: 123456789
"""
GERMAN = "Seil AG\nRechnungsnr. 77\nRechnungsdatum: 7. Mai 2014\nGesamtbetrag | 1.234,50 €\n"
LEASE = "This lease of the flat is made on 12 January 2023 by both. It starts on 1 May 2023."
CONTRACT = 'It is made between Ash Ltd (the "Client") and Elm & Oak LLP, of Leeds (the "Supplier").'


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        (INVOICE, "issuer", "Nordic Rope GmbH"),
        (INVOICE, "customer", "Harbour Lights Ltd"),
        (INVOICE, "date", "04/03/2024"),
        (INVOICE, "dueDate", "18/03/2024"),
        (INVOICE, "invoice_number", "R-0042"),
        (INVOICE, "total", "1,190.00"),
        (INVOICE, "subtotal", "1,000.00"),
        (INVOICE, "tax", "190.00"),
        (INVOICE, "delivery_date", None),
        (INVOICE, "colour", None),
        (GERMAN, "vendor", "Seil AG"),
        (GERMAN, "invoice number", "77"),
        (GERMAN, "date", "7. Mai 2014"),
        (GERMAN, "amount", "1.234,50"),
        (CONTRACT, "supplier", "Elm & Oak LLP"),
        (CONTRACT, "client", "Ash Ltd"),
        (LEASE, "date", "12 January 2023"),
        ("3 March 2024\n\nDear Ms Okafor,\n\nThank you.", "recipient", "Ms Okafor"),
        ("Due date: 3 May 2024\nSubtotal 5.00", "date", None),
        ("Due date: 3 May 2024\nSubtotal 5.00", "total", None),
    ],
)
def test_a_field_gets_the_value_under_its_heading_or_none(text, name, value):
    span = Form(text).find(Field(name, {}))
    assert (span and text[slice(*span)]) == value


@pytest.mark.parametrize(
    ("written", "others", "number"),
    [
        ("1.234,50", "", "1234.5"),
        ("1,234", "5.00", "1234"),
        ("1.234", "5,00", "1234"),
        ("0,125", "", "0.125"),
        ("1 234,50", "", "1234.5"),
        ("12,34,567.10", "", "1234567.1"),
        ("-9,32", "", "-9.32"),
        ("forty-five", "", "45"),
    ],
)
def test_a_number_is_read_as_its_text_writes_numbers(written, others, number):
    text = f"Sum {written} on 3 May 2024"
    assert [text[slice(*span)] for span in mentions.numbers(text)] == [written]
    assert mentions.number(written, others) == Decimal(number)


def test_a_date_that_can_be_read_two_ways_is_not_guessed():
    assert mentions.days("04/03/2024", "") == ["2024-03-04", "2024-04-03"]
    assert mentions.days("04/03/2024", "18/03/2024") == ["2024-03-04"]
    assert mentions.days("04/03/2024", "03/18/2024") == ["2024-04-03"]
    text = "3 markets 20, 31/31/2024, May 5th, 2021, 1er février 2020 and 2024年3月4日"
    found = [mentions.days(text[slice(*span)], "") for span in mentions.dates(text)]
    assert found == [["2021-05-05"], ["2020-02-01"], ["2024-03-04"]]


@pytest.mark.parametrize(("written", "values"), [("9" * 34, [10**34 - 1]), ("4.5", None)])
def test_an_integer_of_any_length_is_copied_and_a_fraction_is_not(monkeypatch, written, values):
    monkeypatch.setattr(copying, "allow_time", lambda _: None)
    found = copying.copies(f"Tracking: {written}\n", {"tracking": {"type": "integer"}})["tracking"]
    assert (found and found.values) == values
