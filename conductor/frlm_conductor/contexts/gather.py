"""Turns the paths or texts that a user gives into a manifest, and stores their text."""

import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from frlm_conductor.contexts import ocr
from frlm_conductor.contexts.buckets import is_url
from frlm_conductor.contexts.extractions import Extractions
from frlm_conductor.contexts.folders import REPEATED, Filters, name_of
from frlm_conductor.contexts.in_place import read as read_in_place
from frlm_conductor.contexts.loading import Found, Loader, has_pending_writes
from frlm_conductor.contexts.pictures import pinned
from frlm_conductor.contexts.readers import FORMATS, PLAIN, is_costly, is_picture
from frlm_conductor.contexts.readers.outcomes import Unreadable, not_a_table
from frlm_conductor.contexts.screening import Screen
from frlm_conductor.contexts.sources import File, Root, root_of
from frlm_conductor.contexts.text_writer import TextWriter
from frlm_protocol.contexts import MAX_WHOLE_BYTES, Document, Gap, Manifest, Skip
from frlm_protocol.errors import UsageError
from frlm_protocol.extras import missing_extra
from frlm_protocol.sessions import Part
from frlm_traces.blobs import Blobs

MAX_DOCUMENTS = 100_000
MAX_COPIED_BYTES = 64 * 2**20  # of one file
MAX_COPIED_TOTAL_BYTES = 256 * 2**20  # past this, mid-sized files are read in place as well
MIN_IN_PLACE_BYTES = 64 * 2**10
MAX_IN_PLACE_FILES = 2000  # of the mid-sized ones: a sandbox is given each by name
MAX_THREADS = 8
MAX_LISTED_SKIPS = 1000
_LAYOUT_CHARS = 2**20


def gather(
    paths: Sequence[str],
    blobs: Blobs,
    *,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    encoding: str | None = None,
    extracted: Path | None = None,
    pictures: bool = True,
    on_pages: ocr.OnPages = lambda done, total: None,
    may_show: bool = False,
) -> Manifest:
    """The text of these files, folders and prefixes. A file that is reached twice is read once.

    `extracted` is a folder in which to remember what was costly to read. Without `pictures`, those
    that lie loose in a folder are skipped, unless they are remembered or there is no other text.
    With `may_show`, the run's code may show pictures to a model, so they need have no text.
    """
    writer = TextWriter(blobs)
    loader = Loader(writer.write, encoding)
    extractions = Extractions(extracted, blobs, loader.encoding) if extracted else None
    files: dict[str | None, File] = {}
    filters = Filters(include, exclude)
    by_root = survey(paths, filters, loader, extractions, on_pages, pictures, files)
    writer.commit()
    everything = [each for _, found in by_root for each in found]
    shown = pinned(files.values()) if may_show else ()
    if has_images := any(is_picture(each.name) for each in shown):
        everything = [
            ocr.as_loose(each) if isinstance(each, Gap) and each.why == ocr.NO_TEXT else each
            for each in everything
        ]
    # Filters may rightly empty one folder of several.
    for root, found in () if include or exclude or has_images else by_root:
        if root.is_folder and not any(map(_accounts_for_text, found)):
            raise _no_text(root.name, found)
    documents = tuple(each for each in everything if isinstance(each, Document))
    _check_count(len(documents))
    gaps = tuple(each for each in everything if isinstance(each, Gap))
    if paths and not has_images and not any(document.size_bytes for document in documents):
        if gaps:
            others = f" ({len(gaps) - 1} more cannot be read either)" if gaps[1:] else ""
            raise UsageError(f"cannot read {gaps[0].what!r}: {gaps[0].why}{others}")
        raise _no_text(by_root[0][0].name, everything)
    skips = [each for each in everything if isinstance(each, Skip) and each.why != REPEATED]
    return Manifest(
        documents, gaps, _bounded(skips), sum(each.blanked for each in documents), shown
    )


def survey(
    paths: Sequence[str],
    filters: Filters,
    loader: Loader,
    extractions: Extractions | None = None,
    on_pages: ocr.OnPages | None = None,
    pictures: bool = True,
    files: dict[str | None, File] | None = None,
) -> list[tuple[Root, list[Found]]]:
    """What each path gave, in a stable order. With no `on_pages`, scans are left `Waiting`.

    `files` is filled with those that were found, by location.
    """
    roots = [root_of(path, filters) for path in dict.fromkeys(paths)]
    files = {} if files is None else files
    listings = [[_claim(entry, files) for entry in root.entries] for root in roots]
    in_place = _to_read_in_place(list(files.values()))
    loaded: dict[File, list[Found]] = {}

    def load(file: File) -> None:
        kept = extractions if is_costly(file.name) and not has_pending_writes(file) else None
        if not (found := kept.recall(file) if kept and not loader.ocr else None):
            found = loader.load(file, in_place=file in in_place)
            if kept:
                kept.remember(file, found)
        loaded[file] = found

    with closing(loader):
        slow = [f for f in files.values() if is_costly(f.name) or is_url(f.location or "")]
        _in_parallel(load, sorted(slow, key=lambda file: -file.size_bytes))
        for file in files.values():
            if file not in loaded:
                load(file)
        if not pictures:
            _put_off_unsure_pictures(loaded)
        if on_pages and (scanned := _to_recognise(loaded, pictures)):
            with closing(ocr.Ocr(sum(scanned.values()), on_pages)) as recogniser:
                loader.ocr = recogniser
                _in_parallel(load, list(scanned), recogniser.cores)
    _check_encoding([loaded[file] for file in in_place if not is_url(file.location or "")])

    def outcome(entry: File | Skip | Gap, root: Root) -> list[Found]:
        if not isinstance(entry, File):
            return [entry]
        file = files[entry.location]
        match loaded[file]:
            case [Skip(name, why)] if file.is_named or not root.is_folder:  # it was asked for
                return [Gap(name, why)]
        return loaded[file]

    return [
        (root, [each for entry in listing for each in outcome(entry, root)])
        for root, listing in zip(roots, listings, strict=True)
    ]


def from_texts(parts: Sequence[Part], blobs: Blobs) -> Manifest:
    """A context of text that is already in memory."""
    _check_count(len(parts))
    writer = TextWriter(blobs)
    documents = tuple(
        writer.write(
            Document(part.name, 0, first_line=part.first_line, page=part.page), [_encode(part)]
        )
        for part in parts
    )
    writer.commit()
    return Manifest(documents)


def from_named_texts(texts: Mapping[str, str], blobs: Blobs) -> Manifest:
    """Nothing is converted, but a name such as `a.csv` makes its text a table."""
    parts = [Part(name, text.removeprefix("\ufeff")) for name, text in texts.items()]
    documents, gaps = [], []
    for part, document in zip(parts, from_texts(parts, blobs).documents, strict=True):
        kind, table = FORMATS.get(PurePosixPath(part.name.lower()).suffix, PLAIN), None
        try:
            if not (kind.is_converted or kind.is_folder):
                table = kind.layout(part.text[:_LAYOUT_CHARS].encode())
        except Unreadable as cause:
            gaps.append(not_a_table(part.name, cause))
        documents.append(replace(document, table=table))
    return Manifest(tuple(documents), tuple(gaps))


def _claim(entry: File | Skip | Gap, files: dict[str | None, File]) -> File | Skip | Gap:
    if isinstance(entry, File):
        if files.setdefault(entry.location, entry) is not entry:
            if entry.is_named:  # which holds even if a folder led to it first
                files[entry.location] = files[entry.location]._replace(is_named=True)
            return Skip(entry.name, REPEATED)
        _check_count(len(files))
    return entry


def _put_off_unsure_pictures(loaded: dict[File, list[Found]]) -> None:
    """Or a lookup that ended complete would end partial once OCR had tried a picture beside it."""
    for file, found in loaded.items():
        if is_picture(file.name) and not file.is_named and any(isinstance(e, Gap) for e in found):
            loaded[file] = [ocr.Waiting(file.name, 1, is_loose=True)]


def _to_recognise(loaded: dict[File, list[Found]], pictures: bool) -> dict[File, int]:
    """The files to load again with OCR, and their scans. Any other scans are marked as unread."""
    everything = [each for found in loaded.values() for each in found]
    has_text = any(
        each.size_bytes if isinstance(each, Document) else not each.is_loose
        for each in everything
        if isinstance(each, Document | ocr.Waiting)
    )
    scanned = {}
    for file, found in loaded.items():
        if not (waiting := [each for each in found if isinstance(each, ocr.Waiting)]):
            continue
        is_wanted = pictures or not has_text or not all(each.is_loose for each in waiting)
        if is_wanted and file.location:
            scanned[file] = sum(each.scans for each in waiting)
        else:
            found[:] = [each.unread() if isinstance(each, ocr.Waiting) else each for each in found]
    return scanned


def _check_encoding(by_file: list[list[Found]]) -> None:
    """Adds a gap for each local file that is read in place and is not all UTF-8.

    A search may use an index that an earlier run built, and so read little of a file. Text that is
    too large to index is checked only as it is read, so that it opens at once.
    """
    sources = [(each, found) for found in by_file for each in found if isinstance(each, Document)]
    if sum(document.size_bytes for document, _ in sources) <= MAX_WHOLE_BYTES:
        for document, found in sources:
            if document.path and (gap := _undecodable_in(document)):
                found.append(gap)


def _undecodable_in(source: Document) -> Gap | None:
    return Screen(source, lambda start, end: read_in_place(source, start, end)[0]).checked_whole()


def _bounded(skips: list[Skip]) -> tuple[Skip, ...]:
    """Past the limit, the rest are counted by reason. Every reason keeps some of its names."""
    if len(skips) <= MAX_LISTED_SKIPS:
        return tuple(skips)
    kinds: dict[tuple[str, bool], list[Skip]] = {}
    for each in skips:
        kinds.setdefault((each.why, each.may_hold_answer), []).append(each)
    share = max(1, MAX_LISTED_SKIPS // len(kinds) - 1)
    listed = []
    for kind, same in kinds.items():
        listed += same[:share]
        if more := len(same[share:]):
            listed.append(Skip(f"{more:,} more", *kind, count=more))
    return tuple(listed)


def _check_count(count: int) -> None:
    if count > MAX_DOCUMENTS:
        raise UsageError(
            f"a context holds at most {MAX_DOCUMENTS:,} files, and this has more. "
            "Name fewer, or narrow them with --include or --exclude."
        )


def _to_read_in_place(files: list[File]) -> set[File]:
    """A copy outlives a change to its file, so text is copied while that is cheap."""
    remote, local = set(), []
    for file in files:
        if file.location is None or file.size_bytes <= MIN_IN_PLACE_BYTES or is_costly(file.name):
            continue
        if is_url(file.location):
            remote.add(file)
        elif name_of(Path(file.location)) == file.location:  # a manifest holds only UTF-8 paths
            local.append(file)
    large = {file for file in local if file.size_bytes > MAX_COPIED_BYTES}
    middling = sorted((f for f in local if f not in large), key=lambda file: -file.size_bytes)
    if sum(file.size_bytes for file in middling) <= MAX_COPIED_TOTAL_BYTES:
        return remote | large
    return remote | large | set(middling[:MAX_IN_PLACE_FILES])


def _in_parallel(
    load: Callable[[File], None], files: list[File], threads_wanted: int = MAX_THREADS
) -> None:
    waiting = deque(files)
    errors: list[Exception] = []

    def work() -> None:
        while not errors:
            try:
                file = waiting.popleft()
            except IndexError:
                return
            try:
                load(file)
            except Exception as error:
                errors.append(error)

    # Daemons, unlike an executor's threads, so that Ctrl-C does not wait for the rest.
    count = min(len(files), os.cpu_count() or 1, threads_wanted)
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]


def _encode(part: Part) -> bytes:
    try:
        return part.text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(
            f"the text of {part.name!r} has a lone surrogate at character {error.start}. Remove it."
        ) from None


def _accounts_for_text(found: Found) -> bool:
    if isinstance(found, Skip):
        return found.why == REPEATED
    return isinstance(found, Gap) or found.size_bytes > 0


def _no_text(name: str, found: list[Found]) -> UsageError:
    skips = Counter(each.why for each in found if isinstance(each, Skip))
    reasons = ", ".join(f"{count} {why}" for why, count in skips.most_common())
    if skips[ocr.PICTURE] and not ocr.is_installed():
        return UsageError(missing_extra("files", f"reading the pictures in {name!r}"))
    left_out = f" (left out: {reasons})" if reasons else ""
    return UsageError(f"no text to read in {name!r}{left_out}. Name a text file or another folder.")
