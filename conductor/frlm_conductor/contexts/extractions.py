"""Remembers what each costly file gave, so that its text is extracted only once."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from frlm_conductor.contexts import ocr
from frlm_conductor.contexts.loading import Found
from frlm_conductor.contexts.readers import may_hold_files
from frlm_conductor.contexts.readers.outcomes import NEEDS_EXTRA
from frlm_conductor.contexts.sources import File
from frlm_protocol.contexts import Document, Gap, Skip
from frlm_traces.blobs import Blobs, hash_of

FOLDER = "extracted"  # in FRLM_HOME
_READERS_VERSION = 9  # raise it whenever a reader would give other text for the same file


class _Entry(msgspec.Struct):
    """Its names are what follows the file's own, which depends on where the user stands."""

    version: str
    documents: list[Document]
    gaps: list[Gap]
    skips: list[Skip]
    waiting: list[ocr.Waiting] = []


class Extractions:
    """A small file for each extracted one. Losing any of them costs only time.

    Entries are recalled from `folder`. A new one lies beside its text, which may be only staged.
    """

    def __init__(self, folder: Path, blobs: Blobs, encoding: str) -> None:
        self._folder = folder
        self._blobs = blobs
        self._encoding = encoding

    def recall(self, file: File) -> list[Found] | None:
        try:
            entry = msgspec.json.decode(self._path(file).read_bytes(), type=_Entry)
        except (OSError, ValueError):
            return None
        is_stored = all(self._blobs.has(document.blob or "") for document in entry.documents)
        if entry.version != file.version or not is_stored:
            return None
        return [
            *(replace(each, name=file.name + each.name) for each in entry.documents),
            *(replace(each, what=file.name + each.what) for each in entry.gaps),
            *(replace(each, what=file.name + each.what) for each in entry.skips),
            *(replace(each, name=file.name + each.name) for each in entry.waiting),
        ]

    def remember(self, file: File, found: list[Found]) -> None:
        cut = len(file.name)
        entry = _Entry(
            file.version,
            [replace(each, name=each.name[cut:]) for each in found if isinstance(each, Document)],
            [replace(each, what=each.what[cut:]) for each in found if isinstance(each, Gap)],
            [replace(each, what=each.what[cut:]) for each in found if isinstance(each, Skip)],
            [
                replace(each, name=each.name[cut:])
                for each in found
                if isinstance(each, ocr.Waiting)
            ],
        )
        # A file that gave nothing is tried again, since the cause may have been the machine's.
        whys = [each.why for each in (*entry.gaps, *entry.skips) if isinstance(each, Gap | Skip)]
        has_verdict = bool(whys) and all(why.endswith(ocr.VERDICTS) for why in whys)
        is_final = all(NEEDS_EXTRA not in gap.why for gap in entry.gaps)
        if (
            is_final
            and file.version
            and (entry.documents or has_verdict)
            and all(each.blob for each in entry.documents)
        ):
            with suppress(OSError):
                (folder := self._blobs.home / FOLDER).mkdir(exist_ok=True)
                (folder / self._path(file).name).write_bytes(msgspec.json.encode(entry))

    def _path(self, file: File) -> Path:
        key = f"{_READERS_VERSION} {self._encoding} {file.is_named} {file.location}"
        key += " with OCR" * ocr.is_installed()
        key += f" {file.filters.patterns}" * may_hold_files(file.name)
        return self._folder / hash_of(os.fsencode(key))


def keep(staging: Path, home: Path) -> None:
    """Moves the entries of a run that has started to where later runs find them."""
    with suppress(OSError):
        for path in (staging / FOLDER).iterdir():
            (home / FOLDER).mkdir(exist_ok=True)
            path.replace(home / FOLDER / path.name)


def forget(home: Path, freed: set[str]) -> None:
    """Removes the entries that name any of these blobs."""
    for path in (home / FOLDER).glob("*"):
        with suppress(OSError, ValueError):
            entry = msgspec.json.decode(path.read_bytes(), type=_Entry)
            if any(document.blob in freed for document in entry.documents):
                path.unlink()
