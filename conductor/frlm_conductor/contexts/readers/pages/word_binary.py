"""The records of a Word 97 to 2003 file, by the names that [MS-DOC] gives them."""

import io
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import olefile
from lxml import etree

from frlm_conductor.contexts.readers.outcomes import ENCRYPTED, Unreadable
from frlm_conductor.contexts.readers.pages.package import Element

Properties = dict[int, bytes]  # each operand, by its Sprm
STYLE = 0  # no Sprm: the key of a paragraph's style
STORIES = ("main", "footnote", "header", "unused", "comment", "endnote", "box", "header box")

# Places in FibRgFcLcb97.
_TABLES = {
    "Stshf": 1,
    "footnote": 3,
    "comment": 5,
    "PlcfHdd": 11,
    "PlcfBteChpx": 12,
    "PlcfBtePapx": 13,
    "SttbfFfn": 15,
    "Clx": 33,
    "endnote": 47,
    "PlfLst": 73,
    "PlfLfo": 74,
    "footnote marks": 2,
    "comment marks": 4,
    "endnote marks": 46,
    "PlcfSed": 6,
}
_OPERAND_BYTES = (1, 1, 2, 4, 2, 2, None, 3)
_DEFINE_TABLE, _HUGE_PAPX = 0xD608, 0x6646
VERTICAL_MERGE = 0xD62B
_NUMBER_FORMATS = {
    1: "upperRoman",
    2: "lowerRoman",
    3: "upperLetter",
    4: "lowerLetter",
    22: "decimalZero",
    23: "bullet",
    255: "none",
}
_FIRST_WORD_97 = 0xC0


def number(data: bytes, at: int = 0, size: int = 2, *, signed: bool = False) -> int:
    return int.from_bytes(data[at : at + size], "little", signed=signed)


def counted_text(data: bytes, at: int) -> tuple[str, int]:
    """An Xst, and where it ends."""
    end = at + 2 + 2 * number(data, at)
    return data[at + 2 : end].decode("utf-16-le", "replace"), end


class File:
    def __init__(self, data: bytes) -> None:
        with olefile.OleFileIO(io.BytesIO(data)) as container:
            if container.exists("EncryptedPackage"):
                raise Unreadable(ENCRYPTED)
            self._main: bytes = container.openstream("WordDocument").read()
            flags = number(self._main, 0x0A)
            if number(self._main, 2) < _FIRST_WORD_97:
                raise Unreadable("from Word 95 or earlier; save it as .docx")
            if flags & 0x100:
                raise Unreadable(ENCRYPTED)
            self._table: bytes = container.openstream(f"{flags >> 9 & 1}Table").read()
            self.data: bytes = (
                container.openstream("Data").read() if container.exists("Data") else b""
            )
        self.stories: dict[str, range] = {}  # the positions of each one's characters
        start = 0
        for index, story in enumerate(STORIES):
            self.stories[story] = range(
                start, start := start + number(self._main, 0x4C + 4 * index, 4)
            )
        clx, at = self.table("Clx"), 0
        while clx[at] == 1:
            at += 3 + number(clx, at + 1)
        self._positions, self._pieces = _plc(clx[at + 5 :], 8)
        self._characters = self._formats("PlcfBteChpx", 1)
        self._paragraphs = self._formats("PlcfBtePapx", 13)
        self._styles = self._read_styles()
        self.style = cache(self._style)
        self.fonts = self._read_fonts()

    def table(self, name: str) -> bytes:
        start, size = struct.unpack_from("<II", self._main, 0x9A + 8 * _TABLES[name])
        return self._table[start : start + size]

    def positions(self, name: str, item_bytes: int = 0) -> list[int]:
        return _plc(self.table(name), item_bytes)[0]

    def runs(self, span: range) -> Iterator[tuple[int, str, Properties, Properties]]:
        """Text that has one formatting, with its position, and its own and its paragraph's."""
        at = span.start
        while at < span.stop:
            piece = bisect_right(self._positions, at) - 1
            place = number(self._pieces[piece], 2, 4)
            width = 1 if place & 1 << 30 else 2
            offset = (place & ~(1 << 30)) // (3 - width) + (at - self._positions[piece]) * width
            count = min(span.stop, self._positions[piece + 1]) - at
            found = []
            for ends, properties in (self._characters, self._paragraphs):
                index = bisect_right(ends, offset)
                found.append(properties[index] if index < len(ends) else {})
                count = (
                    min(count, max(1, (ends[index] - offset) // width))
                    if index < len(ends)
                    else count
                )
            if len(stored := self._main[offset : offset + count * width]) < max(1, count * width):
                raise ValueError("its text is cut short")
            yield (
                at,
                stored.decode("cp1252" if width == 1 else "utf-16-le", "replace"),
                found[0],
                found[1],
            )
            at += count

    def _formats(self, name: str, entry_bytes: int) -> tuple[list[int], list[Properties]]:
        """Where each stretch of the main stream ends, and its properties."""
        stretches = []
        for item in _plc(self.table(name), 4)[1]:
            page = self._page(item)
            count = page[511]
            for index in range(count):
                properties: Properties = {}
                at = 2 * page[4 * (count + 1) + entry_bytes * index]
                if at and entry_bytes == 1:
                    properties = _properties(page[at + 1 : at + 1 + page[at]])
                elif at:
                    start, size = (
                        (at + 1, 2 * page[at] - 1) if page[at] else (at + 2, 2 * page[at + 1])
                    )
                    properties = {
                        STYLE: page[start : start + 2],
                        **_properties(page[start + 2 : start + size]),
                    }
                if _HUGE_PAPX in properties:
                    start = number(properties[_HUGE_PAPX], 0, 4) + 2
                    properties |= _properties(
                        self.data[start : start + number(self.data, start - 2)]
                    )
                stretches.append((number(page, 4 * index + 4, 4), properties))
        stretches.sort(key=lambda stretch: stretch[0])
        return [end for end, _ in stretches], [properties for _, properties in stretches]

    def _page(self, item: bytes) -> bytes:
        start = (number(item, 0, 4) & 0x3FFFFF) * 512
        return self._main[start : start + 512]

    def _read_styles(self) -> list[tuple[int, Properties]]:
        """Each style's base, and what it sets for paragraphs and for characters."""
        sheet, styles = self.table("Stshf"), []
        at = 2 + number(sheet)
        for _ in range(number(sheet, 2)):
            style = sheet[at + 2 : at + 2 + number(sheet, at)]
            at += 2 + len(style) + len(style) % 2
            kind, properties = number(style, 2) & 15, Properties()
            start = counted_text(style, number(sheet, 4))[1] + 2
            for skipped in {1: (2, 0), 2: (0,)}.get(kind, ()):
                size = number(style, start)
                properties |= _properties(style[start + 2 + skipped : start + 2 + size])
                start += 2 + size + size % 2
            styles.append((number(style, 2) >> 4, properties))
        return styles

    def _style(self, index: int) -> Properties:
        chain: dict[int, Properties] = {}
        while index < len(self._styles) and index not in chain:
            chain[index] = self._styles[index][1]
            index = self._styles[index][0]
        return {sprm: value for each in reversed(chain.values()) for sprm, value in each.items()}

    def _read_fonts(self) -> dict[int, str]:
        table, at, fonts = self.table("SttbfFfn"), 4, dict[int, str]()
        while at < len(table):
            name = table[at + 40 : at + 1 + table[at]].decode("utf-16-le", "replace")
            fonts[len(fonts)] = name.partition("\0")[0]
            at += 1 + table[at]
        return fonts

    def numbering(self) -> Element:
        """Its lists as a .docx would define them, so that one count serves both formats."""
        root = etree.Element("numbering")
        start, size = struct.unpack_from("<II", self._main, 0x9A + 8 * _TABLES["PlfLst"])
        lists = self._table[start:] if size else b""  # its levels lie past the size that it states
        at = 2 + 28 * number(lists)
        for entry in range(2, at, 28):
            definition = _added(root, "abstractNum", abstractNumId=number(lists, entry, 4))
            for level in range(1 if lists[entry + 26] & 1 else 9):
                at = _add_level(definition, level, lists, at)
        uses = self.table("PlfLfo")
        at = 4 + 16 * min(number(uses, 0, 4), len(uses) // 16)
        for index, entry in enumerate(range(4, at, 16), 1):
            use = _added(root, "num", numId=index)
            _added(use, "abstractNumId", val=number(uses, entry, 4))
            at += 4
            for _ in range(uses[entry + 12]):
                first, flags = number(uses, at, 4), number(uses, at + 4, 1)
                override, at = _added(use, "lvlOverride", ilvl=flags & 15), at + 8
                if flags & 0x10:
                    _added(
                        override,
                        "startOverride",
                        val=number(uses, at, 4) if flags & 0x20 else first,
                    )
                if flags & 0x20:
                    at = _add_level(override, flags & 15, uses, at)
        return root


def _added(parent: Element, name: str, **attributes: object) -> Element:
    return etree.SubElement(parent, name, {key: str(value) for key, value in attributes.items()})


def _add_level(parent: Element, level: int, data: bytes, at: int) -> int:
    """Adds the LVL at `at`, and gives its end."""
    label, end = counted_text(data, at + 28 + data[at + 24] + data[at + 25])
    element = _added(parent, "lvl", ilvl=level)
    _added(element, "start", val=number(data, at, 4))
    _added(element, "numFmt", val=_NUMBER_FORMATS.get(data[at + 4], "decimal"))
    _added(element, "isLgl", val=data[at + 5] >> 2 & 1)
    parts = (
        f"%{ord(each) + 1}" if each < "\t" else each for each in label if not "\t" <= each < " "
    )
    _added(element, "lvlText", val="".join(parts))
    return end


def _plc(data: bytes, item_bytes: int) -> tuple[list[int], list[bytes]]:
    """The positions in a PLC, and the item that lies between each two."""
    if not data:
        return [], []
    count = (len(data) - 4) // (4 + item_bytes)
    edges = [4 * (count + 1) + item_bytes * index for index in range(count + 1)]
    return list(struct.unpack_from(f"<{count + 1}I", data)), [data[a:b] for a, b in pairwise(edges)]


def _properties(grpprl: bytes) -> Properties:
    found: Properties = {}
    at = 0
    while at + 2 < len(grpprl):
        sprm = number(grpprl, at)
        at += 2
        if sprm == _DEFINE_TABLE:
            size, at = max(0, number(grpprl, at) - 1), at + 2
        elif (fixed := _OPERAND_BYTES[sprm >> 13]) is None:
            size, at = grpprl[at], at + 1
        else:
            size = fixed
        # A row has one of these for each cell that is merged.
        found[sprm] = found.get(sprm, b"") * (sprm == VERTICAL_MERGE) + grpprl[at : at + size]
        at += size
    return found
