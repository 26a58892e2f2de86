"""The places that a program cites."""

import re
import threading
from collections.abc import Sequence

from frlm_protocol.contexts import MAX_WHOLE_BYTES, Document, Extent, Source
from frlm_protocol.quotes import QuotedText
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.values import Fragment, checked_text, size_bytes

MAX_SOURCES_BYTES = 6 * 2**20
_SOURCE_OVERHEAD_BYTES = 64


class Sources:
    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._lock = threading.Lock()
        self._cited: dict[Source, None] = {}
        self._size_bytes = 0

    def add(self, fragment: str, quote: str | None, documents: Sequence[Document]) -> None:
        if isinstance(fragment, str) and not isinstance(fragment, Fragment):
            is_all = len(documents) > 1 and size_bytes(fragment) > self._documents.size_bytes
            fragment = _locate(self._documents, quote if is_all and quote else fragment)
        source = _source(fragment, quote, documents)
        size = size_bytes(source.file) + size_bytes(source.quote or "") + _SOURCE_OVERHEAD_BYTES
        with self._lock:
            if source in self._cited:
                return
            if self._size_bytes + size > MAX_SOURCES_BYTES:
                raise ValueError(
                    f"the sources would pass {MAX_SOURCES_BYTES:,} bytes; cite or quote less"
                )
            self._cited[source] = None
            self._size_bytes += size

    def all(self) -> tuple[Source, ...]:
        with self._lock:
            return tuple(self._cited)


def _locate(documents: Documents, text: str) -> Fragment:
    """The file of that name, else the first that is that text, else the first place that has it."""
    listed, size = documents.listed, size_bytes(text)
    named = [index for index, each in enumerate(listed) if each.name == text]
    whole = [index for index, each in enumerate(listed) if each.size_bytes == size]
    larger = [index for index, each in enumerate(listed) if each.size_bytes > size]
    room_bytes = MAX_WHOLE_BYTES
    for index in named or (whole + larger if text.strip() else []):
        document = listed[index]
        if (room_bytes := room_bytes - document.size_bytes) < 0:
            break
        (content,) = documents.texts([index])
        wanted = content if named else text
        if (at := content.find(wanted)) >= 0:
            start, first = (
                size_bytes(content[:at]),
                document.first_line + content.count("\n", 0, at),
            )
            lines = first, first + wanted.count("\n", 0, len(wanted) - 1)
            end = start + size_bytes(wanted)
            extent = Extent(index, start, end, *lines, document.page_at(start))
            return documents.fragment(wanted, extent)
    raise TypeError(
        f"cite takes a fragment from chunks(), grep(), select_fragments() or load_fragment(), "
        f"or an exact piece of a file's text, and {text[:80]!r} is neither"
    )


def _source(fragment: object, quote: str | None, documents: Sequence[Document]) -> Source:
    if not isinstance(fragment, Fragment):
        raise TypeError(
            "cite takes a fragment from chunks(), grep(), select_fragments() or load_fragment(), "
            f"not a {type(fragment).__name__}"
        )
    if quote is None:
        is_ocr = _has_ocr(fragment, "", fragment, documents)
        return Source(fragment.file, fragment.lines, fragment.page, ocr=is_ocr)
    words = checked_text("the quote", quote).split()
    if not words:
        raise ValueError("the quote is empty; leave it out to cite the whole fragment")
    match = re.search(r"\s+".join(map(re.escape, words)), fragment)
    span = match.span() if match else QuotedText(fragment).find(quote)
    if span is None:
        place = "{}:{}-{}".format(fragment.file, *fragment.lines)
        raise ValueError(f"the quote {quote[:80]!r} is not in {place}; quote it exactly")
    before, found = fragment[: span[0]], fragment[slice(*span)]
    first = fragment.lines[0] + before.count("\n")
    page = fragment.page
    if page is not None:  # the fragment may run on into a later page
        document, start, _ = map(int, re.split("[:-]", fragment.id))
        page = documents[document].page_at(start + size_bytes(before))
    is_ocr = _has_ocr(fragment, before, found, documents)
    return Source(fragment.file, (first, first + found.count("\n")), page, found, is_ocr)


def _has_ocr(fragment: Fragment, before: str, text: str, documents: Sequence[Document]) -> bool:
    """Whether OCR read any of `text`, which follows `before` in the fragment."""
    place = re.fullmatch(r"(\d+):(\d+)-\d+", fragment.id)  # a program can make up an id
    if not place or int(place[1]) >= len(documents) or not documents[int(place[1])].ocr:
        return False
    start = int(place[2]) + size_bytes(before)
    return documents[int(place[1])].has_ocr(start, start + size_bytes(text))
