"""OpenDocument text and slides, as LibreOffice saves them."""

import re
from collections.abc import Iterator

from frlm_conductor.contexts.readers.outcomes import ENCRYPTED, Converted, Unreadable
from frlm_conductor.contexts.readers.pages import notation, slides, symbols
from frlm_conductor.contexts.readers.pages.counters import BULLET, numeral, whole
from frlm_conductor.contexts.readers.pages.equations import math_ml
from frlm_conductor.contexts.readers.pages.notation import PAGE_BREAK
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
from frlm_protocol.contexts import Gap

_UNSEEN = {
    *("tracked-changes", "forms", "ruby-text", "number", "desc", "title"),
    *("sequence-decls", "variable-decls", "user-field-decls", "binary-data", "event-listeners"),
    "script",
}
_SHAPES = {"frame", "custom-shape", "rect", "ellipse", "circle", "g", "caption", "connector"}
_WHITE = re.compile(r"[ \t\r\n]+")
_INCHES = {"cm": 1 / 2.54, "mm": 1 / 25.4, "in": 1.0, "pt": 1 / 72, "pc": 1 / 6, "px": 1 / 96}
_SMALL_PICTURE, _PAGE_PICTURE = 3, 40  # square inches
_MAX_REPEATS = 1000
_LEVELS = 10


def convert(data: bytes) -> Iterator[Converted]:
    package = Package(data)
    manifest = "META-INF/manifest.xml"
    if package.has(manifest) and b"encryption-data" in package.read(manifest):
        raise Unreadable(ENCRYPTED)
    walk = _Walk(package)
    if (deck := child(walk.body, "presentation")) is not None:
        yield notation.document([walk.slide(page) for page in children(deck, "page")])
    else:
        pages = walk.pages()
        yield notation.document(pages, has_pages=len(pages) > 1)
    yield from dict.fromkeys(walk.gaps)


def scanned(data: bytes, key: str) -> bytes:
    return Package(data).read(key)


class _Styles:
    def __init__(self, roots: list[Element]) -> None:
        self.lists = {attribute(e, "name"): e for root in roots for e in root.iter("{*}list-style")}
        self.fonts = {  # a second use of Symbol has a name like Symbol1
            attribute(each, "name"): (attribute(each, "font-family") or "").strip("'")
            for root in roots
            for each in root.iter("{*}font-face")
        }
        self.outline = descendant(roots[0], "outline-style")
        self._styles = {
            (attribute(each, "family"), attribute(each, "name")): each
            for root in roots
            for each in root.iter("{*}style")
        }
        self._settings: dict[tuple[str, str | None], dict[str, str]] = {}

    def settings(self, family: str, name: str | None) -> dict[str, str]:
        """A style's properties, with those of its parents."""
        key = family, name
        if key not in self._settings:
            found = self._settings[key] = {}
            if (style := self._styles.get(key)) is not None:
                found |= self.settings(family, attribute(style, "parent-style-name"))
                for each in (style, *style):
                    found |= {k.rpartition("}")[2]: value for k, value in each.items()}
        return self._settings[key]


class _Walk:
    def __init__(self, package: Package) -> None:
        self.gaps: list[Gap] = []
        self._package = package
        content = package.xml("content.xml")
        self._shared = package.xml("styles.xml") if package.has("styles.xml") else content
        self.body = child(content, "body")
        self._styles = _Styles([self._shared, content])
        self._controls = {
            attribute(each, "id"): each for form in content.iter("{*}form") for each in form
        }
        self._look: dict[str, str] = {}
        self._after: list[str] = []
        self._label = ""  # of the list item whose first paragraph comes next
        self._open: list[tuple[Element, list[int]]] = []  # the style and counts of each open list
        self._counts: dict[str | None, list[int]] = {}  # by a list's id, and by its style's name
        self._headings = [0] * _LEVELS
        self._slide_area = 0.0

    def pages(self) -> list[str]:
        body = self._inside(child(self.body, "text"))
        self._styles = _Styles([self._shared])  # its automatic styles reuse the body's names
        head, foot = (
            "".join(
                f"{text}\n"
                for text in dict.fromkeys(
                    notation.one_line(self._inside(each))
                    for page in self._shared.iter("{*}master-page")
                    for each in page
                    if name_of(each).startswith(kind) and attribute(each, "display") != "false"
                )
                if text
            )
            for kind in ("header", "footer")
        )
        return (head + re.sub(f"{PAGE_BREAK}+", PAGE_BREAK, body.lstrip(PAGE_BREAK)) + foot).split(
            PAGE_BREAK
        )

    def slide(self, page: Element) -> str:
        if not self._slide_area:
            sizes = self._shared.iter("{*}page-layout-properties")
            wide = [(_inches(s, "page-width"), _inches(s, "page-height")) for s in sizes]
            self._slide_area = max((w * h for w, h in wide if w > h), default=0) or 75
        text = self._shapes(page)
        text += "".join(self._comment(each) for each in children(page, "annotation"))
        frames = children(child(page, "notes"), "frame")
        notes = "".join(self._shape(e) for e in frames if attribute(e, "class") in (None, "notes"))
        settings = self._styles.settings("drawing-page", attribute(page, "style-name"))
        return slides.page(text, notes, is_hidden=settings.get("visibility") == "hidden")

    def _shapes(self, group: Element) -> str:
        shapes = []
        for each in group:
            if name_of(each) in _SHAPES and attribute(each, "display") != "none":
                first = next((e for e in each.iter() if attribute(e, "x")), each)
                left, top, width, height = (
                    _inches(first, n) for n in ("x", "y", "width", "height")
                )
                text = self._shapes(each) if name_of(each) == "g" else self._shape(each)
                is_title = attribute(each, "class") == "title"
                shapes.append(slides.Shape(left, top, left + width, top + height, text, is_title))
        return slides.in_order(shapes)

    def _inside(self, element: Element) -> str:
        """For an element that holds paragraphs, between which white space means nothing."""
        return "".join(map(self._text, () if element is None else element))

    def _inline(self, element: Element, family: str = "text") -> str:
        outer = self._look
        self._look = outer | self._styles.settings(family, attribute(element, "style-name"))
        parts = [self._shown(element.text)]
        for each in element:
            parts += self._text(each), self._shown(each.tail)
        self._look = outer
        return "".join(parts)

    def _shown(self, text: str | None) -> str:
        look = self._look
        is_struck = look.get("text-line-through-style", "none") != "none"
        if not text or is_struck or look.get("display") == "none":
            return ""
        font = look.get("font-name", "")
        text = symbols.typed_in(self._styles.fonts.get(font, font), _WHITE.sub(" ", text))
        position = look.get("text-position", "0").split()[0].removesuffix("%")
        shift = {"super": 1, "sub": -1}.get(position) or whole(position.partition(".")[0])
        return notation.shifted(text, shift)

    def _text(self, element: Element) -> str:
        match name := name_of(element):
            case "p" | "h":
                return self._paragraph(element)
            case "s" | "tab" | "line-break" | "soft-page-break":
                return {"s": " ", "tab": "\t", "line-break": "\n"}.get(name, PAGE_BREAK)
            case "list":
                return self._list(element)
            case "table":
                return self._table(element)
            case "note":
                mark = f"[{element.findtext('{*}note-citation')}]"
                text = notation.one_line(self._apart(child(element, "note-body")))
                self._after.append(f"{mark} {text}\n")
                return mark
            case "annotation":
                self._after.append(self._comment(element))
                return ""
            case "control":
                return _control(self._controls.get(attribute(element, "control")))
            case "fieldmark":
                return _fieldmark(element)
            case "section" | "table-of-content" | "index-body" | "index-title":
                return "" if attribute(element, "display") == "none" else self._inside(element)
        if name not in _SHAPES:
            is_unseen = name in _UNSEEN or name.endswith(
                "-source"
            )  # the second: an index's settings
            is_unseen = is_unseen or attribute(element, "is-hidden") == "true"
            return "" if is_unseen else self._inline(element)
        text = self._shape(element)
        if text.endswith("\n") and name_of(element.getparent()) not in ("text", "g"):
            self._after.append(text)  # it floats beside its paragraph
            return ""
        return text

    def _apart(self, element: Element) -> str:
        """A note or a box takes nothing from the paragraph that it hangs on."""
        outer = self._look, self._label, self._open
        self._look, self._label, self._open = {}, "", []
        text = self._inside(element).replace(PAGE_BREAK, "")
        self._look, self._label, self._open = outer
        return text

    def _comment(self, element: Element) -> str:
        text = " ".join("".join(each.itertext()) for each in element.iter("{*}p"))
        return notation.comment(text, element.findtext("{*}creator"))

    def _paragraph(self, element: Element) -> str:
        label, self._label = self._label, ""
        if name_of(element) == "h" and not self._open and not attribute(element, "is-list-header"):
            level = max(1, min(whole(attribute(element, "outline-level"), 1), _LEVELS))
            label = _counted(self._styles.outline, self._headings, level, element).lstrip()
        outer, self._after = self._after, []
        text = self._inline(element, "paragraph").strip(" ")
        after, self._after = self._after, outer
        settings = self._styles.settings("paragraph", attribute(element, "style-name"))
        turns = PAGE_BREAK * (settings.get("break-before") == "page" or text.startswith(PAGE_BREAK))
        text = text.removeprefix(PAGE_BREAK)
        line = f"{label}{text}\n" if text or not after else ""
        return turns + (line if text else line[len(label) :]) + "".join(after)

    def _list(self, element: Element) -> str:
        name = attribute(element, "style-name")
        if self._open:
            style, counts = self._open[-1]
        else:
            goes_on = attribute(element, "continue-numbering") == "true"
            earlier = attribute(element, "continue-list") or (name if goes_on else "")
            style, counts = None, self._counts.get(earlier) or [0] * _LEVELS
            self._counts[name] = self._counts[attribute(element, "id")] = counts
        style = self._styles.lists.get(name, style) if name else style
        self._open.append((style, counts))
        parts = []
        for item in element:
            level = min(len(self._open), _LEVELS)
            first = next((name_of(e) for e in item if name_of(e) in ("p", "h", "list")), None)
            if name_of(item) == "list-item" and first != "list":
                self._label = _counted(style, counts, level, item)
            parts.append(self._inside(item))
        self._open.pop()
        self._label = ""
        return "".join(parts)

    def _table(self, element: Element) -> str:
        rows = []
        for row in _rows(element):
            cells = []
            for cell in children(row, "table-cell"):
                spans = (attribute(cell, f"number-{each}-spanned") for each in ("columns", "rows"))
                read = notation.Cell(self._apart(cell), *(whole(span, 1) for span in spans))
                cells += [read] * min(
                    whole(attribute(cell, "number-columns-repeated"), 1), _MAX_REPEATS
                )
            before = row.getprevious()
            if cells and before is not None and name_of(before) == "soft-page-break":
                cells[0] = cells[0]._replace(text=PAGE_BREAK + cells[0].text)
            rows.append(cells)
        return re.sub(f"(?m)^\\| {PAGE_BREAK}", f"{PAGE_BREAK}| ", notation.table(rows))

    def _shape(self, element: Element) -> str:
        if (embedded := child(element, "object")) is not None:
            return self._object(self._package.find(attribute(embedded, "href") or "", ""))
        if child(element, "object-ole") is not None:
            self.gaps.append(Gap("", "an embedded object is not read; save the file as .pdf"))
            return "[object]"
        if (table := child(element, "table")) is not None:
            return self._table(table)
        if (image := child(element, "image")) is None:
            box = child(element, "text-box")
            text = self._apart(element if box is None else box)
            return text if text.strip() else ""
        part = self._package.find(attribute(image, "href") or "", "")
        key = raster(part) if self._package.has(part) else ""
        description = element.findtext("{*}desc") or element.findtext("{*}title") or ""
        area = _inches(element, "width") * _inches(element, "height")
        if self._slide_area:
            return slides.picture(description, key, area / self._slide_area)
        is_small, is_scan = area < _SMALL_PICTURE, area > _PAGE_PICTURE
        return notation.picture(description, is_small=is_small, key=key, is_scan=is_scan)

    def _object(self, folder: str) -> str:
        """An equation, or a chart or spreadsheet with its figures."""
        if not self._package.has(part := f"{folder}/content.xml"):
            return "[object]"
        root = self._package.xml(part)
        if name_of(root) == "math":
            return _math(root) + "\n" * bool(self._slide_area)
        tables = "".join(map(self._table, root.iter("{*}table")))
        if descendant(root, "chart") is None:
            return tables
        title = "; ".join(" ".join(each.itertext()).strip() for each in root.iter("{*}title"))
        return (f"[chart: {title}]\n" if title else "[chart]\n") + tables


def _counted(style: Element, counts: list[int], level: int, item: Element) -> str:
    """Counts an item, and gives its label. `counts` has each level's next number, or 0."""
    levels = {whole(attribute(e, "level")): e for e in (() if style is None else style)}
    own, indent = levels.get(level), "  " * (level - 1)

    def start(at: int) -> int:
        return whole(attribute(levels.get(at), "start-value"), 1)

    counts[:level] = [
        count or start(at) + (at < level) for at, count in enumerate(counts[:level], 1)
    ]
    if given := attribute(item, "start-value"):
        counts[level - 1] = whole(given)
    counts[level - 1 :] = [counts[level - 1] + 1] + [0] * (_LEVELS - level)
    if own is None or name_of(own).endswith(("bullet", "image")):
        return "" if name_of(item) == "h" else f"{indent}{BULLET} "
    shown = range(max(1, level - whole(attribute(own, "display-levels"), 1) + 1), level + 1)
    doubles = attribute(own, "num-letter-sync") == "true"
    numbers = ".".join(
        numeral(counts[at - 1] - 1, numerals, doubles=doubles)
        for at in shown
        if (numerals := attribute(levels.get(at), "num-format"))
    )
    label = f"{attribute(own, 'num-prefix') or ''}{numbers}{attribute(own, 'num-suffix') or ''}"
    return f"{indent}{label.strip()} " if numbers and attribute(own, "num-format") else ""


def _rows(element: Element) -> Iterator[Element]:
    for each in element:
        if name_of(each) == "table-row":
            yield each
        elif name_of(each) in ("table-header-rows", "table-rows", "table-row-group"):
            yield from _rows(each)


def _control(control: Element) -> str:
    if control is None or name_of(control) == "password":
        return ""
    if name_of(control) in ("checkbox", "radio"):
        state = attribute(control, "current-state") or attribute(control, "current-selected")
        return (
            f" {notation.tick(state in ('checked', 'true'))} {attribute(control, 'label') or ''} "
        )
    chosen = [attribute(e, "label") or "" for e in control if attribute(e, "current-selected")]
    value = attribute(control, "current-value") or attribute(control, "label")
    return f" {value or ', '.join(chosen)} "


def _fieldmark(element: Element) -> str:
    """A tick box or list of a form that began in Word."""
    given = [(attribute(e, "name"), attribute(e, "value") or "") for e in element]
    if (attribute(element, "type") or "").endswith("FORMCHECKBOX"):
        return notation.tick(("Checkbox_Checked", "true") in given)
    options = [value for name, value in given if name == "Dropdown_ListEntry"]
    return "".join(options[whole(dict(given).get("Dropdown_Selected")) :][:1])


def _math(element: Element) -> str:
    parts = [_math(each) for each in element if name_of(each) != "annotation"]
    return math_ml(name_of(element), parts) if parts else (element.text or "").strip()


def _inches(element: Element, name: str) -> float:
    found = re.fullmatch(r"(-?\d*\.?\d+)([a-z]{2})", attribute(element, name) or "")
    return float(found[1]) * _INCHES.get(found[2], 0) if found else 0
