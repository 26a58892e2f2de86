import pytest

from frlm_worker.runtime.bulk.support import supports


@pytest.mark.parametrize(
    ("quote", "right", "wrong"),
    [
        ("Total: $1,234.50", [1234.5, "1234.50", "$1,234.50"], [1234, 234.5, 50, -1234.5, "234"]),
        ("Summe 1.234,50 €", [1234.5], [1.234, 123450]),
        ("1 234,50 EUR", [1234.5], [1234]),
        ("Rs 12,34,567", [1234567], [12]),
        ("a credit of (45.00)", [-45, 45], [4500]),
        ("thirty-five days, at 19%", [35, 19, 0.19], [30, 5]),
        ("$2.5 million", [2_500_000], [25]),
        ("Dated March 3rd, 2024", ["2024-03-03"], ["2024-03-30", "2023-03-03", "2024-05-03"]),
        ("le 1er août 2024", ["2024-08-01"], ["2024-04-01"]),
        ("05.11.24", ["2024-11-05"], ["2024-11-24", "2024-01-05"]),
        ("2024年3月5日", ["2024-03-05"], ["2024-03-05T10:30:00"]),
        ("from 1 May 2023 to 9 June 2024", ["2024-06-09"], ["2024-05-01", "2023-06-09"]),
        ("March 2024", ["march 2024"], ["2024-03-01"]),
        ("From: ACME  Tools, Inc.", ["Acme Tools Inc"], ["Acme Corp", "ME Tools"]),
        ("Invoice INV-0042", ["INV-0042", "0042"], ["INV-004", "INV-0043"]),
        ("Ann paid 5", [{"who": "Ann", "sum": [5]}, True], [{"who": "Ann", "sum": [6]}]),
    ],
)
def test_a_quote_supports_only_what_it_holds(quote, right, wrong):
    assert [value for value in right + wrong if supports(quote, value)] == right
