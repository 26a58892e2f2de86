"""A manifest made readable: by range, as fragments, by fragment id and by search."""

import re
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import stringzilla
from msgspec.structs import replace

from frlm_conductor.contexts import buckets, in_place
from frlm_conductor.contexts.cutting import cut
from frlm_conductor.contexts.pictures import Pictures
from frlm_conductor.contexts.screening import Screen
from frlm_conductor.contexts.search.index import Index
from frlm_protocol.calls import BYTES_PER_TOKEN
from frlm_protocol.contexts import Document, Extent, Gap, Manifest
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.sessions import MAX_READ_BYTES
from frlm_traces.blobs import MAX_ROW_BYTES, Blobs
from frlm_traces.store import Store

MAX_PAGE_FRAGMENTS = 4096
MAX_PAGE_BYTES = 64 * 2**20
_PIECE_BYTES = 4 * 2**20
_LINE_MARK_BYTES = 2**20
_FRAGMENT_ID = re.compile(r"([0-9]{1,15}):([0-9]{1,15})-([0-9]{1,15})")


class Context:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, manifest: Manifest, store: Store) -> None:
        self.manifest = manifest
        self.grown: set[str] = set()  # files that were found longer than when they were listed
        self.blobs = Blobs(store)
        self._screens = {
            index: Screen(source, partial(self._read_in_place, source))
            for index, source in enumerate(manifest.documents)
            if source.blob is None
        }
        self.index = Index(store.home, manifest.documents, self.read)
        self._lock = threading.Lock()
        # By document, the line at each multiple of _LINE_MARK_BYTES, as far as has been counted.
        self._line_marks: dict[int, list[int]] = {}

    def read(self, document: int, start: int, end: int) -> bytes:
        source = self._check_range(document, start, end)
        if source.blob is not None:
            return self._read_blob(source, start, end)
        return self._screens[document].read(start, end)

    @cached_property
    def pictures(self) -> Pictures:
        return Pictures(self.manifest)

    @property
    def blanked(self) -> int:
        """The manifest's count of secrets, and those in what has been read in place."""
        return self.manifest.blanked + sum(screen.blanked for screen in self._screens.values())

    @property
    def late_gaps(self) -> tuple[Gap, ...]:
        """Those that reading in place has brought to light, and that the manifest lacks."""
        known = {gap.what for gap in self.manifest.gaps if "--encoding" in gap.why}
        gaps = (screen.gap for screen in self._screens.values())
        return tuple(gap for gap in gaps if gap and gap.what not in known)

    def direct(self) -> tuple[Document, ...]:
        """The documents, with `path` set wherever a file holds exactly their text."""
        return tuple(map(self._with_path, self.manifest.documents))

    def chunks(self, max_tokens: int, after: Extent | None = None) -> list[Extent]:
        """The next page of fragments. The pages cover each byte once, and the last is empty."""
        if max_tokens < 1:
            raise UsageError(f"max_tokens is {max_tokens}, and must be at least 1")
        page: list[Extent] = []
        page_bytes = 0
        for extent in self._extents(max_tokens, after):
            page.append(extent)
            page_bytes += extent.end - extent.start
            if len(page) == MAX_PAGE_FRAGMENTS or page_bytes >= MAX_PAGE_BYTES:
                break
        return page

    def locate(self, fragment_id: str) -> Extent:
        match = _FRAGMENT_ID.fullmatch(fragment_id)
        if not match:
            raise UsageError(f"{fragment_id[:80]!r} is not a fragment id, such as '0:120-480'")
        document, start, end = map(int, match.groups())
        source = self._check_range(document, start, end)
        for at in (start, end):
            if self._splits_character(document, at):
                raise UsageError(f"fragment {fragment_id} splits a character of {source.name!r}")
        lines = self.line_at(document, start), self.line_at(document, max(start, end - 1))
        return Extent(document, start, end, *lines, source.page_at(start))

    def _read_blob(self, source: Document, start: int, end: int) -> bytes:
        if len(data := self.blobs.read(source.blob or "", start, end)) < end - start:
            raise StorageError(
                f"the stored copy of {source.name} is damaged; a new run over that file mends it"
            )
        return data

    def pieces(self, index: int) -> Iterator[bytes]:
        """A document's whole text, in pieces of a size that suits memory."""
        size_bytes = self.manifest.documents[index].size_bytes
        for start in range(0, size_bytes, _PIECE_BYTES):
            yield self.read(index, start, min(start + _PIECE_BYTES, size_bytes))

    def copied_to(self, blobs: Sequence[str]) -> Manifest:
        """The manifest of a copy that has each document's text in that blob.

        Reading finds gaps and secrets, so call this once every document has been read.
        """
        documents = tuple(
            replace(each, blob=blob, path=None, version=None, blank_on_read=False)
            for each, blob in zip(self.manifest.documents, blobs, strict=True)
        )
        gaps = self.manifest.gaps + self.late_gaps
        return replace(self.manifest, documents=documents, gaps=gaps, blanked=self.blanked)

    def _read_in_place(self, source: Document, start: int, end: int) -> bytes:
        assert source.path is not None
        if buckets.is_url(source.path):
            return buckets.read(source.path, source.version, start, end)
        data, has_grown = in_place.read(source, start, end)
        if has_grown:
            self.grown.add(source.name)
        return data

    def _with_path(self, source: Document) -> Document:
        if source.blob is None:
            if buckets.is_url(source.path or ""):
                return replace(source, path=None)
            self._read_in_place(source, 0, 0)  # so that a changed file is named before any work
            return replace(source, path=None) if source.blank_on_read else source
        path = self.blobs.path(source.blob) if source.size_bytes > MAX_ROW_BYTES else None
        if path:  # so that a copy that was cut short is named before any work
            self._read_blob(source, source.size_bytes - 1, source.size_bytes)
        return replace(source, path=str(path.resolve()) if path else None)

    def _extents(self, max_tokens: int, after: Extent | None) -> Iterator[Extent]:
        max_bytes = min(max_tokens * BYTES_PER_TOKEN, MAX_READ_BYTES)
        first = 0
        if after is not None:
            self._check_range(after.document, after.start, after.end)
            first = after.document
        for index in range(first, len(self.manifest.documents)):
            source = self.manifest.documents[index]
            start, line = 0, source.first_line
            if after is not None and index == first and after.end:
                start = after.end
                line = after.last_line + self.read(index, start - 1, start).count(b"\n")
            read = partial(self.read, index)
            for piece in cut(read, start, source.size_bytes, line, max_bytes, source, max_tokens):
                lines = piece.first_line, piece.last_line
                yield Extent(index, piece.start, piece.end, *lines, source.page_at(piece.start))

    def _splits_character(self, document: int, at: int) -> bool:
        """A stray byte, in a file that is not all UTF-8, is no part of a character."""
        before = self.read(document, max(0, at - 3), at)
        after = self.read(document, at, min(at + 3, self.manifest.documents[document].size_bytes))
        apart = before.decode(errors="replace") + after.decode(errors="replace")
        return apart != (before + after).decode(errors="replace")

    def line_at(self, document: int, offset: int) -> int:
        mark = offset // _LINE_MARK_BYTES
        screen = self._screens.get(document)  # counting lines needs no search for secrets
        read = screen.read_raw if screen else partial(self.read, document)
        with self._lock:
            first_line = self.manifest.documents[document].first_line
            marks = self._line_marks.setdefault(document, [first_line])
            while len(marks) <= mark:
                end = len(marks) * _LINE_MARK_BYTES
                block = read(end - _LINE_MARK_BYTES, end)
                marks.append(marks[-1] + stringzilla.count(block, b"\n"))
        return marks[mark] + read(mark * _LINE_MARK_BYTES, offset).count(b"\n")

    def _check_range(self, document: int, start: int, end: int) -> Document:
        documents = self.manifest.documents
        if not 0 <= document < len(documents):
            raise UsageError(f"there is no document {document}: the context has {len(documents)}")
        source = documents[document]
        if not 0 <= start <= end <= source.size_bytes:
            raise UsageError(
                f"{start}-{end} is not a range in {source.name!r}, "
                f"which has {source.size_bytes} bytes"
            )
        return source
