"""Fonts that draw a symbol where others have a letter: "m" in Symbol is μ.

Office writes such a character as the letter, or as that letter's code plus U+F000.
"""

import re

UNKNOWN = "\ufffd"
_PRIVATE = re.compile("[\uf020-\uf0ff]")
_SYMBOL = dict(
    zip(
        [*range(0x20, 0x7F), *range(0xA0, 0xE6), 0xF1, 0xF2],
        " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾"
        "αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼"
        "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⟩∫",
        strict=True,
    )
)
# Of the picture fonts, what carries meaning in a document: ticks, boxes, bullets and arrows.
_FONTS = {
    "symbol": _SYMBOL,
    "wingdings": {
        0x20: " ",
        0x28: "☎",
        0x2A: "✉",
        0x4A: "☺",
        0x4B: "😐",
        0x4C: "☹",
        0x6C: "●",
        0x6D: "○",
        0x6E: "■",
        0x75: "◆",
        0x76: "❖",
        0x78: "☒",
        0x9F: "•",
        0xA1: "○",
        0xA4: "◉",
        0xA7: "▪",
        0xAB: "★",
        0xD8: "➢",
        0xFB: "✗",
        0xFC: "✓",
        0xFD: "☒",
        0xFE: "☑",
        **dict.fromkeys([0x6F, 0x70, 0x71, 0x72, 0xA8], "☐"),
        **dict(zip(range(0xDF, 0xE3), "←→↑↓", strict=True)),
        **dict(zip(range(0xE7, 0xEB), "←→↑↓", strict=True)),
        **dict(zip(range(0xEF, 0xF3), "⇦⇨⇧⇩", strict=True)),
    },
    "wingdings2": {
        0x20: " ",
        0x4F: "✗",
        0x50: "✓",
        0x51: "☒",
        0x52: "☑",
        0x53: "☒",
        0x54: "☒",
        0x2A: "☐",
        0xA3: "☐",
        0x97: "•",
    },
    "wingdings3": {0x20: " "},
    "webdings": {0x20: " ", 0x61: "✓", 0x63: "☐", 0x72: "✗"},
}


def is_symbolic(font: str) -> bool:
    return _family(font) in _FONTS


def typed_in(font: str, text: str) -> str:
    """What this text shows, in a format that stores the key that was typed."""
    if (symbols := _FONTS.get(_family(font))) is None:
        return text
    return "".join(
        symbols.get(ord(each) & 0xFF, UNKNOWN)
        if " " <= each <= "\xff" or _PRIVATE.match(each)
        else each
        for each in text
    )


def of_field(code: str) -> str:
    """What a SYMBOL field of Word shows, and "" for any other field."""
    found = re.match(r'\s*SYMBOL\s+(\d{1,3})\b[^"]*"([^"]*)"', code)
    return typed_in(found[2], chr(int(found[1]))) if found else ""


def _family(font: str) -> str:
    """A PDF names a font like ABCDEF+Wingdings-Regular, or SymbolMT."""
    name = font.rpartition("+")[2].lower().replace(" ", "")
    return name.removesuffix("-regular").removesuffix("mt")
