"""Where fragments lie, and which of those that a search selected went nowhere."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from frlm_protocol.codec import Decoder
from frlm_protocol.contexts import Document, Extent, Manifest, Source
from frlm_protocol.sessions import Found
from frlm_traces.analysis.reading import (
    CALL,
    DONE,
    SEARCH,
    SESSION,
    TURN,
    is_embedding,
    span_at,
    text_of,
)
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.store import Store

MAX_WATCHED = 1000
_PHRASE_WORDS = 4
_BLOCK_BYTES = 2**22
_USES = ("prompt", "fragment", "claimed", "query", "answer", "rows")
_RERANKER = "tool:relevance"  # it helps to select, so its reading is no use
_FOUND = Decoder(Found)
_MANIFEST = Decoder(Manifest)


class Selected(Struct):
    span: int  # the search
    query: str
    rank: int  # from 1
    source: Source  # its quote is the fragment


class Fragments:
    def __init__(self, store: Store, entry: Entry) -> None:
        self._spans, self._blobs, self._entry = Spans(store), Blobs(store), entry
        self._top = Catalog(store).spec(entry.run).manifest.documents

    def source_of(self, call: StoredSpan) -> Source | None:
        """The place of the fragment that a call was given."""
        if not (fragment_id := call.attributes.get("frlm.fragment")):
            return None
        try:
            index, start, end = map(int, fragment_id.replace("-", ":").split(":"))
            document = self._documents(call)[index]
        except (ValueError, IndexError):  # a program can make up a fragment, and its id
            return None
        if document.blob is None or not start < end <= document.size_bytes:
            return Source(document.name)
        first = document.first_line + self._newlines(document.blob, 0, start)
        lines = first, first + self._newlines(document.blob, start, end - 1)
        return Source(document.name, lines, document.page_at(start))

    def unused(self) -> tuple[list[Selected], int]:
        """The selected fragments that nothing in the run used, and how many were selected."""
        number = self._entry.number
        if not any(self._spans.named(number, SEARCH)):
            return [], 0
        watch = _Watch()
        read = {document.blob for document in self._top}
        for span in self._spans.named(number, SEARCH, CALL, TURN, SESSION, DONE, "Env.Emit"):
            if span.name == SEARCH:
                before = watch.count
                for selected in self._selected(span, MAX_WATCHED - before):
                    watch.add(selected)
                if watch.count > before:
                    read = {document.blob for document in self._top}
            elif watch.unused:
                for text in self._uses(span, read):
                    watch.see(text)
        cited = self._entry.result.sources if self._entry.result else ()
        unused = [each for each in watch.unused.values() if not _is_cited(each.source, cited)]
        return unused, watch.count

    def _selected(self, search: StoredSpan, room: int) -> Iterator[Selected]:
        if room <= 0 or "found" not in search.payloads:
            return
        documents, query = self._documents(search), text_of(self._spans, search, "query") or ""
        extents: Sequence[Extent] = _FOUND.decode(self._spans.payload(search, "found")).extents
        for rank, extent in enumerate(extents[:room], 1):
            document = documents[extent.document]
            if document.blob and self._blobs.has(document.blob):
                text = self._blobs.read(document.blob, extent.start, extent.end)
                lines = extent.first_line, extent.last_line
                source = Source(document.name, lines, extent.page, text.decode(errors="replace"))
                yield Selected(search.id, query, rank, source)

    def _uses(self, span: StoredSpan, read: set[str | None]) -> Iterator[str]:
        """A span's texts. It skips the blobs in `read`, and adds the others to it."""
        if is_embedding(span) or span.attributes.get("gen_ai.request.model") == _RERANKER:
            return
        stored = [span.payloads[name] for name in _USES if name in span.payloads]
        if "manifest" in span.payloads:
            stored += [each.blob for each in self._documents(span) if each.blob]
        for value in stored:
            if isinstance(value, bytes):
                yield value.decode(errors="replace")
            elif value not in read:
                read.add(value)
                at = 0
                while block := self._blobs.read(value, at, at + _BLOCK_BYTES):
                    yield block.decode(errors="replace")
                    if len(block) < _BLOCK_BYTES:
                        break
                    at += _BLOCK_BYTES

    def _documents(self, span: StoredSpan) -> Sequence[Document]:
        """The documents of the session that a span is in."""
        while "manifest" not in span.payloads:
            above = span_at(self._spans, self._entry.number, span.parent or 0)
            if above is None or above.id >= span.id:
                return self._top
            span = above
        return _MANIFEST.decode(self._spans.payload(span, "manifest")).documents

    def _newlines(self, blob: str, start: int, end: int) -> int:
        blocks = range(start, end, _BLOCK_BYTES)
        return sum(
            self._blobs.read(blob, at, min(at + _BLOCK_BYTES, end)).count(b"\n") for at in blocks
        )


class _Watch:
    """Programs cut fragments and format them into prompts, so one phrase of its own is a use.

    A fragment that is too short for phrases, or that has none to itself, must be there whole.
    """

    def __init__(self) -> None:
        self.unused: dict[str, Selected] = {}  # by text
        self.count = 0
        self._owners: dict[tuple[str, ...], str | None] = {}  # None: several have the phrase
        self._own_phrases: dict[str, int] = {}
        self._whole: set[str] = set()

    def add(self, selected: Selected) -> None:
        words = (selected.source.quote or "").split()
        if (text := " ".join(words)) in self._own_phrases:
            return
        self.count += 1
        self.unused[text], self._own_phrases[text] = selected, 0
        # The first and the last word may have been run together with a program's own.
        for phrase in set(_phrases(words[1:-1])):
            if phrase not in self._owners:
                self._owners[phrase] = text
                self._own_phrases[text] += 1
            elif owner := self._owners[phrase]:
                self._owners[phrase] = None
                self._own_phrases[owner] -= 1
        self._whole = {each for each in self.unused if not self._own_phrases[each]}

    def see(self, text: str) -> None:
        words = text.split()
        for phrase in filter(self._owners.__contains__, _phrases(words)):
            self.unused.pop(self._owners[phrase] or "", None)
        joined = " ".join(words) if self._whole else ""
        for each in [each for each in self._whole if each in joined]:
            self._whole.remove(each)
            self.unused.pop(each, None)


def _phrases(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[shift:] for shift in range(_PHRASE_WORDS)), strict=False)


def _is_cited(fragment: Source, cited: Sequence[Source]) -> bool:
    first, last = fragment.lines or (0, 0)
    return any(
        each.file == fragment.file
        and (not each.lines or (each.lines[0] <= last and first <= each.lines[1]))
        for each in cited
    )
