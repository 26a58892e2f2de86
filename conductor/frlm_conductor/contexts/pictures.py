"""The files that a program may show to a model. They stay where they are until it does."""

import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from frlm_conductor.contexts import in_place
from frlm_conductor.contexts.buckets import is_url
from frlm_conductor.contexts.folders import name_of
from frlm_conductor.contexts.loading import MAX_CONVERTED_BYTES
from frlm_conductor.contexts.readers import FORMATS, PLAIN, suffix_of
from frlm_conductor.contexts.readers.isolation import Converters
from frlm_conductor.contexts.readers.outcomes import Text, Unreadable
from frlm_conductor.contexts.readers.rendering import Rendering
from frlm_conductor.contexts.sources import File
from frlm_protocol.contexts import Document, Manifest, version_of
from frlm_protocol.errors import InputChanged, UsageError

MAX_LISTED_PAGES = 1_000_000
_WITH_PAGES = (".pdf", ".tif", ".tiff")
_EXTRA_S = 1  # any has the reader's process keep the file's bytes for its next page


def pinned(files: Iterable[File]) -> tuple[Document, ...]:
    """The local images and PDFs among these. To name one, a manifest must have seen its bytes."""
    found = []
    for file in files:
        is_local = file.location and not is_url(file.location)
        can_show = FORMATS.get(suffix_of(file.name), PLAIN).module in ("pdf", "picture")
        if can_show and is_local and name_of(path := file.location or "") == path:
            with suppress(OSError):  # it is a gap already
                mark = in_place.fingerprint(path, file.size_bytes)
                source = Document(
                    file.name, file.size_bytes, None, path, file.version, fingerprint=mark
                )
                found.append(source)
    return tuple(found)


class Pictures:
    """Every method blocks, and raises UsageError, or InputChanged if the file is not as it was."""

    def __init__(self, manifest: Manifest) -> None:
        self._sources = {source.name: source for source in manifest.pictures}
        self._blanked = {each.name for each in manifest.documents if each.blanked}
        self._lock = threading.Lock()
        self._held: tuple[str, bytes] | None = None
        self._converters = Converters()
        weakref.finalize(self, self._converters.close)

    def listed(self, name: str | None) -> list[tuple[str, int]]:
        """Each file with its pages, or 0 if it has none. One that does not open has one picture."""
        found = []
        for each in self._sources if name is None else [self._source(name).name]:
            pages = 0
            if suffix_of(each) in _WITH_PAGES:
                with suppress(Unreadable):
                    pages = int(self._run(Rendering(each)))
            found.append((each, pages))
        if sum(pages for _, pages in found) > MAX_LISTED_PAGES:
            raise UsageError(f"there are over the limit of {MAX_LISTED_PAGES:,} pages; name a file")
        return found

    def jpeg(self, name: str, page: int) -> bytes:
        try:
            if name in self._blanked:
                raise Unreadable(
                    "it holds a secret; to show it all the same, name the file outright"
                )
            return self._run(Rendering(name, page))
        except Unreadable as error:
            raise UsageError(f"cannot show {name!r}: {error}") from None

    def _source(self, name: str) -> Document:
        if name not in self._sources:
            raise UsageError(
                f"{name[:200]!r} is not among the images and PDFs; pictures() lists them"
            )
        return self._sources[name]

    def _run(self, work: Rendering) -> bytes:
        source = self._source(work.name)
        if source.path is None:
            raise Unreadable("it is on the client's machine; run on the conductor's")
        if source.size_bytes > MAX_CONVERTED_BYTES:
            raise Unreadable(f"over the limit of {MAX_CONVERTED_BYTES:,} bytes; split it")
        with self._lock:
            if not self._held or self._held[0] != source.name:
                self._held = source.name, _read(source)
            (text,) = self._converters.convert(work, self._held[1], extra_s=_EXTRA_S)
        assert isinstance(text, Text)
        return text.data


def _read(source: Document) -> bytes:
    """A run file may come from anyone, so the path alone opens nothing."""
    path = source.path or ""
    with suppress(OSError, ValueError):
        is_listed = version_of(Path(path).stat()) == source.version and Path(path).is_file()
        if is_listed and in_place.fingerprint(path, source.size_bytes) == source.fingerprint:
            return in_place.read(source, 0, source.size_bytes)[0]
    raise InputChanged(
        f"{source.name!r} has changed or moved since the run began. Start a new run."
    )
