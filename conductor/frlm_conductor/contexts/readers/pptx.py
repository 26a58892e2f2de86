"""PowerPoint: each slide as a page, from its title down, and then its notes."""

from collections.abc import Iterator
from functools import cache, partial

from frlm_conductor.contexts.readers.outcomes import Converted
from frlm_conductor.contexts.readers.pages import drawings, notation, slides
from frlm_conductor.contexts.readers.pages.counters import whole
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

_TITLES = ("title", "ctrTitle")
_BODIES = (None, "body", "obj")


def convert(data: bytes) -> Iterator[Converted]:
    deck = _Deck(Package(data))
    yield notation.document(deck.pages())
    yield from deck.gaps


def scanned(data: bytes, key: str) -> bytes:
    return Package(data).read(key)


class _Deck:
    def __init__(self, package: Package) -> None:
        self.gaps: dict[Gap, None] = {}
        self._package = package
        self._shared_xml = cache(package.xml)  # layouts and masters
        self._main = package.related("", "officeDocument")[0]
        self._root = package.xml(self._main)
        size = child(self._root, "sldSz")
        self._area = whole(attribute(size, "cx"), 1) * whole(attribute(size, "cy"), 1)

    def pages(self) -> list[str]:
        ids = children(child(self._root, "sldIdLst"), "sldId")
        return [self._slide(self._package.target(self._main, each)) for each in ids]

    def _slide(self, part: str) -> str:
        root = self._package.xml(part)
        text = slides.in_order(self._shapes(part, child(root, "cSld", "spTree")))
        notes = "".join(
            drawings.text_body(child(shape, "txBody"))
            for notes_part in self._package.related(part, "notesSlide")
            for shape in self._package.xml(notes_part).iter("{*}sp")
            if attribute(descendant(shape, "ph"), "type") in _BODIES
        )
        comments = "".join(
            notation.comment(" ".join(each.itertext("{*}text", "{*}t")))
            for comments_part in self._package.related(part, "comments")
            for each in self._package.xml(comments_part)
        )
        return slides.page(text + comments, notes, is_hidden=root.get("show") in ("0", "false"))

    def _shapes(self, part: str, tree: Element) -> list[slides.Shape]:
        shapes = []
        for element in () if tree is None else tree:
            if name_of(element) == "AlternateContent" and len(element):
                shapes += self._shapes(part, element[0])
            elif name_of(element) in ("sp", "grpSp", "pic", "graphicFrame"):
                names = descendant(element, "cNvPr")
                if attribute(names, "hidden") not in ("1", "true"):
                    shapes.append(self._shape(part, element, attribute(names, "descr") or ""))
        return shapes

    def _shape(self, part: str, element: Element, description: str) -> slides.Shape:
        placeholder = descendant(element[0], "ph")
        models = [element, *self._models(part, placeholder)]
        frame = next((f for m in models if (f := descendant(m, "xfrm")) is not None), None)
        left, top = (whole(attribute(child(frame, "off"), name)) for name in "xy")
        width, height = (whole(attribute(child(frame, "ext"), name)) for name in ("cx", "cy"))
        kind = attribute(placeholder, "type")
        match name_of(element):
            case "grpSp":
                text = slides.in_order(self._shapes(part, element))
            case "pic":
                image = self._package.target(part, descendant(element, "blip"), "embed")
                text = slides.picture(description, raster(image), width * height / self._area)
            case "graphicFrame":
                text = self._frame(part, element)
            case _:
                lists = [child(model, "txBody", "lstStyle") for model in models]
                if placeholder is not None and kind in _BODIES:
                    lists += [
                        child(master, "txStyles", "bodyStyle") for master in self._bases(part)
                    ]
                text = drawings.text_body(child(element, "txBody"), partial(_bullet, lists))
        return slides.Shape(left, top, left + width, top + height, text, kind in _TITLES)

    def _frame(self, part: str, element: Element) -> str:
        if (table := descendant(element, "tbl")) is not None:
            return drawings.table(table)
        if (embedded := descendant(element, "oleObj")) is not None:
            why = f"an embedded object ({embedded.get('progId', 'unknown')[:40]}) is not read"
            self.gaps[Gap("", f"{why}; save the slides as .pdf")] = None
            return "[object]\n"
        return drawings.graphic(self._package, part, element)

    def _bases(self, part: str) -> list[Element]:
        """A slide's layout, and then its master."""
        layouts = self._package.related(part, "slideLayout")[:1]
        masters = [m for each in layouts for m in self._package.related(each, "slideMaster")[:1]]
        return [self._shared_xml(each) for each in layouts + masters]

    def _models(self, part: str, placeholder: Element) -> Iterator[Element]:
        """The shapes from which a placeholder takes its place and its bullets."""
        if placeholder is None:
            return
        for base, key in zip(self._bases(part), ("idx", "type"), strict=False):
            default = "0" if key == "idx" else "body"
            for each in base.iter("{*}ph"):
                if each.get(key, default) == placeholder.get(key, default):
                    yield each.getparent().getparent().getparent()
                    break


def _bullet(lists: list[Element], level: int) -> Element:
    found = (drawings.bullet_in(child(each, f"lvl{level + 1}pPr")) for each in lists)
    return next((each for each in found if each is not None), None)
