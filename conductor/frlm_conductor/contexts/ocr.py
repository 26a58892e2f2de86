"""Reads scanned pages and pictures on every core, and puts their text into its document."""

import os
import re
import threading
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import Future
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from itertools import accumulate
from queue import SimpleQueue
from typing import NamedTuple

from msgspec import Struct

from frlm_conductor.contexts.readers import Format
from frlm_conductor.contexts.readers.isolation import Converters
from frlm_conductor.contexts.readers.outcomes import Scan, Text, Unreadable, listed_pages
from frlm_protocol.contexts import Gap, Skip
from frlm_protocol.extras import missing_extra

PICTURE = "a picture"  # as a skip's reason: one that was not read
NO_TEXT = "a picture with no text in it"
UNSURE = "OCR could not read it with confidence; use a sharper scan, or type it out"
FEW_UNSURE = "OCR could not read its few words"
_PARTLY_UNSURE = "OCR could not read the words that are marked [illegible]"
_TICK_BOXES = "OCR does not read which boxes are ticked; look at the page"
_PASSED_OVER = "OCR found only some of its words"
VERDICTS = (NO_TEXT, UNSURE, FEW_UNSURE)  # which another try would not change
_UNKNOWN = "\ufffd".encode()  # stands for a character that a font does not name
_PICTURE_MARKS = re.compile(rb"\[picture[^\]\n]*\]")
_NO_GLYPHS = re.compile(r"\[(?:illegible|part of this line is struck out)\]|[ |\n]")
_MAX_EXACT_LINES = 20
_MIN_FOUND_SHARE = 0.6  # of a page's glyphs, among which are its spaces
TIMEOUT_S = 120  # for a page, on top of its file's
PROCESS_BYTES = 2**30  # about what each reader takes

_Outcome = tuple[bytes, list[str]]  # a picture's text, and why any is missing
OnPages = Callable[[int, int], None]  # the pages that are done, and all of them


class Waiting(Struct, frozen=True):
    """A file that OCR has yet to read. It is loaded again once all such files are counted."""

    name: str
    scans: int
    is_loose: bool = False  # a picture that was only found in a folder
    size_bytes: int = 0  # of the text that it has besides
    pages: int = 0

    def unread(self) -> Gap | Skip:
        if self.is_loose:
            return Skip(self.name, PICTURE, may_hold_answer=True)
        return Gap(self.name, "scanned, and OCR does not read standard input; save it as a file")


@cache
def is_installed() -> bool:
    return find_spec("rapidocr") is not None


class _Job(NamedTuple):
    """Stands in for a format, in a reader's process."""

    kind: Format
    key: str

    @property
    def module(self) -> str | None:
        return self.kind.module

    @property
    def needs_extra(self) -> bool:
        return True

    def convert(self, data: bytes) -> list[Text | Gap]:
        from frlm_conductor.contexts.readers.pages import recognition

        text, unsure_lines, has_boxes = recognition.read(self.kind.scanned(data, self.key))
        if unsure_lines and not text:
            return [Text(b""), Gap("", UNSURE if unsure_lines > 2 else FEW_UNSURE)]
        whys = [_PARTLY_UNSURE] * bool(unsure_lines) + [_TICK_BOXES] * has_boxes
        return [Text(text.encode(errors="replace")), *(Gap("", why) for why in whys)]


class Ocr:
    """Its `read` may be called from several threads, whose pages share the cores."""

    def __init__(self, total: int, on_pages: OnPages) -> None:
        import psutil

        self._asked = self._done = 0
        self._total, self._on_pages = total, on_pages
        self._lock = threading.Lock()
        self._jobs: SimpleQueue[tuple[_Job, bytes, Future[_Outcome]] | None] = SimpleQueue()
        self._is_closed = False
        room = psutil.virtual_memory().available // PROCESS_BYTES
        self.cores = max(1, min(os.cpu_count() or 1, room))
        on_pages(0, total)
        # Daemons, so that Ctrl-C does not wait for the rest.
        self._threads = [
            threading.Thread(target=self._work, daemon=True) for _ in range(self.cores)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._is_closed = True
        for _ in range(self.cores):
            self._jobs.put(None)
        if self._done < self._asked:
            return
        for thread in self._threads:
            thread.join()
        if self._done < self._total:  # some files could not be opened after all
            self._on_pages(self._total, self._total)

    def read(self, kind: Format, data: bytes, text: Text) -> tuple[Text, list[Gap]]:
        futures = {scan.key: Future[_Outcome]() for scan in text.scans}
        with self._lock:
            self._asked += len(futures)
            self._total = max(self._total, self._asked)  # a TIFF's pages were counted as one
            for key, future in futures.items():
                self._jobs.put((_Job(kind, key), data, future))
        return _merged(text, {key: future.result() for key, future in futures.items()})

    def _work(self) -> None:
        converters = Converters()
        while waiting := self._jobs.get():
            job, data, future = waiting
            try:
                if self._is_closed:
                    raise Unreadable("reading was stopped")
                try:
                    text, *gaps = converters.convert(job, data, extra_s=TIMEOUT_S)
                    assert isinstance(text, Text)
                    outcome = text.data, [gap.why for gap in gaps if isinstance(gap, Gap)]
                except Unreadable as error:
                    outcome = b"", [str(error)]
                with self._lock:
                    self._done += 1
                    self._on_pages(self._done, self._total)
                future.set_result(outcome)
            except BaseException as error:
                self._is_closed = True
                future.set_exception(error)
        converters.close()


def read_text(kind: Format, data: bytes, text: Text, ocr: Ocr | None) -> list[Text | Gap]:
    """What a text with scans comes to. With no `ocr`, they are a gap."""
    if ocr is None:
        gaps = [_unread(text.scans, missing_extra("files", "scanned, so it"))]
    else:
        text, gaps = ocr.read(kind, data, text)
    has_words = bool(_PICTURE_MARKS.sub(b"", text.data).replace(_UNKNOWN, b"").strip(b" |\n"))
    return [text, *gaps] if has_words else [*gaps] or [Gap("", NO_TEXT)]


def as_loose(found: Gap) -> Gap | Skip:
    """For a picture that was found in a folder, where a logo must not leave an answer partial."""
    if found.why.endswith((UNSURE, _PARTLY_UNSURE, _TICK_BOXES)):
        return found
    return Skip(found.what, found.why, may_hold_answer=found.why != NO_TEXT)


def _unread(scans: tuple[Scan, ...], why: str) -> Gap:
    pages = list(dict.fromkeys(scan.page for scan in scans if scan.page))
    return Gap("", f"{listed_pages(pages)}: {why}" if pages else why)


def _merged(text: Text, outcomes: dict[str, _Outcome]) -> tuple[Text, list[Gap]]:
    pieces, read, growth = list[bytes](), [], []
    failed: dict[str, list[Scan]] = {}
    done = grown = 0
    for scan in text.scans:
        (seen, whys), new = outcomes[scan.key], text.data[scan.start : scan.end]
        is_garbled = _UNKNOWN in new
        is_short = len(_NO_GLYPHS.sub("", seen.decode())) < _MIN_FOUND_SHARE * scan.glyphs
        for why in whys or [_PASSED_OVER if seen else FEW_UNSURE] * (is_garbled and is_short):
            failed.setdefault(why, []).append(scan)
        # A page with a photograph behind its text gains nothing, and keeps its exact words.
        if _letters(seen) > 1.1 * _letters(_PICTURE_MARKS.sub(b"", new)) or (seen and is_garbled):
            new = _with_exact_lines(seen, new) + b"\n" * (not text.data.startswith(b"\n", scan.end))
            read.append((scan.start + grown, scan.start + grown + len(new)))
        pieces += text.data[done : scan.start], new
        growth.append(len(new) - (scan.end - scan.start))
        done, grown = scan.end, grown + growth[-1]
    starts, shifts = [scan.start for scan in text.scans], [0, *accumulate(growth)]

    def moved(offset: int) -> int:
        return offset + shifts[bisect_left(starts, offset)]

    merged = text._replace(
        data=b"".join([*pieces, text.data[done:]]),
        pages=tuple(map(moved, text.pages)),
        ocr=tuple(sorted([*read, *((moved(start), moved(end)) for start, end in text.ocr)])),
        scans=(),
    )
    return merged, [_unread(tuple(scans), why) for why, scans in failed.items()]


def _with_exact_lines(seen: bytes, exact: bytes) -> bytes:
    """A stamp on a scan is real text, which OCR may have read less well."""
    lines = [line for line in exact.decode().split("\n")[:_MAX_EXACT_LINES] if "\ufffd" not in line]
    closest = (
        get_close_matches(line, lines, 1, 0.9) or [line] for line in seen.decode().split("\n")
    )
    return "\n".join(each[0] for each in closest).encode()


def _letters(text: bytes) -> int:
    return len(text.translate(None, b" |\n"))
