"""Decides which files a path stands for, and gives the reason for each that is left out."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple

from frlm_conductor.contexts.binaries import is_wordless
from frlm_conductor.contexts.ignores import Ignores, inherited, spec_of
from frlm_conductor.contexts.readers import is_archive
from frlm_conductor.contexts.secrets.files import has_credential_name
from frlm_protocol.contexts import Gap, Skip
from frlm_protocol.errors import UsageError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SECRET = "likely a secret"
REPEATED = "already read"
IGNORED = "ignored by Git's rules"
_HISTORY = "version control's own"
_EXCLUDED = "matched by --exclude"
_HERE = PurePath()
VERSION_CONTROL = {".git", ".hg", ".svn"}
# Ignored folders are searched for logs, but for these, which tools fill with files of their own.
_INSTALLED = {"node_modules", "site-packages", "__pycache__"}
_INSTALLED_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")
_LOG = re.compile(
    r"""(?ix)(?:^|/)logs?/[^.]
    | (?:[._-]log|(?:^|/)(?:log|syslog|messages|nohup\.out|catalina\.out))
      (?:[._-]\d[\dTZ._:-]*|\.old)?(?:\.txt|\.jsonl)?(?:\.(?:gz|bz2|xz|zst|zip))?$"""
)


class Filters:
    """The user's --include and --exclude patterns."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self.patterns = tuple(include), tuple(exclude)
        try:
            self._include = spec_of(include) if include else None
            self._exclude = spec_of(exclude) if exclude else None
        except ValueError as error:
            raise UsageError(f"{error}. --include and --exclude take .gitignore syntax.") from None

    def why_not(self, relative: str, root: PurePath) -> str | None:
        """Why the entry at `relative` under `root` is left out. A folder's path ends in a slash."""
        if self._exclude and _matches(self._exclude, relative, root):
            return _EXCLUDED
        is_folder = relative.endswith("/") or is_archive(relative)
        if self._include and not is_folder and not _matches(self._include, relative, root):
            return "not matched by --include"
        return None

    def why_not_key(self, relative: str, root: PurePath = _HERE) -> str | None:
        """The same for a file in a bucket or an archive, where no walk has met its folders."""
        return _why_private(relative) or self.why_not(relative, root)

    def within(self, relative: str, root: PurePath = _HERE) -> "Filters":
        """Those for the files inside this one. If --include matches it, it matches them all."""
        if self._include and (not is_archive(relative) or _matches(self._include, relative, root)):
            return self._excluding
        return self

    @cached_property
    def _excluding(self) -> "Filters":
        return Filters((), self.patterns[1])


def _matches(spec: "GitIgnoreSpec", relative: str, root: PurePath) -> bool:
    """A pattern may spell out the folder as the user typed it, but not match that alone."""
    return spec.match_file(relative) or (
        spec.match_file(f"{root}/{relative}") and not spec.match_file(f"{root}/")
    )


class Listed(NamedTuple):
    """A file that a walk has found."""

    name: str
    real: str  # its path with no link in it
    filters: Filters  # for the files inside it


class _Folder(NamedTuple):
    relative: str  # from the root: empty, or ending in a slash
    real: Path
    ignores: Ignores
    ignored: str | None = None  # the ignored folder that it is, or lies in


def walk(root: Path, filters: Filters) -> Iterator[Listed | Skip | Gap]:
    """Everything under `root`: a folder's files by name, then its folders by name. Links last."""
    return _Walk(root, filters).entries()


def skip(name: str, why: str) -> Skip:
    """What the user filtered out, and what belongs to a tool, is no place to look for an answer."""
    return Skip(name, why, why in (SECRET, IGNORED) and not is_wordless(name))


def is_log(path: str) -> bool:
    """By its name, which may be a rotated one, or by its folder's."""
    return bool(_LOG.search(path))


def name_of(path: Path | str) -> str:
    """The path as text that can be stored and sent, whatever bytes the file system allowed."""
    return os.fsencode(path).decode(errors="backslashreplace")


class _Walk:
    def __init__(self, root: Path, filters: Filters) -> None:
        self._root = root
        self._real_root = root.resolve()
        self._prefix = str(root / "x")[:-1]
        self._filters = filters
        self._links: deque[tuple[_Folder, str]] = deque()
        self._walked: set[Path] = set()
        self._reported: set[str] = set()

    def entries(self) -> Iterator[Listed | Skip | Gap]:
        try:
            top = _Folder("", self._real_root, inherited(self._real_root))
        except OSError as error:
            why = f"a .gitignore above it cannot be read: {error.strerror}"
            yield Gap(name_of(self._root), why)
            return
        yield from self._tree(top)
        # Last, so that a file which has a name of its own is read under that.
        while self._links:
            yield from self._link(*self._links.popleft())

    def _tree(self, top: _Folder) -> Iterator[Listed | Skip | Gap]:
        stack = [top]
        while stack:
            folder = stack.pop()
            try:
                with os.scandir(folder.real) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
                if not folder.ignored:
                    self._walked.add(folder.real)
                    folder = folder._replace(ignores=folder.ignores.with_those_of(folder.real))
            except OSError as error:
                if folder.ignored:
                    yield from self._ignored(folder.ignored)
                else:
                    yield Gap(self._name(folder.relative), error.strerror or str(error))
                continue
            below: list[_Folder] = []
            for entry in entries:
                if entry.is_symlink():
                    self._links.append((folder, entry.name))
                elif entry.is_dir():
                    yield from self._folder(folder, entry.name, Path(entry), below)
                else:
                    yield from self._file(folder, entry.name, entry.path, entry.is_file())
            stack += reversed(below)

    def _folder(
        self, parent: _Folder, name: str, real: Path, to_walk: list[_Folder]
    ) -> Iterator[Skip]:
        relative = f"{parent.relative}{name}/"
        ignored = parent.ignored or (relative if parent.ignores.match(f"{name}/") else None)
        if why := _why_private(relative) or why_own(real) or self._why_filtered(relative):
            if not parent.ignored:
                yield skip(self._name(relative), why)
        elif ignored and _is_installed(real):
            if not parent.ignored:
                yield Skip(self._name(relative), IGNORED)
        else:
            to_walk.append(_Folder(relative, real, parent.ignores.below(name), ignored))

    def _file(
        self, folder: _Folder, name: str, real: str, is_regular: bool
    ) -> Iterator[Listed | Skip]:
        relative = folder.relative + name
        if folder.ignored and not self._is_log(relative):
            yield from self._ignored(folder.ignored)
        elif not is_regular:
            yield Skip(self._name(relative), "not a regular file")
        elif why := _why_private(relative) or self._why_filtered(relative):
            yield skip(self._name(relative), why)
        elif folder.ignores.match(name) and not self._is_log(relative):
            yield skip(self._name(relative), IGNORED)
        else:
            yield Listed(self._name(relative), real, self._filters.within(relative, self._root))

    def _link(self, folder: _Folder, name: str) -> Iterator[Listed | Skip | Gap]:
        relative = folder.relative + name
        if folder.ignored and not self._is_log(relative):
            yield from self._ignored(folder.ignored)
            return
        try:
            real = (folder.real / name).resolve(strict=True)
        except (OSError, RuntimeError):  # before Python 3.13, a loop is a RuntimeError
            yield Skip(self._name(relative), "a broken link")
            return
        slash = "/" if real.is_dir() else ""
        if why := self._why_filtered(relative + slash):
            yield skip(self._name(relative), why)
        elif not real.is_relative_to(self._real_root):
            yield Skip(self._name(relative), "a link that leaves the folder", True)
        elif why := self._why_not_target(real, slash):
            yield skip(self._name(relative), why)
        elif not slash:
            yield from self._file(folder, name, str(real), real.is_file())
        elif real in self._walked or folder.real.is_relative_to(real):
            yield Skip(self._name(relative), REPEATED)
        else:
            below: list[_Folder] = []
            yield from self._folder(folder, name, real, below)
            for each in below:
                yield from self._tree(each)

    def _why_not_target(self, real: Path, slash: str) -> str | None:
        """A link is no way to what is kept back under its own name."""
        inside = real.relative_to(self._real_root)
        relative = f"{inside}{slash}"
        if own := next(
            filter(None, (why_own(self._real_root / p) for p in inside.parents[:-1])), None
        ):
            return own
        return _why_private(relative) or (
            _EXCLUDED if self._why_filtered(relative) == _EXCLUDED else None
        )

    def _ignored(self, relative: str) -> Iterator[Skip]:
        """An ignored folder is one skip, unless all that it holds is logs."""
        if relative not in self._reported:
            self._reported.add(relative)
            yield skip(self._name(relative), IGNORED)

    def _is_log(self, relative: str) -> bool:
        return is_log(f"{self._real_root.name}/{relative}")

    def _why_filtered(self, relative: str) -> str | None:
        return self._filters.why_not(relative, self._root)

    def _name(self, relative: str) -> str:
        return name_of((self._prefix + relative).removesuffix("/") if relative else self._root)


def _why_private(relative: str) -> str | None:
    if not VERSION_CONTROL.isdisjoint(relative.split("/")):
        return _HISTORY
    if relative.rpartition("/")[2].startswith(("~$", ".~lock.")):
        return "an office program's lock file"
    return SECRET if has_credential_name(relative) else None


def why_own(folder: Path) -> str | None:
    """The reason to skip a folder that is an FRLM_HOME, and None for any other."""
    return "frlm's own" if os.path.lexists(folder / "journal.lock") else None


def _is_installed(folder: Path) -> bool:
    return folder.name in _INSTALLED or any(
        os.path.lexists(folder / mark) for mark in _INSTALLED_MARKS
    )
