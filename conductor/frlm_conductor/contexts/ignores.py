"""Git's ignore rules, from its three sources: .gitignore, info/exclude and core.excludesFile."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_GIT_TIMEOUT_S = 10


class Ignores(NamedTuple):
    """The rules that govern one folder. Methods raise OSError if a file of them cannot be read."""

    # Weakest first, each with the folder's path from where the rules start.
    rules: tuple[tuple[str, "GitIgnoreSpec"], ...] = ()

    def match(self, name: str) -> bool:
        """For an entry of the folder. A folder's name ends in a slash."""
        for prefix, spec in reversed(self.rules):
            verdict = spec.check_file(prefix + name).include
            if verdict is not None:
                return verdict
        return False

    def below(self, name: str) -> "Ignores":
        return Ignores(tuple((f"{prefix}{name}/", spec) for prefix, spec in self.rules))

    def with_those_of(self, folder: Path) -> "Ignores":
        """Adds the folder's .gitignore, and the other two sources if it is a repository's top."""
        files = [folder / ".gitignore"]
        if os.path.lexists(folder / ".git"):
            files[:0] = _excludes_file(folder), _git_folder(folder) / "info" / "exclude"
        return self._with(files)

    def _with(self, files: list[Path]) -> "Ignores":
        specs = (_spec(_text(file)) for file in files if file.is_file())
        return Ignores((*self.rules, *(("", spec) for spec in specs)))


def rules_of(gitignore: bytes) -> Ignores:
    return Ignores((("", _spec(gitignore.decode("utf-8-sig", "surrogateescape"))),))


def inherited(root: Path) -> Ignores:
    """The rules of the repository around `root`, unless they ignore the very folder asked for."""
    if os.path.lexists(root / ".git"):
        return Ignores()
    if top := next((each for each in root.parents if os.path.lexists(each / ".git")), None):
        ignores = Ignores()
        for name in root.relative_to(top).parts:
            ignores = ignores.with_those_of(top)
            if ignores.match(f"{name}/"):
                break
            top, ignores = top / name, ignores.below(name)
        else:
            return ignores
    return Ignores()._with([_excludes_file(root)])


def _excludes_file(folder: Path) -> Path:
    """Git is asked, since its settings lie in several files, which may include others."""
    command = ["git", "config", "--path", "--null", "--get", "core.excludesFile"]
    try:
        named = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):  # without Git, only the default can be meant
        named = b""
    if named:
        return folder / os.fsdecode(named.removesuffix(b"\0"))
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return Path(settings, "git", "ignore")


def _git_folder(top: Path) -> Path:
    """In a submodule or a linked work tree, `.git` is a file that says where the folder is."""
    git = top / ".git"
    if git.is_file():
        git = top / _text(git).removeprefix("gitdir:").strip()
    if (git / "commondir").is_file():
        git /= _text(git / "commondir").strip()
    return git


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="surrogateescape")


def spec_of(patterns: Iterable[str]) -> "GitIgnoreSpec":
    """Raises ValueError."""
    from pathspec import GitIgnoreSpec  # slow to import, and most runs have no pattern

    return GitIgnoreSpec.from_lines(patterns)


def _spec(text: str) -> "GitIgnoreSpec":
    return spec_of(filter(_is_pattern, text.splitlines()))


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line, where pathspec would refuse the whole file."""
    try:
        spec_of([line])
    except ValueError:
        return False
    return True
