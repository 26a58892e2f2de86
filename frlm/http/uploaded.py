"""Files that callers have uploaded, kept in FRLM_HOME until runs have taken their text.

An upload is read as a folder is, so credentials in it are skipped and secrets blanked. The
original of such a file is then erased, and only what was read of it is kept.
"""

import os
import re
import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from frlm.http.replies import Problem, invalid
from frlm_conductor.contexts import extractions
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.folders import IGNORED, SECRET, VERSION_CONTROL
from frlm_conductor.contexts.gather import gather
from frlm_conductor.contexts.inventory import take_inventory
from frlm_conductor.people.credentials import users_with_access
from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol.atomic import write_private
from frlm_protocol.contexts import Gap, Manifest, Skip
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog
from frlm_traces.store import Store

FOLDER = "uploads"  # in FRLM_HOME
MAX_UPLOAD_BYTES = 2**30
MAX_FILES = 10_000
MAX_UPLOADS = 8  # of one user; a new one takes the place of the one longest unused
KEPT_S = 86_400
_MAX_NAME_BYTES, _MAX_PART_BYTES, _MAX_PARTS = 512, 255, 32


class Reading(msgspec.Struct):
    manifest: Manifest
    problem: str | None = None  # why there is no text


class _Erased(msgspec.Struct):
    """What stands for a file that held a secret."""

    size_bytes: int
    encoding: str | None  # in which it was read
    found: Manifest


class Upload:
    """Hold `lock` to change or read its files. The methods block."""

    def __init__(self, folder: Path) -> None:
        self.id = folder.name
        self.folder = folder
        self.lock = trio.Lock()
        self.arriving_bytes = 0
        self._root = folder / "root"
        self._files = self._root / "files"
        self._reading = folder / "reading.json"
        self._encoding = folder / "encoding"
        self._erased_file = folder / "erased.json"
        self._erased: dict[str, _Erased] = {}
        with suppress(FileNotFoundError):
            self._erased = msgspec.json.decode(
                self._erased_file.read_bytes(), type=dict[str, _Erased]
            )
        self.sizes = {name: each.size_bytes for name, each in self._erased.items()} | {
            path.relative_to(self._files).as_posix(): path.stat().st_size
            for path in self._files.rglob("*")
            if path.is_file()
        }

    def path_of(self, name: str) -> Path:
        parts = name.split("/")
        data = name.encode(errors="replace")
        if (
            {"", ".", ".."} & {*parts}
            or re.search("[\0\ud800-\udfff]", name)
            or len(data) > _MAX_NAME_BYTES
            or len(parts) > _MAX_PARTS
            or max(map(len, data.split(b"/"))) > _MAX_PART_BYTES
        ):
            raise invalid(
                f"{name!r:.80} cannot name a file: give a relative path, such as notes/a.pdf, "
                f"of at most {_MAX_NAME_BYTES} bytes",
                "name",
            )
        # Git would take its settings from these.
        if VERSION_CONTROL & {part.casefold() for part in parts}:
            raise invalid(f"{name!r:.80} is version control's own, and is never read", "name")
        return self._files / name

    def add(self, name: str, draft: Path) -> None:
        path = self.path_of(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            raise invalid(f"{name!r:.80} would be both a file and a folder", "name") from None
        self.sizes[name] = path.stat().st_size
        self._reading.unlink(missing_ok=True)
        if self._erased.pop(name, None):
            self._save_erased()

    def remove(self, name: str) -> None:
        """A file, or a folder's files."""
        for each in [each for each in self.sizes if f"{each}/".startswith(f"{name}/")]:
            (self._files / each).unlink(missing_ok=True)
            self._erased.pop(each, None)
            del self.sizes[each]
        self._save_erased()
        self._reading.unlink(missing_ok=True)

    @property
    def encoding(self) -> str | None:
        return self._encoding.read_text() or None if self._encoding.exists() else None

    def set_encoding(self, encoding: str | None) -> None:
        """Raises UsageError for one that is unknown."""
        take_inventory([], encoding=encoding)
        self._encoding.write_text(encoding or "")
        self._reading.unlink(missing_ok=True)

    def read(self) -> Reading:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self._reading.read_bytes(), type=Reading)
        # So that the rules of a repository around FRLM_HOME do not hold here.
        (self._root / ".git").mkdir(parents=True, exist_ok=True)
        paths, problem, encoding = [str(self._root)], None, self.encoding
        with Store(self.folder / "text") as store:
            try:
                extracted = store.home / extractions.FOLDER
                found = gather(paths, Blobs(store), encoding=encoding, extracted=extracted)
            except UsageError as error:
                left_out = take_inventory(paths, encoding=encoding)
                found = Manifest(gaps=tuple(left_out.gaps), skips=tuple(left_out.skipped))
                named = str(self._root) in str(error) and str(self._files) not in str(error)
                problem = "there is no text in these files" if named else self._hide(str(error))
        found = self._as_uploaded(found)
        whole = _joined([found, *map(self._as_read, self._erased)])
        self._erase_secrets(found)
        reading = Reading(whole, problem if whole.documents == found.documents else None)
        self._reading.write_bytes(msgspec.json.encode(reading))
        return reading

    @contextmanager
    def context(self, manifest: Manifest) -> Iterator[Context]:
        with Store(self.folder / "text") as store:
            yield Context(manifest, store)

    def workbooks(self) -> list[str]:
        return [str(self._files / name) for name in self.sizes if name not in self._erased]

    def note_run(self, run: str) -> None:
        (self.folder / f"{run}.run").touch()

    def _erase_secrets(self, found: Manifest) -> None:
        """What Git's rules ignore goes too, since nothing has searched it."""
        hidden = {each.what: each for each in found.skips if each.why in (SECRET, IGNORED)}
        documents, gaps, skips = (defaultdict[str, list[Any]](list) for _ in range(3))
        for document in found.documents:
            documents[self._file_of(document.name)].append(document)
        for notes, by_file in ((found.gaps, gaps), (found.skips, skips)):
            for note in notes:
                by_file[self._file_of(note.what)].append(note)
        names = []
        for name in self.sizes.keys() - self._erased.keys():
            skips[name] += [hidden[each] for each in _holders(name)[:-1] if each in hidden]
            blanked = sum(each.blanked for each in documents[name])
            if blanked or any(each.what in hidden for each in skips[name]):
                own = Manifest((*documents[name],), (*gaps[name],), (*skips[name],), blanked)
                self._erased[name] = _Erased(self.sizes[name], self.encoding, own)
                names.append(name)
        self._save_erased()
        for name in names:
            (self._files / name).unlink()

    def _file_of(self, name: str) -> str:
        """The uploaded file that is, or holds, this sheet, attachment or the like."""
        return next((each for each in reversed(_holders(name)) if each in self.sizes), "")

    def _as_read(self, name: str) -> Manifest:
        erased = self._erased[name]
        if erased.found.documents and erased.encoding not in (None, self.encoding):
            why = f"it was read as {erased.encoding}, and erased for its secrets; upload it again"
            return Manifest(gaps=(Gap(name, why),))
        return erased.found

    def _save_erased(self) -> None:
        write_private(self._erased_file, msgspec.json.encode(self._erased))

    def _as_uploaded(self, found: Manifest) -> Manifest:
        def note(each: Gap | Skip) -> dict[str, str]:
            return {"what": self._hide(each.what), "why": self._hide(each.why)}

        marker = str(self._root / ".git")
        return replace(
            found,
            documents=tuple(replace(each, name=self._hide(each.name)) for each in found.documents),
            gaps=tuple(replace(each, **note(each)) for each in found.gaps),
            skips=tuple(replace(s, **note(s)) for s in found.skips if s.what != marker),
        )

    def _hide(self, text: str) -> str:
        """Takes the conductor's own folder out of the paths in a text."""
        return text.replace(f"{self._files}{os.sep}", "")


def _holders(name: str) -> list[str]:
    """Its folders, archives and workbook, the outermost first, and then itself."""
    return [name[: mark.start()] for mark in re.finditer(r"[/#]|\Z", name)]


def _joined(parts: list[Manifest]) -> Manifest:
    return Manifest(
        tuple(each for part in parts for each in part.documents),
        tuple(each for part in parts for each in part.gaps),
        tuple({each: None for part in parts for each in part.skips}),
        sum(part.blanked for part in parts),
    )


class Uploads:
    """All users' uploads. The methods block, so call them from a thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.home / FOLDER
        self._open: dict[Path, Upload] = {}

    def create(self, user: str) -> Upload:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        newest = sorted(self._folder.glob(f"{user}/*"), key=lambda each: -each.stat().st_mtime)
        for folder in newest[MAX_UPLOADS - 1 :]:
            self.delete(folder)
        (folder := self._folder / user / secrets.token_hex(8)).mkdir(parents=True)
        return self.find(user, folder.name)

    def find(self, user: str, name: str) -> Upload:
        folder = self._folder / user / name
        if not (re.fullmatch("[0-9a-f]{16}", name) and folder.is_dir()):
            message = f"there is no upload {name!r:.80}, or it has expired; upload the files again"
            raise Problem(404, "upload_not_found", message)
        os.utime(folder)
        return self._open.get(folder) or self._open.setdefault(folder, Upload(folder))

    def of_run(self, run: str) -> Upload | None:
        """The one from which a run took its text, if that is still here."""
        found = (note.parent for note in self._folder.glob(f"*/*/{run}.run"))
        return next((self.find(each.parent.name, each.name) for each in found), None)

    def delete(self, folder: Path) -> None:
        self._open.pop(folder, None)
        shutil.rmtree(folder, ignore_errors=True)

    def sweep(self) -> None:
        """Deletes those that have expired, whose user is gone, or whose runs all are."""
        users, has = {OWNER, *users_with_access(self._store)}, Catalog(self._store).has
        for folder in self._folder.glob("*/*"):
            with suppress(FileNotFoundError):
                runs = [note.stem for note in folder.glob("*.run")]
                is_old = time.time() - folder.stat().st_mtime > KEPT_S
                if is_old or folder.parent.name not in users or (runs and not any(map(has, runs))):
                    self.delete(folder)
