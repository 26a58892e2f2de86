"""What a worker, its zygote and a new sandbox tell each other.

For each sandbox the worker passes the zygote two sockets. On the *channel* it sends a frame with
the `Terms`; the sandbox answers with a frame that holds why it cannot start, or an empty one, and
the runtime's frames follow. On the *leash* the zygote sends a frame with `Forked`. When the worker
lets go of the leash, or dies, the zygote destroys the sandbox and sends a frame with the cause.
"""

import struct

from msgspec import Struct

LENGTH = struct.Struct(">I")


class Terms(Struct):
    readable: list[bytes]  # a file's name need not be text
    confined: bool
    is_workspace: bool = False


class Forked(Struct):
    pid: int
    scratch: bytes


def framed(payload: bytes) -> bytes:
    return LENGTH.pack(len(payload)) + payload
