"""Packs a git repository for `--workspace`: its recent history, and its files as they are on disk.

The repository is only read. Its hooks, settings, remotes, other branches and ignored files stay
behind, and so does a credential file that is not tracked.
"""

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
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
    files = {str(path.relative_to(repository)): path for path in _files(repository)}
    _check_size(files, "its files")
    shallow = "--bare", "--no-local", "--template=", f"--depth={COMMITS}"
    _git(repository, "clone", "--quiet", *shallow, str(repository), str(history))
    config = partial(_git, repository, "config", "--file", str(history / "config"))
    config("--remove-section", "remote.origin")
    config("core.bare", "false")
    config("core.ignorecase", "false")
    files |= {f".git/{path.relative_to(history)}": path for path in history.rglob("*")}
    _check_size(files, f"its files and last {COMMITS} commits")
    with tarfile.open(archive, "w") as tar:
        for name, path in sorted(files.items()):
            tar.add(path, name, recursive=False, filter=_anonymous)


def _files(repository: Path) -> Iterator[Path]:
    """Those of a submodule are among them, as plain files."""
    tracked, others = (
        set(os.fsdecode(_git(repository, "ls-files", "-z", *kind)).split("\0")) - {""}
        for kind in (["--cached"], ["--others", "--exclude-standard"])
    )
    for name in tracked | {each for each in others if not has_credential_name(each)}:
        path = repository / name
        if path.parent.resolve() != path.parent:
            continue  # its folder is now a link, which could lead to the user's other files
        if path.is_symlink() or path.is_file():
            yield path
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
