"""What a conductor and a workspace say to each other. Each order is answered by one `Done`."""

from msgspec import Struct

MAX_SNAPSHOT_BYTES = 512 * 2**20
MAX_COMMAND_BYTES = 2**20
MAX_OUTPUT_BYTES = 2**20  # of each stream
MAX_CHANGES_BYTES = 8 * 2**20
MAX_PATCH_BYTES = 16 * 2**20
TIMED_OUT, KILLED = 124, 137  # return codes, as `timeout` and a shell give them


class Piece(Struct, tag="Piece"):
    """The next part of the snapshot, which is a tar archive. An empty piece is the last."""

    data: bytes


class Command(Struct, tag="Command"):
    text: str
    timeout_s: float


class Apply(Struct, tag="Apply"):
    """Makes the changes that a command once made."""

    changes: bytes


class Match(Struct, tag="Match"):
    """Makes the files differ from the snapshot by just this patch."""

    patch: bytes


Order = Piece | Command | Apply | Match


class Done(Struct, omit_defaults=True):
    returncode: int = 0
    stdout: bytes = b""
    stderr: bytes = b""
    # To any file, even an ignored one. Empty if there are none, and None if they are too large.
    changes: bytes | None = b""
    patch: bytes | None = None  # from the snapshot to now; None if nothing changed
    error: str | None = None  # why the workspace cannot be used any more
