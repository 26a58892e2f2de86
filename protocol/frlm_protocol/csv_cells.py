"""Text in a CSV file, which a spreadsheet must not take for a formula."""

import re

from frlm_protocol.patterns import deferred

_FORMULA = deferred(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CURRENCY = "$\xa2-\xa5\u0e3f\u20a0-\u20cf"
_SPACE = " \xa0\u202f"
# No letter comes before a bracket, and there is no `!`, `|` or `"`. So none of these can call a
# function, start a program or reach another file.
_FIGURE = deferred(
    rf"""
    [ ]*+ [+-]++
    (?: [A-Z]{{1,3}} (?: \$?[ ](?=\d) | \$(?=\d++[.,]) ) )?         # -USD 5, -R$ 5, -US$5.00
    (?: [{_CURRENCY}{_SPACE}(.,]*+ \d [\d{_CURRENCY}{_SPACE}().,:'\u2019/%-]*+
        (?: [eE][+-]?\d++                                           # -1.5e-3
          | (?i:x|ext\.?)[ ]?\d++                                   # +1 555 0100 ext. 12
          | \xb0?[^\W\d_]{{1,4}}\.?                                 # -5 EUR, -3 kg
        )?
    )?
    [ ]*+
    """,
    re.VERBOSE,
)


def as_text(cell: str) -> str:
    """Puts an apostrophe before what could run as a formula.

    A number, an amount, a phone number or a lone dash stays as it is.
    """
    return f"'{cell}" if _FORMULA.match(cell) and not _FIGURE.fullmatch(cell) else cell
