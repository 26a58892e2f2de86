"""HTML: the text that a browser would show, with a line for each block and table row."""

import re
from collections.abc import Callable, Generator, Iterator
from itertools import count

from selectolax.lexbor import LexborHTMLParser, LexborNode

from frlm_conductor.contexts.decoding import undecodable
from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_conductor.contexts.readers.pages import css, notation, symbols
from frlm_conductor.contexts.readers.pages.counters import BULLET, numeral, whole
from frlm_conductor.contexts.readers.pages.equations import math_ml
from frlm_protocol.contexts import Gap

_UNSEEN = {
    *("script", "style", "template", "noscript", "iframe", "datalist", "rt", "rp"),
    *("annotation", "annotation-xml", "desc", "metadata"),
}
_STRUCK = {"del", "s", "strike"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "br", "caption", "center", "dd"),
    *("details", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1"),
    *("h2", "h3", "h4", "h5", "h6", "header", "hr", "legend", "li", "main", "nav", "ol", "p"),
    *("section", "summary", "table", "td", "text", "th", "title", "tr", "ul"),
}
_BLOCK_DISPLAYS = {"block", "flex", "grid", "list-item", "table", "table-row", "flow-root"}
_NUMERALS = {
    "lower-alpha": "a",
    "lower-latin": "a",
    "upper-alpha": "A",
    "upper-latin": "A",
    "lower-roman": "i",
    "upper-roman": "I",
    "decimal": "1",
    "decimal-leading-zero": "01",
}
_SHIFTS = {1: notation.raised, -1: notation.lowered}
_SNIFFED_BYTES = 8192
_MAX_DEPTH = 8  # of the lists that are indented, and of the tables that are read as tables
# Noncharacters, for white space that must outlast the collapsing of the rest.
_SPACE, _TAB, _NEWLINE, _JOIN, _APART, _AFTER_FIGURE = map(chr, range(0xFDE0, 0xFDE6))
_KEPT = str.maketrans(" \t\n", _SPACE + _TAB + _NEWLINE)
_WHITE = re.compile(r"\s+")
_BETWEEN_WORDS = re.compile(f"(?<=\\w){_APART}+(?=\\w)|(?<=\\d){_AFTER_FIGURE}")
_FIGURE_OR_NAME = re.compile(r"\d|[A-Z][a-z]")
_JOINED = re.compile(f"{_JOIN}\\s*")

# Reads an element by yielding the readings of those in it, since pages nest deeper than Python
# recurses. Text goes to `_Reader.out`.
_Reading = Generator["_Reading", None, None]


def convert(data: bytes) -> Iterator[Converted]:
    """`data` is UTF-8, or says what it is."""
    page = parsed(data)
    text, gaps = read(page)
    if not text.strip() and page.css_first("script, frame, iframe, img"):
        raise Unreadable("it has no text but what scripts, frames or pictures add; save it as .pdf")
    yield notation.document([text], has_pages=False)
    yield from gaps


def parsed(data: bytes) -> LexborHTMLParser:
    page = LexborHTMLParser(data, encoding=True)
    if b"\0\0" in page.raw_html[:_SNIFFED_BYTES] or b"<\0" in page.raw_html[:_SNIFFED_BYTES]:
        raise Unreadable("it has NUL bytes; remove them, or try --encoding utf-16-le")
    try:
        page.raw_html.decode()
    except UnicodeDecodeError as error:
        raise Unreadable(undecodable(page.raw_html.count(b"\n", 0, error.start) + 1)) from None
    return page


def read(
    page: LexborHTMLParser,
    linked: Callable[[str], str] = lambda href: "",
    picture_key: Callable[[str], str] | None = None,
) -> tuple[str, list[Gap]]:
    """Text for `notation.document`. A book gives its `linked` style sheets, and its pictures."""
    sheets = css.Sheets(
        page,
        (
            node.text() if node.tag == "style" else linked(node.attrs.get("href") or "")
            for node in page.css("style, link[rel=stylesheet]")
            if css.is_for_screen(node.attrs.get("media") or "")
            and not (node.parent and node.parent.tag == "noscript")
        ),
    )
    reader = _Reader(
        sheets, picture_key, not picture_key and bool(page.css_first("link[rel=stylesheet]"))
    )
    stack = [reader.element(page.root)] if page.root else []
    while stack:
        if inner := next(stack[-1], None):
            stack.append(inner)
        else:
            stack.pop()
    lines = (" ".join(line.split()) for line in _JOINED.sub(" ", "".join(reader.out)).split("\n"))
    text = _unkept("".join(f"{line}\n" for line in lines if line))
    why = "its style sheets are too large to apply, so hidden text may be read; save it as .pdf"
    return text, [] if sheets.is_whole else [Gap("", why)]


class _Reader:
    def __init__(
        self, sheets: css.Sheets, picture_key: Callable[[str], str] | None, lacks_sheets: bool
    ) -> None:
        self._lacks_sheets = lacks_sheets
        self.out: list[str] = []
        self._sheets = sheets
        self._picture_key = picture_key
        self._lists: list[tuple[Iterator[int], str, int]] = []  # numbers, numerals, step
        self._is_preformatted = False
        self._captures = 0
        self._font = ""

    def element(self, node: LexborNode) -> _Reading:
        tag, attributes = node.tag or "", node.attributes
        if (style := self._style_if_seen(node)) is None:
            return
        display = style.get("display", "")
        is_block = display in _BLOCK_DISPLAYS or (tag in _BLOCKS and display != "inline")
        is_apart = display in ("inline-block", "table-cell") or tag in ("button", "label")
        edge = "\n" if is_block or tag == "pre" else " " * is_apart
        self.out.append(edge)
        font = self._font
        if named := style.get("font-family") or attributes.get("face"):
            self._font = named.partition(",")[0].strip("'\" ")
        shift = _SHIFTS.get({"sup": 1, "sub": -1}.get(tag) or (css.shift(style) if style else 0))
        if (value := self._control(node, tag)) is not None:
            self.out.append(value)
        elif shift and not is_block and self._captures < _MAX_DEPTH:
            start = len(self.out)
            yield self._captured(self._inside(node))
            self.out[start] = shift(self.out[start])
        elif tag == "table" and self._captures < _MAX_DEPTH:
            yield self._table(node)
        elif tag == "math":
            yield self._math(node)
        elif tag in ("ol", "ul"):
            yield self._list(node, style)
        elif tag == "pre" and not self._is_preformatted:
            self._is_preformatted = True
            yield self._captured(self._inside(node))
            self._is_preformatted = False
            self.out[-1] = self.out[-1].strip("\n").translate(_KEPT)
        else:
            if tag == "li":
                self.out.append(self._label(node, style))
            # Each child of these is a box of its own, with or without white space between.
            yield self._inside(node, " " * ("flex" in display or "grid" in display))
        self._font = font
        self.out.append(edge)

    def _style_if_seen(self, node: LexborNode) -> dict[str, str] | None:
        attributes, tag = node.attributes, node.tag
        if tag in _UNSEEN or tag in _STRUCK:
            return None
        style = self._sheets.style(node.mem_id, attributes.get("style"))
        is_hidden = style.get("display", "none" if "hidden" in attributes else "") == "none"
        is_hidden |= style.get("visibility") in ("hidden", "collapse") or "mso-hide" in style
        is_hidden |= tag == "dialog" and "open" not in attributes
        # A page that is hidden whole is one that a script would have shown.
        if is_hidden and tag not in ("html", "body"):
            return None
        return None if "line-through" in style.get("text-decoration", "") else style

    def _inside(self, node: LexborNode, between: str = "") -> _Reading:
        before = None
        for each in node.iter(include_text=True):
            if each.is_text_node:
                text = each.text_content or ""
                if self._is_styled_span(before) and _FIGURE_OR_NAME.match(text):
                    self.out.append(_AFTER_FIGURE)
                before = None
                text = text if self._is_preformatted else _WHITE.sub(" ", text)
                self.out.append(symbols.typed_in(self._font, text) if self._font else text)
            elif each.is_element_node:
                self.out.append(between or _APART * self._may_be_apart(before, each))
                before = each
                yield self.element(each)

    def _may_be_apart(self, first: LexborNode | None, second: LexborNode) -> bool:
        """Two links, or two elements that a style sheet which is not at hand may set apart."""
        if first is None or self._is_preformatted:
            return False
        classes = {first.attributes.get("class"), second.attributes.get("class")}
        is_styled = self._lacks_sheets and len(classes) == 2 and any(classes)
        return first.tag == second.tag and (first.tag == "a" or (first.tag == "span" and is_styled))

    def _is_styled_span(self, node: LexborNode | None) -> bool:
        """Such as a section's number, which only a missing style sheet parts from its title."""
        if node is None or self._is_preformatted or not self._lacks_sheets:
            return False
        return node.tag == "span" and bool(node.attributes.get("class"))

    def _captured(self, reading: _Reading) -> _Reading:
        """Leaves what the reading adds as one item of `out`."""
        start = len(self.out)
        self._captures += 1
        yield reading
        self._captures -= 1
        self.out[start:] = ["".join(self.out[start:])]

    def _control(self, node: LexborNode, tag: str) -> str | None:
        """What a form's control or a picture shows. None for any other element."""
        attributes = node.attributes
        match tag, (attributes.get("type") or "").lower():
            case "input", "checkbox" | "radio":
                return f" {notation.tick('checked' in attributes)} "
            case "input", "hidden" | "password":
                return ""
            case "input", _:
                return f" {attributes.get('value') or ''} "
            case "select", _:
                chosen = node.css("option[selected]")
                first = [] if "multiple" in attributes else node.css("option")[:1]
                return f" {', '.join(notation.one_line(each.text()) for each in chosen or first)} "
            case "textarea", _:
                return f" {node.text()} "
            case "img" | "image", _:
                link = attributes.get("src") or attributes.get("href") or ""
                key = self._picture_key(link) if self._picture_key else ""
                alt = attributes.get("alt") or ""
                return notation.picture(alt, is_small=True, key=key) if key or alt.strip() else ""
        return None

    def _list(self, node: LexborNode, style: dict[str, str]) -> _Reading:
        attributes = node.attributes
        step = -1 if "reversed" in attributes else 1
        first = sum(each.tag == "li" for each in node.iter()) if step < 0 else 1
        numerals = (attributes.get("type") or "1") if node.tag == "ol" else ""
        numbers = count(whole(attributes.get("start"), first), step)
        self._lists.append((numbers, _numerals(style, numerals), step))
        yield self._inside(node)
        self._lists.pop()

    def _label(self, node: LexborNode, style: dict[str, str]) -> str:
        if not self._lists:
            return ""
        numbers, numerals, step = self._lists[-1]
        if (number := whole(node.attributes.get("value"), given := next(numbers))) != given:
            self._lists[-1] = count(number + step, step), numerals, step
        numerals = _numerals(style, node.attributes.get("type") or numerals)
        if numerals == "none" or node.first_child is None:
            return ""
        indent = _SPACE * 2 * min(len(self._lists) - 1, _MAX_DEPTH)
        return indent + (f"{numeral(number, numerals)}." if numerals else BULLET) + _JOIN

    def _table(self, node: LexborNode) -> _Reading:
        """One that holds another only arranges the page, unless it has headings."""
        if node.attributes.get("role") == "presentation" or (
            len(node.css("table")) > 1 and not any(_has_headings(each) for each in _rows(node))
        ):
            self._captures += 1
            yield self._inside(node)
            self._captures -= 1
            return
        for caption in node.iter():
            if caption.tag == "caption":
                yield self.element(caption)
        rows = []
        for row in _rows(node):
            cells = []
            is_seen = all(self._style_if_seen(e) is not None for e in (row, row.parent) if e)
            for cell in row.iter():
                style = self._sheets.style(cell.mem_id, cell.attributes.get("style"))
                is_there = style.get("display") != "none" and "hidden" not in cell.attributes
                if cell.tag in ("td", "th") and is_seen and is_there:
                    yield self._captured(self.element(cell))
                    text = _unkept(_JOINED.sub(" ", self.out.pop()))
                    down = whole(cell.attributes.get("rowspan"), 1) or 2**16  # 0 is to the end
                    across = whole(cell.attributes.get("colspan"), 1)
                    cells.append(notation.Cell(text, across, down))
            if is_seen:
                rows.append(cells)
        self.out.append(notation.table(rows).replace("|  ", f"|{_SPACE} "))  # empty cells

    def _math(self, node: LexborNode) -> _Reading:
        parts = []
        for each in node.iter():
            if each.is_element_node and each.tag not in _UNSEEN:
                yield self._math(each)
                parts.append(self.out.pop())
        self.out.append(math_ml(node.tag or "", parts) if parts else _WHITE.sub(" ", node.text()))


def _rows(table: LexborNode) -> list[LexborNode]:
    """In the order in which they are drawn, which has the foot last wherever it is written."""
    groups = sorted(
        table.iter(), key=lambda group: {"thead": 0, "tfoot": 2}.get(group.tag or "", 1)
    )
    return [row for group in groups for row in group.iter() if row.tag == "tr"]


def _has_headings(row: LexborNode) -> bool:
    return any(cell.tag == "th" for cell in row.iter())


def _numerals(style: dict[str, str], otherwise: str) -> str:
    for word in style.get("list-style-type", "").split():
        if word in _NUMERALS or word == "none":
            return _NUMERALS.get(word, word)
    return "" if otherwise in ("disc", "circle", "square") else otherwise


def _unkept(text: str) -> str:
    text = _BETWEEN_WORDS.sub(" ", text).replace(_APART, "").replace(_AFTER_FIGURE, "")
    return text.replace(_SPACE, " ").replace(_TAB, "\t").replace(_NEWLINE, "\n")
