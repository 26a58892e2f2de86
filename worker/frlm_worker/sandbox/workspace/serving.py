"""A workspace's first process: it holds the copy, and carries out the conductor's orders."""

import os
import shutil
import signal
import socket
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from frlm_protocol.errors import SandboxError
from frlm_protocol.workspaces import MAX_PATCH_BYTES, Apply, Command, Done, Match, Order, Piece
from frlm_worker.sandbox.handshake import LENGTH, framed
from frlm_worker.sandbox.workspace import changes, commands, namespaces
from frlm_worker.sandbox.workspace.namespaces import COPY, MAX_BYTES, OWN, PATH

_SNAPSHOT = Path(OWN, "snapshot")
# The patch comes from a repository of frlm's own, so a command may do as it likes with `.git`.
_TRACKER = Path(OWN, "git")
_OWN_GIT = Path(COPY, ".git")
# A command can write in /etc.
_GIT_VARIABLES = {"PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding !eol !diff\n"


def prepare(libraries: list[str], empty_folder: str) -> int:
    """Gives `hidden`, for `serve`. Raises SandboxError or OSError."""
    hidden = namespaces.enter(libraries, empty_folder)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a first process gets only signals it handles
    if not shutil.which("git", path=PATH):
        raise SandboxError("a workspace needs git, in /usr/bin or /usr/local/bin")
    return hidden


def serve(channel: socket.socket, memory_bytes: int, hidden: int) -> None:
    copy = _Copy(memory_bytes, hidden)
    channel.set_inheritable(False)
    with channel.makefile("rb") as stream:
        while header := stream.read(LENGTH.size):
            order: Order = msgpack.decode(stream.read(*LENGTH.unpack(header)), type=Order)
            try:
                done = copy.carry_out(order)
            except (OSError, SandboxError, tarfile.TarError) as error:
                is_full = shutil.disk_usage("/").free < 2**20
                done = Done(
                    error=f"it is full, at {MAX_BYTES >> 30} GiB" if is_full else str(error)
                )
            channel.sendall(framed(msgpack.encode(done)))


class _Copy:
    def __init__(self, memory_bytes: int, hidden: int) -> None:
        self._hidden = hidden
        self._memory_bytes = memory_bytes
        self._first_tree = ""

    def carry_out(self, order: Order) -> Done:
        match order:
            case Piece(b""):
                self._unpack()
            case Piece(data):
                with _SNAPSHOT.open("ab") as file:
                    file.write(data)
            case Apply():
                changes.apply(order.changes)
            case Match(patch) if patch != (present := self._patch()):
                if present:
                    _git("apply", "--reverse", "--whitespace=nowarn", given=present)
                if patch:
                    _git("apply", "--whitespace=nowarn", given=patch)
            case Command():
                before = changes.listing()
                done = self._run(order)
                made = changes.between(before, changes.listing())
                return done if made == b"" else replace(done, changes=made, patch=self._patch())
        return Done()

    def _run(self, command: Command) -> Done:
        """The tracker is out of its reach meanwhile."""
        os.rename(_TRACKER, _TRACKER.name, dst_dir_fd=self._hidden)
        try:
            return commands.run(command, self._memory_bytes)
        finally:
            shutil.rmtree(_TRACKER, ignore_errors=True)  # whatever it put in that place
            os.rename(_TRACKER.name, _TRACKER, src_dir_fd=self._hidden)

    def _unpack(self) -> None:
        with _SNAPSHOT.open("rb") as archive:
            changes.unpack(archive, COPY)
        _SNAPSHOT.unlink()
        _git("reset", "--quiet", repository=_OWN_GIT)  # a snapshot has no index
        _git("init", "--quiet", "--template=")
        (_TRACKER / "info").mkdir()
        (_TRACKER / "info/attributes").write_text(_AS_THEY_ARE)
        ignored = (_OWN_GIT / "info/exclude").read_bytes()
        (_TRACKER / "info/exclude").write_bytes(b"__pycache__/\n" + ignored)
        _git("add", "--all", "--force")
        self._first_tree = _git("write-tree").decode().strip()
        shutil.copyfile(_TRACKER / "index", _TRACKER / "first-index")

    def _patch(self) -> bytes:
        # A file that was deleted and is back is tracked again, even if git would ignore it.
        shutil.copyfile(_TRACKER / "first-index", _TRACKER / "index")
        _git("add", "--update")
        files = b"".join(name + b"\0" for name in [*self._new_files(), *_added_by_force()])
        _git("update-index", "--add", "--remove", "-z", "--stdin", given=files)
        patch = _git("diff-index", "--cached", "--binary", self._first_tree)
        if len(patch) > MAX_PATCH_BYTES:
            raise SandboxError(
                f"its patch would be over {MAX_PATCH_BYTES >> 20} MiB. Put large files in /tmp"
            )
        return patch

    def _new_files(self) -> list[bytes]:
        """Git looks inside a new repository only once the index has an entry there.

        Those entries are listed too, and go from the index again since there is no such file.
        """
        stand_ins: list[bytes] = []
        while True:
            names = _names("--others")
            new = [name + b".frlm-none" for name in names if name.endswith(b"/")]
            if set(new) <= set(stand_ins):
                return [*stand_ins, *(name for name in names if not name.endswith(b"/"))]
            stand_ins += new
            entries = (b"100644 %s\t%s\0" % (self._first_tree.encode(), name) for name in new)
            _git("update-index", "-z", "--index-info", given=b"".join(entries))


def _added_by_force() -> list[bytes]:
    """The ignored files that the copy's own repository tracks, as after `git mv`."""
    with suppress(SandboxError):  # a command may have removed that repository
        names = _names("--cached", "--ignored", repository=_OWN_GIT)
        paths = {name: Path(COPY, os.fsdecode(name)) for name in names}
        return [
            name
            for name, path in paths.items()
            if path.is_file() and path.parent.resolve() == path.parent
        ]
    return []


def _names(*kind: str, repository: Path = _TRACKER) -> list[bytes]:
    listed = _git("ls-files", "-z", "--exclude-standard", *kind, repository=repository)
    return listed.split(b"\0")[:-1]


def _git(*arguments: str, given: bytes = b"", repository: Path = _TRACKER) -> bytes:
    done = subprocess.run(
        ["git", "-c", "core.compression=1", "-c", "core.fsmonitor=", *arguments],
        input=given,
        capture_output=True,
        cwd=COPY,
        env={**_GIT_VARIABLES, "GIT_DIR": str(repository), "GIT_WORK_TREE": COPY},
        check=False,
    )
    if done.returncode:
        raise SandboxError(f"git failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
    return done.stdout
