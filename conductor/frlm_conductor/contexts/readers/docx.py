"""Word documents: headers, the body with each note after its paragraph, then footers."""

import email
import email.policy
import re
from collections.abc import Iterator

from frlm_conductor.contexts.readers.outcomes import Converted
from frlm_conductor.contexts.readers.pages import drawings, notation, symbols
from frlm_conductor.contexts.readers.pages.counters import numeral, whole
from frlm_conductor.contexts.readers.pages.equations import office_math
from frlm_conductor.contexts.readers.pages.package import (
    Element,
    Package,
    attribute,
    child,
    children,
    descendant,
    name_of,
    raster,
)
from frlm_conductor.contexts.readers.pages.word_numbering import NUMERALS, Numbering
from frlm_conductor.contexts.readers.pages.word_styles import Look, Styles, is_on
from frlm_protocol.contexts import Gap

# These stand for page breaks until the text is whole. They are not white space, so cells keep them.
_EXPLICIT, _RENDERED = "\ufde8", "\ufde9"
_MARKS = {"tab": "\t", "ptab": "\t", "cr": "\n", "noBreakHyphen": "-"}
# Tracked deletions, formatting, a field's code, and the reading that is printed above ruby text.
_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "tblPr", "tcPr", "trPr", "instrText", "rt"}
_SQUARE_INCH = 914_400**2  # in the units of a drawing
_SMALL_PICTURE, _PAGE_PICTURE = 3 * _SQUARE_INCH, 40 * _SQUARE_INCH
_MAX_CHUNK_DEPTH = 3


def convert(data: bytes) -> Iterator[Converted]:
    walk = _Walk(Package(data))
    pages = _pages(walk.document())
    yield notation.document(pages, has_pages=len(pages) > 1)
    yield from dict.fromkeys(walk.gaps)


def scanned(data: bytes, key: str) -> bytes:
    return Package(data).read(key)


class _Walk:
    def __init__(self, package: Package, depth: int = 0) -> None:
        self.gaps: list[Gap] = []
        self._package = package
        self._depth = depth
        self._main = self._part = package.related("", "officeDocument")[0]
        self._styles = Styles(self._xml("styles"))
        self._numbering = Numbering(self._xml("numbering"), self._styles)
        self._notes = {
            (name_of(note), attribute(note, "id")): (part, note)
            for kind in ("footnotes", "endnotes", "comments")
            for part in package.related(self._main, kind)
            for note in package.xml(part)
        }
        self._cited = {"footnote": 0, "endnote": 0}
        self._note_numerals = {"footnote": "1", "endnote": "i"}
        self._after: list[str] = []  # the notes and boxes that follow the paragraph under way
        self._fields: list[bool] = []  # for each open field, whether its code is still being given
        self._look = Look()

    def document(self) -> str:
        body = child(self._package.xml(self._main), "body")
        for kind in self._cited:
            if style := attribute(child(child(body, "sectPr"), f"{kind}Pr", "numFmt")):
                self._note_numerals[kind] = NUMERALS.get(style, "1")
        sections = list(body.iter("{*}sectPr"))
        kinds = [attribute(child(each, "type")) for each in sections[1:]]
        self._turns_page = {
            each: kind not in ("continuous", "nextColumn")
            for each, kind in zip(sections, kinds, strict=False)
        }
        text = self._inside(body)
        return self._margins(sections, "header") + text + self._margins(sections, "footer")

    def _xml(self, kind: str) -> Element:
        parts = self._package.related(self._main, kind)
        return self._package.xml(parts[0]) if parts else None

    def _margins(self, sections: list[Element], kind: str) -> str:
        """Each distinct header or footer. Word keeps those that are switched off, too."""
        shown = {"default"}
        if any(is_on(child(section, "titlePg")) for section in sections):
            shown.add("first")
        links = [link for section in sections for link in children(section, f"{kind}Reference")]
        has_even = any(attribute(link, "type") == "even" for link in links)
        if has_even and is_on(child(self._xml("settings"), "evenAndOddHeaders")):
            shown.add("even")
        parts = dict.fromkeys(
            self._package.target(self._main, link)
            for link in links
            if (attribute(link, "type") or "default") in shown
        )
        texts = (self._in_part(part, self._package.xml(part)) for part in parts if part)
        return "".join(f"{text}\n" for text in dict.fromkeys(texts) if text)

    def _in_part(self, part: str, element: Element) -> str:
        outer = self._part, self._fields
        self._part, self._fields = part, []
        text = self._inside(element)
        self._part, self._fields = outer
        return notation.one_line(text.replace(_EXPLICIT, "").replace(_RENDERED, ""))

    def _inside(self, element: Element) -> str:
        return "".join(map(self._text, element))

    def _text(self, element: Element) -> str:
        match name := name_of(element):
            case "r":
                return self._run(element)
            case "p":
                return self._paragraph(element)
            case "tbl":
                return self._table(element)
            case "oMath" | "oMathPara":
                return office_math(element, self._text)
            case "AlternateContent":  # the others are copies, for older programs
                return self._inside(element[0]) if len(element) else ""
            case "sdt" if is_on(child(element, "sdtPr", "showingPlcHdr")):
                text = self._inside(element)  # a prompt, where nothing has been filled in
                return re.sub(r"[^\n]+", lambda line: f"[not filled in: {line[0]}]", text, count=1)
            case "altChunk":
                return self._chunk(self._package.target(self._part, element))
        return "" if name in _UNSEEN else self._inside(element)

    def _paragraph(self, element: Element) -> str:
        settings = child(element, "pPr")
        style = attribute(child(settings, "pStyle"))
        outer = self._look, self._after
        self._look, self._after = self._styles.look(style, Look()), []
        text = self._inside(element)
        mark = child(settings, "rPr")
        is_removed = child(mark, "del") is not None or child(mark, "moveFrom") is not None
        is_removed |= self._look.with_settings(mark).is_hidden and not text.strip()
        label = ""
        if text.strip() or not is_removed:
            label = self._numbering.next(child(settings, "numPr"), style)
        if label and text.strip(_EXPLICIT + _RENDERED + " "):
            rest = text.lstrip(_EXPLICIT + _RENDERED)
            text = text[: len(text) - len(rest)] + label + rest
        # A deleted paragraph mark joins two paragraphs, and a dropped capital is one of its own.
        is_capital = attribute(child(settings, "framePr"), "dropCap") in ("drop", "margin")
        text = notation.level(text) if is_capital else text
        text += ("" if (is_removed or is_capital) and not self._after else "\n") + "".join(
            self._after
        )
        self._look, self._after = outer
        if is_on(child(settings, "pageBreakBefore")):
            text = _RENDERED + text  # like a rendered break, it adds nothing at the top of a page
        return text + _RENDERED * self._turns_page.get(child(settings, "sectPr"), False)

    def _run(self, element: Element) -> str:
        look = self._look
        if (settings := child(element, "rPr")) is not None:
            look = self._styles.look(attribute(child(settings, "rStyle")), look)
            look = look.with_settings(settings)
        text = ""
        for each in element:
            name = name_of(each)
            if name == "lastRenderedPageBreak":
                text += _RENDERED
            elif name == "fldChar":
                text += self._field(each) * (not look.is_unread)
            elif look.is_unread or any(self._fields):
                continue
            elif name in ("t", "sym"):
                typed = each.text or chr(int(attribute(each, "char") or "0", 16))
                shown = symbols.typed_in(attribute(each, "font") or look.font, typed)
                text += notation.shifted(shown, look.shift)
            else:
                text += self._in_run(name, each)
        return text

    def _in_run(self, name: str, element: Element) -> str:
        match name:
            case "br":
                return _EXPLICIT if attribute(element, "type") == "page" else "\n"
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return self._note(name.removesuffix("Reference"), element)
            case "drawing" | "pict" | "object":
                return self._drawing(element)
            case "AlternateContent" if len(element):
                return "".join(self._in_run(name_of(each), each) for each in element[0])
        return _MARKS.get(name) or self._text(element)

    def _field(self, mark: Element) -> str:
        """A field's result is ordinary text, but for a form's tick box or list."""
        kind = attribute(mark, "fldCharType")
        if kind != "begin":
            self._fields[-1:] = [False] if kind == "separate" and self._fields else []
            return ""
        self._fields.append(True)
        if (box := child(mark, "ffData", "checkBox")) is not None:
            state = child(box, "checked")
            return notation.tick(is_on(child(box, "default") if state is None else state))
        options = child(mark, "ffData", "ddList")
        index = attribute(child(options, "result")) or attribute(child(options, "default"))
        entries = [attribute(each) or "" for each in children(options, "listEntry")]
        return "".join(entries[whole(index) :][:1])

    def _note(self, kind: str, reference: Element) -> str:
        if (found := self._notes.pop((kind, attribute(reference, "id")), None)) is None:
            return ""
        text = self._in_part(*found)
        if kind == "comment":
            self._after.append(notation.comment(text, attribute(found[1], "author")))
            return ""
        if attribute(reference, "customMarkFollows") in ("1", "true"):
            self._after.append(f"[note] {text}\n")
            return ""
        self._cited[kind] += 1
        mark = f"[{numeral(self._cited[kind], self._note_numerals[kind])}]"
        self._after.append(f"{mark} {text}\n")
        return mark

    def _drawing(self, element: Element) -> str:
        """A picture stands where it is. Text that floats beside a paragraph follows it."""
        boxes = [self._inside(box) for box in _outermost(element, "txbxContent")]
        boxes += [f"{path.get('string', '')}\n" for path in element.iter("{*}textpath")]  # WordArt
        boxes.append(drawings.graphic(self._package, self._part, element))
        if text := "".join(boxes).strip("\n"):
            self._after.append(text + "\n")
            return ""
        if (embedded := descendant(element, "OLEObject")) is not None:
            why = f"an embedded object ({embedded.get('ProgID', 'unknown')[:40]}) is not read"
            self.gaps.append(Gap("", f"{why}; save the document as .pdf"))
            return "[object]"
        image = self._package.target(self._part, descendant(element, "blip"), "embed")
        image = image or self._package.target(self._part, descendant(element, "imagedata"))
        if not image or self._part != self._main:
            return ""
        size = descendant(element, "extent")
        area = whole(attribute(size, "cx")) * whole(attribute(size, "cy"))
        return notation.picture(
            attribute(descendant(element, "docPr"), "descr") or "",
            is_small=0 < area < _SMALL_PICTURE,
            key=raster(image),
            is_scan=area > _PAGE_PICTURE,
        )

    def _table(self, element: Element) -> str:
        rows: list[list[notation.Cell]] = []
        merging: dict[int, tuple[int, int]] = {}  # by column, the place in `rows` of the cell above
        for row in _outermost(element, "tr"):
            if child(row, "trPr", "del") is not None:
                continue
            column = min(whole(attribute(child(row, "trPr", "gridBefore"))), notation.MAX_COLUMNS)
            cells, above, merging = [notation.Cell("")] * column, merging, {}
            has_break = False
            for cell in _outermost(row, "tc"):
                text = self._inside(cell)
                # A row that runs over the end of a page has the break in each of its cells.
                first, mark, rest = text.partition(_RENDERED)
                text = first + mark * (not has_break) + rest.replace(_RENDERED, "")
                has_break |= bool(mark)
                across = whole(attribute(child(cell, "tcPr", "gridSpan")), 1)
                merge = child(cell, "tcPr", "vMerge")
                if merge is not None and attribute(merge) != "restart" and column in above:
                    top, index = merging[column] = above[column]
                    rows[top][index] = rows[top][index]._replace(rows=len(rows) - top + 1)
                else:
                    merging[column] = len(rows), len(cells)
                    cells.append(notation.Cell(text, across))
                column += across
            rows.append(cells)
        return re.sub(f"(?m)^\\| {_RENDERED}", f"{_RENDERED}| ", notation.table(rows))

    def _chunk(self, part: str) -> str:
        """A whole file that another program put in, for Word to merge when it opens this one."""
        from frlm_conductor.contexts.readers import html, rtf

        data = self._package.read(part) if part else b""
        if data.startswith(b"PK") and self._depth < _MAX_CHUNK_DEPTH:
            inner = _Walk(Package(data), self._depth + 1)
            text = notation.without_scans(inner.document())
            self.gaps += inner.gaps
            return text
        if data.startswith(b"{\\rtf"):
            return "".join(rtf.pages_of(data))
        if part.lower().endswith((".mht", ".mhtml")):
            page = email.message_from_bytes(data, policy=email.policy.default).get_body(("html",))
            data, part = ("\ufeff" + page.get_content()).encode() if page else b"", ".html"
        if data and part.lower().endswith((".html", ".htm", ".xhtml")):
            text, gaps = html.read(html.parsed(data))
            self.gaps += gaps
            return text
        self.gaps.append(
            Gap("", "a file that was merged into it is not read; save it again in Word")
        )
        return ""


def _outermost(element: Element, name: str) -> Iterator[Element]:
    for each in element:
        if name_of(each) == name:
            yield each
        elif name_of(each) != "Fallback":
            yield from _outermost(each, name)


def _pages(marked: str) -> list[str]:
    pages: list[list[str]] = []
    for run in marked.split(_EXPLICIT):
        if pages and not "".join(pages[-1]).endswith("\n"):
            pages[-1].append("\n")
        pages.append([])
        for position, piece in enumerate(run.split(_RENDERED)):
            # Word also marks where an explicit break took effect, and that is the same page.
            if position and pages[-1][-1].strip():
                pages.append([])
            pages[-1].append(piece)
    return ["".join(page) for page in pages]
