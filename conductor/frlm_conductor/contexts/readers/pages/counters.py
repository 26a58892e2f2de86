"""A list item's number, in the numerals that its list uses."""

_ROMAN = tuple(
    zip(
        (1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1),
        ("m", "cm", "d", "cd", "c", "xc", "l", "xl", "x", "ix", "v", "iv", "i"),
        strict=True,
    )
)
_MAX_SPELLED = 3999
BULLET = "•"


def numeral(number: int, style: str, *, doubles: bool = False) -> str:
    """`style` is the list's first numeral: 1, 01, a, A, i or I. Any other gives figures.

    After z comes aa, and then ab, or bb if the list `doubles` its letters as Word does.
    """
    if style not in ("a", "A", "i", "I") or not 0 < number <= _MAX_SPELLED:
        return f"{number:02}" if style == "01" else str(number)
    text = ""
    if style in "iI":
        for value, letters in _ROMAN:
            count, number = divmod(number, value)
            text += letters * count
    elif doubles:
        text = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    else:
        while number:
            number, letter = divmod(number - 1, 26)
            text = chr(ord("a") + letter) + text
    return text.upper() if style.isupper() else text


def whole(text: str | None, default: int = 0) -> int:
    """An attribute's value as a number."""
    try:
        return int(text or "")
    except ValueError:
        return default
