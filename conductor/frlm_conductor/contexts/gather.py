"""Turns the paths or texts that a user gives into a manifest, and stores their text."""

import codecs
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from frlm_conductor.contexts.folders import Filters, Skip, name_of, walk
from frlm_protocol.contexts import Document, Gap, Manifest, version_of
from frlm_protocol.errors import UsageError
from frlm_protocol.sessions import Part
from frlm_traces.blobs import Blobs, hash_of

MAX_DOCUMENTS = 100_000
MAX_COPIED_BYTES = 64 * 2**20
_COMMIT_BYTES = 16 * 2**20
_HEAD_BYTES = 8192
# These hold text that a user expects to be read, so passing over one leaves a gap.
_UNREAD_FORMATS = {".pdf", ".doc", ".docx", ".odt", ".pptx", ".xls", ".xlsx", ".epub", ".gz"}

# A document, with the text to store for it unless it is read in place.
_Loaded = tuple[Document, bytes | None]


def gather(
    paths: Sequence[str], blobs: Blobs, *, include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> Manifest:
    """The text of these files and folders. A file that is reached twice is read once."""
    filters = Filters(include, exclude)
    roots = {Path(path): _is_folder(path) for path in paths}
    seen: set[Path] = set()
    gaps: list[Gap] = []
    skips: Counter[str] = Counter()

    def load_all() -> Iterator[_Loaded]:
        for root, is_folder in roots.items():
            has_text, gaps_before, skips_before = False, len(gaps), skips.copy()
            for found in _load_folder(root, filters, seen) if is_folder else named_file(root):
                if isinstance(found, Skip):
                    skips[found.why] += 1
                    has_text |= found.why == _REPEATED
                elif isinstance(found, Gap):
                    gaps.append(found)
                else:
                    has_text |= found[0].size_bytes > 0
                    yield found
            # Filters may rightly empty one folder of several.
            if is_folder and not (has_text or gaps[gaps_before:] or include or exclude):
                raise _no_text(name_of(root), skips - skips_before)

    def named_file(path: Path) -> list[_Loaded | Skip | Gap]:
        if why := filters.why_not(str(path), Path()):
            return [Skip(name_of(path), why)]
        found = _load_once(path, path.resolve(), seen)
        is_unread = isinstance(found, Skip) and found.why != _REPEATED
        return [Gap(*found) if isinstance(found, Skip) and is_unread else found]

    documents = _store(load_all(), blobs)
    if paths and not any(document.size_bytes for document in documents):
        if gaps:
            others = f" ({len(gaps) - 1} more cannot be read either)" if gaps[1:] else ""
            raise UsageError(f"cannot read {gaps[0].what!r}: {gaps[0].why}{others}")
        raise _no_text(name_of(Path(paths[0])), skips)
    return Manifest(documents, tuple(gaps))


def from_texts(parts: Sequence[Part], blobs: Blobs) -> Manifest:
    """A context of text that is already in memory."""
    return Manifest(_store((_encode(part) for part in parts), blobs))


_REPEATED = "already read"


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)  # noqa: PTH116 (Path("") would be ".")
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise UsageError(f"cannot read {path[:200]!r}: {why}. Check the path.") from None


def _load_folder(root: Path, filters: Filters, seen: set[Path]) -> Iterator[_Loaded | Skip | Gap]:
    real_root = root.resolve()
    for found in walk(root, filters):
        if isinstance(found, Path):
            yield _load_once(found, real_root / found.relative_to(root), seen)
        else:
            yield found


def _load_once(path: Path, real: Path, seen: set[Path]) -> _Loaded | Skip | Gap:
    name = name_of(path)
    if real in seen:
        return Skip(name, _REPEATED)
    try:
        found = _load(name, real)
    except OSError as error:
        found = Gap(name, error.strerror or str(error))
    except UnicodeDecodeError:
        found = Gap(name, "not UTF-8 text; save it as UTF-8")
    if not isinstance(found, Skip):
        seen.add(real)
    return found


def _load(name: str, real: Path) -> _Loaded | Skip | Gap:
    status = real.stat()
    if not stat.S_ISREG(status.st_mode):
        return Skip(name, "not a regular file; save its text to one")
    if real.suffix.lower() in _UNREAD_FORMATS:
        return Gap(name, f"frlm does not read {real.suffix} files; convert it to text")
    with real.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        # UTF-16 is full of NULs, but is text that its owner would miss.
        if b"\0" in head and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return Skip(name, "binary")
        if status.st_size <= MAX_COPIED_BYTES:
            return _encode(Part(name, (head + file.read(MAX_COPIED_BYTES)).decode("utf-8-sig")))
    # Only the start is checked, so that opening takes no longer for a larger file.
    codecs.getincrementaldecoder("utf-8")().decode(head)
    if name_of(real) != str(real):
        return Gap(name, "its path is not UTF-8; rename it")
    return Document(name, status.st_size, path=str(real), version=version_of(status)), None


def _encode(part: Part) -> _Loaded:
    try:
        data = part.text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(
            f"the text of {part.name!r} has a lone surrogate at character {error.start}. Remove it."
        ) from None
    return Document(part.name, len(data), hash_of(data), first_line=part.first_line), data


def _store(loaded: Iterable[_Loaded], blobs: Blobs) -> tuple[Document, ...]:
    documents: list[Document] = []
    batch: list[bytes] = []
    batch_bytes = 0
    for document, data in loaded:
        if len(documents) == MAX_DOCUMENTS:
            raise UsageError(
                f"a context holds at most {MAX_DOCUMENTS:,} files, and this has more. "
                "Name fewer, or narrow them with --include or --exclude."
            )
        documents.append(document)
        if data is not None:
            batch.append(data)
            batch_bytes += len(data)
        if batch_bytes >= _COMMIT_BYTES:
            blobs.put(batch)
            batch, batch_bytes = [], 0
    if batch:
        blobs.put(batch)
    return tuple(documents)


def _no_text(name: str, skips: Counter[str]) -> UsageError:
    reasons = ", ".join(f"{count} {why}" for why, count in skips.most_common())
    left_out = f" (left out: {reasons})" if reasons else ""
    return UsageError(f"no text to read in {name!r}{left_out}. Name a text file or another folder.")
