"""Finds where a child run's text came from, so that its sources name the user's files.

A fragment says so itself. A plain string, such as `files[name]` or a slice of it, is looked for.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_protocol.contexts import Manifest, Source
from frlm_protocol.sessions import Part

MAX_SEARCHED_BYTES = 8 * 2**20  # for each child. A whole file is found without a search


class Origin(NamedTuple):
    file: str
    lines_before: int
    has_ocr: bool = False  # anywhere in that file, since a child's text does not say where

    def of(self, source: Source) -> Source:
        first, last = source.lines or (0, 0)
        lines = source.lines and (first + self.lines_before, last + self.lines_before)
        return replace(source, file=self.file, lines=lines, ocr=self.has_ocr)


def origins(
    parts: Sequence[Part], child: Manifest, parent: Context, inherited: dict[str, Origin]
) -> dict[str, Origin]:
    """By the name that each of `parts` has in the child. `inherited` are the parent's own."""
    documents = parent.manifest.documents
    names = {each.name for each in documents}
    with_ocr = {each.name for each in documents if each.ocr}
    by_hash = {each.blob: each for each in reversed(documents)}
    found, room_bytes = {}, MAX_SEARCHED_BYTES
    for part, document in zip(parts, child.documents, strict=True):
        if part.name in names and part.name not in inherited:
            if part.name in with_ocr:
                found[document.name] = Origin(part.name, 0, has_ocr=True)
            continue
        origin = None
        if whole := by_hash.get(document.blob):
            origin = Origin(whole.name, whole.first_line - part.first_line)
        for index, each in enumerate(documents):
            if origin or (room_bytes := room_bytes - each.size_bytes) < 0:
                break
            text = parent.read(index, 0, each.size_bytes).decode(errors="replace")
            if (at := text.find(part.text)) >= 0:
                line = each.first_line + text.count("\n", 0, at)
                origin = Origin(each.name, line - part.first_line)
        if origin:
            further = inherited.get(origin.file, Origin(origin.file, 0, origin.file in with_ocr))
            lines_before = further.lines_before + origin.lines_before
            found[document.name] = further._replace(lines_before=lines_before)
    return found
