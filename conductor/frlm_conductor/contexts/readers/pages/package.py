"""The zip of XML parts that an Office, OpenDocument or EPUB file is."""

import posixpath
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from lxml import etree

from frlm_conductor.contexts.readers.archives import office_package

Element = Any
_RASTERS = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp")


class Relation(NamedTuple):
    kind: str  # the last word of its type, such as "header"
    part: str


class Package:
    def __init__(self, data: bytes) -> None:
        self._zip = office_package(data)
        self._names = {name.lower(): name for name in self._zip.namelist()}
        self._relations: dict[str, dict[str, Relation]] = {}

    def has(self, part: str) -> bool:
        return part.lower() in self._names

    def read(self, part: str) -> bytes:
        return self._zip.read(self._names.get(part.lower(), part))

    def xml(self, part: str) -> Element:
        parser = etree.XMLParser(
            resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True
        )
        return etree.fromstring(self.read(part), parser)

    def find(self, link: str, beside: str) -> str:
        """The part that a link in the part `beside` leads to."""
        path = posixpath.normpath(posixpath.join("/", posixpath.dirname(beside), link)).lstrip("/")
        return path if self.has(path) else unquote(path)

    def relations(self, part: str) -> dict[str, Relation]:
        """By id, the parts that an Office part refers to. Those of "" are the file's own."""
        if part not in self._relations:
            folder, name = posixpath.split(part)
            path = posixpath.join(folder, "_rels", f"{name}.rels")
            self._relations[part] = {
                each.get("Id"): Relation(each.get("Type", "").rpartition("/")[2], target)
                for each in (self.xml(path) if self.has(path) else ())
                if each.get("TargetMode") != "External"
                and self.has(target := self.find(each.get("Target", ""), part))
            }
        return self._relations[part]

    def related(self, part: str, kind: str) -> list[str]:
        return [each.part for each in self.relations(part).values() if each.kind == kind]

    def target(self, part: str, element: Element, attribute_name: str = "id") -> str:
        """The part that an element of `part` refers to, or ""."""
        for key, value in () if element is None else element.items():
            if key.endswith(f"relationships}}{attribute_name}"):
                return found.part if (found := self.relations(part).get(value)) else ""
        return ""


def raster(part: str) -> str:
    """The part, if it is a picture that OCR can open."""
    return part if part.lower().endswith(_RASTERS) else ""


# Names are matched without their namespace, which differs between Strict and Transitional files.
@cache
def _local(tag: object) -> str:
    return str(tag).rpartition("}")[2]


def name_of(element: Element) -> str:
    return _local(element.tag)


def attribute(element: Element, name: str = "val") -> str | None:
    """None if the element is None, too."""
    for key, value in () if element is None else element.items():
        if _local(key) == name:
            return str(value)
    return None


def children(element: Element, name: str) -> Iterator[Element]:
    return iter(()) if element is None else element.iterchildren(f"{{*}}{name}")


def child(element: Element, *path: str) -> Element:
    """None if there is none."""
    for name in path:
        element = next(children(element, name), None)
    return element


def descendant(element: Element, name: str) -> Element:
    return None if element is None else next(element.iter(f"{{*}}{name}"), None)
