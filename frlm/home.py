"""FRLM_HOME: the folder that holds a machine's keys, settings and journal."""

import fcntl
import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec
import platformdirs

from frlm_protocol.atomic import write_private
from frlm_protocol.errors import Refused, StorageError, UsageError
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode
from frlm_traces.own_keys import remember_key

DEFAULT_PORT = 7465
DEFAULT_HTTP_PORT = 7466
VERSION = 1  # of conductor.json and joined.json

# FRLM_HOME may hold the user's other files too, so its own mode is left alone, and frlm's entries
# are closed to others one by one. A new file belongs in one of these folders, or in the pattern.
_FOLDERS = ("keys", "blobs", "extracted", "running")
_FILES = re.compile(
    r"(journal|search-\d+|provider-[0-9a-f]{16})\.(db(-wal|-shm|-journal)?|vectors)"
    r"|frlm\.toml|conductor\.json"
)
_KEY_FILES = re.compile(r"(conductor|client|.+-\d+)\.key|certificate\.pem|joined\.json")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


class Listening(msgspec.Struct):
    """Where this home's conductor listens, or last did."""

    host: str
    port: int
    addresses: tuple[str, ...]  # for invites; the first works from this machine
    relays: tuple[str, ...] = ()
    confined: bool = True  # false with --no-sandbox
    http: str | None = None  # where this machine reaches its HTTP front, as HOST:PORT
    models: tuple[str, ...] = ()  # some that it has had since it started, and are not embedded
    version: int = VERSION

    @property
    def is_loopback(self) -> bool:
        return self.host.startswith(("127.", "::1", "localhost"))


class _Joined(msgspec.Struct):
    code: str
    version: int = VERSION


class _Versioned(msgspec.Struct):
    version: int = VERSION


class Home:
    def __init__(self, path: Path | None = None) -> None:
        chosen = path or os.environ.get("FRLM_HOME") or platformdirs.user_data_dir("frlm")
        self.path = Path(chosen).expanduser().absolute()
        self.keys = self.path / "keys"
        self.pods = self.path / "pods"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in _FOLDERS:
                (self.path / name).mkdir(mode=0o700, exist_ok=True)
            for path in self.exposed():
                with suppress(OSError):  # it is another user's, which `frlm doctor` reports
                    path.chmod(path.stat().st_mode & ~_OTHERS)
        except OSError as error:
            raise StorageError(
                f"cannot use {self.path}: {error.strerror}. Set FRLM_HOME to another folder."
            ) from error

    def exposed(self) -> list[Path]:
        """Those of frlm's own files and folders to which other users have rights."""
        own = [self.path / name for name in _FOLDERS]
        for folder, pattern in ((self.path, _FILES), (self.keys, _KEY_FILES)):
            own += sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name))
        found = []
        for path in own:
            with suppress(FileNotFoundError):  # SQLite's logs come and go
                if path.stat().st_mode & _OTHERS:
                    found.append(path)
        return found

    def key(self) -> NodeKey:
        """The conductor's. Whoever can read it is the conductor's owner."""
        key = NodeKey.load(self.keys / "conductor.key")
        remember_key(self.path, key.public)
        return key

    @contextmanager
    def node_key(self, label: str, invite: str | None = None) -> Iterator[NodeKey]:
        """The same key at each restart, though never one that a running node has.

        A node with a new label takes over a free key that its `invite` has already admitted.
        """
        numbered = (f"{label}-{number}" for number in itertools.count(1))
        for stem in itertools.chain(self._keys_for(label, invite) if invite else (), numbered):
            with _lock(self.keys / f"{stem}.lock", fcntl.LOCK_EX) as ours:
                if ours:
                    with (
                        _noting_use(self.keys / f"{stem}.{invite}.used")
                        if invite
                        else nullcontext()
                    ):
                        yield NodeKey.load(self.keys / f"{stem}.key")
                    return

    def _keys_for(self, label: str, invite: str) -> list[str]:
        """Those that the invite knows, the label's own first. 0.1.0 noted no key's invite."""
        own = sorted(path.stem for path in self.keys.glob(f"{label}-*.key"))
        used = sorted(path.name.partition(".")[0] for path in self.keys.glob(f"*.{invite}.used"))
        likely = [stem for stem in own if stem in used or not any(self.keys.glob(f"{stem}.*.*"))]
        return likely + [stem for stem in used if (self.keys / f"{stem}.key").exists()]

    @contextmanager
    def conducting(self) -> Iterator[None]:
        # Clients test the second lock, so their look never makes a conductor fail to get the first.
        with ExitStack() as held:
            if not held.enter_context(_lock(self.path / "conductor.lock", fcntl.LOCK_EX)):
                raise UsageError(
                    f"a conductor is already running in {self.path}; "
                    "use that one, or set FRLM_HOME to another folder"
                )
            fcntl.flock(held.enter_context((self.path / "conductor.live").open("a")), fcntl.LOCK_EX)
            yield

    def has_conductor(self) -> bool:
        with _lock(self.path / "conductor.live", fcntl.LOCK_SH) as ours:
            return not ours

    def uses_joined_conductor(self) -> bool:
        """Whether runs go to another machine's conductor. One that is running here comes first."""
        return bool(self.joined()) and not self.has_conductor()

    def listening(self) -> Listening | None:
        try:
            return msgspec.json.decode(_read(self.path / "conductor.json"), type=Listening)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def record(self, listening: Listening) -> None:
        write_private(self.path / "conductor.json", msgspec.json.encode(listening))

    def joined(self) -> InviteCode | None:
        """The invite with which this machine joined another's conductor as a client."""
        path = self.keys / "joined.json"
        try:
            return InviteCode.decode(msgspec.json.decode(_read(path), type=_Joined).code)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise StorageError(f"{path} is damaged ({error}); run `frlm join` again") from None

    def join(self, code: InviteCode | None) -> None:
        path = self.keys / "joined.json"
        if code is None:
            path.unlink(missing_ok=True)
        else:
            write_private(path, msgspec.json.encode(_Joined(code.encode())))

    def client_key(self) -> NodeKey:
        return NodeKey.load(self.keys / "client.key")


def split_address(text: str, flag: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
        raise UsageError(f"{flag} takes HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT}, not {text!r}")
    return host.strip("[]"), int(port)


def _read(path: Path) -> bytes:
    """A JSON file, unless a later release wrote it and may have meant something else."""
    data = path.read_bytes()
    if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
        raise StorageError(
            f"{path} has format {version}, and this frlm reads up to {VERSION}. Upgrade frlm."
        )
    return data


@contextmanager
def _lock(path: Path, mode: int) -> Iterator[bool]:
    with path.open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
            ours = True
        except BlockingIOError:
            ours = False
        yield ours


@contextmanager
def _noting_use(note: Path) -> Iterator[None]:
    """An empty file says that a key was used with an invite, or else was refused by it."""
    note.touch(0o600)
    try:
        yield
    except Refused:
        with suppress(OSError):
            note.replace(note.with_suffix(".refused"))
        raise
