"""Word documents: headers, the body with each note after its paragraph, then footers.

python-docx opens the package. Its paragraphs leave out tracked insertions, content controls, text
boxes and notes, so the XML is walked here.
"""

import io
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from frlm_conductor.contexts.readers.archives import office_package
from frlm_conductor.contexts.readers.outcomes import Converted, Text, Unreadable

Element = Any

# XML cannot hold these two characters, so they can stand for page breaks until the text is whole.
_EXPLICIT, _RENDERED = "\f", "\v"
_MARKS = {"tab": "\t", "cr": "\n", "noBreakHyphen": "-", "lastRenderedPageBreak": _RENDERED}
# Tracked deletions, the second copy of a drawing that is kept for older readers, and formatting.
_UNSEEN = {"del", "moveFrom", "Fallback", "pPr", "rPr"}


def convert(data: bytes) -> Iterator[Converted]:
    office_package(data)
    document = docx.Document(io.BytesIO(data))
    parts: dict[str, list[Element]] = {"header": [], "footer": [], "footnotes": [], "endnotes": []}
    for relation in document.part.rels.values():
        if (kind := relation.reltype.rpartition("/")[2]) in parts:
            parts[kind].append(parse_xml(relation.target_part.blob))
    notes = {
        (_name(note), note.get(qn("w:id"))): note
        for part in parts["footnotes"] + parts["endnotes"]
        for note in part
    }
    walk = _Walk(notes)
    body = walk.text(document.element.body)
    if not body.strip() and document.element.body.xpath(".//w:drawing | .//w:pict"):
        raise Unreadable("only pictures, with no text in it; run OCR on it first")
    yield _paged(walk.margins(parts["header"]) + body + walk.margins(parts["footer"]))


class _Walk:
    def __init__(self, notes: dict[tuple[str, str], Element]) -> None:
        self._notes = notes
        self._cited = 0
        self._due: list[tuple[int, Element]] = []

    def margins(self, parts: list[Element]) -> str:
        texts = dict.fromkeys(" ".join(self.text(part).split()) for part in parts)
        return "".join(f"{text}\n" for text in texts if text)

    def text(self, element: Element) -> str:
        match name := _name(element):
            case "t":
                return element.text or ""
            case "br":
                return _EXPLICIT if element.get(qn("w:type")) == "page" else "\n"
            case "p":
                return self._paragraph(element)
            case "tc":
                return self._inside(element).strip("\n").replace("\n", " ") + " | "
            case "tr":
                # A row that runs over the end of a page has the break in each of its cells.
                first, mark, rest = self._inside(element).removesuffix(" | ").partition(_RENDERED)
                return f"{first}{mark}{rest.replace(_RENDERED, '')}\n"
            case "footnoteReference" | "endnoteReference":
                key = name.removesuffix("Reference"), element.get(qn("w:id"))
                if (note := self._notes.pop(key, None)) is None:
                    return ""
                self._cited += 1
                self._due.append((self._cited, note))
                return f"[{self._cited}]"
        return "" if name in _UNSEEN else _MARKS.get(name) or self._inside(element)

    def _inside(self, element: Element) -> str:
        return "".join(map(self.text, element))

    def _paragraph(self, element: Element) -> str:
        text = self._inside(element) + "\n"
        due, self._due = self._due, []
        for number, note in due:
            text += f"[{number}] {' '.join(self.text(note).split())}\n"
        if _setting(element, "pageBreakBefore") not in (None, "0", "false", "off"):
            text = _RENDERED + text  # like a rendered break, it adds nothing at the top of a page
        has_section = _setting(element, "sectPr") is not None
        return text + _RENDERED * (has_section and _next_section_turns_page(element))


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _setting(paragraph: Element, name: str) -> str | None:
    found = paragraph.find(f"{qn('w:pPr')}/{qn(f'w:{name}')}")
    return None if found is None else str(found.get(qn("w:val"), ""))


def _next_section_turns_page(paragraph: Element) -> bool:
    kinds = paragraph.xpath("following::w:sectPr[1]/w:type/@w:val")
    return kinds not in (["continuous"], ["nextColumn"])


def _paged(marked: str) -> Text:
    data, pages = bytearray(), [0]
    for index, run in enumerate(marked.split(_EXPLICIT)):
        if index:
            data += b"" if data.endswith(b"\n") else b"\n"
            pages.append(len(data))
        for position, piece in enumerate(run.split(_RENDERED)):
            # Word also marks where an explicit break took effect, and that is the same page.
            if position and data[pages[-1] :].strip():
                pages.append(len(data))
            data += piece.encode()
    return Text(bytes(data), pages=tuple(pages) if pages[1:] else ())
