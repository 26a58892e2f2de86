"""Word 97 to 2003. Libraries for it lose clause numbers, or what is raised or hidden."""

import re
from collections.abc import Iterator
from itertools import pairwise

from frlm_conductor.contexts.readers import docx, html, rtf
from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_conductor.contexts.readers.pages import notation, symbols
from frlm_conductor.contexts.readers.pages.counters import numeral
from frlm_conductor.contexts.readers.pages.flows import BELOW, BESIDE, Flow
from frlm_conductor.contexts.readers.pages.notation import PAGE_BREAK
from frlm_conductor.contexts.readers.pages.word_binary import (
    STYLE,
    VERTICAL_MERGE,
    File,
    Properties,
    counted_text,
    number,
)
from frlm_conductor.contexts.readers.pages.word_numbering import Numbering
from frlm_conductor.contexts.readers.pages.word_styles import Styles
from frlm_protocol.contexts import Gap

# The Sprms of characters, and of paragraphs.
_DELETED, _STRUCK, _DOUBLE_STRUCK, _HIDDEN = 0x0800, 0x0837, 0x2A53, 0x083C
_SCRIPT, _POSITION, _FONT, _SYMBOL, _CHARACTER_STYLE = 0x2A48, 0x4845, 0x4A4F, 0x6A09, 0x4A30
_DATA_OFFSET, _HAS_DATA = 0x6A03, 0x0806
_IN_TABLE, _ENDS_ROW, _ENDS_INNER_CELL, _CELLS = 0x2416, 0x2417, 0x244B, 0xD608
_LEVEL, _LIST = 0x260A, 0x460B

_CONTROLS = re.compile("([\0-\x08\x0c-\x1d])")
_PLAIN = str.maketrans({"\x0b": "\n", "\x1e": "-", "\x1f": ""})
_NOTES = {"footnote": 2, "endnote": 2, "comment": 30}  # the size of each one's entry for its mark
_DEFAULT = 25  # as a form field's result

scanned = docx.scanned


def convert(data: bytes) -> Iterator[Converted]:
    """Programs save RTF, HTML and the newer format under this extension too."""
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        walk = _Walk(File(data))
        pages = walk.document().split(PAGE_BREAK)
        if "[picture]" in pages[0] and not "".join(pages).replace("[picture]", "").strip():
            raise Unreadable("only pictures, which frlm cannot open in a .doc; save it as .docx")
        yield notation.document(pages, has_pages=len(pages) > 1)
        yield from dict.fromkeys(walk.gaps)
    elif data.startswith(b"PK"):
        yield from docx.convert(data)
    elif data.startswith(b"{\\rtf"):
        yield from rtf.convert(data)
    elif re.match(rb"(?is)(?:\xef\xbb\xbf)?\s*(?:<[!?][^>]*>\s*)*<html", data):
        yield from html.convert(data)
    else:
        raise Unreadable("damaged, or not a Word file; save it as .docx")


class _Walk:
    def __init__(self, file: File) -> None:
        self.gaps: list[Gap] = []
        self._file = file
        self._numbering = Numbering(file.numbering(), Styles(None))
        self._section_ends = set(file.positions("PlcfSed", 12))
        self._notes: dict[int, tuple[str, int, range]] = {}  # by the position of its mark
        for kind, item_bytes in _NOTES.items():
            marks = file.positions(f"{kind} marks", item_bytes)[:-1]
            for count, (mark, span) in enumerate(
                zip(marks, self._parts(kind, kind), strict=False), 1
            ):
                self._notes[mark] = kind, count, span

    def document(self) -> str:
        """Text boxes follow the body. Of a section's six margins, 2, 3 and 5 are footers."""
        margins = [
            notation.one_line(self._text(each)) for each in self._parts("PlcfHdd", "header")[6:]
        ]
        head, foot = (
            "".join(f"{text}\n" for text in dict.fromkeys(chosen) if text)
            for chosen in (
                [text for at, text in enumerate(margins) if (at % 6 in (2, 3, 5)) == is_foot]
                for is_foot in (False, True)
            )
        )
        body, boxes = (self._text(self._file.stories[story]) for story in ("main", "box"))
        return head + body + (boxes.strip() + "\n" if boxes.strip() else "") + foot

    def _parts(self, table: str, story: str) -> list[range]:
        whole = self._file.stories[story]
        return [whole[a:b] for a, b in pairwise(self._file.positions(table)[:-1])]

    def _text(self, span: range) -> str:
        flow = Flow()
        codes: list[list[str] | None] = []  # for each open field, its code while that is given
        for position, text, own, paragraph in self._file.runs(span):
            base = self._file.style(number(paragraph.get(STYLE, b"")))
            base = base | self._file.style(number(own.get(_CHARACTER_STYLE, b"\xff\xff")))
            is_gone = _is_on(_DELETED, own, base) or _is_on(_HIDDEN, own, base)
            is_unread = is_gone or _is_on(_STRUCK, own, base) or _is_on(_DOUBLE_STRUCK, own, base)
            look = base | own
            for piece in filter(None, _CONTROLS.split(text)):
                is_break = piece == "\x0c" and position + 1 in self._section_ends
                if piece == "\x13":
                    codes.append([])
                elif piece in "\x14\x15" and codes:
                    code = "".join(codes.pop() or ())
                    codes += [None] * (piece == "\x14")
                    flow.line.append("" if is_unread else self._field(code))
                elif piece == "\x07" or ((piece == "\r" or is_break) and not is_gone):
                    self._end(
                        flow, piece, self._file.style(number(paragraph.get(STYLE, b""))) | paragraph
                    )
                elif is_unread:
                    pass
                elif position in self._notes and piece in "\x02\x05":
                    self._note(flow, *self._notes.pop(position))
                elif piece == "\x01" and _HAS_DATA in own:
                    flow.line.append(
                        self._form_value(own)
                        if codes and "FORM" in "".join(codes[-1] or ())
                        else ""
                    )
                elif (
                    open_code := next((each for each in reversed(codes) if each is not None), None)
                ) is not None:
                    open_code.append(piece)
                else:
                    flow.line.append(self._shown(piece, look))
                position += len(piece.encode("utf-16-le")) // 2
        return flow.text()

    def _shown(self, text: str, look: Properties) -> str:
        if _CONTROLS.match(text):
            return {"\x01": "[picture]", "\x0c": PAGE_BREAK, "\x0e": "\n"}.get(text, "")
        font = look.get(_FONT, b"\xff\xff")
        if symbol := look.get(_SYMBOL):
            text, font = chr(number(symbol, 2)) * len(text), symbol
        text = symbols.typed_in(self._file.fonts.get(number(font), ""), text.translate(_PLAIN))
        shift = {1: 4, 2: -4}.get(number(look.get(_SCRIPT, b"")))
        shift = shift or number(look.get(_POSITION, b""), signed=True)
        return text if abs(shift) < 4 else notation.shifted(text, shift)

    def _end(self, flow: Flow, mark: str, paragraph: Properties) -> None:
        if mark == "\x07" and number(paragraph.get(_ENDS_ROW, b"")):
            flow.edges = _edges(paragraph)
            flow.end_row()
            return
        label = self._numbering.count(
            str(number(paragraph.get(_LIST, b""))), number(paragraph.get(_LEVEL, b""))
        )
        if any(each.strip() for each in flow.line):
            flow.line.insert(flow.line[0] == PAGE_BREAK, label)
        if mark == "\x07":
            flow.end_cell()
        else:
            flow.line += [" |"] * number(paragraph.get(_ENDS_INNER_CELL, b""))
            flow.end_paragraph(bool(number(paragraph.get(_IN_TABLE, b""))))

    def _note(self, flow: Flow, kind: str, count: int, span: range) -> None:
        text = notation.one_line(self._text(span))
        if kind == "comment":
            flow.after.append(notation.comment(text))
        else:
            mark = f"[{numeral(count, 'i' if kind == 'endnote' else '1')}]"
            flow.line.append(mark)
            flow.after.append(f"{mark} {text}\n")

    def _field(self, code: str) -> str:
        if code.strip().startswith("EMBED"):
            why = "an embedded object or equation is not read; save the document as .pdf"
            self.gaps.append(Gap("", why))
        return symbols.of_field(code)

    def _form_value(self, own: Properties) -> str:
        """The state of a tick box or a list, from its FFData."""
        data, at = self._file.data, number(own.get(_DATA_OFFSET, b""), 0, 4) + 0x44
        kind, chosen = number(data, at + 4) & 3, number(data, at + 4) >> 2 & 31
        at = counted_text(data, at + 10)[1] + 2
        chosen = number(data, at) if chosen == _DEFAULT else chosen
        if kind != 2:
            return notation.tick(chosen == 1) if kind == 1 else ""
        at += 2
        for _ in range(5):  # its format, its help and its macros
            at = counted_text(data, at)[1] + 2
        text, count, at = "", number(data, at + 2), at + 6
        for _ in range(chosen + 1 if chosen < count else 0):
            text, at = counted_text(data, at)
        return text


def _is_on(sprm: int, own: Properties, base: Properties) -> bool:
    """A run may ask for what its style has, or for the opposite."""
    inherited = bool(number(base.get(sprm, b"")) & 1)
    value = number(own.get(sprm, b"\x80"))
    return bool(value & 1) != (inherited and value >= 0x80)


def _edges(row: Properties) -> list[tuple[int, str]]:
    cells, merges = row.get(_CELLS, b"\0"), row.get(VERTICAL_MERGE, b"")
    count, down = cells[0], dict(zip(merges[::2], merges[1::2], strict=False))
    edges = []
    for index in range(count):
        flags = number(cells, 3 + 2 * count + 20 * index)
        merge = BELOW if down.get(index, flags >> 5 & 3) == 1 else ""
        edge = round(number(cells, 3 + 2 * index, signed=True), -1)
        edges.append((edge, BESIDE if flags & 3 == 2 else merge))
    return edges
