"""EPUB books: their chapters in reading order, each read as HTML with the book's style sheets."""

import re
from collections.abc import Iterator
from functools import partial

from frlm_conductor.contexts.readers import html
from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_conductor.contexts.readers.pages import notation
from frlm_conductor.contexts.readers.pages.package import Package, descendant, raster
from frlm_protocol.contexts import Gap

_LOCKS = "META-INF/encryption.xml"
# To an HTML parser <title/> opens a title, which then swallows the chapter.
_SELF_CLOSED = re.compile(rb"<(?!br\b)([a-zA-Z][\w:-]*)((?:\s[^<>]*)?)/>")


def convert(data: bytes) -> Iterator[Converted]:
    package = Package(data)
    main = descendant(package.xml("META-INF/container.xml"), "rootfile").get("full-path")
    book = package.xml(main)
    parts = {item.get("id"): package.find(item.get("href"), main) for item in book.iter("{*}item")}
    chapters = [parts[each.get("idref")] for each in book.iter("{*}itemref")]
    if package.has(_LOCKS):  # an open book may list its fonts here
        locked = package.xml(_LOCKS).iter("{*}CipherReference")
        if {package.find(each.get("URI", ""), "") for each in locked} & set(chapters):
            raise Unreadable("encrypted by its seller; use a copy with no DRM")
    texts = []
    for part in dict.fromkeys(chapters):
        if not package.has(part):
            yield Gap("", f"its chapter {part[:100]} is missing; fetch it again")
        elif raster(part):
            texts.append(notation.picture("", key=part) + "\n")
        else:
            page = html.parsed(_SELF_CLOSED.sub(rb"<\1\2></\1>", package.read(part)))
            page.strip_tags(["title"])  # a book shows none
            text, gaps = html.read(
                page, partial(_sheet, package, part), partial(_key, package, part)
            )
            texts.append(text)
            yield from gaps
    yield notation.document(["\n".join(filter(None, texts))], has_pages=False)


def scanned(data: bytes, key: str) -> bytes:
    return Package(data).read(key)


def _sheet(package: Package, chapter: str, link: str) -> str:
    part = package.find(link, chapter)
    return package.read(part).decode("utf-8-sig", "replace") if package.has(part) else ""


def _key(package: Package, chapter: str, link: str) -> str:
    part = package.find(link, chapter)
    return raster(part) if package.has(part) else ""
