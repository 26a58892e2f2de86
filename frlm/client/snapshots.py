"""Packs a git repository for `--workspace`: its recent history, and its files as they are on disk.

The repository is only read. Its hooks, settings, remotes, other branches and ignored files stay
behind, and so does a credential file that is not tracked. The copy ignores all of those files, or
a command could make one anew, and its patch would not apply.
"""

import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from frlm_conductor.contexts.secrets.files import has_credential_name
from frlm_protocol.contexts import Document
from frlm_protocol.errors import UsageError
from frlm_protocol.workspaces import MAX_SNAPSHOT_BYTES
from frlm_traces.blobs import Blobs

COMMITS = 200
_TIME = 946_684_800  # one for every file, so that the same repository is stored only once
_SETTINGS = (
    *("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "pack.threads=1"),
    *("clone.defaultRemoteName=origin", "protocol.allow=never", "protocol.file.allow=always"),
)


def take_snapshot(given: object, blobs: Blobs) -> Document:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise UsageError(f"--workspace is the folder of a git repository, not {given!r:.80}")
    try:
        repository = Path(given).expanduser().resolve()
        if not repository.is_dir():
            raise UsageError(f"--workspace is the folder of a git repository, and {given} is none")
        top = Path(os.fsdecode(_git(repository, "rev-parse", "--show-toplevel")[:-1]))
        if not top.samefile(repository):
            raise UsageError(f"--workspace takes a whole repository; {given} is a part of {top}")
        with tempfile.TemporaryDirectory(dir=blobs.home) as folder:
            archive = Path(folder, "snapshot")
            _pack(repository, Path(folder, "history").absolute(), archive)
            with archive.open("rb") as file:
                blob = blobs.put_stream(iter(partial(file.read, 2**20), b""))
            name = repository.name.encode(errors="replace").decode()
            return Document(name, archive.stat().st_size, blob)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot copy the repository {given}: {error}") from None


def _pack(repository: Path, history: Path, archive: Path) -> None:
    files: dict[str, Path] = {}
    ignored = _own_ignore_rules(repository)
    for path, is_tracked in _files(repository):
        name = str(path.relative_to(repository))
        if is_tracked or not has_credential_name(name):
            files[name] = path
        else:
            ignored.append(b"/" + re.sub(rb"[\\*?[\s]", b"?", os.fsencode(name)))
    _check_size(files, "its files")
    _copy_history(repository, history)
    (history / "info").mkdir(exist_ok=True)
    (history / "info/exclude").write_bytes(b"".join(rules + b"\n" for rules in ignored))
    config = partial(_git, repository, "config", "--file", str(history / "config"))
    config("core.bare", "false")
    config("core.ignorecase", "false")
    files |= {f".git/{path.relative_to(history)}": path for path in history.rglob("*")}
    _check_size(files, f"its files and last {COMMITS} commits")
    with tarfile.open(archive, "w") as tar:
        for name, path in sorted(files.items()):
            tar.add(path, name, recursive=False, filter=_anonymous)


def _copy_history(repository: Path, history: Path) -> None:
    """A partial clone lacks old files, and none is fetched. So it gives one commit, or none."""
    clone = partial(_git, repository, "clone", "--quiet", "--bare", "--no-local", "--template=")
    is_partial = any(_git_path(repository, "objects/pack").glob("*.promisor"))
    for depth in (COMMITS, 1):
        with suppress(*[OSError] * is_partial):
            clone(f"--depth={depth}", str(repository), str(history))
            break
    else:
        _git(repository, "init", "--quiet", "--bare", "--template=", str(history))
        return
    _git(history, "config", "--file", "config", "--remove-section", "remote.origin")


def _own_ignore_rules(repository: Path) -> list[bytes]:
    """The user's and then the repository's, apart from those in `.gitignore` files."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    users = _git(repository, "config", "--path", f"--default={usual}", "core.excludesFile")
    paths = repository / os.fsdecode(users[:-1]), _git_path(repository, "info/exclude")
    return [path.read_bytes() for path in paths if os.access(path, os.R_OK) and path.is_file()]


def _git_path(repository: Path, name: str) -> Path:
    return repository / os.fsdecode(_git(repository, "rev-parse", "--git-path", name)[:-1])


def _files(repository: Path) -> Iterator[tuple[Path, bool]]:
    """Each with whether it is tracked. Those of a submodule are among them, as plain files."""
    tracked, others = (
        set(os.fsdecode(_git(repository, "ls-files", "-z", *kind)).split("\0")) - {""}
        for kind in (["--cached"], ["--others", "--exclude-standard"])
    )
    for name in sorted(tracked | others):
        path = repository / name
        if path.parent.resolve() != path.parent:
            continue  # its folder is now a link, which could lead to the user's other files
        if path.is_symlink() or path.is_file():
            yield path, name in tracked
        elif (path / ".git").exists():
            yield from _files(path)


def _check_size(files: dict[str, Path], what: str) -> None:
    if sum(path.lstat().st_size for path in files.values()) > MAX_SNAPSHOT_BYTES:
        raise UsageError(f"--workspace is at most {MAX_SNAPSHOT_BYTES >> 20} MiB, in {what}")


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.mtime, member.uid, member.gid, member.uname, member.gname = _TIME, 0, 0, "", ""
    return member


def _git(folder: Path, *arguments: str) -> bytes:
    # Inside a hook, git's own variables would name another repository.
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    done = subprocess.run(
        ["git", *(word for each in _SETTINGS for word in ("-c", each)), *arguments],
        cwd=folder,
        env=variables | {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        raise OSError(f"git says: {done.stderr.decode(errors='replace').strip()[:300]}")
    return done.stdout
