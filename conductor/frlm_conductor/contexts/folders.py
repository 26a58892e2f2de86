"""Decides which files a path stands for, and gives the reason for each that is left out."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from frlm_protocol.contexts import Gap
from frlm_protocol.errors import UsageError

_HISTORIES = {".git", ".hg", ".svn"}
_SECRETS = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env.*", "*.env", ".envrc", "*.tfvars", "*.tfstate", "*.tfstate.*"),
        *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore"),
        *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "credentials.json"),
        *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials"),
        *(".ssh", ".gnupg", ".aws", ".kube", ".docker"),
    ]
)

# The .gitignore files that govern a folder, outermost first, each with the folder's path from it.
_Ignores = tuple[tuple[PurePath, GitIgnoreSpec], ...]


class Skip(NamedTuple):
    """A file or folder that is left out on purpose. Unlike a gap, no answer lacks it."""

    name: str
    why: str


class Filters:
    """The user's --include and --exclude patterns."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        try:
            self._include = GitIgnoreSpec.from_lines(include)
            self._exclude = GitIgnoreSpec.from_lines(exclude)
        except ValueError as error:
            raise UsageError(f"{error}. --include and --exclude take .gitignore syntax.") from None

    def why_not(self, relative: str, root: PurePath) -> str | None:
        """Why the entry at `relative` under `root` is left out. A folder's path ends in a slash."""

        def matches(spec: GitIgnoreSpec) -> bool:
            # A pattern may spell out the folder as the user typed it, but not match that alone.
            return spec.match_file(relative) or (
                spec.match_file(f"{root}/{relative}") and not spec.match_file(f"{root}/")
            )

        if self._exclude and matches(self._exclude):
            return "matched by --exclude"
        if self._include and not relative.endswith("/") and not matches(self._include):
            return "not matched by --include"
        return None

    def why_not_key(self, relative: str) -> str | None:
        """The same for an object under a bucket's prefix, where no walk has met its folders."""
        if _HISTORIES.intersection(relative.split("/")):
            return "version control's own"
        if _SECRETS.match_file(relative.lower().removesuffix(".gz")):
            return "likely a secret"
        return self.why_not(relative, PurePath())


def walk(root: Path, filters: Filters) -> Iterator[Path | Skip | Gap]:
    """Everything under `root`: a folder's files by name, then its folders by name."""
    try:
        stack = [(root, _inherited_ignores(root.resolve()))]
    except OSError as error:
        yield Gap(name_of(root), f"a .gitignore above it cannot be read: {error.strerror}")
        return
    while stack:
        folder, ignores = stack.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            ignores += _own_ignores(folder)
        except OSError as error:
            yield Gap(name_of(folder), error.strerror or str(error))
            continue
        below = []
        for entry in entries:
            path = folder / entry.name
            slash = "/" if entry.is_dir(follow_symlinks=False) else ""
            relative = f"{path.relative_to(root)}{slash}"
            if why := _why_not(entry, slash, ignores) or filters.why_not(relative, root):
                yield Skip(name_of(path), why)
            elif slash:
                below.append((path, _descend(ignores, entry.name)))
            else:
                yield path
        stack += reversed(below)


def name_of(path: Path) -> str:
    """The path as text that can be stored and sent, whatever bytes the file system allowed."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _why_not(entry: os.DirEntry[str], slash: str, ignores: _Ignores) -> str | None:
    if entry.is_symlink():
        # One that stays inside the folder loses nothing: its target is met under its own name.
        return "a symbolic link"
    if not slash and not entry.is_file():
        return "not a regular file"
    if entry.name in _HISTORIES:
        return "version control's own"
    if slash and os.path.lexists(Path(entry, "journal.lock")):
        return "frlm's own"
    if _SECRETS.match_file(entry.name.lower().removesuffix(".gz")):
        return "likely a secret"
    if entry.name.startswith(("~$", ".~lock.")):
        return "an office program's lock file"
    if _is_ignored(entry.name + slash, ignores):
        return "ignored by .gitignore"
    return None


def _is_ignored(name: str, ignores: _Ignores) -> bool:
    for prefix, spec in reversed(ignores):
        verdict = spec.check_file(f"{prefix}/{name}").include
        if verdict is not None:
            return verdict
    return False


def _descend(ignores: _Ignores, name: str) -> _Ignores:
    return tuple((prefix / name, spec) for prefix, spec in ignores)


def _own_ignores(folder: Path) -> _Ignores:
    file = folder / ".gitignore"
    if not file.is_file():
        return ()
    lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    return ((PurePath(), GitIgnoreSpec.from_lines(filter(_is_pattern, lines))),)


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line, where pathspec would refuse the whole file."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _inherited_ignores(root: Path) -> _Ignores:
    """The rules of the repository around `root`, unless they ignore the very folder asked for."""
    if root == root.parent or os.path.lexists(root / ".git"):
        return ()
    top = next((parent for parent in root.parents if os.path.lexists(parent / ".git")), None)
    if top is None:
        return ()
    ignores: _Ignores = ()
    for name in root.relative_to(top).parts:
        ignores += _own_ignores(top)
        if _is_ignored(f"{name}/", ignores):
            return ()
        top, ignores = top / name, _descend(ignores, name)
    return ignores
