"""How every reader writes what plain text cannot show. docs/files.md lists the marks.

How raised text is written depends on what follows it, and where a picture lies is known only in
the whole text. So a reader wraps them in Unicode's noncharacters, and `document` resolves those.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from frlm_conductor.contexts.readers.outcomes import Scan, Text, Unreadable

TICKED, UNTICKED = "☒", "☐"
PAGE_BREAK = "\ufde8"  # for a reader that splits its text into pages at the end
MAX_COLUMNS = 1000  # that one cell may span, as in HTML
_MAX_REPEATED_CHARS = 200  # of a merged cell, in each further row
_MAX_HEADING_CHARS = 40

_UP, _DOWN, _LEVEL, _SCAN, _PICTURE, _KEY_END, _SCAN_END = map(chr, range(0xFDD0, 0xFDD7))
_SHIFTS = re.compile(f"([{_UP}{_DOWN}{_LEVEL}])")
_MARKS = re.compile("[\ufdd0-\ufdef]")
_SCANS = re.compile(
    f"([{_SCAN}{_PICTURE}])([^{_UP}-{_SCAN_END}]*){_KEY_END}([^{_SCAN}-{_SCAN_END}]*){_SCAN_END}"
)
# Raised text that cannot be taken for a part of its neighbour.
_SELF_EVIDENT = re.compile(r"st|nd|rd|th|[ºª]|[^\w\s.,+−–-]+|\[[^\[\]]*\](?:\[[^\[\]]*\])*")
_SIMPLE = re.compile(r"[+−-]?[^\W_]+")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_PLAIN = {
    "\xad": "",
    "\u200b": "",
    "\ufeff": "",
    "\0": "",
    "\xa0": " ",
    "\u2061": " ",
    "\u2062": "",
    "\u2011": "-",
} | dict(zip("\ufb00\ufb01\ufb02\ufb03\ufb04", ["ff", "fi", "fl", "ffi", "ffl"], strict=True))
_NOT_PLAIN = re.compile(f"[{''.join(_PLAIN)}]")
_FIGURES_APART = re.compile(r"(?<=\d)[ \t]*\n\s*(?=[\W]?\d)")
_MAX_NESTING = 16


class Cell(NamedTuple):
    text: str
    columns: int = 1
    rows: int = 1


def raised(text: str) -> str:
    return _UP + text + _LEVEL if text.strip() else text


def lowered(text: str) -> str:
    return _DOWN + text + _LEVEL if text.strip() else text


def shifted(text: str, shift: int) -> str:
    """Raised if `shift` is above 0, and lowered if it is below."""
    return raised(text) if shift > 0 else lowered(text) if shift else text


def level(text: str) -> str:
    """The text with nothing raised or lowered."""
    return _SHIFTS.sub("", text)


def tick(is_ticked: bool) -> str:
    return TICKED if is_ticked else UNTICKED


def comment(text: str, author: str | None = None) -> str:
    by = f" by {author}" if author else ""
    return f"[comment{by}: {one_line(text)}]\n" if text.strip() else ""


def picture(
    description: str, *, is_small: bool = False, key: str = "", is_scan: bool = False
) -> str:
    """Shows that a picture stood here. `key` is what its reader's `scanned` finds it by.

    It is read by OCR if `is_scan`, or if the document has no text besides.
    """
    words = one_line(description)
    mark = f"[picture: {words}]" if words else "" if is_small else "[picture]"
    return (_SCAN if is_scan else _PICTURE) + key + _KEY_END + mark + _SCAN_END


def scan(key: str, text_without_ocr: str) -> str:
    return _SCAN + key + _KEY_END + text_without_ocr + _SCAN_END


def without_scans(text: str) -> str:
    """For text whose pictures the reader of the whole file could not find again."""
    return _SCANS.sub(r"\3", text)


def one_line(text: str) -> str:
    return " ".join(_FIGURES_APART.sub("; ", text).split())


def row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(one_line(cell).replace("|", "¦") for cell in cells) + " |\n"


def table(rows: Iterable[Sequence[Cell]], *, is_backward: bool = False) -> str:
    """A line for each row. A row has no entry for a place that a cell above it covers, as in HTML.

    A cell that is merged downwards is repeated in each row. One that is merged sideways is
    repeated only if it reads as a heading, since a figure would then count twice.
    """
    grid: list[list[str]] = []
    covered: dict[int, tuple[int, str]] = {}  # by column, the row at which it ends, and its text
    for number, cells in enumerate(rows):
        line: list[str] = []
        for cell in (*cells, None):
            while (above := covered.get(len(line))) and above[0] > number:
                line.append(above[1])
            if cell:
                text = cell.text.strip()
                is_heading = len(cells) > 1 and _is_heading(text)
                for index in range(max(1, min(cell.columns, MAX_COLUMNS))):
                    line.append(text if is_heading or not index else "")
                    if cell.rows > 1:
                        covered[len(line) - 1] = number + cell.rows, _shortened(line[-1])
        grid.append(line)
    if all(len(line) <= 1 for line in grid):
        return "".join(f"{line[0]}\n" for line in grid if line and line[0])
    return "".join(row(line[::-1] if is_backward else line) for line in grid if any(line))


def _is_heading(text: str) -> bool:
    is_short = len(text) <= _MAX_HEADING_CHARS and not _MARKS.search(text)
    return is_short and bool(re.match(r"[^\W\d]|(?:19|20)\d\d$", text))


def _shortened(text: str) -> str:
    if len(text) <= _MAX_REPEATED_CHARS and text.isascii():
        return text
    text = finished(without_scans(text))
    return text[:_MAX_REPEATED_CHARS] + "…" * (len(text) > _MAX_REPEATED_CHARS)


def document(pages: Sequence[str], *, has_pages: bool = True) -> Text:
    """The finished text of these pages, with the places at which OCR has more to read."""
    split = [_SCANS.split(page) for page in pages]
    has_text = any(text.strip(" |\n\t") for parts in split for text in parts[::4])
    keys = [key for parts in split for key in parts[2::4]]
    if not has_text and keys and not any(keys):
        raise Unreadable("only pictures, which frlm cannot open; save it as .pdf")
    data, starts, scans = bytearray(), [], []
    for number, parts in enumerate(split, 1):
        starts.append(len(data))
        data += finished(parts[0]).encode(errors="replace")
        for kind, key, mark, after in zip(*(parts[at::4] for at in range(1, 5)), strict=True):
            start = len(data)
            data += finished(mark).encode(errors="replace")
            if key and (kind == _SCAN or not has_text):
                scans.append(Scan(key, start, len(data), number if has_pages else None))
            data += finished(after).encode(errors="replace")
    return Text(bytes(data), pages=tuple(starts) if has_pages else (), scans=tuple(scans))


def finished(text: str) -> str:
    """Text with raised and lowered parts written out, and typographers' characters made plain."""
    text = _NOT_PLAIN.sub(lambda found: _PLAIN[found[0]], text)
    if not _MARKS.search(text):
        return text
    parts = _SHIFTS.split(text)
    stack: list[tuple[str, list[str]]] = [("", [parts[0]])]
    index = 1
    while index < len(parts):
        mark, after = parts[index : index + 2]
        index += 2
        if mark != _LEVEL and len(stack) < _MAX_NESTING:
            stack.append((mark, []))
        elif mark == _LEVEL and len(stack) > 1:
            if not after and parts[index : index + 1] == [stack[-1][0]]:  # the next run goes on
                after = parts[index + 1]
                index += 2
            else:
                shift, inside = stack.pop()
                stack[-1][1].append(_shifted(shift, "".join(inside), after))
        stack[-1][1].append(after)
    return _MARKS.sub("", "".join(each for _, inside in stack for each in inside))


def _shifted(shift: str, text: str, after: str) -> str:
    core = text.strip()
    space = text[len(text.rstrip()) :]
    if shift == _DOWN and core.isascii() and core.isdigit():
        return core.translate(_SUBSCRIPTS) + space
    is_followed = not space and bool(re.match(r"\w|[.,]\d", after))
    if shift == _UP and _SELF_EVIDENT.fullmatch(core) and not (is_followed and core.isalpha()):
        return text
    sign = "^" if shift == _UP else "_"
    is_simple = _SIMPLE.fullmatch(core) and not is_followed
    return (sign + core if is_simple else f"{sign}{{{core}}}") + space
